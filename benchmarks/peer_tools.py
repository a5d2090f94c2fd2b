"""The other converters: how each is installed, and called at its default settings."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Peer:
    name: str
    reads: tuple[str, ...]
    writes: str | None  # None for the source's own suffix
    command: str = ""  # none copies the source
    packages: str = ""
    result: str = "{out}"  # a pattern for the file that it writes
    our_flags: tuple[str, ...] = ()  # what makes nnferry do the same job


PEERS = {
    peer.name: peer
    for peer in (
        Peer(
            "onnx2tf",
            (".onnx",),
            ".tflite",
            "onnx2tf -i {source} -o saved",
            "onnx2tf",
            "saved/*_float32.tflite",
            ("--io-layout", "nhwc"),
        ),
        Peer(
            "tf2onnx",
            (".tflite",),
            ".onnx",
            "python -m tf2onnx.convert --tflite {source} --output {out}",
            "tf2onnx tensorflow-cpu",
        ),
        Peer("onnxifier", (".xml",), ".onnx", "onnxify {source} {out}", "onnxifier onnxscript onnxruntime openvino"),
        Peer(
            "ovc",
            (".onnx", ".tflite"),
            ".xml",
            "ovc {source} --output_model {out} --compress_to_fp16=False",
            "openvino",
        ),
        Peer("onnxslim", (".onnx",), ".onnx", "onnxslim {source} {out}", "onnxslim onnxruntime"),
        Peer("source", (".onnx", ".tflite", ".xml"), None),
    )
}


def measured(command, **options):
    """The seconds and the peak memory of a command, or None if it fails."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    cost = {"wall": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime, "mb": usage.ru_maxrss / 1024}
    return None if child.returncode else cost


def files_of(model):
    """A model's file, and the weights beside it."""
    others = (model.with_suffix(".bin"), model.with_suffix(".data"), model.with_name(f"{model.name}.data"))
    return [model, *filter(Path.exists, others)]


def run_peer(peer, environments, source, out):
    if not peer.command:
        for file in files_of(source):
            shutil.copyfile(file, out.with_name(file.name))
        return {}
    programs = _installed(peer, environments / peer.name)
    with tempfile.TemporaryDirectory() as folder:
        for file in files_of(source):  # onnx2tf rewrites its input
            shutil.copyfile(file, Path(folder, file.name))
        Path(folder, "intel").mkdir()
        Path(folder, "intel/openvino_telemetry").write_text("0")  # OpenVINO then reports no usage
        variables = {"HOME": folder, "PATH": f"{programs}:{os.defpath}", "ORT_DISABLE_TELEMETRY": "1"}
        names = {"source": source.name, "out": f"result{out.suffix}"}
        cost = measured([word.format(**names) for word in peer.command.split()], cwd=folder, env=variables)
        written = next(Path(folder).glob(peer.result.format(**names)), None)
        if cost is None or written is None:
            return None
        for file in files_of(written):
            shutil.move(file, out.with_suffix(file.suffix) if file.suffix != ".data" else out.with_name(file.name))
    return cost


def _installed(peer, environment):
    if not (environment / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", *peer.packages.split()], check=True)
        (environment / "ready").touch()
    return environment / "bin"
