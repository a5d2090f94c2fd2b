"""A command loads only the libraries of the formats that it touches."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import nnferry
from tests.helpers.commands import small_network
from tests.helpers.graphs import noise

LIBRARIES = {
    "onnx": ("onnx", "onnxruntime"),
    "tflite": ("tflite", "flatbuffers", "ai_edge_litert"),
    "xml": ("openvino",),
    "picture": ("PIL",),
}
SCRIPT = """
import sys
from nnferry.cli import main
from nnferry.engines.isolated import reusing_children
with reusing_children():
    for command in sys.argv[1:]:
        assert not main(command.split(), standalone_mode=False), command
"""
TRAP = "open('loaded', 'a').write(__name__ + ' '); raise ImportError(__name__)"


@pytest.fixture(autouse=True)
def _with_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_network(), "a.onnx")
    for name in ("a.tflite", "a.xml"):
        nnferry.save(nnferry.load("a.onnx"), name)
    np.save("x.npy", noise(1, 3, 8, 8))


def loaded(folder, libraries, commands, script=SCRIPT):
    """Those of the libraries that the commands import. Traps take their place, in the runtimes' processes too."""
    (folder / "traps").mkdir()
    (folder / "loaded").touch()
    for name in libraries:
        (folder / "traps" / f"{name}.py").write_text(TRAP)
    path = os.pathsep.join([str(folder / "traps"), *sys.path])
    command = [sys.executable, "-c", script, *commands]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    found = set((folder / "loaded").read_text().split())
    assert found or not result.returncode, result.stderr
    return found


def all_but(*kinds):
    return [name for kind, names in LIBRARIES.items() if kind not in kinds for name in names]


def test_an_import_in_a_runtimes_process_shows(tmp_path):
    assert loaded(tmp_path, ["onnxruntime"], ["convert a.onnx b.onnx"]) == {"onnxruntime"}


def test_help_loads_nothing_heavy(tmp_path):
    assert not loaded(tmp_path, [*all_but(), "numpy", "rich"], ["--help"], "from nnferry.cli import main; main()")


@pytest.mark.parametrize(
    ("suffix", "engine", "target"),
    [("onnx", "onnxruntime", "ort-webgpu"), ("tflite", "litert", "xnnpack"), ("xml", "openvino", "openvino")],
)
def test_one_format(suffix, engine, target, tmp_path):
    commands = [
        f"inspect a.{suffix}",
        f"run a.{suffix} -i x.npy",
        f"run a.{suffix} -i x.npy --engine {engine}",
        f"gaps a.{suffix} --target {target} --target nnapi",
        f"convert a.{suffix} b.{suffix}",
        f"convert a.{suffix} web.mjs --no-verify",
        f"compare a.{suffix} b.{suffix}",
        "targets",
    ]
    assert not loaded(tmp_path, all_but(suffix), commands)


@pytest.mark.parametrize(("first", "second"), [("onnx", "tflite"), ("tflite", "xml"), ("xml", "onnx")])
def test_two_formats(first, second, tmp_path):
    assert not loaded(tmp_path, all_but(first, second), [f"convert a.{first} b.{second}"])


@pytest.mark.parametrize(("first", "second"), [("onnx", "tflite"), ("tflite", "xml"), ("xml", "onnx")])
def test_quantize_also_looks_for_a_picture(first, second, tmp_path):
    commands = [f"quantize a.{first} b.{first} --calibrate x.npy", f"quantize a.{first} b.{second} --weights-only"]
    assert not loaded(tmp_path, all_but(first, second, "picture"), commands)


def test_a_runtime_is_loaded_only_to_run_a_model(tmp_path):
    commands = ["convert a.onnx b.xml --no-verify", "convert a.xml b.tflite --no-verify", "gaps a.tflite"]
    assert not loaded(tmp_path, ["onnxruntime", "ai_edge_litert", "openvino"], commands)
