"""Matrix products and other linear algebra."""

from __future__ import annotations

import math

import numpy as np

from nnferry.executor import threads
from nnferry.executor.arrays import widened
from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops


def _product(a: Array, b: Array) -> Array:
    a, b = widened(a), widened(b)
    if b.ndim == 2 < a.ndim:  # one tall matrix is faster than a stack of them
        return _product(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    parts = threads.worth(max(a.size * b.shape[-1], b.size * a.shape[-2]))
    if parts == 1:
        return np.asarray(a @ b)
    result = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)
    width = -(-b.shape[-1] // parts)
    bands = [slice(start, start + width) for start in range(0, b.shape[-1], width)]
    threads.for_each(lambda band: np.matmul(a, b[..., band], out=result[..., band]), bands)
    return result


@kernel(ops.MatMul)
def mat_mul(op: ops.MatMul, a: Array, b: Array) -> Array:
    return _product(a.swapaxes(-1, -2) if op.transpose_a else a, b.swapaxes(-1, -2) if op.transpose_b else b)


@kernel(ops.Linear)
def linear(op: ops.Linear, x: Array, weights: Array, bias: Array | None = None) -> Array:
    result = _product(x, weights.T)
    if bias is not None:
        result += bias
    return result


@kernel(ops.Einsum)
def einsum(op: ops.Einsum, *operands: Array) -> Array:
    return np.asarray(np.einsum(op.equation, *map(widened, operands), optimize=len(operands) > 1))


@kernel(ops.Det)
def determinant(op: ops.Det, x: Array) -> Array:
    return np.asarray(np.linalg.det(widened(x)))


@kernel(ops.Dft)
def dft(op: ops.Dft, x: Array) -> Array:
    x = x.astype(np.float64)
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
    spectrum = (np.fft.ifft if op.inverse else np.fft.fft)(signal, axis=op.axis)
    if op.one_sided:
        spectrum = spectrum.take(range(x.shape[op.axis] // 2 + 1), op.axis)
    return np.stack([spectrum.real, spectrum.imag], -1)
