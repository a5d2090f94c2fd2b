"""Small ONNX files from text, and the command line, for tests from end to end."""

from pathlib import Path

import numpy as np
import onnx
from click.testing import CliRunner

from nnferry.cli import main
from tests.helpers.graphs import noise


def onnx_text(text, opset=18, **weights):
    """A graph in ONNX's syntax, from its inputs on. A tuple among `weights` is the shape of seeded noise.

    The node that gives `y` is named `y_node`.
    """
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> graph {text}')
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    for seed, (name, data) in enumerate(weights.items()):
        array = noise(*data, seed=seed) / 3 if isinstance(data, tuple) else np.asarray(data)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def write_onnx(path, text, opset=18, **weights):
    Path(path).write_bytes(onnx_text(text, opset, **weights).SerializeToString())
    return Path(path)


def small_network():
    text = """(float[1,3,8,8] x) => (float[1,4,8,8] y) {
        c = Conv<pads=[1,1,1,1]>(x, w, bias)
        y = Relu(c)
    }"""
    return onnx_text(text, w=(4, 3, 3, 3), bias=(4,))


def nnferry_command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def contents(folder):
    """Everything under the folder, to show that nothing changed."""
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
