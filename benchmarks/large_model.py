"""Takes a generated model of several gigabytes among the three formats, and measures the memory that this needs.

Each result is run in its format's own runtime and compared with NumPy. Memory is read from /proc, so this needs Linux.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from nnferry.engines.base import EngineOptions
from nnferry.engines.registry import engine_for, open_engine
from nnferry.formats.registry import FORMATS, format_of

READABLE = ("onnx", "tflite", "openvino")
CHANNELS, SIDE = 1024, 2
WIDTH = CHANNELS * SIDE * SIDE
MEMORY_LIMIT = 1.3
TOLERANCE = 1e-3


class Generator:
    """Writes residual layers one at a time, and computes their result as it goes."""

    def __init__(self, data):
        self.data, self.rng, self.nodes, self.initializers = data, np.random.default_rng(0), [], []
        self.input = self.rng.standard_normal((1, CHANNELS, SIDE, SIDE), np.float32)
        self.name, self.value = "x", self.input

    def apply(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weights(self, *shape):
        array = (self.rng.random(shape, np.float32) - 0.5) / np.float32(WIDTH**0.5)
        tensor = onnx.TensorProto(name=f"w{len(self.initializers)}", data_type=onnx.TensorProto.FLOAT, dims=shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": Path(self.data.name).name, "offset": self.data.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(array.data)
        self.initializers.append(tensor)
        return tensor.name, array

    def add_residual(self, name, value):
        self.name, self.value = self.apply("Add", self.name, self.apply("Tanh", name)), self.value + np.tanh(value)

    def convolution(self):
        name, filters = self.weights(CHANNELS, CHANNELS, 3, 3)
        padded = np.pad(self.value[0], [(0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (SIDE, SIDE), (1, 2))
        self.add_residual(self.apply("Conv", self.name, name, pads=[1] * 4), np.tensordot(filters, windows, 3)[None])

    def flatten(self):
        self.name, self.value = self.apply("Flatten", self.name), self.value.reshape(1, WIDTH)

    def dense(self):
        name, matrix = self.weights(WIDTH, WIDTH)
        self.add_residual(self.apply("MatMul", self.name, name), self.value @ matrix)


def generate(path, size):
    """An ONNX model, half convolutions and half matrix products. Returns an input, its result and the weights' size."""
    with path.with_suffix(".data").open("wb") as data:
        net = Generator(data)
        while data.tell() < size / 2:
            net.convolution()
        net.flatten()
        while data.tell() < size:
            net.dense()
        written = data.tell()
    ports = [("x", net.input), (net.name, net.value)]
    inputs, outputs = ([helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, v.shape)] for n, v in ports)
    graph = helper.make_graph(net.nodes, "large", inputs, outputs, net.initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return net.input, net.value, written


def unbacked_bytes(pid):
    """Resident memory that no file stands behind."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("RssAnon", "RssShmem")))


def convert(source, destination):
    """Seconds and peak memory."""
    command = [sys.executable, "-m", "nnferry", "convert", "--no-verify", str(source), str(destination)]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peak = max(peak, unbacked_bytes(child.pid))
            time.sleep(0.005)
    if child.returncode:
        sys.exit(f"converting {source.name} to {destination.name} failed")
    return time.perf_counter() - start, peak


def run(path, x):
    return np.array(open_engine(engine_for(format_of(path)).name, path, EngineOptions(threads=1)).run([x])[0])


def run_apart(path, x):
    """In a process of its own, which gives the runtime's memory back."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, path, x).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3, help="the weights' size; four times as much disk is used")
    gigabytes, failures = parser.parse_args().gigabytes, 0
    with tempfile.TemporaryDirectory() as name:
        sources = {format: Path(name, f"source{FORMATS[format].suffix}") for format in FORMATS}
        x, expected, size = generate(sources["onnx"], gigabytes * 1e9)
        print(f"{size / 1e9:.2f} GB of weights")
        print(f"{'from':10}{'to':10}{'seconds':>8}{'memory / weights':>18}{'error':>10}")
        for origin in READABLE:
            for format in (format for format in READABLE if format != origin):
                with tempfile.TemporaryDirectory(dir=name) as scratch:
                    # ONNX comes first, and its results are the other sources.
                    result = sources[format] if origin == "onnx" else Path(scratch, f"result{FORMATS[format].suffix}")
                    seconds, peak = convert(sources[origin], result)
                    error = np.abs(run_apart(result, x) - expected).max() / np.abs(expected).max()
                failures += not (error <= TOLERANCE and peak <= MEMORY_LIMIT * size)
                print(f"{origin:10}{format:10}{seconds:8.1f}{peak / size:18.2f}{error:10.1e}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
