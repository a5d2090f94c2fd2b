"""No command opens a connection, or writes outside its destination and the temporary folder."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.helpers.commands import small_network
from tests.helpers.graphs import noise

# The processes of the runtimes are traced too. Each of their libraries is loaded at least once.
COMMANDS = [
    "convert a.onnx out/b.xml",
    "convert out/b.xml out/c.tflite",
    "compare a.onnx out/c.tflite",
    "run a.onnx -i x.npy -o out/y.npz --engine onnxruntime",
    "run a.onnx -i x.npy -o out/y.npz --engine litert",
    "run a.onnx -i x.npy -o out/y.npz --engine openvino",
    "quantize a.onnx out/q.tflite --calibrate samples",
    "gaps a.onnx",
    "inspect a.onnx",
    "targets",
]
SCRIPT = """
import sys
from nnferry.cli import main
from nnferry.engines.isolated import reusing_children
from nnferry.gap_report import parallel
parallel.PATIENCE_SECONDS = 0  # so that its workers are traced, however fast the machine is
with reusing_children():
    for command in sys.argv[1:]:
        assert not main(command.split(), standalone_mode=False), command
"""
WRITES = r"\b(creat|mkdir|rename|unlink|rmdir|symlink|link|truncate)(at2?)?\(|O_WRONLY|O_RDWR|O_CREAT"


@pytest.fixture
def place(tmp_path):
    """A folder to work in, and an environment that does not ask any library to be quiet."""
    for name in ("out", "home", "scratch", "samples"):
        (tmp_path / name).mkdir()
    onnx.save(small_network(), tmp_path / "a.onnx")
    for name in ("x.npy", "samples/x.npy"):
        np.save(tmp_path / name, noise(1, 3, 8, 8))
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX") if name in os.environ}
    folders = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "scratch")}
    return {"cwd": tmp_path, "env": {**kept, **folders, "PYTHONDONTWRITEBYTECODE": "1"}}


def traced(place, *arguments):
    """The system calls that touch the network, and the paths that are written."""
    log = place["cwd"] / "trace"
    tracer = ["strace", "-f", "-qq", "--seccomp-bpf", "-y", "-s", "4096", "-e", "trace=%network,%file", "-o", log]
    if not shutil.which("strace") or subprocess.run([*tracer, "true"]).returncode:
        pytest.skip("needs strace")
    subprocess.run([*tracer, sys.executable, "-c", *arguments], check=True, stdout=subprocess.DEVNULL, **place)
    lines = log.read_text().splitlines()
    operands = (re.findall(r'(?:<([^<>]*)>, )?"([^"]*)"', line) for line in lines if re.search(WRITES, line))
    written = {(place["cwd"] / folder / name).resolve() for found in operands for folder, name in found}
    return [line for line in lines if "AF_INET" in line], written


def test_the_trace_shows_sockets_and_writes(place):
    network, written = traced(place, "import socket; socket.socket().close(); open('stray', 'w')")
    assert network and place["cwd"] / "stray" in written


def test_commands_keep_to_themselves(place):
    network, written = traced(place, SCRIPT, *COMMANDS)
    allowed = [place["cwd"] / "out", place["cwd"] / "scratch", "/dev/null"]
    assert place["cwd"] / "out/c.tflite" in written
    assert network == []
    # The C library makes a semaphore of those workers as a file, whose name is removed at once.
    semaphores = {path for path in written if path.match("/dev/shm/sem.*") and not path.exists()}
    assert [path for path in written - semaphores if not any(map(path.is_relative_to, allowed))] == []
    assert list((place["cwd"] / "home").iterdir()) == []
