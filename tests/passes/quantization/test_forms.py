"""Every form of quantization reaches every format, against the results of ONNX Runtime and OpenVINO."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import nnferry
from nnferry.compiler.pipeline import simplified
from nnferry.executor.scheduler import execute
from nnferry.formats.openvino_library import openvino
from nnferry.ir import DType, Layout, ops
from tests.helpers.graphs import model_of, noise, op_counts, tensor
from tests.helpers.oracles import READABLE, run_as, run_file, saved
from tests.helpers.quantized import quantized_weights, snap

X = noise(4, 8)


def onnx_file(path, dtype, shape, *, is_constant, **attributes):
    low, high = DType(dtype).limits
    code, rng = getattr(TensorProto, dtype.upper()), np.random.default_rng(0)
    zero_points = rng.integers(max(low, -9), min(high, 9), shape).ravel().tolist()
    constants = [
        numpy_helper.from_array(np.asarray(rng.uniform(0.1, 0.3, shape), np.float32), "scale"),
        helper.make_tensor("zero", code, shape, zero_points),
        helper.make_tensor("stored", code, X.shape, rng.integers(low, high + 1, X.size).tolist()),
    ]
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["rounded"], **attributes),
        helper.make_node(
            "DequantizeLinear", ["stored" if is_constant else "rounded", "scale", "zero"], ["real"], **attributes
        ),
        helper.make_node("Add", ["x", "real"], ["y"]),
    ]
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, X.shape)] for name in "xy")
    graph = helper.make_graph(nodes[is_constant:], "forms", x, y, constants[: 2 + is_constant])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape", "attributes"),
    [
        ("uint8", (8,), {"axis": 1}),
        ("int16", (), {}),
        ("uint16", (4,), {"axis": 0}),
        ("int4", (), {}),
        ("uint4", (4, 2), {"axis": 1, "block_size": 4}),
        ("int8", (2, 8), {"axis": 0, "block_size": 3}),
    ],
)
def test_quantize_and_dequantize(dtype, shape, attributes, is_constant, tmp_path):
    path = onnx_file(tmp_path / "source.onnx", dtype, shape, is_constant=is_constant, **attributes)
    (expected,), model = run_file(path, [X], plain=True), nnferry.load(path)
    results = [execute(model.graph, [X]), *(run_as(model, format, [X], plain=True) for format in READABLE)]
    for (got,) in results:
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


BY_ROW = np.float32([[1], [2], [0.5], [3]])


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("levels", "bounds", "operators"),
    [
        (256, (0, 2.55, 0, 2.55), set()),
        (256, (-1.28, 1.27, -1.28, 1.27), set()),
        (256, (-1.1, 1.45, 0, 255), set()),
        (255, (-BY_ROW, BY_ROW, -BY_ROW, BY_ROW), {"Max"}),
        (256, (-1, 1, -1, 1), {"Add"}),
        (256, (0.5, 1.5, -3, 1), {"Add"}),
        (256, (1, -1, -1.28, 1.27), {"FakeQuantize"}),
        (2, (0, 0, -1, 1), {"FakeQuantize"}),
        (5, (-BY_ROW, 1, 0, 4), {"FakeQuantize"}),
    ],
)
def test_fake_quantize(levels, bounds, operators, is_constant):
    arrays = [np.asarray(bound, np.float32) for bound in bounds]
    library = openvino()
    given = library.opset13.parameter(X.shape, np.float32)
    reference = library.Model([library.opset13.fake_quantize(given, *arrays, levels)], [given])
    result = library.Tensor(library.Type.f32, X.shape)
    assert reference.evaluate([result], [library.Tensor(X)])

    def network(b, x):
        y = b.emit(ops.FakeQuantize(levels), b.constant(X) if is_constant else x, *map(b.constant, arrays))
        return b.concat([y, x], 0)

    model = model_of(network, tensor(4, 8))
    canonical = simplified(model)
    if not is_constant:
        assert set(op_counts(canonical.graph)) - {"Quantize", "Dequantize", "Concat"} == operators
    results = [execute(each.graph, [X]) for each in (model, canonical)]
    for (got,) in (*results, *(run_as(model, format, [X], plain=True) for format in ("onnx", "tflite"))):
        np.testing.assert_allclose(got[:4], result.data, rtol=1e-5, atol=1e-5)


def test_onnx_runtime_fuses_what_we_write(tmp_path):
    def network(b, x):
        x = b.pad(snap(b, x, 0.03, 120, "uint8"), [0, 1, 1, 0], [0, 1, 1, 0], ops.PadMode.REFLECT)
        op = ops.Conv(Layout.CHANNELS_LAST, ops.Window.of((3, 3)))
        y = b.emit(ops.Clip(0.0, 6.0), b.emit(op, x, quantized_weights(b, (6, 3, 3, 4)), b.constant(noise(6))))
        return snap(b, b.reshape(y, [1, -1]), 0.05, 30, "uint8")

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(saved(model_of(network, tensor(1, 5, 5, 4)), "onnx", tmp_path), settings)
    assert b"QLinearConv" in (tmp_path / "optimized.onnx").read_bytes()
