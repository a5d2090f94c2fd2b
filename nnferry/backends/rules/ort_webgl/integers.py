"""Integers and truth values as the floats that they are on this back end, where a Cast changes only the label."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Graph, Node, Op, Value, ops
from nnferry.ir.queries import copied_operands
from nnferry.passes.bounds import Bounds, analysed, greatest, limits_of
from nnferry.passes.engine import rewrite
from nnferry.passes.lowering.element_types import integer_operands
from nnferry.passes.rules import RewriteLog, rule

_REAL = DType.FLOAT32
# A rounded integer from outside these limits stays outside them.
EXACT = (1 - 2**24, 2**24 - 1)
# A GPU's division is off by a few units in the last place, which must not reach the next whole number.
_DIVISIBLE = (-(2**20), 2**20)
_KEEP_WHOLE = (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.Relu, ops.Max, ops.Min, ops.Sign, ops.Concat, ops.Cast)
_SELECTING = (ops.Max, ops.Min, ops.Relu, ops.Sign, ops.ArgReduce, ops.TopK, ops.MaxPool)
_ARITHMETIC = (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs)
_MAX_LOOKED_AT = 64


def is_whole(value: Value) -> bool:
    """Whether the operators that make it can give whole numbers only."""
    pending = [value]
    for x in pending:
        node = x.node
        if not x.dtype.is_float or x.made_by(ops.Rounder):
            continue
        if x.is_constant and (x.array() == x.array().round()).all():
            continue
        if node is None or len(pending) > _MAX_LOOKED_AT:
            return False
        operands = range(len(node.inputs)) if isinstance(node.op, _KEEP_WHOLE) else copied_operands(node)
        if not operands:
            return False
        pending += [node.inputs[n] for n in operands if node.inputs[n] not in pending]
    return True


def only_relabels(node: Node) -> bool:
    """Whether a Cast needs no more: the back end neither truncates nor wraps."""
    (x,), dtype = node.inputs, node.output.dtype
    if dtype.is_float or x.dtype is DType.BOOL:
        return True
    if x.dtype.is_float:  # one outside the integer type has no defined result anyway
        return dtype.is_integer and is_whole(x)
    return (dtype.bits >= 32 and not dtype.is_unsigned) or Bounds().is_within(x, limits_of(dtype))


def _is_exact(node: Node, bounds: Bounds) -> bool:
    """Whether the node has integers or truth values that float32 would treat alike."""
    op, operands = node.op, [node.inputs[n] for n in integer_operands(node)]
    if not operands or operands[0].dtype.is_float or isinstance(op, ops.ShapeOf):
        return False
    if copied_operands(node):
        return True
    if isinstance(op, ops.Comparison):
        return any(bounds.is_within(x, EXACT) for x in operands)
    if isinstance(op, ops.Clip):
        return bounds.is_within(node.output, EXACT)
    kind = op.kind if isinstance(op, ops.Reduce) else None
    if isinstance(op, _ARITHMETIC) or kind is ops.Reduction.SUM:
        # Of a result that may wrap around, only its type's limits are known.
        if bounds.of(node.output) == limits_of(node.output.dtype):
            return False
    elif not isinstance(op, _SELECTING) and kind not in (ops.Reduction.MAX, ops.Reduction.MIN):
        return False
    return all(bounds.is_within(x, EXACT) for x in (*operands, *node.outputs))


def _in_floats(node: Node, b: Builder) -> list[Value]:
    operands = integer_operands(node)
    results = b.emit_all(node.op, *(b.cast(x, _REAL) if n in operands else x for n, x in enumerate(node.inputs)))
    return [_labelled(b, new, old.dtype) for new, old in zip(results, node.outputs)]


def _labelled(b: Builder, whole: Value, dtype: DType) -> Value:
    return b.emit(ops.Greater(), whole, 0.5) if dtype is DType.BOOL is not whole.dtype else b.cast(whole, dtype)


def compute_in_floats(graph: Graph, log: RewriteLog) -> None:
    """Ahead of legalization, while the whole graph can still show that an input holds only indices."""
    nodes = list(graph.walk())
    bounds = analysed(nodes)
    exact = {node for node in nodes if isinstance(node.op, ops.Add) and _is_exact(node, bounds)}

    @rule(Op, description="integers computed in float32")
    def sums_in_floats(node: Node, b: Builder) -> list[Value] | None:
        return _in_floats(node, b) if node in exact else None

    rewrite(graph, [sums_in_floats], log)
    for node in graph.walk():
        if isinstance(node.op, ops.INDEXING) and not isinstance(node.op, ops.Gather):
            _show_bounds_of_indices(node)


def _show_bounds_of_indices(node: Node) -> None:
    """The operator becomes a Gather, and the arithmetic for its positions must be seen to be exact."""
    x, indices = node.inputs[:2]
    most = max(map(greatest, x.shape), default=0)
    if not Bounds().is_within(indices, (-most, most)):
        node.set_input(1, Builder(node.sources).clip(indices, -most, most))


@rule(Op, description="integers computed in float32", order=-8)
def integers_in_floats(node: Node, b: Builder) -> list[Value] | None:
    return _in_floats(node, b) if _is_exact(node, Bounds()) else None


@rule(ops.FloorDiv, description="an integer division in float32", order=-8)
def division_in_floats(node: Node, b: Builder) -> Value | None:
    (x, y), bounds = node.inputs, Bounds()
    if x.dtype.is_float or not (bounds.is_within(x, _DIVISIBLE) and bounds.is_within(y, (1, _DIVISIBLE[1]))):
        return None
    return b.cast(b.emit(ops.Floor(), b.div(b.add(b.cast(x, _REAL), 0.5), b.cast(y, _REAL))), x.dtype)


@rule(ops.Cast, description="a Cast to integers after a rounding towards zero", order=-8)
def cast_after_truncation(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if not (x.dtype is _REAL and dtype.is_integer):
        return None
    if dtype.is_unsigned or Bounds().of(x)[0] >= 0:
        return b.cast(b.emit(ops.Floor(), x), dtype)
    above, below = (b.emit(ops.Floor(), b.emit(ops.Relu(), side)) for side in (x, b.emit(ops.Neg(), x)))
    return b.cast(b.sub(above, below), dtype)


def remove_casts(graph: Graph) -> None:
    """Those to integers and back, between two nodes that compute in floats."""

    @rule(ops.Cast)
    def skip(node: Node, b: Builder) -> Value | None:
        x = node.output
        while (cast := x.node) and isinstance(cast.op, ops.Cast) and cast.op.dtype is not DType.FLOAT16:
            if not only_relabels(cast):
                break
            x = cast.inputs[0]
            if x.dtype is node.output.dtype is _REAL:
                return x
        return None

    @rule(ops.Cast)
    def show_whole(node: Node, b: Builder) -> Value | None:
        (x,), dtype = node.inputs, node.output.dtype
        return None if not dtype.is_integer or is_whole(x) else b.cast(b.emit(ops.Floor(), x), dtype)

    rewrite(graph, [skip, show_whole])
