"""How the time and memory of a conversion grow with ten times the nodes, or the weights, in every direction."""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from peer_tools import measured

SUFFIXES = ("onnx", "tflite", "xml")
SHAPE = (1, 4, 8, 8)


class Network:
    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def apply(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, gain=1):
        name = f"w{len(self.weights)}"
        self.weights.append(
            numpy_helper.from_array(self.rng.standard_normal((4, 4, 3, 3), np.float32) * gain / 6, name)
        )
        return self.apply("Conv", x, name, pads=[1] * 4)

    def dense(self, x, inputs, outputs):
        name, matrix = f"w{len(self.weights)}", self.rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5
        self.weights.append(numpy_helper.from_array(matrix.astype(np.float32), name))
        return self.apply("MatMul", x, name)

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
        y = net.apply("Add", y, net.conv(net.apply("Relu", net.conv(y)), count**-0.5))
    return y


def fan_out(net, count):
    branches = [net.apply("Relu", net.conv("x")) for _ in range(count // 2 - 1)]
    return net.apply("ReduceMax", net.apply("Concat", *branches, axis=0), axes=[0])


def weights(net, count):
    """Ten layers, which for 20,000 hold 320 MB."""
    width = round((count * 500) ** 0.5)
    y = net.dense("x", SHAPE[-1], width)
    for _ in range(8):
        y = net.apply("Tanh", net.dense(y, width, width))
    return net.dense(y, width, SHAPE[-1])


GRAPHS = {build.__name__: build for build in (chain, residual, fan_out, weights)}


def write(graph, count, path):
    net = Network()
    net.save(GRAPHS[graph](net, count), path)


def cost_of(*arguments):
    return measured([sys.executable, "-m", "nnferry", *map(str, arguments)]) or sys.exit(f"failed: {arguments}")


def costs(graph, count, folder, flags):
    source = folder / "source.onnx"
    with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts at its parent's
        pool.submit(write, graph, count, source).result()
    # ONNX comes first, and its results are the other sources.
    return {
        (a, b): cost_of("convert", *flags, source.with_suffix(f".{a}"), folder / f"{name}.{b}")
        for a, name in zip(SUFFIXES, ("source", "result", "result"))
        for b in SUFFIXES
        if a != b
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--graph", action="append", choices=GRAPHS)
    parser.add_argument("--verify", action="store_true")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    arguments = parser.parse_args()
    flags, clock = [] if arguments.verify else ["--no-verify"], arguments.clock
    print(f"nnferry --help: {min(cost_of('--help')[clock] for _ in range(10)):.3f} s")
    print(f"| Graph | Direction | Small | Ten times that | Time | Memory |\n{'| --- ' * 6}|")
    for graph in arguments.graph or GRAPHS:
        with tempfile.TemporaryDirectory() as folder:
            few, many = (costs(graph, count, Path(folder), flags) for count in (arguments.nodes // 10, arguments.nodes))
        for (a, b), small in few.items():
            large = many[a, b]
            sizes = " | ".join(f"{each[clock]:.1f} s, {each['mb']:.0f} MB" for each in (small, large))
            ratios = " | ".join(f"{large[key] / small[key]:.1f}" for key in (clock, "mb"))
            print(f"| {graph} | {a} to {b} | {sizes} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
