"""Integer kernels as they are written, whoever formed them."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from nnferry.ir import DType, Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.litert import assert_runs_alike, operator_names
from tests.helpers.oracles import saved

NHWC = Layout.CHANNELS_LAST
I4, I8, U8, I16 = DType.INT4, DType.INT8, DType.UINT8, DType.INT16
PADDED = ops.Window.of((3, 3), (2, 2), pads=[(1, 1), (2, 0)])


def per_tensor(dtype, scale):
    return ops.Quantization(dtype, (scale,), ({U8: 120, I8: -7}.get(dtype, 0),))


def integers(dtype, *shape):
    low, high = dtype.limits
    return np.random.default_rng(shape).integers(max(low, -2000) + 1, min(high, 2000), shape).astype(dtype.numpy)


def filtering(op, shape, activations, weights):
    """The kernel with no bias, per channel where the type allows it."""
    scales = tuple(np.linspace(0.002, 0.004, shape[0], dtype=np.float32).tolist())
    stored = per_tensor(U8, 0.003) if weights is U8 else ops.Quantization(weights, scales, (0,) * shape[0], 0)
    taken, given = (activations and per_tensor(activations, scale) for scale in (0.02, 0.05))
    fused = ops.Fused(op, (taken, stored), (given,), ops.Relu())
    return lambda b, x: b.emit(fused, x, b.constant(integers(weights, *shape), weights))


KERNELS = {
    "conv": (ops.Conv(NHWC, PADDED), (6, 3, 3, 4)),
    "depthwise": (ops.Conv(NHWC, PADDED, 4), (8, 3, 3, 1)),
    "transposed": (ops.ConvTranspose(NHWC, PADDED), (6, 3, 3, 4)),
    "linear": (ops.Linear(), (6, 4)),
}


@pytest.mark.parametrize(
    ("name", "activations", "weights"),
    [
        *((name, *types) for name in KERNELS for types in [(I8, I8), (U8, U8), (I16, I8)]),
        *((name, I8, I4) for name in ("conv", "depthwise", "linear")),
    ],
    ids=str,
)
def test_filters(name, activations, weights):
    model = model_of(filtering(*KERNELS[name], activations, weights), tensor(1, 6, 6, 4, dtype=activations.value))
    assert_runs_alike(model, [integers(activations, 1, 6, 6, 4)], tolerance=1)


@pytest.mark.parametrize("name", ["conv", "depthwise", "linear"])
def test_hybrid_filters(name, tmp_path):
    model = model_of(filtering(*KERNELS[name], None, I8), tensor(1, 6, 6, 4))
    assert_runs_alike(model, tolerance=0.05)
    assert "DEQUANTIZE" not in operator_names(saved(model, "tflite", tmp_path))


@pytest.mark.parametrize("dtype", [I8, U8, I16], ids=str)
def test_padding_never_wins_a_max_pool(dtype):
    same = (per_tensor(dtype, 0.1),)
    model = model_of(
        lambda b, x: b.emit(ops.Fused(ops.MaxPool(NHWC, PADDED), same, same), x), tensor(1, 6, 6, 2, dtype=dtype.value)
    )
    assert_runs_alike(model, [np.minimum(integers(dtype, 1, 6, 6, 2), same[0].zero_points[0] - 1)])


def dequantized(b, x, scale, zero_point):
    return b.emit(ops.Dequantize(), x, b.constant(scale, DType.FLOAT32), b.constant(zero_point, x.dtype))


def test_one_tensor_may_be_read_with_other_parameters():
    def build(b, x):
        stored = b.emit(ops.Quantize(), x, b.constant(0.03, DType.FLOAT32), b.constant(2, I8))
        moved = b.transpose(stored, [1, 0])
        return [dequantized(b, moved, 0.03, 2), dequantized(b, moved, 0.5, -9), b.add(stored, stored)]

    assert_runs_alike(model_of(build, tensor(2, 3)), [noise(2, 3)])


def test_an_integer_input_declares_the_parameters_of_its_user(tmp_path):
    model = model_of(lambda b, x: dequantized(b, b.transpose(x, [1, 0]), 0.5, 3), tensor(2, 3, dtype="uint8"))
    assert Interpreter(str(saved(model, "tflite", tmp_path))).get_input_details()[0]["quantization"] == (0.5, 3)


@pytest.mark.parametrize("dtype", [I4, I8, U8, DType.INT32], ids=str)
def test_weights_that_no_kernel_takes(dtype):
    def build(b, x):
        parameters = b.constant([0.5, 0.25, 2], DType.FLOAT32), b.constant([0, 1, 2], dtype)
        return b.mul(x, b.emit(ops.Dequantize(1), b.constant(integers(dtype, 5, 3), dtype), *parameters))

    assert_runs_alike(model_of(build, tensor(5, 3)))
