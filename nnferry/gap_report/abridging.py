"""Some lowerings write the same round hundreds of times. A few rounds tell the report as much as all of them.

What these rules build has the right operators and types but not the right values, so it is for dry runs only.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Builder, Graph, Node, Op, Value, ops
from nnferry.ir.copying import inline
from nnferry.ir.graph import remove_unused
from nnferry.passes.legalize import Target
from nnferry.passes.lowering.control import unrolled_loop
from nnferry.passes.lowering.detection import padded_unrolled
from nnferry.passes.lowering.reduction import top_k
from nnferry.passes.rules import Rule

# No other Concat of these lowerings has this many operands.
_FEW_ROUNDS = 5
_MANY_NODES = 200
# Well within what the lowering itself unrolls. It is left to judge longer loops.
_MAX_LOOP_ROUNDS = 1000
_MAX_LOOP_NODES = 20_000


class _TooLong(Exception):
    pass


class _Impatient(FoldingBuilder):
    def emit_all(self, op: Op, *inputs: Value) -> list[Value]:
        if len(self.created) > _MANY_NODES:
            raise _TooLong
        return super().emit_all(op, *inputs)


class _Repeating(FoldingBuilder):
    """Joins the results of a few rounds as if there were all of them, and lists its nodes in `b`."""

    def __init__(self, b: Builder, rounds: int) -> None:
        super().__init__(b.sources)
        self.created = b.created
        self._rounds = rounds

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == _FEW_ROUNDS:
            parts = [*parts[:-1], *[parts[-2]] * (self._rounds - _FEW_ROUNDS), parts[-1]]
        return super().concat(parts, axis)


def _is_long(lowering: Rule, node: Node) -> bool:
    """The lowering itself is asked, so that its limits hold."""
    b = _Impatient()
    try:
        lowering(node, b)
    except _TooLong:
        return True
    finally:
        b.discard_unused()
    return False


def _in_few_rounds(lowering: Rule, operand: int) -> Rule:
    """For a lowering that makes as many rounds as this operand says, and joins their results."""

    def lower(node: Node, b: Builder) -> list[Value] | None:
        count = node.inputs[operand]
        rounds = int(count.array())
        if rounds <= _FEW_ROUNDS or not _is_long(lowering, node):
            return None
        inputs = list(node.inputs)
        inputs[operand] = b.constant(_FEW_ROUNDS, count.dtype)
        shorter = Node(node.op, inputs)
        b.created.append(shorter)
        results = lowering(shorter, _Repeating(b, rounds))
        fits = results is not None and all(old.type.admits(new.type) for old, new in zip(node.outputs, results))
        return results if fits else None

    return replace(lowering, function=lower)


def _has_alike_rounds(body: Graph) -> bool:
    """Whether the loop's first value is a counter, which only says where the others are read and written."""
    counted, computed = {body.inputs[0]}, set(body.inputs[1:])
    for node in body.nodes():
        is_fixed = all(value.type.is_static for value in node.outputs)
        if node.op.regions or isinstance(node.op, ops.Affine) or not is_fixed:
            return False
        places = [index for index, value in enumerate(node.inputs) if value in counted]
        if computed.isdisjoint(node.inputs) and all(x.is_constant or x in counted for x in node.inputs):
            counted.update(node.outputs if places else ())
        elif not places or (places == [1] and isinstance(node.op, ops.Gather | ops.ScatterND)):
            computed.update(node.outputs)
        else:
            return False
    return body.outputs[0] in counted and computed.issuperset(body.outputs[1:])


def _counts(loop: ops.While, b: Builder, operands: list[Value]) -> list[Value] | None:
    """The counter before each round, if it alone tells when the loop ends."""
    counting = Graph(loop.body.inputs, loop.body.outputs[:1])
    count, *others = operands
    counts: list[Value] = []
    try:
        for _ in range(min(_MAX_LOOP_ROUNDS, _MAX_LOOP_NODES // (len(loop.body.nodes()) + 1))):
            (goes_on,) = inline(loop.condition, b, [count, *others])
            if not goes_on.is_constant:
                return None
            if not goes_on.array():
                return counts
            counts.append(count)
            (count,) = inline(counting, b, [count, *others])
    finally:
        remove_unused([counting.sink])
    return None


def _ends_of_loop(node: Node, b: Builder) -> list[Value] | None:
    """The first and the last rounds, which may differ from the others in having nothing on one side."""
    loop, carried_count = node.op_as(ops.While), len(node.outputs)
    if not carried_count or not node.inputs[0].is_constant or not _has_alike_rounds(loop.body):
        return None
    carried, captured = node.inputs[:carried_count], node.inputs[carried_count:]
    if any(value.is_constant for value in captured):
        return None
    # The other carried values change from round to round, whatever they start as.
    unknown = [Value(value.type) for value in loop.body.inputs[1:carried_count]]
    counts = _counts(loop, b, [carried[0], *unknown, *captured])
    if counts is None or len(counts) <= _FEW_ROUNDS:
        return None
    for count in (*counts[: _FEW_ROUNDS - 2], *counts[-2:]):
        carried = inline(loop.body, b, [count, *carried[1:], *captured])
        if any(value.is_constant for value in carried[1:]):
            return None
    return carried


_ABRIDGED = (
    _in_few_rounds(top_k, operand=1),
    _in_few_rounds(padded_unrolled, operand=2),
    replace(unrolled_loop, function=_ends_of_loop),
)


def abridged(target: Target) -> Target:
    """Each short form is tried just before the lowering itself, which has the last word if the short form fails."""
    return replace(target, lowerings=(*target.lowerings, *_ABRIDGED))
