"""Range analysis: a least and a greatest value that no element of a tensor can pass."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from nnferry.ir import Dim, DType, Node, Op, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.op import AlongAxis

# Whole numbers for an integer type. Nothing is said of NaN.
Interval: TypeAlias = tuple[float, float]

_ANY: Interval = -math.inf, math.inf
_MAX_SIZE = ops.END  # of a free dimension, as everywhere in the IR
_MAX_DEPTH = 32
_MAX_READ = 2**22  # elements of a float constant
_KEEP_EVERY_ELEMENT = (ops.Reshape, ops.Squeeze, ops.Unsqueeze, ops.Transpose, ops.Reverse)
_FIXED: dict[type[Op], Interval] = {ops.Sigmoid: (0, 1), ops.Softmax: (0, 1), ops.Tanh: (-1, 1), ops.Sign: (-1, 1)}
_AT_CORNERS: dict[type[Op], Callable[[float, float], float]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.Max: max,
    ops.Min: min,
}


class Bounds:
    """Looks a few nodes back from a value, and remembers. Asked in order of execution, it sees the whole graph."""

    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}

    def of(self, value: Value, depth: int = 0) -> Interval:
        if value not in self._known:
            limits = limits_of(value.dtype)
            low, high = self._found(value, depth) if depth < _MAX_DEPTH else limits
            if value.dtype.is_float:
                low, high = _rounded_outwards(low, high, value.dtype)
            # An integer that may overflow wraps around.
            self._known[value] = (low, high) if limits[0] <= low <= high <= limits[1] else limits
        return self._known[value]

    def is_within(self, value: Value, limits: Interval) -> bool:
        low, high = self.of(value)
        return limits[0] <= low and high <= limits[1]

    def assume(self, value: Value, interval: Interval) -> None:
        """Add what the value's use shows."""
        low, high = self.of(value)
        if max(low, interval[0]) <= min(high, interval[1]):
            self._known[value] = max(low, interval[0]), min(high, interval[1])

    def _found(self, value: Value, depth: int) -> Interval:
        if value.is_constant:
            return _of_constant(value)
        contents = value.type.contents
        if contents and None not in contents:
            return _hull(_of_size(item) for item in contents if item is not None)
        node = value.node
        return _ANY if node is None else _of_result(node, value, lambda n: self.of(node.inputs[n], depth + 1))


def analysed(nodes: Sequence[Node]) -> Bounds:
    """The integers of a graph: forwards, then backwards from the indices, which any run that succeeds has in range."""
    bounds = Bounds()
    for value in (value for node in nodes for value in node.outputs if value.dtype.is_integer):
        bounds.of(value)
    for node in reversed(nodes):
        if isinstance(node.op, ops.INDEXING):
            shape = node.inputs[0].shape
            most = max(map(greatest, [shape[node.op.axis]] if isinstance(node.op, AlongAxis) else shape), default=0)
            bounds.assume(node.inputs[1], (-most, most - 1))
        elif node.outputs and node.outputs[0].dtype.is_integer and node.outputs[0].type.size != 0:
            for operand, interval in _implied(node, bounds):
                bounds.assume(operand, interval)
    return bounds


def _implied(node: Node, bounds: Bounds) -> Iterator[tuple[Value, Interval]]:
    """What the bounds of an integer result show of the operands."""
    low, high = result = bounds.of(node.outputs[0])
    x, limits = node.inputs[0], limits_of(node.outputs[0].dtype)
    is_lossless = isinstance(node.op, ops.Cast) and x.dtype.is_integer and bounds.is_within(x, limits)
    if isinstance(node.op, ops.Concat):
        yield from ((part, result) for part in node.inputs)
    elif is_lossless or isinstance(node.op, _KEEP_EVERY_ELEMENT):
        yield x, result
    elif isinstance(node.op, ops.Add):
        for term, other in (node.inputs, node.inputs[::-1]):
            least, most = low - bounds.of(other)[1], high - bounds.of(other)[0]
            if limits[0] <= least and most <= limits[1]:  # or the sum may have wrapped around
                yield term, (least, most)


def limits_of(dtype: DType) -> Interval:
    return dtype.limits if dtype.is_integer else (0, 1) if dtype is DType.BOOL else _ANY


def greatest(size: Dim) -> int:
    return size if isinstance(size, int) else _MAX_SIZE


def _of_constant(value: Value) -> Interval:
    if value.type.size == 0:
        return 0, 0
    if value.dtype.is_float and greatest(value.type.size) > _MAX_READ:
        return _ANY
    array = value.array()
    return array.min().item(), array.max().item()


def _of_size(size: Dim) -> Interval:
    return (size, size) if isinstance(size, int) else (0 if is_nonnegative(size) else -_MAX_SIZE, _MAX_SIZE)


def _hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals)
    return min(lows), max(highs)


def _rounded_outwards(low: float, high: float, dtype: DType) -> Interval:
    with np.errstate(over="ignore"):
        least, most = np.array([low, high], np.float64).astype(dtype.numpy)
        below, above = np.nextafter(least, -np.inf), np.nextafter(most, np.inf)
    return float(below if float(least) > low else least), float(above if float(most) < high else most)


def _at_corners(function: Callable[[float, float], float], a: Interval, b: Interval) -> Interval:
    results = [function(x, y) for x, y in itertools.product(a, b)]
    return _ANY if any(map(math.isnan, results)) else (min(results), max(results))


def _whole(rounding: Callable[[float], int], bound: float) -> float:
    return rounding(bound) if math.isfinite(bound) else bound


def _of_result(node: Node, value: Value, operand: Callable[[int], Interval]) -> Interval:
    op = node.op
    if isinstance(op, ops.Elementwise):
        return _of_elementwise(node, operand)
    if isinstance(op, ops.ArgReduce) or (isinstance(op, ops.TopK) and value is node.outputs[1]):
        return 0, greatest(node.inputs[0].shape[op.axis]) - 1
    if isinstance(op, ops.ArgMaxPool | ops.NonZero) or (isinstance(op, ops.Unique) and value is not node.outputs[0]):
        return 0, greatest(node.inputs[0].type.size)
    if isinstance(op, ops.NonMaxSuppression):
        return 0, greatest(node.inputs[1].type.size)
    if isinstance(op, ops.PaddedNonMaxSuppression):
        return 0, greatest(node.inputs[1].shape[-1])
    if op.moves_data or isinstance(op, ops.TopK | ops.Unique):
        return operand(0)
    if isinstance(op, ops.Concat):
        return _hull(map(operand, range(len(node.inputs))))
    if isinstance(op, ops.Pad):
        return _hull([operand(0), operand(3)])
    if isinstance(op, ops.Range):
        return _hull([operand(0), operand(1)])
    if isinstance(op, ops.ScatterND | ops.ScatterElements) and op.combine is ops.Combine.REPLACE:
        return _hull([operand(0), operand(2)])
    if isinstance(op, ops.Dequantize):
        return _at_corners(operator.mul, _at_corners(operator.sub, operand(0), operand(2)), operand(1))
    if isinstance(op, ops.Reduce | ops.Accumulate):
        sizes = [node.inputs[0].shape[axis] for axis in (op.axes if isinstance(op, ops.Reduce) else [op.axis])]
        if op.kind is ops.Reduction.SUM and value.dtype.is_integer:
            return _at_corners(operator.mul, operand(0), (0, greatest(math.prod(sizes))))
        # The greatest of no elements is the type's least value.
        if op.kind in (ops.Reduction.MAX, ops.Reduction.MIN) and all(is_nonnegative(size - 1) for size in sizes):
            return operand(0)
    return _ANY


def _of_elementwise(node: Node, operand: Callable[[int], Interval]) -> Interval:
    op, dtype = node.op, node.output.dtype
    if type(op) in _FIXED:
        return _FIXED[type(op)]
    if type(op) in _AT_CORNERS:
        return _at_corners(_AT_CORNERS[type(op)], operand(0), operand(1))
    if isinstance(op, ops.Where):
        return _hull([operand(1), operand(2)])
    if dtype is DType.BOOL:
        return 0, 1
    low, high = operand(0)
    if isinstance(op, ops.Cast):
        return (_whole(math.trunc, low), _whole(math.trunc, high)) if dtype.is_integer else (low, high)
    if isinstance(op, ops.Floor | ops.Ceil | ops.Round):
        return _whole(math.floor, low), _whole(math.ceil, high)
    if isinstance(op, ops.Neg):
        return -high, -low
    if isinstance(op, ops.Abs):
        return 0, max(-low, high)
    if isinstance(op, ops.Relu | ops.Clip):
        floor, ceiling = (op.low, op.high) if isinstance(op, ops.Clip) else (0, math.inf)
        return min(max(low, floor), ceiling), min(max(high, floor), ceiling)
    if isinstance(op, ops.ShiftRight):
        return min(low, 0), max(high, 0)
    if isinstance(op, ops.BitAnd | ops.BitOr | ops.BitXor | ops.BitNot):
        operands = [operand(n) for n in range(len(node.inputs))]
        masks = [most for least, most in operands if least >= 0 and isinstance(op, ops.BitAnd)]
        reach = 2 ** max(int(max(-least - 1, most)).bit_length() for least, most in operands)
        return (0, min(masks)) if masks else (-reach, reach - 1)
    if isinstance(op, ops.Div | ops.FloorDiv | ops.Mod | ops.Rem) and dtype.is_integer:
        return _of_division(op, (low, high), operand(1))
    return _ANY


def _of_division(op: Op, dividend: Interval, divisor: Interval) -> Interval:
    if isinstance(op, ops.Mod):
        return min(divisor[0] + 1, 0), max(divisor[1] - 1, 0)
    if isinstance(op, ops.Rem):
        most = max(-divisor[0], divisor[1], 1) - 1
        return max(min(dividend[0], 0), -most), min(max(dividend[1], 0), most)
    if divisor[0] > 0:
        return min(dividend[0] // divisor[0], 0), max(dividend[1] // divisor[0], 0)
    most = max(-dividend[0], dividend[1])
    return -most, most
