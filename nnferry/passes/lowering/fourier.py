"""The discrete Fourier transform as matrix products."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nnferry.ir import Array, Builder, DType, Node, Value, ops
from nnferry.passes.lowering.support import SLOWER
from nnferry.passes.rules import rule

# A longer transform is split into two shorter ones, whose matrices are far smaller.
_MAX_DIRECT_LENGTH = 1024
_MAX_PRIME_LENGTH = 4096


def _rotations(rows: int, columns: int, length: int, inverse: bool) -> Array:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    return np.asarray(np.exp((2j if inverse else -2j) * np.pi * turns))


@rule(ops.Dft, description="a long Dft as two shorter ones")
def dft_in_two_stages(node: Node, b: Builder) -> Value | None:
    """Cooley and Tukey's step, for a length of rows times columns."""
    op, (x,) = node.op_as(ops.Dft), node.inputs
    length = x.shape[op.axis]
    if not isinstance(length, int) or length <= _MAX_DIRECT_LENGTH:
        return None
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if rows == 1:
        return None
    columns, moved = length // rows, b.move_axis(x, op.axis, -2)
    *leading, _, parts = b.sizes(moved)
    stage = replace(op, axis=1, one_sided=False)
    first = b.emit(stage, b.reshaped(moved, [b.product(leading), rows, columns, parts]))
    twiddles = _rotations(rows, columns, length, op.inverse)
    real, imaginary = b.split(first, 3, [1, 1])
    turned = b.add(
        b.mul(real, b.constant(np.stack([twiddles.real, twiddles.imag], -1), x.dtype)),
        b.mul(imaginary, b.constant(np.stack([-twiddles.imag, twiddles.real], -1), x.dtype)),
    )
    whole = b.reshaped(b.emit(stage, b.transpose(turned, [0, 2, 1, 3])), [*leading, length, 2])
    kept = b.cut(whole, x.rank - 2, 0, length // 2 + 1 if op.one_sided else length)
    return b.move_axis(kept, -2, op.axis)


@rule(ops.Dft, description="Dft as a matrix product", order=SLOWER)
def dft_as_product(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.Dft), node.inputs
    moved = b.move_axis(x, op.axis, -2)
    *leading, length, parts = sizes = b.sizes(moved)
    if not isinstance(parts, int) or (isinstance(length, int) and length > _MAX_PRIME_LENGTH):
        return None
    if isinstance(length, int):
        count = length // 2 + 1 if op.one_sided else length
        rotations = _rotations(count, length, length, op.inverse) / (length if op.inverse else 1)
        by_part = np.stack([rotations, 1j * rotations][:parts], -1)
        matrix = b.constant(np.stack([by_part.real, by_part.imag], 1).reshape(2 * count, length * parts), x.dtype)
    else:
        matrix = _computed_matrix(b, op, length, parts, x.dtype)
    rows = b.reshaped(moved, [b.around(sizes, x.rank - 2)[0], b.product([length, parts])])
    result = b.emit(ops.Linear(), rows, matrix)
    frequencies = b.emit(ops.FloorDiv(), b.dim(matrix, 0), 2)
    return b.move_axis(b.reshape(result, [*leading, frequencies, 2]), -2, op.axis)


def _computed_matrix(b: Builder, op: ops.Dft, length: Value, parts: int, dtype: DType) -> Value:
    """[frequencies 2, length parts]. Whole turns are taken off in integers, so the angles stay accurate."""
    count = b.add(b.emit(ops.FloorDiv(), length, 2), 1) if op.one_sided else length
    steps = b.emit(ops.Mod(), b.mul(b.unsqueeze(b.arange(count), [1]), b.arange(length)), length)
    size = b.scalar(length, dtype)
    angles = b.mul(b.div(b.cast(steps, dtype), size), 2 * math.pi if op.inverse else -2 * math.pi)
    cosine, sine = b.emit(ops.Cos(), angles), b.emit(ops.Sin(), angles)
    to_real, to_imaginary = [cosine, b.emit(ops.Neg(), sine)][:parts], [sine, cosine][:parts]
    matrix = b.stack([b.stack(to_real, 2), b.stack(to_imaginary, 2)], 1)
    matrix = b.reshape(matrix, [b.mul(count, 2), b.product([length, parts])])
    return b.div(matrix, size) if op.inverse else matrix
