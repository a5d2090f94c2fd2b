"""Ways around the faults of OpenVINO's plug-in for processors.

One that gives a tensor writes other layers. The rest are conditions of the table, which leave the node to a lowering.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.workaround import Affected, workaround
from nnferry.ir import Builder, Dim, DType, Layout, Node, Op, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.ops.resampling import may_keep_size
from nnferry.ir.queries import gives_no_elements, is_filled_with
from nnferry.ir.types import broadcast, differ
from nnferry.passes.lowering.element_types import as_signed
from nnferry.passes.rules import rule

_CPU = Affected("OpenVINO", ("2026.5",))
_AVX512 = Affected("OpenVINO", ("2026.5",), "AVX-512")
_OLD = Affected("OpenVINO", ("2024.6",), fixed_in="2025.1")
_UNCONFIRMED = Affected("OpenVINO", ())


_MAX_FUSED = 64  # how many layers to follow in search of what the plug-in may fuse
_FUSIBLE = (ops.Elementwise, ops.Affine)
_KEEPING_TIES = (ops.Add, ops.Sub, ops.Neg, ops.Clip, ops.Max, ops.Min, ops.Reshape)
_EXACT = (ops.Relu, ops.PRelu, ops.LeakyRelu, ops.Clip, ops.MaxPool)  # every runtime gives the same bits
# The plug-in may cancel, merge or move these, so that the layer before them meets the one after.
_TRANSPARENT = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Convert", "Negative", "Pad")
_EMPTY_EXTREMES = {ops.Reduction.MAX: -math.inf, ops.Reduction.MIN: math.inf}
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity
_SMALLEST_OVERLAP = 1e-30


def _barrier(net: Net, x: Tensor) -> Tensor:
    """x, through a layer that the plug-in neither drops nor fuses, as it has two computed operands."""
    return net.binary(ops.Or() if x.type.dtype is DType.BOOL else ops.Max(), x, x)


def _users_through(x: Value, passes_on: Callable[[Node], bool]) -> Iterator[tuple[Value, Node]]:
    """Each use of x, and of what the nodes that `passes_on` accepts make of it."""
    pending = [x]
    for value in itertools.islice(pending, _MAX_FUSED):
        for user in value.users:
            yield value, user
            if passes_on(user):
                pending += user.outputs


@workaround(_CPU, "Some layers that give no elements, such as MaxPool and MatMul, crash or do not load.")
def empty_results(net: Net, node: Node) -> list[Tensor] | None:
    if not gives_no_elements(node):
        return None
    return [net.constant(np.empty(y.type.static_shape), y.dtype) for y in node.outputs]


@workaround(_CPU, "Divide multiplies by the reciprocal, so that 41 / 41 is below 1.")
def exact_quotient(net: Net, a: Tensor, b: Tensor) -> Tensor | None:
    """The exact remainder corrects the last bit."""
    if b.weights is not None and (np.abs(np.frexp(b.weights.array())[0]) == 0.5).all():
        return None

    def halves(x: Tensor) -> tuple[Tensor, Tensor]:
        """Two numbers of 12 bits whose sum is x, so that their products are exact."""
        spread = net.binary(ops.Mul(), x, 2**12 + 1)
        high = net.binary(ops.Sub(), spread, net.binary(ops.Sub(), spread, x))
        return high, net.binary(ops.Sub(), x, high)

    rough, remainder = quotient(net, a, b), a
    for factors in itertools.product(halves(rough), halves(b)):
        remainder = net.binary(ops.Sub(), remainder, net.binary(ops.Mul(), *factors))
    corrected = net.binary(ops.Add(), rough, quotient(net, remainder, b))
    return net.select(net.binary(ops.NotEqual(), corrected, corrected), rough, corrected)


def quotient(net: Net, a: Tensor, b: Tensor, *, floors: bool = True) -> Tensor:
    result = a.type.with_shape(broadcast(a.type.shape, b.type.shape))
    b = constant_of_full_rank(net, b, result.rank) or b
    return net.add("Divide", 1, [a, b], result, auto_broadcast="numpy", m_pythondiv=floors)


def is_rounded_next(x: Value, steps: int | None = None) -> bool:
    """Whether the last bit of x can decide between two whole numbers.

    The search goes further from a scalar or a vector, such as the positions of a Resize: these cost little to correct.
    """
    steps = (6 if x.rank <= 1 else 3) if steps is None else steps
    passes_on = (*_KEEPING_TIES, ops.Mul, ops.Div) if x.rank <= 1 else _KEEPING_TIES
    return any(
        isinstance(user.op, ops.Rounder)
        or (isinstance(user.op, ops.Cast) and user.op.dtype.is_integer)
        or (steps and isinstance(user.op, passes_on) and is_rounded_next(user.output, steps - 1))
        for user in x.users
    )


@workaround(_UNCONFIRMED, "A constant of lower rank is folded into the filters of a convolution along the wrong axis.")
def constant_of_full_rank(net: Net, x: Tensor, rank: int) -> Tensor | None:
    return net.unsqueeze(x, range(rank - x.type.rank)) if x.type.rank and x.weights else None


@workaround(_AVX512, "Greater and GreaterEqual are true for NaN.")
def greater_as_less(net: Net, op: Op, a: Tensor, b: Tensor) -> Tensor | None:
    if not isinstance(op, ops.Greater | ops.GreaterEqual) or not a.type.is_float:
        return None
    return net.binary(ops.Less() if isinstance(op, ops.Greater) else ops.LessEqual(), b, a)


@workaround(_CPU, "IsNaN overwrites its operand when it is fused with the layers around it.")
def overwrites_its_operand(op: Op, node: Node) -> bool:
    return isinstance(op, ops.IsNaN)


@workaround(_CPU, "A remainder by infinity is NaN.")
def remainder_by_infinity(net: Net, op: Op, a: Tensor, b: Tensor, remainder: Tensor) -> Tensor | None:
    if not a.type.is_float or (b.weights is not None and np.isfinite(b.weights.array()).all()):
        return None
    sizes, whole = [net.add("Abs", 1, [x], x.type) for x in (a, b)], a
    if isinstance(op, ops.Mod):
        is_opposed = net.binary(ops.Less(), net.binary(ops.Mul(), a, net.add("Sign", 1, [b], b.type)), 0)
        whole = net.select(is_opposed, net.binary(ops.Add(), a, b), a)
    return net.select(net.binary(ops.Less(), *sizes), whole, remainder)


@workaround(_CPU, "A shift takes its amount modulo the width, and every type for a signed one.")
def exact_shift(net: Net, op: Op, x: Tensor, amount: Tensor) -> Tensor:
    dtype, is_right = x.type.dtype, isinstance(op, ops.ShiftRight)
    zero, is_small = net.constant(0, dtype), net.binary(ops.Less(), amount, dtype.bits)
    is_inside = net.binary(ops.And(), is_small, net.binary(ops.GreaterEqual(), amount, zero))
    shifted = net.binary(op, x, amount)
    if is_right and dtype is DType.UINT32:
        half = net.binary(ops.BitAnd(), net.binary(op, x, 1), ops.END)
        rest = net.binary(op, half, net.binary(ops.Sub(), amount, 1))
        shifted = net.select(net.binary(ops.Equal(), amount, zero), x, rest)
    if amount.weights is not None and np.isin(amount.weights.array(), range(dtype.bits)).all():
        return shifted
    outside = net.binary(op, x, dtype.bits - 1) if is_right and not dtype.is_unsigned else zero
    return net.select(is_inside, shifted, outside)


@workaround(_CPU, "Convert to a narrow integer saturates, where it should wrap.")
def wrapped(net: Net, x: Tensor, dtype: DType) -> Tensor | None:
    source = DType.INT32 if x.type.is_float and dtype.bits == 16 else x.type.dtype
    if not (source.is_integer and dtype.is_integer and dtype.bits < 32):
        return None
    (least, most), (low, high) = source.limits, dtype.limits
    if low <= least and most <= high:
        return None
    x = net.convert(x, DType.INT32)
    x = net.binary(ops.BitAnd(), net.binary(ops.Sub(), x, low) if low else x, high - low)
    return net.binary(ops.Add(), x, low) if low else x


@rule(ops.Add, ops.Sub, ops.Mul, ops.Reduce, ops.Accumulate, order=-1)
@workaround(_CPU, "An int64 constant saturates to 32 bits, so that int64 cannot stand in for uint32.")
def unsigned_as_signed(node: Node, b: Builder) -> list[Value] | None:
    return as_signed(node, b)


def _is_float64_input(x: Value) -> bool:
    """Whether x holds the elements of a float64 input, which the plug-in narrows before any layer sees them."""
    while x.node is not None and x.node.op.moves_data:
        x = x.node.inputs[0]
    return x.node is None and not x.is_constant and x.dtype is DType.FLOAT64


@workaround(_CPU, "A float64 input stops at the largest finite number on its way to float32.")
def overflow_to_infinity(net: Net, node: Node, x: Tensor) -> Tensor | None:
    if node.output.dtype is not DType.FLOAT32 or not _is_float64_input(node.inputs[0]):
        return None
    y, size = net.convert(x, DType.FLOAT32), net.add("Abs", 1, [x], x.type)
    overflows = net.binary(ops.LessEqual(), net.constant(_FLOAT32_OVERFLOW, x.type.dtype), size)
    return net.select(overflows, net.binary(ops.Mul(), y, math.inf), y)


@workaround(_CPU, "A float64 input is rounded to float32 first, which changes log(1 + x) without bound near -1.")
def needs_float64(node: Node) -> bool:
    if isinstance(node.op, ops.Log1p):
        return _is_float64_input(node.inputs[0])
    added = node.inputs[0].made_by(ops.Add) if isinstance(node.op, ops.Log) else None
    if added is None:
        return False
    return any(_is_float64_input(x) and is_filled_with(one, 1) for x, one in itertools.permutations(added[1]))


@workaround(_CPU, "A maximum starts at the lowest finite float, and so is never minus infinity.")
def infinite_extreme(op: Op, node: Node) -> tuple[ops.Reduce, Value] | None:
    """For an Equal that asks this, as attention does to find wholly masked rows: the reduction and its operand."""
    for extreme, other in (node.inputs, node.inputs[::-1]):
        cast = extreme.made_by(ops.Cast)
        if cast and cast[1][0].dtype.bits < extreme.dtype.bits:
            extreme = cast[1][0]
        made = extreme.made_by(ops.Reduce) if extreme.dtype.is_float and extreme.shape == node.output.shape else None
        if made and made[0].kind in _EMPTY_EXTREMES and is_filled_with(other, _EMPTY_EXTREMES[made[0].kind]):
            return made[0], made[1][0]
    return None


@rule(ops.Equal, order=-1)
def all_infinite(node: Node, b: Builder) -> Value | None:
    if (found := infinite_extreme(node.op, node)) is None:
        return None
    op, x = found
    return b.reduce(ops.Reduction.MIN, b.emit(ops.Equal(), x, _EMPTY_EXTREMES[op.kind]), op.axes)


@workaround(_CPU, "A PReLU that is fused into a MatMul takes slopes by channel for those of the last axis.")
def misplaces_slopes(op: Op, node: Node) -> bool:
    x, slopes = node.inputs
    if x.rank < 3 or slopes.type.size == 1 or slopes.shape[-1] != 1 or differ(slopes.type.size, x.shape[-1]):
        return False
    pending = [x]
    for value in itertools.islice(pending, _MAX_FUSED):
        if value.node is not None and isinstance(value.node.op, ops.MatMul | ops.Linear):
            return True
        if value.node is not None and isinstance(value.node.op, _FUSIBLE):
            pending += value.node.inputs
    return False


@workaround(_CPU, "A constant by channel that is fused into a reduction of rank 3 is applied along another axis.")
def unfused_reduction(net: Net, node: Node, y: Tensor) -> Tensor | None:
    if node.output.rank != 3 or not node.output.type.is_float:
        return None
    uses = _users_through(node.output, lambda user: isinstance(user.op, _FUSIBLE))
    operands = (x for _, user in uses if isinstance(user.op, _FUSIBLE) for x in user.inputs)
    return _barrier(net, y) if any(x.is_constant and x.rank >= 2 and x.shape[-2] != 1 for x in operands) else None


@workaround(_CPU, "An integer reduction of rank 3 is wrong once the next layer is fused into it.")
def reduced_as_floats(net: Net, x: Tensor) -> Tensor | None:
    """The plug-in reduces integers as floats anyway."""
    return net.convert(x, DType.FLOAT64) if x.type.dtype.is_integer and x.type.rank == 3 else None


def is_integer_sum(node: Node) -> bool:
    """Whether it is a sum of integers along axes that are never empty, so that a running sum can stand for it."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, ops.Reduce) or op.kind is not ops.Reduction.SUM or not x.dtype.is_integer:
        return False
    return all(differ(x.shape[axis], 0) for axis in op.axes)


@workaround(_CPU, "ReduceSum adds integers in float32.")
def exact_sum(net: Net, node: Node, x: Tensor) -> Tensor | None:
    if not is_integer_sum(node):
        return None
    for axis in node.op_as(ops.Reduce).axes:
        sums = net.add("CumSum", 3, [x, net.constant(axis)], x.type, exclusive=False, reverse=True)
        x = net.add("Slice", 8, [sums, *(net.constant([n]) for n in (0, 1, 1, axis))], x.type.with_size(axis, 1))
    return x


@workaround(_CPU, "A reshaped output is computed in the caller's array, where a Transpose beside it does not look.")
def separate_output(net: Net, output: Value, y: Tensor) -> Tensor | None:
    x = output
    while x.node is not None and isinstance(x.node.op, ops.Reshape | ops.Squeeze | ops.Unsqueeze):
        x = x.node.inputs[0]
        if x.node is not None and any(isinstance(user.op, ops.Transpose) for user in x.users):
            return _barrier(net, y)
    return None


@workaround(_CPU, "A Transpose to channels first reads an operand of a Concat after the next layer overwrote it.")
def separate_from_concat(net: Net, node: Node, x: Tensor) -> Tensor | None:
    """The operand is computed inside the Concat's result, and such a Transpose only changes the memory format."""
    (value,), perm = node.inputs, node.op_as(ops.Transpose).perm
    is_joined = value.node is not None and any(isinstance(user.op, ops.Concat) for user in value.users)
    is_read_in_place = is_joined and perm == Layout.CHANNELS_LAST.perm_to(Layout.CHANNELS_FIRST, value.rank)
    return _barrier(net, x) if is_read_in_place else None


@workaround(_CPU, "A Loop copies its back edges in turn, so that two values cannot change places.")
def separate_back_edge(net: Net, value: Value, others: Iterable[Value], x: Tensor, flag: Tensor) -> Tensor | None:
    while value.node is not None and (value.node.op.moves_data or isinstance(value.node.op, ops.Cast)):
        value = value.node.inputs[0]
    return net.select(flag, x, x) if value in others else None


@workaround(_CPU, "Factors by position are folded into the filters of a padded convolution, if both are of one size.")
def unfused_factors(net: Net, x: Tensor, window: ops.Window) -> Tensor | None:
    y, is_padded = x, window.padding is not ops.Padding.EXPLICIT or any(map(any, window.pads))
    while y.layer.type == "Pad":
        y, is_padded = y.layer.inputs[0], True
    if not is_padded or not any(size == taps > 1 for size, taps in zip(y.type.shape[2:], window.kernel)):
        return None
    while y.layer.type in _TRANSPARENT:
        y = y.layer.inputs[0]
    return _barrier(net, x) if y.layer.type in ("Multiply", "Divide") else None


@workaround(_CPU, "Factors that broadcast the channels are folded into a convolution, which then does not load.")
def unfused_broadcast(net: Net, x: Tensor) -> Tensor | None:
    y = x
    while y.layer.type in _TRANSPARENT:
        y = y.layer.inputs[0]
    if y.layer.type not in ("Multiply", "Divide") or not any(part.weights for part in y.layer.inputs):
        return None
    is_broadcast = all(part.type.shape != y.type.shape for part in y.layer.inputs if not part.weights)
    return _barrier(net, x) if is_broadcast else None


@workaround(_CPU, "A Pad is folded into a strided transposed convolution as if the stride were 1.")
def unfused_pad(net: Net, node: Node, x: Tensor) -> Tensor | None:
    return _barrier(net, x) if node.inputs[0].made_by(ops.Pad) else None


@workaround(_CPU, "With free sizes, Slice and MVN misread the result of a pool or a convolution that has one channel.")
def separate_from_window(net: Net, node: Node, x: Tensor) -> Tensor | None:
    value = node.inputs[0]
    if value.rank < 3 or differ(value.shape[1], 1) or all(isinstance(size, int) for size in value.shape[1:]):
        return None
    while value.node is not None and isinstance(value.node.op, _FUSIBLE):
        value = next((operand for operand in value.node.inputs if not operand.is_constant), value.node.inputs[0])
    return _barrier(net, x) if value.node is not None and isinstance(value.node.op, ops.Pool | ops.Filtering) else None


def _with_first_channel(net: Net, x: Tensor, fill: float) -> Tensor:
    margins = [net.constant([0, n] + [0] * (x.type.rank - 2)) for n in (1, 0)]
    wider = x.type.with_size(1, x.type.shape[1] + 1)
    return net.add("Pad", 1, [x, *margins, net.constant(fill, x.type.dtype)], wider, pad_mode="constant")


@workaround(_AVX512, "A strided convolution of one channel into one column is wrong.")
def with_second_channel(net: Net, node: Node, x: Tensor, filters: Tensor) -> list[Tensor] | None:
    stride = node.op_as(ops.Conv).window.strides[-1]
    is_misread = x.type.rank > 3 and x.type.shape[1] == 1 and stride > 1 and not differ(node.output.shape[-1], 1)
    return [_with_first_channel(net, part, 0) for part in (x, filters)] if is_misread else None


def _can_start_at_its_bias(node: Node) -> bool:
    """A dense convolution whose first tap is never in the padding, so that a channel of ones can carry its bias."""
    op, (x, *parameters) = node.op, node.inputs
    if not isinstance(op, ops.Conv) or op.groups > 1 or x.dtype is not DType.FLOAT32 or len(parameters) < 2:
        return False
    pads = op.window.explicit_pads(x.shape[2:])
    is_stored = all(part.weights is not None and not part.weights.half for part in parameters)
    return is_stored and pads is not None and not any(before for before, _ in pads)


def _keeps_the_last_bit(node: Node) -> bool:
    return node.op.moves_data or isinstance(node.op, _EXACT) or _can_start_at_its_bias(node)


@workaround(_CPU, "A convolution adds its bias last and LiteRT's first, so that a test for equality can differ.")
def with_bias_first(net: Net, node: Node, x: Tensor) -> list[Tensor] | None:
    """Data and filters whose sums start at the bias, wherever the last bit of the result reaches an Equal."""
    uses = _users_through(node.output, _keeps_the_last_bit)
    if not _can_start_at_its_bias(node) or not any(isinstance(user.op, ops.Equal) for _, user in uses):
        return None
    filters, bias = (part.array() for part in node.inputs[1:])
    first = np.zeros_like(filters[:, :1])
    first.flat[:: first[0].size] = bias
    return [_with_first_channel(net, x, 1), net.constant(np.concatenate([first, filters], 1), x.type.dtype)]


@workaround(_CPU, "A Range that runs the wrong way is not empty.")
def bounded_stop(net: Net, node: Node, start: Tensor, stop: Tensor, step: Tensor) -> Tensor | None:
    (first,), (last,), (stride,) = (bound.type.contents or (None,) for bound in node.inputs)
    if first is not None and last is not None and stride is not None and is_nonnegative((last - first) * stride):
        return None
    zero = net.constant(0, step.type.dtype)
    rises = greater_as_less(net, ops.Greater(), step, zero) or net.binary(ops.Greater(), step, zero)
    return net.select(rises, net.binary(ops.Max(), start, stop), net.binary(ops.Min(), start, stop))


@workaround(_CPU, "An unsorted Unique is wrong when one of its results is unused.")
def is_unsorted(op: ops.Unique, node: Node) -> bool:
    return not op.is_sorted


@workaround(_CPU, "NonMaxSuppression drops a box whose overlap equals the threshold.")
def next_threshold(net: Net, overlap: Tensor) -> Tensor:
    if overlap.weights is not None:
        above = np.nextafter(overlap.weights.array().astype(np.float32), 2)
        return net.constant(max(float(above), _SMALLEST_OVERLAP), DType.FLOAT32)
    overlap = net.binary(ops.Mul(), net.convert(overlap, DType.FLOAT32), float(np.nextafter(np.float32(1), 2)))
    return net.binary(ops.Max(), overlap, _SMALLEST_OVERLAP)


@workaround(_CPU, "A FakeQuantize with 2 levels crashes unless a binary convolution follows.")
def has_two_levels(op: ops.FakeQuantize, node: Node) -> bool:
    return op.levels <= 2


@workaround(_UNCONFIRMED, "A FakeQuantize of 16 bits is dropped, with its saturation.")
def has_16_bits(op: ops.FakeQuantize, node: Node) -> bool:
    return op.levels >= 65535


def _only_rearranges(node: Node) -> bool:
    return isinstance(node.op, ops.Concat) or (node.op.moves_data and not isinstance(node.op, ops.Gather))


@workaround(_CPU, "A recurrent sequence does not load with compressed weights.")
def feeds_a_sequence(dequantizer: Node) -> bool:
    return any(isinstance(user.op, ops.Recurrent) for _, user in _users_through(dequantizer.output, _only_rearranges))


@workaround(_CPU, "A Gather from compressed weights takes any scales for those of rows, and is wrong or crashes.")
def feeds_a_gather(dequantizer: Node) -> bool:
    op, weights = dequantizer.op_as(ops.Dequantize), dequantizer.output
    is_by_row = op.axis == (weights.rank - 1 if op.block else 0)
    tables = (value for value, user in _users_through(weights, _only_rearranges) if isinstance(user.op, ops.Gather))
    return op.axis is not None and any(not (is_by_row and table is weights) for table in tables)


@workaround(_CPU, "A recurrent sequence ignores its lengths if the time axis is free, and may fail if the batch is.")
def ignores_lengths(op: ops.Recurrent, node: Node) -> bool:
    given = op.operands(node.inputs)
    return given.lengths is not None and not given.x.type.is_static


@workaround(_CPU, "With ceil rounding, a pool finds no window in a free side that turns out smaller than the kernel.")
def drops_a_short_side(op: ops.Pool, node: Node) -> bool:
    window, sizes = op.window, op.layout.split(node.inputs[0].shape)[2]
    return window.rounding is ops.Rounding.CEIL and any(
        not isinstance(size, int) and stride > 1 and extent > sum(pads) + 1
        for size, extent, stride, pads in zip(sizes, window.extents, window.strides, window.pads)
    )


@workaround(_CPU, "Interpolate copies its input along an axis whose scale leaves the size as it is.")
def ignores_a_scale(op: ops.Resize, node: Node) -> bool:
    sizes = [(node.inputs[0].shape[axis], node.output.shape[axis]) for axis in op.axes]
    return any(
        scale != 1 and (old == new or (not isinstance(old, int) and may_keep_size(scale)))
        for (old, new), scale in zip(sizes, op.scales or ())
    )


@workaround(_CPU, "LRN drops the fraction of its bias.")
def truncates_its_bias(op: ops.LocalResponseNorm, node: Node) -> bool:
    return not float(op.bias).is_integer()


@rule(ops.LocalResponseNorm, order=-1)
def with_whole_bias(node: Node, b: Builder) -> Value | None:
    op = node.op_as(ops.LocalResponseNorm)
    if not truncates_its_bias(op, node) or op.bias < 0:
        return None
    return b.mul(b.emit(replace(op, alpha=op.alpha / op.bias, bias=1.0), *node.inputs), op.bias**-op.beta)


@workaround(_CPU, "A sum over a free axis of size 0 is wrong or crashes once the next layer is fused into it.")
def unfused_empty_sum(net: Net, node: Node, sizes: Iterable[Dim], y: Tensor) -> Tensor | None:
    """`sizes` are those summed over. One is harmless if it can be 0 only where the result is empty too."""
    floors: list[Dim] = [1, *(size for size in y.type.shape if not isinstance(size, int))]
    is_safe = all(any(is_nonnegative(size - least) for least in floors) for size in sizes)
    uses = _users_through(node.output, lambda user: isinstance(user.op, ops.Reshape | ops.Squeeze))
    return None if is_safe or not any(isinstance(user.op, _FUSIBLE) for _, user in uses) else _barrier(net, y)


@workaround(_OLD, "A MatMul reads a scalar scale of its compressed weights as if there were one for each row.")
def parameters_by_row(net: Net, dequantizer: Node, *parameters: Tensor) -> list[Tensor] | None:
    weights = dequantizer.output
    products = [user for user in weights.users if isinstance(user.op, ops.Linear | ops.MatMul)]
    if weights.rank != 2 or not products or not all(x.is_constant for x in dequantizer.inputs):
        return None
    op, (rows, columns) = products[0].op, weights.type.static_shape
    shape = (1, columns) if isinstance(op, ops.MatMul) and not op.transpose_b else (rows, 1)
    return [net.rearranged(part, shape, lambda array: np.broadcast_to(array, shape)) for part in parameters]
