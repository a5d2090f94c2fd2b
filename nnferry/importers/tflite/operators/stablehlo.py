"""StableHLO's operators that move elements, compare them, or multiply and add them."""

from __future__ import annotations

import string
from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.operators.indexing import updated_slice
from nnferry.importers.tflite.operators.movement import spaced
from nnferry.importers.validation import exactly, paired
from nnferry.ir import Builder, DType, Layout, Op, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import fixed, inverse, normalize_axis

_COMPARISONS: dict[str, Op] = {
    "EQ": ops.Equal(),
    "NE": ops.NotEqual(),
    "GE": ops.GreaterEqual(),
    "GT": ops.Greater(),
    "LE": ops.LessEqual(),
    "LT": ops.Less(),
}


def axes_of(call: Call, option: str, rank: int) -> list[int]:
    axes = list(call.option(option, ()))
    require(
        all(0 <= axis < rank for axis in axes) and len(set(axes)) == len(axes), f"{option} does not fit rank {rank}"
    )
    return axes


def _result_shape(call: Call) -> tuple[int, ...]:
    """These operators have no operand for it."""
    return call.result.declared_type().static_shape


@converts("STABLEHLO_CLAMP")
def clamp(call: Call, b: Builder) -> Value:
    low, x, high = exactly(3, call.inputs(), "operands")
    return b.minimum(b.maximum(x, low), high)


@converts("STABLEHLO_CONVERT")
def convert(call: Call, b: Builder) -> Value:
    return b.cast(call.raw(0), call.result_dtype)


@converts("STABLEHLO_CBRT")
def cube_root(call: Call, b: Builder) -> Value:
    x = call.input(0)
    return b.mul(b.emit(ops.Sign(), x), b.emit(ops.Pow(), b.emit(ops.Abs(), x), 1 / 3))


@converts("STABLEHLO_COMPARE")
def compare(call: Call, b: Builder) -> Value:
    operands, direction = exactly(2, call.inputs(), "operands"), str(call.option("comparison_direction", "EQ"))
    require(direction[-2:] in _COMPARISONS, f"the direction {direction} is unknown")
    if str(call.option("compare_type", "")).endswith("TOTAL_ORDER") and operands[0].dtype.is_float:
        operands = [_in_total_order(b, x) for x in operands]
    return b.emit(_COMPARISONS[direction[-2:]], *operands)


def _in_total_order(b: Builder, x: Value) -> Value:
    """Integers in the order -NaN, -inf, -0, 0, inf, NaN."""
    bits = b.emit(ops.BitCast(DType(f"int{x.dtype.bits}")), x)
    return b.where(b.emit(ops.Less(), bits, 0), b.sub(b.sub(bits.dtype.limits[0], bits), 1), bits)


@converts("STABLEHLO_RESHAPE", copies=True)
def reshape(call: Call, b: Builder) -> Value:
    sizes = call.result.signature
    return b.reshape(call.input(0), sizes if sizes.count(-1) == 1 else _result_shape(call))


@converts("STABLEHLO_TRANSPOSE", copies=True)
def transpose(call: Call, b: Builder) -> Value:
    return b.transpose(call.input(0), axes_of(call, "permutation", call.raw(0).rank))


@converts("STABLEHLO_CONCATENATE")
def concatenate(call: Call, b: Builder) -> Value:
    return b.concat(call.inputs(), call.option("dimension", 0))


@converts("STABLEHLO_BROADCAST_IN_DIM", copies=True)
def broadcast_in_dim(call: Call, b: Builder) -> Value:
    x, shape = call.input(0), _result_shape(call)
    axes = exactly(x.rank, axes_of(call, "broadcast_dimensions", len(shape)), "broadcast dimensions")
    ordered = b.transpose(x, np.argsort(axes))
    return b.expand(b.unsqueeze(ordered, [axis for axis in range(len(shape)) if axis not in axes]), shape)


@converts("STABLEHLO_IOTA")
def iota(call: Call, b: Builder) -> Value:
    shape = _result_shape(call)
    axis = normalize_axis(call.option("iota_dimension", 0), len(shape))
    dtype = DType.FLOAT32 if call.result_dtype is DType.BFLOAT16 else call.result_dtype
    return b.expand(b.positions(shape[axis], axis, len(shape), dtype), shape)


@converts("STABLEHLO_SLICE", copies=True)
def slice_(call: Call, b: Builder) -> Value:
    x = call.input(0)
    bounds = [exactly(x.rank, call.option(name), name) for name in ("start_indices", "limit_indices", "strides")]
    return b.slice(x, range(x.rank), *bounds)


def _starts(call: Call, b: Builder, first: int) -> list[Value]:
    """One scalar operand for each axis."""
    return [b.cast(b.reshape(call.raw(first + n), []), DType.INT64) for n in range(call.raw(0).rank)]


@converts("STABLEHLO_DYNAMIC_SLICE", copies=True)
def dynamic_slice(call: Call, b: Builder) -> Value:
    """A start is moved back as far as the slice needs to fit."""
    x = call.input(0)
    for axis, (start, size) in enumerate(paired(_starts(call, b, 1), call.option("slice_sizes"), "sizes")):
        if size != x.shape[axis]:
            inside = b.minimum(b.maximum(start, 0), b.sub(b.dim(x, axis), size))
            x = b.gather(x, b.add(b.arange(size), inside), axis)
    return x


@converts("STABLEHLO_DYNAMIC_UPDATE_SLICE", copies=True)
def dynamic_update_slice(call: Call, b: Builder) -> Value:
    return updated_slice(b, call.input(0), call.input(1), b.vector(_starts(call, b, 2)))


def padded(
    b: Builder, x: Value, before: Sequence[int], after: Sequence[int], gaps: Sequence[int], fill: Value
) -> Value:
    """A negative amount crops."""
    require(len(before) == len(after) == x.rank, "the padding does not fit the operand's rank")
    x = b.pad(spaced(b, x, gaps, fill), [max(n, 0) for n in before], [max(n, 0) for n in after], fill=fill)
    axes = [axis for axis in range(x.rank) if min(before[axis], after[axis]) < 0]
    return b.slice(x, axes, [max(-before[n], 0) for n in axes], [after[n] if after[n] < 0 else ops.END for n in axes])


@converts("STABLEHLO_PAD", copies=True)
def pad(call: Call, b: Builder) -> Value:
    amounts = (call.option(name) for name in ("edge_padding_low", "edge_padding_high", "interior_padding"))
    before, after, gaps = amounts
    return padded(b, call.input(0), before, after, gaps, call.scalar(1))


def _factors(call: Call, b: Builder) -> list[Value]:
    """In the result's type, which may be wider than theirs."""
    operands = [call.input(0), call.weights(1)]
    is_real = any(x.dtype.is_float for x in operands) and call.result_dtype not in (DType.FLOAT16, DType.FLOAT64)
    return [b.cast(x, DType.FLOAT32 if is_real else call.result_dtype) for x in operands]


@converts("STABLEHLO_DOT_GENERAL")
def dot_general(call: Call, b: Builder) -> Value:
    x, y = _factors(call, b)
    if x.rank + y.rank > len(string.ascii_letters):
        raise UnsupportedError(f"ranks {x.rank} and {y.rank}")
    left, right = list(string.ascii_letters[: x.rank]), list(string.ascii_letters[x.rank : x.rank + y.rank])
    for kind in ("batching", "contracting"):
        sides = axes_of(call, f"lhs_{kind}_dimensions", x.rank), axes_of(call, f"rhs_{kind}_dimensions", y.rank)
        for of_x, of_y in paired(*sides, f"{kind} dimensions on the right"):
            right[of_y] = left[of_x]
    batch = [left[axis] for axis in call.option("lhs_batching_dimensions", ())]
    own = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    return b.emit(ops.Einsum(("".join(left), "".join(right)), "".join([*batch, *own])), x, y)


def _channels_last(call: Call, side: str, first: str, last: str, rank: int) -> tuple[int, ...]:
    order = (
        call.option(f"{side}_{first}_dimension"),
        *call.option(f"{side}_spatial_dimensions"),
        call.option(f"{side}_{last}_dimension"),
    )
    require(sorted(order) == list(range(rank)), f"the dimensions of the {side} do not fit rank {rank}")
    return order


def setting(call: Call, option: str, count: int, default: int = 1) -> Sequence[int]:
    """A list that may be left out."""
    values: Sequence[int] = exactly(count, call.option(option, ()) or (default,) * count, f"values for {option}")
    return values


@converts("STABLEHLO_CONVOLUTION")
def convolution(call: Call, b: Builder) -> Value:
    x, filters = _factors(call, b)
    count = x.rank - 2
    x = b.transpose(x, _channels_last(call, "input", "batch", "feature", x.rank))
    filters = b.transpose(filters, _channels_last(call, "kernel", "output_feature", "input_feature", x.rank))
    if turned := tuple(axis for axis, flag in enumerate(setting(call, "window_reversal", count, 0), 1) if flag):
        filters = b.emit(ops.Reverse(turned), filters)
    amounts, gaps = setting(call, "padding", 2 * count, 0), [n - 1 for n in setting(call, "lhs_dilation", count)]
    before, after = ([0, *(min(n, 0) for n in amounts[side::2]), 0] for side in (0, 1))
    x = padded(b, x, before, after, [0, *gaps, 0], b.constant(0, x.dtype))
    window = ops.Window.of(
        fixed(filters.shape[1:-1]),
        setting(call, "window_strides", count),
        setting(call, "rhs_dilation", count),
        np.maximum(amounts, 0).reshape(-1, 2).tolist(),
    )
    groups, batch_groups = (call.option(f"{name}_group_count") or 1 for name in ("feature", "batch"))
    if batch_groups != 1:  # each part of the batch meets its own part of the filters
        batch, *rest = b.sizes(x)
        parts = b.reshape(x, [batch_groups, b.emit(ops.FloorDiv(), b.scalar(batch), batch_groups), *rest])
        x = b.reshape(b.move_axis(parts, 0, -2), [-1, *rest[:-1], b.product([batch_groups, rest[-1]])])
    y = b.emit(ops.Conv(Layout.CHANNELS_LAST, window, groups * batch_groups), x, filters)
    return b.transpose(y, inverse(_channels_last(call, "output", "batch", "feature", x.rank)))
