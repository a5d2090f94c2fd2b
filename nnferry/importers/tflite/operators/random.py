"""Operators that draw random numbers."""

from __future__ import annotations

from nnferry.importers.noise import drawn, seed_of
from nnferry.importers.tflite.call import Call, converts
from nnferry.ir import Builder, DType, Value, ops


def _seed(call: Call) -> ops.Seed | None:
    return seed_of(call.option("seed", 0), call.option("seed2", 0))


@converts("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def noise(call: Call, b: Builder) -> Value:
    kind = ops.RandomUniform if call.kind == "RANDOM_UNIFORM" else ops.RandomNormal
    return b.cast(drawn(b, kind, call.sizes(0), call.result_dtype, _seed(call)), call.result_dtype)


@converts("MULTINOMIAL")
def multinomial(call: Call, b: Builder) -> Value:
    return b.emit(ops.Multinomial(_seed(call)), call.input(0), b.cast(call.scalar(1), DType.INT64))
