import json
from pathlib import Path

import onnx
import pytest

from tests.helpers.commands import nnferry_command, small_network, write_onnx


@pytest.fixture(autouse=True)
def _with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_network(), "a.onnx")


def test_the_summary():
    wrote, verified = nnferry_command("convert", "a.onnx", "b.xml").stdout.splitlines()[-2:]
    assert wrote.startswith("wrote b.xml with b.bin: 2 -> ")
    assert verified.startswith("verified: error ") and verified.endswith("OpenVINO against ONNX Runtime on 11 inputs")


def test_json():
    found = json.loads(nnferry_command("convert", "a.onnx", "b.onnx", "--json").stdout)
    assert (found["files"], found["size_after"]) == (["b.onnx"], Path("b.onnx").stat().st_size)
    assert (found["verification"]["status"], found["verification"]["sizes"]) == ("verified", [{"x": [1, 3, 8, 8]}])
    failed = nnferry_command("convert", "missing.onnx", "b.onnx", "--json")
    assert failed.exit_code == 1 and "no such file" in json.loads(failed.stdout)["error"]


def test_several_models_carry_on_after_a_failure():
    Path("bad.onnx").touch()
    Path("other").mkdir()
    write_onnx("other/a.onnx", "(float[4] x) => (float[4] y) { y = Sin(x) }")
    command = ("convert", "a.onnx", "bad.onnx", "other/a.onnx", "--to", "tflite", "--out-dir", "new/folder")
    result = nnferry_command(*command)
    assert result.exit_code == 1
    assert sorted(file.name for file in Path("new/folder").iterdir()) == ["a-2.tflite", "a.tflite"]
    assert "[2/3] bad.onnx" in result.stderr and "it is empty" in result.stderr
    rows = [line.split()[:2] for line in result.stdout.splitlines()[1:]]
    assert rows == [["a.onnx", "verified"], ["bad.onnx", "FAILED"], ["other/a.onnx", "verified"], ["converted", "2"]]
    assert ["error" in record for record in json.loads(nnferry_command(*command, "--json").stdout)] == [
        False,
        True,
        False,
    ]


def test_one_of_several_results_cannot_replace_another_source():
    nnferry_command("convert", "a.onnx", "a.tflite", "--no-verify")
    before = Path("a.tflite").read_bytes()
    write_onnx("a.onnx", "(float[4] x) => (float[4] y) { y = Sin(x) }")
    assert "one of the sources" in nnferry_command("convert", "a.onnx", "a.tflite", "--to", "tflite").stderr
    assert Path("a.tflite").read_bytes() == before


@pytest.mark.parametrize(
    "arguments",
    [["a.onnx"], ["a.onnx", "b.onnx", "c.onnx"], ["a.onnx", "b.onnx", "--no-verify", "--verify", "strict"]],
)
def test_wrong_usage_exits_2(arguments):
    assert nnferry_command("convert", *arguments).exit_code == 2


def test_names_cannot_drive_the_terminal():
    model = small_network()
    model.graph.output[0].name = model.graph.node[1].output[0] = "y\x1b[2J\nverified"
    onnx.save(model, "a.onnx")
    text = nnferry_command("compare", "a.onnx", "a.onnx").stdout
    assert r"y\x1b[2J\nverified" in text and "\x1b" not in text
