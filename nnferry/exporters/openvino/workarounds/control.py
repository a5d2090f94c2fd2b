"""A fault of the optimizer in loops and branches."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.exporters.openvino.workarounds.support import CPU
from nnferry.exporters.workaround import workaround
from nnferry.ir import Builder, Graph, Node, Value, ops
from nnferry.ir.copying import inline
from nnferry.ir.graph import dependencies
from nnferry.passes.rules import rule


@workaround(CPU, "Where it removes a growing tensor that a Loop carries through an If for nothing, it empties another.")
def carries_idle_tensor(node: Node) -> bool:
    """Also for the If, once the Loop no longer carries the tensor."""
    has_branch = isinstance(node.op, ops.If) or any(isinstance(n.op, ops.If) for n in node.op.regions[1].walk())
    needed = _needed(node) if has_branch else range(len(node.outputs))
    return any(n not in needed and not y.type.is_static for n, y in enumerate(node.outputs))


def _needed(node: Node) -> list[int]:
    """The results that are used, or on which a loop's condition or another such result depends."""
    needed = {n for n, y in enumerate(node.outputs) if y.uses}
    if isinstance(node.op, ops.While):
        count, body = len(node.outputs), node.op.body
        needed |= {n for n, x in enumerate(node.op.condition.inputs[:count]) if x.uses}
        for _ in range(count):
            read = _read_by([body.outputs[n] for n in needed])
            needed |= {n for n, x in enumerate(body.inputs[:count]) if x in read}
    return sorted(needed)


def _read_by(results: Sequence[Value]) -> set[Value]:
    """An If reads only what its wanted results depend on."""
    read = set(results)
    for node in reversed(dependencies(results)):
        wanted = [n for n, y in enumerate(node.outputs) if y in read]
        if isinstance(node.op, ops.If) and wanted:
            read.add(node.inputs[0])
            for region in node.op.regions:
                inner = _read_by([region.outputs[n] for n in wanted])
                read.update(x for x, given in zip(node.inputs[1:], region.inputs) if given in inner)
        elif wanted:
            read.update(node.inputs)
    return read


@rule(ops.If, ops.While, order=-1)
def without_idle_tensors(node: Node, b: Builder) -> list[Value] | None:
    if not carries_idle_tensor(node):
        return None
    op, needed = node.op, _needed(node)

    def results(region: Graph, arguments: Sequence[Value]) -> list[Value]:
        outputs = inline(region, b, arguments)
        return [outputs[n] for n in needed]

    def operands(carried: list[Value]) -> list[Value]:
        """Nothing that is needed depends on the others, so they may keep their first values."""
        return [dict(zip(needed, carried)).get(n, x) for n, x in enumerate(node.inputs)]

    if isinstance(op, ops.If):
        condition, *captured = node.inputs
        kept = b.branch(condition, lambda: results(op.then, captured), lambda: results(op.otherwise, captured))
    else:
        condition_region, body = op.regions
        kept = b.loop(
            [node.inputs[n] for n in needed],
            lambda carried: inline(condition_region, b, operands(carried))[0],
            lambda carried: results(body, operands(carried)),
        )
    return [dict(zip(needed, kept)).get(n) or Value(y.type) for n, y in enumerate(node.outputs)]
