"""Operators that reorder, repeat, cut or join elements."""

from __future__ import annotations

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers import composites
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.validation import at_least, exactly
from nnferry.ir import Builder, Dim, Layout, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.types import normalize_axis

_PAD_MODES = {mode.value: mode for mode in ops.PadMode}
_BLOCK_ORDERS = {order.value: order for order in ops.BlockOrder}
_LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)
# The least number that exporters write for "to the end": tf2onnx's.
_OPEN_BOUND = 10**9


@converts("Transpose")
def transpose(call: Call) -> Value:
    return call.b.transpose(call.x, call.integers("perm", ()) or reversed(range(call.x.rank)))


@converts("Expand")
def expand(call: Call) -> Value:
    return call.b.expand(call.x, call.sizes(1))


@converts("Tile")
def tile(call: Call) -> Value:
    return call.b.emit(ops.Tile(), call.x, call.sizes(1))


@converts("Concat")
def concat(call: Call) -> Value:
    parts = at_least(1, call.inputs(), "operands")
    # Runtimes skip an empty operand, whatever its other sizes.
    filled = [part for part in parts if part.type.size != 0]
    return call.b.concat(filled or parts, call.integer("axis"))


@converts("Split")
def split(call: Call) -> list[Value]:
    b, x, axis, count = call.b, call.x, call.axis(0), len(call.step.outputs)
    if call.optional(1) and call.input(1).type.size != 0:
        return composites.split_into(b, x, axis, b.elements(call.sizes(1)))
    if sizes := call.integers("split", ()):
        return composites.split_into(b, x, axis, sizes)
    length = b.dim(x, axis)
    each = b.emit(ops.FloorDiv(), b.add(length, count - 1) if call.version >= 18 else length, count)
    last = b.sub(length, b.mul(each, count - 1)) if call.version >= 18 else each
    return composites.split_into(b, x, axis, [each] * (count - 1) + [last])


@converts("Slice", "DynamicSlice")
def strided_slice(call: Call) -> Value:
    b, x = call.b, call.x
    if len(call.items) == 1:
        bounds = [b.vector(call.integers(name)) for name in ("starts", "ends")]
    else:
        bounds = [call.sizes(1), call.sizes(2)]
    count = bounds[0].type.static_shape[0]
    axes = [normalize_axis(axis, x.rank) for axis in call.setting("axes", 3) or range(count)]
    steps = [max(-ops.END, min(step, ops.END)) for step in call.setting("steps", 4) or [1] * count]
    given_starts, given_stops = (b.elements(bound) for bound in bounds)
    if not len(axes) == len(steps) == len(given_starts) == len(given_stops):
        raise InvalidModelError("the starts, ends, axes and steps differ in length")
    starts, stops = [], []
    for axis, start, stop, step in zip(axes, given_starts, given_stops, steps):
        if step < 0:
            start = composites.backward_start(b, x, axis, start)
            stop = -ops.END if stop in _LARGEST_INTEGERS else stop  # runtimes take it for an open bound
        starts.append(_clamped(start, x.shape[axis]))
        stops.append(_clamped(stop, x.shape[axis]))
    # A vector that needs no change is kept whole, and not put together again from its elements.
    return b.slice(
        x, axes, bounds[0] if starts == given_starts else starts, bounds[1] if stops == given_stops else stops, steps
    )


def _clamped(bound: int | Value, size: Dim) -> int | Value:
    if isinstance(bound, Value) or abs(bound) < _OPEN_BOUND or (isinstance(size, int) and abs(bound) <= size):
        return bound
    return ops.END if bound > 0 else -ops.END


@converts("Pad")
@converts("Pad", domain=MICROSOFT)
def pad(call: Call) -> Value:
    b, x = call.b, call.x
    mode = call.choice("mode", _PAD_MODES, "constant")
    amounts = call.integers("pads") if call.version < 11 and not call.domain else b.elements(call.sizes(1))
    has_fill = call.optional(2) and call.input(2).type.size != 0
    fill = call.scalar(2) if has_fill else call.number("value", 0)
    axes = [normalize_axis(axis, x.rank) for axis in call.setting("axes", 3) or range(x.rank)]
    exactly(2 * len(axes), range(len(amounts)), "pads")
    before, after = (dict(zip(axes, side)) for side in (amounts[: len(axes)], amounts[len(axes) :]))
    padding = [[_positive_part(b, side.get(axis, 0)) for axis in range(x.rank)] for side in (before, after)]
    if mode is ops.PadMode.CONSTANT:
        return _cropped(b, b.pad(x, padding[0], padding[1], mode, fill), before, after)
    return b.pad(_cropped(b, x, before, after), padding[0], padding[1], mode)


def _cannot_be_negative(amount: int | Value) -> bool:
    (known,) = (amount,) if isinstance(amount, int) else amount.type.contents or (None,)
    return known is not None and is_nonnegative(known)


def _positive_part(b: Builder, amount: int | Value) -> int | Value:
    return amount if _cannot_be_negative(amount) else b.maximum(b.scalar(amount), 0)


def _cropped(b: Builder, x: Value, before: dict[int, int | Value], after: dict[int, int | Value]) -> Value:
    """x without what negative padding takes away."""
    axes = [axis for axis in before if not (_cannot_be_negative(before[axis]) and _cannot_be_negative(after[axis]))]

    def stop(axis: int) -> int | Value:
        amount = after[axis]
        if isinstance(amount, int):
            return amount if amount < 0 else ops.END
        return b.add(b.dim(x, axis), b.minimum(amount, 0))

    starts = [b.maximum(b.emit(ops.Neg(), b.scalar(before[axis])), 0) for axis in axes]
    return b.slice(x, axes, starts, [stop(axis) for axis in axes])


@converts("DepthToSpace", "SpaceToDepth")
def blocks(call: Call) -> Value:
    kind = ops.DepthToSpace if call.op == "DepthToSpace" else ops.SpaceToDepth
    order = call.choice("mode", _BLOCK_ORDERS, "DCR")
    return call.b.emit(kind(Layout.CHANNELS_FIRST, call.integer("blocksize"), order), call.x)


@converts("ReverseSequence")
def reverse_sequence(call: Call) -> Value:
    time, batch = call.integer("time_axis", 0), call.integer("batch_axis", 1)
    return composites.reversed_sequences(call.b, call.x, call.input(1), time, batch)


@converts("Crop")
def crop(call: Call) -> Value:
    left, top, right, bottom = exactly(4, call.integers("border"), "borders")
    if scale := call.integers("scale", (), 2):
        return call.b.slice(call.x, [2, 3], [top, left], [top + scale[0], left + scale[1]])
    if min(left, top, right, bottom) < 0:
        raise UnsupportedError("a negative border")
    return call.b.slice(call.x, [2, 3], [top, left], [-bottom or ops.END, -right or ops.END])
