"""The error and the warnings that a compilation's gaps amount to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nnferry.compiler.compilation import Compilation
from nnferry.errors import UnsupportedError
from nnferry.ir import Model, Node, Value, ops
from nnferry.ir.graph import dependencies
from nnferry.ir.queries import unreadable_operators
from nnferry.passes.refusal import unreadable
from nnferry.passes.target import Gap

_MAX_CUT = 8
_DEFINE = "define an unknown operator by an ONNX function with --operators FILE.onnx"


class RefusedError(UnsupportedError):
    """The target does not take the model."""


def refuse_gaps(action: str, model: Model, gaps: Sequence[Gap]) -> None:
    """Raise one error that lists every fatal gap, if there is any. `action` is like "convert model.onnx to TFLite"."""
    fatal = [gap for gap in gaps if gap.is_fatal]
    if not fatal:
        return
    if fatal[0].node is None:
        raise RefusedError(fatal[0].refusal.detail, fatal[0].refusal.remedy)
    groups = _grouped([gap for gap in fatal if gap.refusal.is_certain] or fatal)
    count, width = len({op for op, _ in groups}), max(len(op) for op, _ in groups)
    lines = [f"cannot {action}: {count} {'operator has' if count == 1 else 'operators have'} no equivalent"]
    for (op, detail), labels in groups.items():
        how_many = "1 node," if len(labels) == 1 else f"{len(labels)} nodes, first"
        lines.append(f'  {op:{width}}  {how_many} "{labels[0]}": {detail}')
    cut = cut_before(model, {gap.node for gap in fatal if gap.node})
    hint = f"take the part before {'it' if count == 1 else 'them'} with --outputs {','.join(cut)}" if cut else None
    if readable := [f'"{each.signature}"' for each in model.other_signatures if not unreadable_operators(each)]:
        hint = ", or ".join(filter(None, (f"choose {' or '.join(readable)} with --signature", hint)))
    hint = with_definition_hint(model, hint) or (_DEFINE if _has_undefined(model) else None)
    # A name may hold a newline, which would start a row of its own.
    raise RefusedError("\n".join(line.replace("\n", "\\n") for line in lines), hint)


def causes(gaps: Sequence[Gap]) -> list[str]:
    """Each reason once, after the operator that it is about."""
    certain = [gap for gap in gaps if gap.refusal.is_certain] or gaps
    return list(dict.fromkeys(f"{gap.op}: {gap.refusal}" if gap.node else str(gap.refusal) for gap in certain))


def with_definition_hint(model: Model, hint: str | None) -> str | None:
    return f"{_DEFINE}, or {hint}" if hint and _has_undefined(model) else hint


def _has_undefined(model: Model) -> bool:
    return any(isinstance(node.op, ops.Opaque) and node.op.is_undefined for node in model.graph.walk())


def refuse_unreadable(action: str, model: Model) -> None:
    """Raise if the importer had no equivalent for some node."""
    nodes = model.graph.walk()
    refuse_gaps(action, model, [Gap(node, unreadable(node.op)) for node in nodes if isinstance(node.op, ops.Opaque)])


def warnings(c: Compilation) -> list[str]:
    """What the back end will not run of a model that is written all the same."""
    gaps = [gap for gap in c.gaps if gap.refusal.is_certain]
    return [*_sentences(c, "leaves {} to the CPU", gaps), *(gap.refusal.detail for gap in gaps if gap.node is None)]


def doubts(c: Compilation) -> list[str]:
    """What we do not know the back end to run."""
    gaps = [gap for gap in c.gaps if not gap.refusal.is_certain]
    of_interface = [f"{c.target.name} may not run the model: {gap.refusal}" for gap in gaps if gap.node is None]
    return [*_sentences(c, "may not run {}", gaps), *of_interface]


def _sentences(c: Compilation, outcome: str, gaps: Iterable[Gap]) -> list[str]:
    def nodes(labels: Sequence[str]) -> str:
        return f'"{labels[0]}"' if len(labels) == 1 else f'{len(labels)} nodes, first "{labels[0]}"'

    groups = _grouped(gaps).items()
    return [f"{c.target.name} {outcome.format(op)} ({nodes(labels)}): {detail}" for (op, detail), labels in groups]


def _grouped(gaps: Iterable[Gap]) -> dict[tuple[str, str], list[str]]:
    """The labels of the source's nodes, by operator and reason."""
    groups: dict[tuple[str, str], dict[object, str]] = {}
    for gap in gaps:
        if gap.node is not None:
            groups.setdefault((gap.op, gap.refusal.detail), {})[gap.node.sources[:1] or gap.node] = gap.node.label
    return {key: list(labels.values()) for key, labels in groups.items()}


def cut_before(model: Model, blocking: set[Node]) -> list[str]:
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
