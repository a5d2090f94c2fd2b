"""--io-type and --dequantize, and the executor's integer layers."""

import numpy as np
import pytest

import nnferry
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Layout, ops
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization.exact import fuse_exact_layers
from nnferry.passes.quantization.parameters import dequantize, quantize
from tests.helpers.graphs import model_of, noise, op_counts, tensor
from tests.helpers.oracles import READABLE, run_as
from tests.helpers.quantized import fitted, quantized_weights, snap, steps

IN, OUT = (0.02, 120, "uint8"), (6 / 255, 0, "uint8")
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8)).astype(np.uint8)


def layer(b, x):
    return b.emit(ops.Linear(), x, quantized_weights(b, (5, 8), np.linspace(0.01, 0.03, 5)))


def with_integer_ports():
    def network(b, x):
        return quantize(b, layer(b, dequantize(b, b.transpose(x, (1, 0)), steps(*IN))), steps(*OUT))

    return model_of(network, tensor(8, 3, dtype="uint8"))


def with_float_ports():
    return model_of(lambda b, x: snap(b, layer(b, b.transpose(snap(b, x, *IN), (1, 0))), *OUT), tensor(8, 3))


def as_type(integers, dtype, scale, zero_point, _):
    real = (integers.astype(np.float32) - zero_point) * np.float32(scale)
    return {"uint8": integers, "int8": (integers.astype(int) - 128).astype(np.int8), "float32": real}[dtype]


@pytest.mark.parametrize("format", READABLE)
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("build", [with_integer_ports, with_float_ports])
def test_io_type(build, dtype, format):
    x = np.ascontiguousarray(PIXELS.T)
    expected = as_type(execute(with_integer_ports().graph, [x])[0], dtype, *OUT)
    (got,) = run_as(build(), format, [as_type(x, dtype, *IN)], plain=True, io_type=dtype)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_integer_ports_leave_no_float_operator():
    result = fitted(with_float_ports(), io_type="int8")
    assert not {"Quantize", "Dequantize", "Requantize"} & set(op_counts(result.model.graph))
    assert any("zero point -8" in notice for notice in result.model.notices)


def test_io_type_needs_a_scale():
    with pytest.raises(nnferry.Error, match="quantize"):
        fitted(model_of(lambda b, x: b.add(x, 1), tensor(2)), io_type="int8")


def test_dequantize_keeps_the_activation_that_a_range_implies():
    model, x = with_float_ports(), noise(8, 3)
    assert set(op_counts(fitted(model, "onnx", dequantize=True).model.graph)) == {"Clip", "Linear", "Transpose"}
    weights = next(node for node in model.graph.nodes() if isinstance(node.op, ops.Linear)).inputs[1].node
    real = weights.inputs[0].array() * weights.inputs[1].array()[:, None]
    expected = np.clip(np.clip(x.T, -2.4, 2.7) @ real.T, 0, 6)
    assert expected.min() == 0
    np.testing.assert_allclose(run_as(model, "tflite", [x], dequantize=True)[0], expected, atol=1e-5)


def test_dequantize_keeps_integer_ports_unless_asked():
    graph = fitted(with_integer_ports(), dequantize=True).model.graph
    assert (graph.inputs[0].dtype, graph.outputs[0].dtype, op_counts(graph)["Linear"]) == (DType.UINT8, DType.UINT8, 1)
    graph = fitted(with_integer_ports(), dequantize=True, io_type="float32").model.graph
    assert not any("uantize" in name for name in op_counts(graph))


def test_the_executor_sums_integers_as_xnnpack_does():
    def network(b, x):
        filters, scales = quantized_weights(b, (16, 3, 3, 32), np.full(16, 0.003)), np.full(16, 0.003 * 0.02)
        bias = dequantize(b, b.constant(np.arange(16) * 99, DType.INT32), steps(scales, 0, "int32", 0))
        op = ops.Conv(Layout.CHANNELS_LAST, ops.Window.of((3, 3), padding=ops.Padding.SAME_UPPER))
        return quantize(b, b.emit(ops.Relu(), b.emit(op, snap(b, x, *IN), filters, bias)), steps(0.03, 9, "uint8"))

    model, x = model_of(network, tensor(1, 64, 64, 32)), noise(1, 64, 64, 32)
    (expected,) = run_as(model, "tflite", [x])
    rewrite(model.graph, [fuse_exact_layers])
    assert op_counts(model.graph) == {"Quantize": 1, "QuantizedConv": 1}
    np.testing.assert_array_equal(execute(model.graph, [x])[0], expected)
