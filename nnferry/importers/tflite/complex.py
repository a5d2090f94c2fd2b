"""Complex tensors, held as real ones with a last axis for the real and the imaginary part."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.ir import Builder, Value, ops


def joined(b: Builder, real: Value, imaginary: Value) -> Value:
    return b.stack([real, imaginary], -1)


def parts(b: Builder, x: Value) -> list[Value]:
    concat = x.made_by(ops.Concat)
    is_joined = concat is not None and concat[0].axis == x.rank - 1 and [v.shape[-1] for v in concat[1]] == [1, 1]
    return [b.squeeze(half, [-1]) for half in (concat[1] if concat and is_joined else b.split(x, -1, [1, 1]))]


def on_parts(b: Builder, x: Value, function: Callable[[Value], Value]) -> Value:
    return joined(b, *map(function, parts(b, x)))
