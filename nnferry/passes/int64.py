"""Computes int64 in int32 for a back end that needs it, where range analysis shows that nothing changes.

Inputs and outputs keep their types, and so do the sizes that an operator reads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Builder, DType, Graph, Node, Op, Value, ops
from nnferry.passes.bounds import Bounds, analysed
from nnferry.passes.canonical.identities import shorten_casts
from nnferry.passes.common import merge_common
from nnferry.passes.engine import replace, rewrite
from nnferry.passes.lowering.element_types import integer_operands
from nnferry.passes.refusal import Cause, Check, Refusal
from nnferry.passes.rules import RewriteLog, rule

_INT32 = DType.INT32.limits
_GIVE_POSITIONS = (ops.ArgReduce, ops.ArgMaxPool, ops.NonZero, ops.ShapeOf)


def may_be_removed(node: Node) -> bool:
    """Lowerings may cast between int32 and int64 freely, but not to give an operator the indices that it wants."""
    return _changes_width(node) and not any(
        isinstance(user.op, ops.INDEXING) and index == 1 and node.output.dtype is DType.INT64
        for user, index in node.output.uses
    )


def _changes_width(node: Node) -> bool:
    return isinstance(node.op, ops.Cast) and {node.inputs[0].dtype, node.output.dtype} == {DType.INT32, DType.INT64}


def narrow_int64(graph: Graph, refusal: Check, log: RewriteLog, *, is_final: bool) -> None:
    """Nodes that hand int64 to one another change together, and only if the back end gains by it.

    If it `is_final`, no lowering follows, so a node stays as it is unless the back end takes its new form.
    """
    nodes = graph.nodes()
    for region in (region for node in nodes for region in node.op.regions):
        narrow_int64(region, refusal, log, is_final=is_final)
    groups = [group for group in _groups(nodes) if any(map(refusal, group))]
    if not groups:
        return
    bounds = analysed(nodes)
    operands = {node: _narrowed_operands(node, bounds) for group in groups for node in group}

    @rule(Op, description="small int64 values computed in int32")
    def in_int32(node: Node, b: Builder) -> list[Value]:
        return [b.cast(new, old.dtype) for new, old in zip(_narrowed(node, b, operands[node] or ()), node.outputs)]

    def refusal_in_int32(node: Node) -> Refusal | None:
        b = Builder()
        twin = _narrowed(node, b, operands[node] or ())[0].node
        refused = None if _changes_width(node) or twin is None else refusal(twin)
        b.discard_unused()
        return refused

    def gains(node: Node) -> bool:
        if operands[node] is None or not refusal(node):
            return False
        refused = refusal_in_int32(node)
        return refused is None or (refused.cause is not Cause.TYPE and refused != refusal(node))

    for node in [node for group in groups if any(map(gains, group)) for node in group]:
        if operands[node] is None or _changes_width(node) or node.is_removed:
            continue
        if not (is_final and refusal_in_int32(node)):
            b = FoldingBuilder(node.sources)
            held = Graph([], in_int32(node, b) or ())
            replace(node, held, b.discard_unused())
            log.record(in_int32, node.sources)
    rewrite(graph, [shorten_casts])
    merge_common(graph, ops.Cast)


def _groups(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    seen: set[Node] = set()
    present = set(nodes)
    for first in nodes:
        if first in seen or not _computed_int64(first):
            continue
        group, reached = [first], set()
        seen.add(first)
        for node in group:
            for value in _computed_int64(node):
                if value not in reached:
                    reached.add(value)
                    found = [n for n in (value.node, *value.users) if n is not None and n in present and n not in seen]
                    seen.update(found)
                    group += found
        yield group


def _computed_int64(node: Node) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if value.dtype is DType.INT64 and not value.is_constant]


def _narrowed_operands(node: Node, bounds: Bounds) -> Sequence[int] | None:
    """The operands to cast to int32, or None if the node must stay as it is."""
    data = [0] if isinstance(node.op, ops.Cast) else integer_operands(node)
    wide = [n for n in data if node.inputs[n].dtype is DType.INT64]
    results = [] if isinstance(node.op, _GIVE_POSITIONS) else [y for y in node.outputs if y.dtype is DType.INT64]
    if not all(bounds.is_within(value, _INT32) for value in (*results, *(node.inputs[n] for n in wide))):
        wide, results = [], []
    if isinstance(node.op, ops.INDEXING) and node.inputs[1].dtype is DType.INT64:
        wide.append(1)
    return wide if wide or (results and isinstance(node.op, ops.Cast)) else None


def _narrowed(node: Node, b: Builder, operands: Sequence[int]) -> list[Value]:
    inputs = [b.cast(x, DType.INT32) if n in operands else x for n, x in enumerate(node.inputs)]
    return b.emit_all(ops.Cast(DType.INT32) if node.op == ops.Cast(DType.INT64) else node.op, *inputs)
