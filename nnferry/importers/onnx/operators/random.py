"""Operators that draw random numbers."""

from __future__ import annotations

import math

from nnferry.formats.onnx_messages import TensorProto
from nnferry.importers.noise import drawn, stretched
from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.onnx.tensors import element_type
from nnferry.ir import DType, Value, ops
from nnferry.ir.op import require


def _seed(call: Call) -> ops.Seed | None:
    if "seed" not in call.attributes:
        return None
    seed = call.number("seed")
    require(math.isfinite(seed), f"the seed is {seed}")
    return int(seed), 0


def _dtype(call: Call) -> DType:
    """Without the attribute, that of the operand if there is one."""
    code = call.integer("dtype", 0 if call.items else TensorProto.FLOAT)
    return element_type(code) if code else call.x.dtype


def _filled(call: Call, kind: type[ops.RandomFill], factor: float, offset: float) -> Value:
    b, dtype = call.b, _dtype(call)
    shape = b.shape(call.x) if call.op.endswith("Like") else b.vector(call.integers("shape"))
    return b.cast(stretched(b, drawn(b, kind, shape, dtype, _seed(call)), factor, offset), dtype)


@converts("RandomNormal", "RandomNormalLike")
def normal(call: Call) -> Value:
    return _filled(call, ops.RandomNormal, call.number("scale", 1), call.number("mean", 0))


@converts("RandomUniform", "RandomUniformLike")
def uniform(call: Call) -> Value:
    low = call.number("low", 0)
    return _filled(call, ops.RandomUniform, call.number("high", 1) - low, low)


@converts("Multinomial")
def multinomial(call: Call) -> Value:
    b, dtype = call.b, element_type(call.integer("dtype", TensorProto.INT32))
    return b.cast(b.emit(ops.Multinomial(_seed(call)), call.x, b.scalar(call.integer("sample_size", 1))), dtype)


def _unit_noise(call: Call) -> Value:
    return drawn(call.b, ops.RandomUniform, call.b.shape(call.x), call.x.dtype, _seed(call))


@converts("Bernoulli")
def bernoulli(call: Call) -> Value:
    b, unit = call.b, _unit_noise(call)
    is_reversed = call.version < 22  # from which on ONNX Runtime does not run it
    if is_reversed:
        call.reader.session.note("ONNX Runtime gives 1 with the probability 1 - p and not p, and so does nnferry")
    is_one = b.emit(ops.GreaterEqual() if is_reversed else ops.Less(), unit, b.cast(call.x, unit.dtype))
    return b.cast(is_one, _dtype(call))


@converts("Dropout")
def dropout(call: Call) -> list[Value]:
    b, x = call.b, call.x
    ratio = call.scalar(1) if call.optional(1) else b.constant(0.5, DType.FLOAT32)
    is_training = call.scalar(2) if call.optional(2) else b.constant(False, DType.BOOL)
    if any(value.is_constant and not value.array() for value in (is_training, ratio)):
        return [x, b.full(b.shape(x), 1, DType.BOOL if call.version >= 10 else x.dtype)] if call.wants(1) else [x]
    unit = _unit_noise(call)
    ratio = b.where(is_training, b.cast(ratio, unit.dtype), 0)
    is_kept = b.emit(ops.GreaterEqual(), unit, ratio)
    return [b.mul(x, b.cast(b.div(b.cast(is_kept, unit.dtype), b.sub(1, ratio)), x.dtype)), is_kept]
