"""Operators that several formats have and the IR does not, built from those that it has."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from types import EllipsisType

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.graph import keep_known_sizes
from nnferry.ir.op import require
from nnferry.ir.types import normalize_axis
from nnferry.support.records import frozen

_MAX_SIZES = 2**20


def as_sizes(b: Builder, operand: Value) -> Value:
    """An operand that holds sizes or offsets, as an int64 vector of known length."""
    if not operand.type.is_static:
        raise UnsupportedError("a rank that is known only at run time")
    require(math.prod(operand.type.static_shape) <= _MAX_SIZES, f"{operand.type} is too long for a list of sizes")
    return b.vector(b.reshape(operand, [-1]))


def reshape_copying_zeros(b: Builder, x: Value, sizes: Sequence[int | Value]) -> Value:
    """A size of 0 stands for that of x."""
    resolved = list(sizes)
    for axis, size in enumerate(sizes[: x.rank]):
        (known,) = (size,) if isinstance(size, int) else size.type.contents or (None,)
        if known == 0:
            resolved[axis] = b.dim(x, axis)
        elif known is None:
            resolved[axis] = b.where(b.emit(ops.Equal(), size, 0), b.dim(x, axis), size)
    return b.reshape(x, resolved)


def split_into(b: Builder, x: Value, axis: int, sizes: Sequence[int | Value]) -> list[Value]:
    """Like `Builder.split`, but the sizes may be computed at run time."""
    known = [size.array().item() if isinstance(size, Value) and size.is_constant else size for size in sizes]
    if len(numbers := [size for size in known if isinstance(size, int)]) == len(sizes):
        return b.split(x, axis, numbers)
    parts, start = [], b.constant(0, DType.INT64)
    for size in sizes:
        stop = b.add(start, size)
        parts.append(b.slice(x, [axis], [start], [stop]))
        start = stop
    return parts


def backward_start(b: Builder, x: Value, axis: int, start: int | Value) -> int | Value:
    """A start before the first element, moved onto it as ONNX and OpenVINO do. Python's slice would be empty."""
    (known,) = (start,) if isinstance(start, int) else start.type.contents or (None,)
    if known is not None and is_nonnegative(known + 1):
        return start
    held = b.maximum(start, b.emit(ops.Neg(), b.dim(x, axis)))
    return int(held.array()) if held.is_constant else held


@frozen
class Span:
    """`start:stop:step`, with None for an open bound."""

    start: Value | None
    stop: Value | None
    step: int
    is_relative: bool = False  # `stop` counts from where the slice starts


# An item between the brackets of `x[...]`. As in NumPy, a scalar drops its axis and None adds one.
Subscript = Span | Value | EllipsisType | None


def subscripted(b: Builder, x: Value, subscripts: Sequence[Subscript], *, holds_starts: bool) -> Value:
    """`x[subscripts]`, which is what the masks of a strided slice spell. For `holds_starts`, see `backward_start`."""
    spanned = x.rank - sum(isinstance(item, Span | Value) for item in subscripts)
    require(spanned >= 0 and subscripts.count(...) <= 1, "the slice has more axes than its operand")
    cuts: list[tuple[int, int | Value, int | Value, int]] = []
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for item in subscripts:
        if item is None:
            added.append(axis - len(dropped) + len(added))
        elif isinstance(item, Value):
            dropped.append(axis)
            if x.shape[axis] != 1:
                cuts.append((axis, item, _after(b, item), 1))
        elif isinstance(item, Span) and item.is_relative:
            cuts.append((axis, *_relative_bounds(b, item, b.dim(x, axis)), item.step))
        elif isinstance(item, Span) and not _is_whole(item, x, axis):
            first, last = (0, ops.END) if item.step > 0 else (-1, -ops.END)
            start = item.start or first
            start = backward_start(b, x, axis, start) if holds_starts and item.step < 0 else start
            cuts.append((axis, start, item.stop or last, item.step))
        axis += spanned if item is ... else item is not None
    y = b.slice(x, *zip(*cuts)) if cuts else x
    if cuts and y.node is not None:  # an index picks one element, also when it is computed
        keep_known_sizes(y, y.type.with_shape(1 if n in dropped else size for n, size in enumerate(y.shape)))
    return b.unsqueeze(b.squeeze(y, dropped), added)


def _after(b: Builder, index: Value) -> int | Value:
    """Where the slice of one element ends."""
    if known := index.type.integers:
        return known[0] + 1 or ops.END
    return b.where(b.emit(ops.Equal(), index, -1), ops.END, b.add(index, 1))


def _relative_bounds(b: Builder, span: Span, size: Value) -> tuple[Value, Value]:
    assert span.stop is not None
    last = b.sub(size, 1)
    start = span.start or (b.constant(0, DType.INT64) if span.step > 0 else last)
    start = b.maximum(b.where(b.emit(ops.Less(), start, 0), b.add(start, size), start), 0)
    start = start if span.step > 0 else b.minimum(start, last)
    stop = b.add(start, span.stop)
    return start, b.where(b.emit(ops.Less(), stop, 0), -ops.END, stop)


def _is_whole(span: Span, x: Value, axis: int) -> bool:
    from_start = span.start is None or span.start.type.integers == (0,)
    to_end = span.stop is None or span.stop.type.contents in ((ops.END,), (x.shape[axis],))
    return from_start and to_end and span.step == 1


def gather_in_batches(b: Builder, x: Value, indices: Value, axis: int, batch_axes: int, *, wraps: bool) -> Value:
    """A Gather whose operands share their first `batch_axes` axes. A negative count is from the indices' rank."""
    batch_axes += indices.rank if batch_axes < 0 else 0
    require(0 <= batch_axes <= min(axis, indices.rank), f"there cannot be {batch_axes} batch axes")
    if not batch_axes:
        return b.gather(x, indices, axis, wraps=wraps)
    picked = b.emit(ops.GatherND(batch_axes, wraps), b.move_axis(x, axis, batch_axes), b.unsqueeze(indices, [-1]))
    between = range(indices.rank, indices.rank + axis - batch_axes)
    order = [*range(batch_axes), *between, *range(batch_axes, indices.rank), *range(between.stop, picked.rank)]
    return b.transpose(picked, order)


def positions(b: Builder, x: Value, axis: int) -> Value:
    """Each element's position along an axis, in a shape that broadcasts against x."""
    return b.along(b.arange(b.dim(x, axis)), axis, x.rank)


def reversed_sequences(b: Builder, x: Value, lengths: Value, time: int, batch: int) -> Value:
    """x with the first `lengths` steps of each sequence in reverse order."""
    steps, ends = positions(b, x, time), b.along(b.cast(lengths, DType.INT64), batch, x.rank)
    sources = b.where(b.emit(ops.Less(), steps, ends), b.sub(b.sub(ends, 1), steps), steps)
    return b.emit(ops.GatherElements(time), x, b.expand(sources, b.shape(x)))


def are_whole_sequences(lengths: Value, x: Value) -> bool:
    """Whether each of `lengths` is known to be all of the first axis of x."""
    while lengths.node is not None and isinstance(lengths.node.op, ops.Expand | ops.Cast):
        lengths = lengths.node.inputs[0]
    known = lengths.array().ravel().tolist() if lengths.is_constant else lengths.type.contents or [None]
    return set(known) == {x.shape[0]}


def is_hot(b: Builder, indices: Value, depth: Value, axis: int) -> Value:
    """A new axis of `depth` elements, of which the one at the index is true."""
    axis = normalize_axis(axis, indices.rank + 1)
    classes = b.along(b.cast(b.arange(depth), indices.dtype), axis, indices.rank + 1)
    return b.emit(ops.Equal(), b.unsqueeze(indices, [axis]), classes)


def is_infinite(b: Builder, x: Value, *, negative: bool, positive: bool) -> Value:
    if negative and positive:
        return b.emit(ops.IsInf(), x)
    if negative or positive:
        return b.emit(ops.Equal(), x, math.inf if positive else -math.inf)
    return b.full(b.shape(x), False, DType.BOOL)


def box_corners(b: Builder, centre: Value, size: Value) -> Value:
    """The low corner and then the high one, along the last axis."""
    half = b.mul(size, 0.5)
    return b.concat([b.sub(centre, half), b.add(centre, half)], -1)


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's, whose equation may have ellipses and may leave out the result."""
    equation = "".join(equation.split())
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    if len(terms) != len(operands) or not set(equation.replace("...", "")) <= set(string.ascii_letters + ",->"):
        raise InvalidModelError(f'the equation "{equation}" does not fit {len(operands)} operand(s)')
    hidden = [x.rank - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    spelled = tuple(term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden))
    return b.emit(ops.Einsum(spelled, result.replace("...", spare)), *operands)


def with_length(b: Builder, x: Value, axis: int, length: Value) -> Value:
    """x cut, or padded with zeros."""
    if length.type.contents == (x.shape[axis],):
        return x
    padded = b.pad_axis(x, axis, 0, b.maximum(b.sub(length, b.dim(x, axis)), 0))
    return b.slice(padded, [axis], [0], [length])


def inverse_real_dft(b: Builder, half: Value, axis: int, length: Value | None) -> Value:
    """A real signal, with a last axis of size 1, from its lower frequencies. The upper ones are their conjugates."""
    length = length or b.mul(b.sub(b.dim(half, axis), 1), 2)
    half = with_length(b, half, axis, b.add(b.div(length, 2), 1))
    mirrored = b.emit(ops.Reverse((axis,)), b.slice(half, [axis], [1], [b.div(b.add(length, 1), 2)]))
    conjugates = b.mul(mirrored, b.constant([1, -1], half.dtype)) if half.shape[-1] == 2 else mirrored
    whole = half if conjugates.shape[axis] == 0 else b.concat([half, conjugates], axis)
    return b.slice(b.emit(ops.Dft(axis, inverse=True), whole), [-1], [0], [1])


def frames(b: Builder, signal: Value, axis: int, length: int | Value, step: int | Value) -> Value:
    """The windows that fit into an axis, as two axes in its place: the window, and the place within it."""
    count = b.add(b.emit(ops.FloorDiv(), b.sub(b.dim(signal, axis), length), step), 1)
    return b.gather(signal, b.add(b.unsqueeze(b.mul(b.arange(count), step), [1]), b.arange(length)), axis)


def widened(b: Builder, x: Value) -> Value:
    """No runtime has all its operators in bfloat16, so these compute in float32."""
    return b.cast(x, DType.FLOAT32) if x.dtype is DType.BFLOAT16 else x
