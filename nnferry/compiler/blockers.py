"""The one error that lists everything that a target lacks."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.ir import Model, Node, Value, ops
from nnferry.ir.graph import dependencies
from nnferry.passes.legalize import Gap

_MAX_CUT = 8


def blocked(action: str, model: Model, gaps: Sequence[Gap]) -> UnsupportedError:
    """`action` reads like "convert model.onnx to TFLite"."""
    causes = [gap for gap in gaps if not (isinstance(gap.node.op, ops.Opaque) and gap.node.op.is_consequence)]
    groups: dict[tuple[str, str], dict[object, str]] = {}
    for gap in causes or gaps:
        source = gap.node.sources[0] if gap.node.sources else None
        op = source.qualified_op if source else gap.node.op.name
        groups.setdefault((op, gap.reason), {})[source or gap.node] = gap.node.label
    count, width = len({op for op, _ in groups}), max(len(op) for op, _ in groups)
    lines = [f"cannot {action}: {count} {'operator has' if count == 1 else 'operators have'} no equivalent"]
    for (op, reason), nodes in groups.items():
        how_many = "1 node," if len(nodes) == 1 else f"{len(nodes)} nodes, first"
        lines.append(f'  {op:{width}}  {how_many} "{next(iter(nodes.values()))}": {reason}')
    cut = _cut_before(model, {gap.node for gap in gaps})
    hint = f"take the part before {'it' if count == 1 else 'them'} with --outputs {','.join(cut)}" if cut else None
    return UnsupportedError("\n".join(lines), hint)


def _cut_before(model: Model, blocking: set[Node]) -> list[str]:
    """The last named tensors that no blocking node leads to."""
    affected: set[Node] = set()
    for node in model.graph.nodes():
        inner = (nested for region in node.op.regions for nested in region.walk())
        if node in blocking or any(v.node in affected for v in node.inputs) or not blocking.isdisjoint(inner):
            affected.add(node)
    names: dict[str, Value] = {}
    seen: set[Value] = set()
    pending = model.graph.outputs[: len(model.outputs)][::-1]
    while pending:
        value = pending.pop()
        if value.node is None or value in seen:
            continue
        seen.add(value)
        if value.name and value.node not in affected and not _is_from_constants(value):
            names[value.name] = value
        else:
            pending += reversed(value.node.inputs)
    return list(names) if len(names) <= _MAX_CUT else []


def _is_from_constants(value: Value) -> bool:
    return all(operand.node or operand.is_constant for node in dependencies([value]) for operand in node.inputs)
