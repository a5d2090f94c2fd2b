"""Layers that draw random numbers."""

from __future__ import annotations

from nnferry.importers.composites import as_sizes
from nnferry.importers.noise import drawn, seed_of, stretched
from nnferry.importers.openvino.site import Site, modern, scalar
from nnferry.ir import DType, Value, ops
from nnferry.ir.op import check_rank
from nnferry.ir.queries import uniform_value

_FLOAT32_LEVELS = 2**16  # integers that float32 noise picks from evenly, within 1%


def _seed(at: Site) -> ops.Seed | None:
    return seed_of(at.integer("global_seed", 0), at.integer("op_seed", 0))


@modern("RandomUniform")
def uniform(at: Site, shape: Value, low: Value, high: Value) -> Value:
    b, dtype = at.b, at.dtype("output_type")
    low, high = (scalar(b, bound, dtype) for bound in (low, high))
    span = b.sub(high, low)
    if dtype.is_float:
        unit = drawn(b, ops.RandomUniform, as_sizes(b, shape), dtype, _seed(at))
        factor, offset = (x.array().item() if x.is_constant else b.cast(x, unit.dtype) for x in (span, low))
        return b.cast(stretched(b, unit, factor, offset), dtype)
    is_narrow = (levels := uniform_value(span)) is not None and levels <= _FLOAT32_LEVELS
    unit = drawn(b, ops.RandomUniform, as_sizes(b, shape), DType.FLOAT32 if is_narrow else DType.FLOAT64, _seed(at))
    return b.add(b.cast(b.mul(unit, b.cast(span, unit.dtype)), dtype), low)


@modern("Multinomial")
def multinomial(at: Site, weights: Value, count: Value) -> Value:
    b, dtype = at.b, at.dtype("convert_type")
    check_rank(weights.type, 2, "the operand")
    logits, count = weights if at.flag("log_probs") else b.emit(ops.Log(), weights), scalar(b, count, DType.INT64)
    if at.flag("with_replacement"):
        return b.cast(b.emit(ops.Multinomial(_seed(at)), logits, count), dtype)
    # Each class waits for an exponential time at its own rate, and the first to arrive are drawn.
    unit = drawn(b, ops.RandomUniform, b.shape(logits), logits.dtype, _seed(at))
    waits = b.maximum(b.emit(ops.Neg(), b.emit(ops.Log(), b.sub(1, unit))), 2**-30)
    keys = b.sub(b.cast(logits, unit.dtype), b.emit(ops.Log(), waits))
    return b.cast(b.emit_all(ops.TopK(1), keys, count)[1], dtype)
