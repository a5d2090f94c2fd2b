"""Every command prints UTF-8, whatever the locale says."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.helpers.commands import onnx_text

NAME = "caf\u00e9_\u6a21\u578b"
# One process runs them all, and ends the output of each with a NUL.
SCRIPT = """
import sys
from nnferry.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as end:
        print(f"\\0{end.code}\\0", end="", flush=True)
"""
COMMANDS = {
    "inspect m.onnx": 0,
    "gaps m.onnx --target webnn-2020": 0,
    "gaps m.onnx --target webnn-2020 --format markdown": 0,
    "run m.onnx -i x.npy": 0,
    "compare m.onnx m.onnx": 0,
    "convert m.onnx m.tflite --target tflite-micro": 1,
    "gaps m.onnx --target webnn-2020 --format json": 0,
    "gaps m.onnx --target webnn-2020 --format html": 0,
}


@pytest.mark.parametrize(
    "setting", [{"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, {"PYTHONIOENCODING": "cp1252"}]
)
def test_names_come_out_whole(setting, tmp_path):
    model = onnx_text("(float[3] x) => (float[3] y) { a = Abs(x)  y = Pow(a, x) }")
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.output[0].name = NAME
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    environment = os.environ | setting | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", SCRIPT, *COMMANDS]
    result = subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    parts = result.stdout.decode("utf-8").split("\0")
    *texts, document, page = parts[:-1:2]
    assert list(map(int, parts[1::2])) == list(COMMANDS.values()), parts
    assert [NAME in text for text in texts] == [True] * len(texts)
    cases = [row["cases"][0]["nodes"] for row in json.loads(document)["models"][0]["targets"][0]["operators"]]
    assert [NAME] in cases
    assert (page.isascii(), json.dumps(NAME) in page) == (True, True)
