"""The weights and biases of convolutions and fully connected layers, in the forms that integer kernels take."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import Array, Builder, DType, Node, Value, Weights, ops
from nnferry.ir.ops import Quantization
from nnferry.passes.quantization.parameters import Stored, real_array, retyped, spread, stored

Layer = ops.Filtering | ops.Linear

# How far rounding a bias may move a result, in steps of the result.
_MAX_BIAS_ERROR = 0.25


def stored_weights(node: Node) -> Stored | None:
    """A layer's quantized weights, if they have one scale, or one for each output channel."""
    found = stored(node.inputs[1]) if isinstance(node.op, Layer) else None
    return found if found and found.integers.is_constant and not found.q.axis else None


def centred(b: Builder, weights: Stored) -> Stored | None:
    """The same numbers with the zero point 0, if int8 holds them."""
    q, integers = weights.q, weights.integers
    if q.dtype in (DType.INT8, DType.INT4) and not any(q.zero_points):
        return weights
    zero_points = spread(q, q.zero_points, integers.rank).astype(np.int32)

    def steps() -> Array:
        return np.asarray(integers.array() - zero_points)

    if q.dtype.bits > 8 or not _fits(steps(), DType.INT8):
        return None
    constant = b.constant(Weights(DType.INT8, integers.type.static_shape, steps), name=integers.name)
    return Stored(constant, replace(q, dtype=DType.INT8, zero_points=(0,) * len(q.scales)))


def shifted(b: Builder, constant: Stored, dtype: DType) -> Stored:
    """The same numbers in the other type of that width."""
    q, integers = constant.q, constant.integers
    if q.dtype is dtype:
        return constant
    shift = dtype.limits[0] - q.dtype.limits[0]
    weights = Weights(dtype, integers.type.static_shape, lambda: integers.array().astype(np.int32) + shift)
    return Stored(b.constant(weights, name=integers.name), retyped(q, dtype))


def is_product(bias: Quantization, x: Quantization, weights: Quantization) -> bool:
    """Whether a bias can be added to the sums of a layer's integers as it is."""
    products = np.multiply(x.scales[0], weights.scales)
    return not any(bias.zero_points) and np.allclose(bias.scales, products, rtol=1e-6, atol=0)


def integer_bias(b: Builder, bias: Value, x: Quantization, weights: Quantization, y: Quantization) -> Stored:
    """The bias in steps of the input's scale times the weights'. Raises UnsupportedError if these cannot hold it."""
    dtype = DType.INT64 if x.dtype.bits > 8 else DType.INT32
    scales = np.multiply(x.scales[0], weights.scales)
    q = Quantization.of(dtype, scales, 0, weights.axis)
    found, real = stored(bias), real_array(bias)
    if real is None:
        raise UnsupportedError("its bias is computed at run time")
    if min(q.scales) < np.finfo(np.float32).tiny:
        raise UnsupportedError("the scale of its bias is too small for float32")
    if found and is_product(found.q, x, weights):
        steps = found.integers.array()
    else:
        steps = np.rint(real / scales)
        if np.abs(steps * scales - real).max(initial=0) > _MAX_BIAS_ERROR * y.scales[0]:
            raise UnsupportedError("its bias is finer than the input's scale times the weights'")
    if not _fits(steps, dtype):
        raise UnsupportedError(f"its bias does not fit {dtype} at the input's scale times the weights'")
    return Stored(b.constant(steps, dtype, (found.integers if found else bias).name), q)


def _fits(integers: Array, dtype: DType) -> bool:
    low, high = dtype.limits
    return bool(low <= integers.min(initial=0) and integers.max(initial=0) <= high)
