"""Small ONNX files for tests of the importer, written in ONNX's text syntax."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nnferry
from nnferry.executor.scheduler import execute
from tests.helpers.oracles import run_file


def parsed(text, opset=20, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def written(folder, text, opset=20, **weights):
    path = folder / "model.onnx"
    onnx.save(parsed(text, opset, **weights), path)
    return path


def one_node(folder, op, inputs, outputs=1, opset=20, variables=1, **attributes):
    """A file whose first `variables` operands are inputs, and whose others are weights, or omitted if None."""
    domain, _, name = op.rpartition(".")
    names = ["" if array is None else f"x{n}" for n, array in enumerate(inputs)]
    results = [f"y{n}" for n in range(outputs)]
    model = parsed("g () => () {}", opset, **{k: v for k, v in zip(names[variables:], inputs[variables:]) if k})
    model.graph.node.append(helper.make_node(name, names, results, domain=domain, **attributes))
    for key, array in zip(names[:variables], inputs):
        model.graph.input.append(
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        )
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def check_import(path, *inputs, tolerance=1e-5):
    """The model as imported, after holding its outputs against ONNX Runtime's."""
    model = nnferry.load(path)
    for result, expected in zip(execute(model.graph, inputs), run_file(path, list(inputs), plain=True), strict=True):
        np.testing.assert_allclose(
            result, expected, rtol=1e-4 * (result.dtype.kind == "f"), atol=tolerance, strict=True
        )
    return model
