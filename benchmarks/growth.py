"""How the time to convert grows with the number of nodes, in every direction, and how long --help takes."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SUFFIXES = ("onnx", "tflite", "xml")
SHAPE = (1, 4, 8, 8)


class Network:
    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def apply(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(self.rng.standard_normal((4, 4, 3, 3), np.float32) / 6, name))
        return self.apply("Conv", x, name, pads=[1] * 4)

    def save(self, y, path):
        ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, SHAPE)] for name in ("x", y)]
        graph = helper.make_graph(self.nodes, "growth", *ports, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def chain(net, count):
    y = "x"
    for _ in range(count // 2):
        y = net.apply("Tanh", net.conv(y))
    return y


def residual(net, count):
    y = "x"
    for _ in range(count // 4):
        y = net.apply("Add", y, net.conv(net.apply("Relu", net.conv(y))))
    return y


def fan_out(net, count):
    branches = [net.apply("Relu", net.conv("x")) for _ in range(count // 2 - 1)]
    return net.apply("ReduceMax", net.apply("Concat", *branches, axis=0), axes=[0])


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "nnferry", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def time_directions(build, count, folder):
    net, source = Network(), folder / "source.onnx"
    net.save(build(net, count), source)
    # ONNX comes first, and its results are the other sources.
    return {
        (a, b): seconds("convert", "--no-verify", source.with_suffix(f".{a}"), folder / f"{name}.{b}")
        for a, name in zip(SUFFIXES, ("source", "result", "result"))
        for b in SUFFIXES
        if a != b
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    large = parser.parse_args().nodes
    print(f"nnferry --help: {min(seconds('--help') for _ in range(10)):.3f} s")
    print(f"| Graph | Direction | {large // 10:,} nodes | {large:,} nodes | Ratio |\n| --- | --- | --- | --- | --- |")
    for build in (chain, residual, fan_out):
        with tempfile.TemporaryDirectory() as folder:
            few, many = (time_directions(build, count, Path(folder)) for count in (large // 10, large))
        for (a, b), small in few.items():
            print(f"| {build.__name__} | {a} to {b} | {small:.2f} s | {many[a, b]:.2f} s | {many[a, b] / small:.1f} |")


if __name__ == "__main__":
    main()
