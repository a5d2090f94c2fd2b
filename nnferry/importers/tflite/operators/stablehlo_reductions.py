"""StableHLO's operators that combine or order elements by a subgraph."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.bodies import applied, body_of, only_operator, reduction_in
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.operators.stablehlo import axes_of, padded, setting
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Graph, Layout, Node, Op, TensorType, Value, ops
from nnferry.ir.copying import inline
from nnferry.ir.op import require
from nnferry.ir.types import fixed, normalize_axis

_MAX_COMPARISONS = 2**26
_FUNCTIONS: dict[str, Op] = {
    "ADD": ops.Add(),
    "MUL": ops.Mul(),
    "MINIMUM": ops.Min(),
    "MAXIMUM": ops.Max(),
    "ALL": ops.And(),
    "ANY": ops.Or(),
}


def _reduction(call: Call, b: Builder) -> tuple[list[Value], list[Value], Graph]:
    """The operands, their initial values, and the body."""
    count = len(call.operator.outputs)
    given = exactly(2 * count, call.inputs(), "operands")
    operands, initial = list(given[:count]), [b.reshape(x, []) for x in given[count:]]
    return operands, initial, body_of(call, "body_subgraph_index", [x.dtype for x in initial] * 2, count)


def _folded(b: Builder, body: Graph, operands: list[Value], axis: int) -> list[Value]:
    """The operands combined along an axis, which is dropped. Neighbours are combined first, so their order is kept."""
    if kind := reduction_in(body):
        return [b.reduce(kind, operands[0], [axis], keep=False)]
    (length,) = fixed([operands[0].shape[axis]])
    if length == 0:
        raise UnsupportedError("an empty axis")
    while length > 1:
        half = length // 2
        pairs = applied(b, body, [b.cut(x, axis, first, 2 * half, 2) for first in (0, 1) for x in operands])
        odd_ones = [[b.cut(x, axis, length - 1)] if length % 2 else [] for x in operands]
        operands, length = [b.concat([x, *odd], axis) for x, odd in zip(pairs, odd_ones)], length - half
    return [b.squeeze(x, [axis]) for x in operands]


@converts("STABLEHLO_REDUCE")
def reduce(call: Call, b: Builder) -> list[Value]:
    operands, initial, body = _reduction(call, b)
    for axis in sorted(axes_of(call, "dimensions", operands[0].rank), reverse=True):
        operands = _folded(b, body, operands, axis)
    return applied(b, body, [*initial, *operands])


def _over_windows(b: Builder, body: Graph, operands: list[Value], window: ops.Window) -> list[Value]:
    """One axis after another, from the last."""
    x = operands[0]
    is_picture = x.rank == 4 and window.kernel[::3] == window.strides[::3] == (1, 1)
    if is_picture and x.dtype.is_float and reduction_in(body) is ops.Reduction.MAX:
        pooling = ops.Window.of(window.kernel[1:3], window.strides[1:3], window.dilations[1:3])
        return [b.emit(ops.MaxPool(Layout.CHANNELS_LAST, pooling), x)]
    for axis, (size, stride, dilation) in reversed([*enumerate(zip(window.kernel, window.strides, window.dilations))]):
        if (size, stride) != (1, 1):
            count = b.add(b.emit(ops.FloorDiv(), b.sub(b.dim(x, axis), window.extents[axis]), stride), 1)
            picks = b.add(
                b.unsqueeze(b.mul(b.arange(b.maximum(count, 0)), stride), [1]), b.mul(b.arange(size), dilation)
            )
            operands = _folded(b, body, [b.gather(each, picks, axis) for each in operands], axis + 1)
    return operands


@converts("STABLEHLO_REDUCE_WINDOW")
def stablehlo_reduce_window(call: Call, b: Builder) -> list[Value]:
    operands, initial, body = _reduction(call, b)
    rank = operands[0].rank
    amounts, gaps = setting(call, "padding", 2 * rank, 0), [n - 1 for n in setting(call, "base_dilations", rank)]
    operands = [padded(b, x, amounts[::2], amounts[1::2], gaps, fill) for x, fill in zip(operands, initial)]
    kernel, strides, dilations = (
        setting(call, f"window_{name}", rank) for name in ("dimensions", "strides", "dilations")
    )
    return applied(b, body, [*initial, *_over_windows(b, body, operands, ops.Window.of(kernel, strides, dilations))])


@converts("REDUCE_WINDOW")
def reduce_window(call: Call, b: Builder) -> list[Value]:
    x, function = call.input(0), call.option("reduce_function")
    require(function in _FUNCTIONS, f"the function {function} is unknown")
    scalars = [Value(TensorType(x.dtype, ())) for _ in range(2)]
    body = Graph(scalars, Node(_FUNCTIONS[function], scalars).outputs)
    kernel, strides, dilations = (exactly(x.rank, call.integers(n, "the window"), "sizes") for n in (2, 3, 4))
    return applied(b, body, [call.scalar(1), *_over_windows(b, body, [x], ops.Window.of(kernel, strides, dilations))])


@converts("STABLEHLO_SORT")
def sort(call: Call, b: Builder) -> list[Value]:
    """Always stable."""
    operands = call.inputs()
    axis = normalize_axis(call.option("dimension", 0), operands[0].rank)
    comparator = body_of(call, "comparator_subgraph_index", [x.dtype for x in operands for _ in range(2)], 1)
    comparison = only_operator(comparator)
    if isinstance(comparison, ops.Less | ops.Greater) and operands[0].dtype is not DType.BOOL:
        keys, largest = operands[0], isinstance(comparison, ops.Greater)
    else:
        keys, largest = _places(b, comparator, operands, axis), False
    order = b.emit_all(ops.TopK(axis, largest), keys, b.dim(keys, axis))[1]
    return [b.emit(ops.GatherElements(axis), x, order) for x in operands]


def _places(b: Builder, comparator: Graph, operands: Sequence[Value], axis: int) -> Value:
    """For each element, how many come strictly before it."""
    work = operands[0].type.size * operands[0].shape[axis]
    if isinstance(work, int) and work > _MAX_COMPARISONS:
        raise UnsupportedError(f"a comparator other than < or > on {operands[0].type}, which is too large")
    pairs = [b.unsqueeze(x, [axis + side]) for x in operands for side in (0, 1)]
    sizes = b.sizes(operands[0])
    is_before = b.expand(inline(comparator, b, pairs)[0], [*sizes[: axis + 1], *sizes[axis:]])
    return b.reduce(ops.Reduction.SUM, b.cast(is_before, DType.INT32), [axis + 1], keep=False)
