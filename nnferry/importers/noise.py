"""Random numbers as the formats describe them, from the IR's standard distributions."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import require


def seed_of(model_seed: int, node_seed: int) -> ops.Seed | None:
    """TFLite and OpenVINO take two zeros for no seed."""
    return (model_seed, node_seed) if model_seed or node_seed else None


def drawn(b: Builder, kind: type[ops.RandomFill], shape: Value, dtype: DType, seed: ops.Seed | None) -> Value:
    """Numbers in a type that is at least as precise as `dtype`."""
    require(dtype.is_float, f"it cannot draw numbers of type {dtype}")
    return b.emit(kind(seed, dtype if dtype is DType.FLOAT64 else DType.FLOAT32), shape)


def stretched(b: Builder, noise: Value, factor: Value | float, offset: Value | float) -> Value:
    scaled = noise if factor == 1 else b.mul(noise, factor)
    return scaled if offset == 0 else b.add(scaled, offset)
