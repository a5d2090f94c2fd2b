"""Matrix products, attention and Fourier transforms."""

from __future__ import annotations

import string

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.site import Site, modern, number, numbers, scalar
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.queries import is_weight
from nnferry.ir.types import normalize_axis


@modern("MatMul")
def matmul(at: Site, x: Value, y: Value) -> Value:
    b = at.b
    flips_x, flips_y = at.flag("transpose_a") and x.rank > 1, at.flag("transpose_b") and y.rank > 1
    if flips_y and not flips_x and y.rank == 2 <= x.rank and (is_weight(y) or y.made_by(ops.FakeQuantize)):
        return b.emit(ops.Linear(), x, y)
    product = b.emit(ops.MatMul(flips_x, flips_y), b.with_rank(x, 2), b.unsqueeze(y, [1]) if y.rank == 1 else y)
    return b.squeeze(product, [axis for axis, operand in ((-2, x), (-1, y)) if operand.rank == 1])


@modern("Einsum")
def einsum(at: Site, *operands: Value) -> Value:
    left, arrow, result = at.text("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    spans = [x.rank - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in left)[: max(spans)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    spelled = tuple(term.replace("...", spare[len(spare) - span :]) for term, span in zip(terms, spans))
    return at.b.emit(ops.Einsum(spelled, result.replace("...", spare)), *operands)


@modern("ScaledDotProductAttention")
def attention(at: Site, query: Value, key: Value, value: Value, mask: Value | None = None, *optional: Value) -> Value:
    b = at.b
    if len(optional) > 1:
        raise UnsupportedError("attention sinks")
    scale = (
        scalar(b, optional[0], query.dtype) if optional else b.emit(ops.Rsqrt(), b.cast(b.dim(query, -1), query.dtype))
    )
    scores = b.mul(b.emit(ops.MatMul(transpose_b=True), query, key), scale)
    if at.flag("causal"):
        mask = b.emit(ops.GreaterEqual(), b.unsqueeze(b.arange(b.dim(query, -2)), [1]), b.arange(b.dim(key, -2)))
    if mask is not None and mask.dtype is DType.BOOL:
        scores = b.where(mask, scores, float(np.finfo(query.dtype.numpy).min))
    elif mask is not None:
        scores = b.add(scores, mask)
    return b.emit(ops.MatMul(), b.emit(ops.Softmax(scores.rank - 1), scores), value)


def _with_length(b: Builder, x: Value, axis: int, size: int) -> Value:
    """Cut or padded with zeros. A size of -1 leaves it."""
    if size == -1 or size == x.shape[axis]:
        return x
    missing = b.maximum(b.sub(size, b.dim(x, axis)), 0)
    return b.slice(b.pad(x, [0] * x.rank, [missing if n == axis else 0 for n in range(x.rank)]), [axis], [0], [size])


@modern("DFT", "IDFT", "RDFT", "IRDFT")
def fourier(at: Site, x: Value, axes: Value, sizes: Value | None = None) -> Value:
    b, kind = at.b, at.layer.type.upper()
    if kind == "RDFT":
        x = b.unsqueeze(x, [-1])
    over = [normalize_axis(axis, x.rank - 1) for axis in numbers(axes)]
    steps = list(zip(over, [-1] * len(over) if sizes is None else numbers(sizes), strict=True))
    if kind == "RDFT":
        axis, size = steps.pop()
        x = b.emit(ops.Dft(axis, one_sided=True), _with_length(b, x, axis, size))
    last = steps.pop() if kind == "IRDFT" else None
    for axis, size in steps:
        x = b.emit(ops.Dft(axis, inverse=kind.startswith("I")), _with_length(b, x, axis, size))
    return x if last is None else _real_inverse(b, x, *last)


def _real_inverse(b: Builder, x: Value, axis: int, size: int) -> Value:
    if size == -1:
        size = 2 * (number(b.dim(x, axis)) - 1)
    x = _with_length(b, x, axis, size // 2 + 1)
    if size > 2:
        mirrored = b.slice(x, [axis], [(size - 1) // 2], [0], [-1])
        x = b.concat([x, b.mul(mirrored, b.constant([1, -1], x.dtype))], axis)
    return b.gather(b.emit(ops.Dft(axis, inverse=True), x), 0, -1)


@modern("STFT")
def short_time_fourier(at: Site, x: Value, window: Value, frame_size: Value, frame_step: Value) -> Value:
    b, size, step = at.b, number(frame_size), number(frame_step)
    margin = size - window.type.static_shape[0]
    count = b.add(b.emit(ops.FloorDiv(), b.sub(b.dim(x, -1), size), step), 1)
    frames = b.gather(x, b.add(b.unsqueeze(b.mul(b.arange(count), step), [1]), b.arange(size)), -1)
    frames = b.mul(frames, b.pad(window, [margin // 2], [margin - margin // 2]))
    spectra = b.emit(ops.Dft(frames.rank - 1, one_sided=True), b.unsqueeze(frames, [-1]))
    return b.move_axis(spectra, -2, -3) if at.flag("transpose_frames") else spectra
