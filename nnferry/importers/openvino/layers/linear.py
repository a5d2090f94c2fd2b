"""Matrix products, attention and Fourier transforms."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.inversion import inverse_matrix
from nnferry.importers.openvino.site import Site, elements, modern, number, real, scalar
from nnferry.importers.overlap_add import overlap_add
from nnferry.importers.validation import exactly, paired, static_sizes, whole_numbers
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.ir.queries import is_filled_with, is_weight
from nnferry.ir.types import differ, fixed, normalize_axis
from nnferry.passes.heads import causal_mask, first_size


@modern("MatMul")
def matmul(at: Site, x: Value, y: Value) -> Value:
    b = at.b
    flips_x, flips_y = at.flag("transpose_a") and x.rank > 1, at.flag("transpose_b") and y.rank > 1
    if flips_y and not flips_x and y.rank == 2 <= x.rank and (is_weight(y) or y.made_by(ops.FakeQuantize)):
        return b.emit(ops.Linear(), x, y)
    product = b.emit(ops.MatMul(flips_x, flips_y), b.with_rank(x, 2), b.unsqueeze(y, [1]) if y.rank == 1 else y)
    return b.squeeze(product, [axis for axis, operand in ((-2, x), (-1, y)) if operand.rank == 1])


@modern("GroupedMatMul")
def grouped_matmul(at: Site, x: Value, weights: Value, ends: Value | None = None) -> Value:
    """With `ends`, each matrix of weights takes the rows of x up to its end."""
    b, product = at.b, ops.MatMul(transpose_b=True)
    check_rank(weights.type, 3, "the weight tensor")
    if ends is None:
        return b.emit(product, x, weights)
    check_rank(x.type, 2, "the input")
    bounds = [b.scalar(0), *elements(b, ends)]
    groups = exactly(fixed(weights.shape[:1])[0], list(pairwise(bounds)), "offsets")
    parts = [b.emit(product, b.cut(x, 0, *rows), b.gather(weights, n)) for n, rows in enumerate(groups)]
    return b.reshape(b.concat(parts, 0), [b.dim(x, 0), b.dim(weights, 1)])


@modern("Inverse")
def inverse(at: Site, x: Value) -> Value:
    y = inverse_matrix(at.b, x)
    return at.b.move_axis(y, -1, -2) if at.flag("adjoint") else y


@modern("Einsum")
def einsum(at: Site, *operands: Value) -> Value:
    return composites.einsum(at.b, at.text("equation"), operands)


@modern("ScaledDotProductAttention")
def attention(at: Site, query: Value, key: Value, value: Value, mask: Value | None = None, *optional: Value) -> Value:
    b = at.b
    if len(optional) > 1:
        raise UnsupportedError("attention sinks")
    if whole := _whole_attention(at, query, key, value, mask, *optional):
        return whole
    scale = (
        scalar(b, optional[0], query.dtype) if optional else b.emit(ops.Rsqrt(), b.cast(b.dim(query, -1), query.dtype))
    )
    scores = b.mul(b.emit(ops.MatMul(transpose_b=True), query, key), scale)
    if at.flag("causal"):
        mask = b.emit(ops.GreaterEqual(), b.unsqueeze(b.arange(b.dim(query, -2)), [1]), b.arange(b.dim(key, -2)))
    if mask is not None and mask.dtype is DType.BOOL:
        if mask.is_constant and not np.atleast_1d(mask.array()).any(-1).all():
            at.note("its mask hides a whole row, for which OpenVINO gives NaN, and so does nnferry")
        scores = b.where(mask, scores, -np.inf)
    elif mask is not None:
        scores = b.add(scores, mask)
    return b.emit(ops.MatMul(), b.emit(ops.Softmax(scores.rank - 1), scores), value)


def _whole_attention(
    at: Site, q: Value, k: Value, v: Value, mask: Value | None, scale: Value | None = None
) -> Value | None:
    """None for operands that broadcast, or whose heads are not known."""
    b, size, is_causal = at.b, q.shape[-1], at.flag("causal")
    if not q.rank == k.rank == v.rank == 4 or not all(
        isinstance(n, int) and n for x in (q, k, v) for n in x.shape[1::2]
    ):
        return None
    is_regular = k.shape[1] == v.shape[1] in (1, q.shape[1]) and all(
        (x.shape[0] == 1) == (q.shape[0] == 1) for x in (k, v)
    )
    if not is_regular or not isinstance(size, int) or (scale and not (scale.is_constant and real(scale) > 0)):
        return None
    if is_causal and q.shape[2] != k.shape[2]:
        mask = causal_mask(b, first_size(b, q, 2), first_size(b, k, 2), 0)
    elif is_causal or (mask and mask.rank == 0 and is_filled_with(mask, 0) and mask.type.is_float):
        mask = None
    if mask and (mask.rank > 4 or (mask.dtype is DType.BOOL and mask.is_constant)):
        return None
    masks = [b.with_rank(mask, 4)] if mask else []
    if any(differ(own, size) and own != 1 for each in masks for own, size in zip(each.shape, q.shape[:3])):
        return None
    return b.emit(ops.Attention(real(scale) if scale else 1 / math.sqrt(size), is_causal and not mask), q, k, v, *masks)


@modern("DFT", "IDFT", "RDFT", "IRDFT")
def fourier(at: Site, x: Value, axes: Value, sizes: Value | None = None) -> Value:
    b, kind = at.b, at.layer.type.upper()
    if kind == "RDFT":
        x = b.unsqueeze(x, [-1])
    over = [normalize_axis(axis, x.rank - 1) for axis in whole_numbers(axes)]
    # A size of -1 leaves the axis as it is.
    lengths = [
        None if n == -1 else b.constant(n, DType.INT64) for n in (whole_numbers(sizes) if sizes else [-1] * len(over))
    ]
    steps = paired(over, lengths, "signal sizes")

    def transformed(x: Value, op: ops.Dft, length: Value | None) -> Value:
        return b.emit(op, composites.with_length(b, x, op.axis, length) if length else x)

    if kind == "RDFT":
        axis, length = steps.pop()
        x = transformed(x, ops.Dft(axis, one_sided=True), length)
    last = steps.pop() if kind == "IRDFT" else None
    for axis, length in steps:
        x = transformed(x, ops.Dft(axis, inverse=kind.startswith("I")), length)
    return x if last is None else b.squeeze(composites.inverse_real_dft(b, x, *last), [-1])


def _centred(b: Builder, window: Value, size: int) -> Value:
    margin = size - static_sizes(window, 1, "the window")[0]
    require(margin >= 0, "the window is longer than a frame")
    return b.pad(window, [margin // 2], [margin - margin // 2])


@modern("STFT")
def short_time_fourier(at: Site, x: Value, window: Value, frame_size: Value, frame_step: Value) -> Value:
    b, size, step = at.b, number(frame_size), number(frame_step)
    frames = b.mul(composites.frames(b, x, -1, size, step), _centred(b, window, size))
    spectra = b.emit(ops.Dft(frames.rank - 1, one_sided=True), b.unsqueeze(frames, [-1]))
    return b.move_axis(spectra, -2, -3) if at.flag("transpose_frames") else spectra


@modern("ISTFT")
def inverse_short_time_fourier(
    at: Site, spectra: Value, window: Value, frame_size: Value, frame_step: Value, length: Value | None = None
) -> Value:
    b, size, step = at.b, number(frame_size), number(frame_step)
    require(spectra.rank in (3, 4) and step > 0, "it needs spectra of rank 3 or 4, and a positive step")
    window, halves = _centred(b, window, size), b.transpose(b.with_rank(spectra, 4), [0, 2, 1, 3])
    frames = b.squeeze(composites.inverse_real_dft(b, halves, 2, b.constant(size, DType.INT64)), [3])
    frames = b.mul(frames, b.mul(window, math.sqrt(size)) if at.flag("normalized") else window)
    cover = overlap_add(b, b.expand(b.mul(window, window), [1, b.dim(frames, 1), size]), step)
    signal = b.div(overlap_add(b, frames, step), b.where(b.emit(ops.Equal(), cover, 0), 1, cover))
    if at.flag("center"):
        signal = b.cut(signal, 1, size // 2, ops.END if length or size < 2 else -(size // 2))
    signal = composites.with_length(b, signal, 1, scalar(b, length, DType.INT64)) if length else signal
    return signal if spectra.rank == 4 else b.squeeze(signal, [0])
