"""What the page's script reads. A model's graph is stored once for all targets, and so is each string."""

from __future__ import annotations

import json
from collections.abc import Sequence

from nnferry.gap_report.placement import PlacedModel, Placement
from nnferry.gap_report.results import TargetReport
from nnferry.gap_report.source_graph import SourceGraph, Tensor, Vertex
from nnferry.render import gaps
from nnferry.render.gaps_page.layout import NODE_HEIGHT, lay_out
from nnferry.render.text import printable

# A larger graph takes minutes to lay out.
MAX_DRAWN_NODES = 10_000
_MAX_LABEL = 28
# In pixels: what the page's fonts take at most for a character of each line, and the room for a node's badge.
_TITLE_CHARACTER, _SUBTITLE_CHARACTER, _BADGE, _PADDING = 8.6, 6.6, 30, 20


def page_data(models: Sequence[PlacedModel]) -> str:
    """JSON for a script element, in which every string stands for its place in `strings`."""
    strings: dict[str, str] = {}

    def shared(item: object) -> object:
        if isinstance(item, dict):
            return {key: shared(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [shared(each) for each in item]
        return strings.setdefault(item, str(len(strings))) if isinstance(item, str) else item

    document = {"models": shared([_model(model) for model in models]), "strings": list(map(printable, strings))}
    return json.dumps(document, separators=(",", ":")).replace("<", "\\u003c")


def _model(model: PlacedModel) -> dict[str, object]:
    report, graph = model.report, model.graph
    is_drawn = len(graph.vertices) <= MAX_DRAWN_NODES
    vertices = graph.vertices if is_drawn else []
    return {
        "name": report.model,
        "heading": gaps.heading(report),
        "graph": _graph(graph) if is_drawn else None,
        "undrawn": None if is_drawn else f"A graph of more than {MAX_DRAWN_NODES:,} nodes is not drawn.",
        "targets": [_target(each, vertices, placed) for each, placed in zip(report.targets, model.placements)],
    }


def _graph(graph: SourceGraph) -> dict[str, object]:
    labels = [_labels(vertex) for vertex in graph.vertices]
    widths = [
        round(_PADDING + max(len(title) * _TITLE_CHARACTER + _BADGE, len(subtitle) * _SUBTITLE_CHARACTER))
        for title, subtitle in labels
    ]
    layout = lay_out(widths, graph.edges, _from_constants(graph))
    nodes = [
        [
            *(vertex.kind, vertex.name, vertex.op, *label, *centre, width),
            *(_tensors(vertex.inputs), _tensors(vertex.outputs), _attributes(vertex)),
        ]
        for vertex, label, centre, width in zip(graph.vertices, labels, layout.centres, widths)
    ]
    edges = [[*edge, *layout.routes.get(edge, ())] for edge in graph.edges]
    return {"width": layout.width, "height": layout.height, "nodeHeight": NODE_HEIGHT, "nodes": nodes, "edges": edges}


def _from_constants(graph: SourceGraph) -> set[int]:
    """The nodes that no input of the model leads to, such as those that dequantize weights."""
    found = {index for index, vertex in enumerate(graph.vertices) if vertex.kind != "input"}
    for producer, user in graph.edges:
        if producer not in found:
            found.discard(user)
    return found


def _labels(vertex: Vertex) -> tuple[str, str]:
    title = vertex.op if vertex.kind == "node" else vertex.name
    tensors = vertex.inputs if vertex.kind == "output" else vertex.outputs
    return _shortened(printable(title)), _shortened(printable(tensors[0].type) if tensors else "")


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 1]}\N{HORIZONTAL ELLIPSIS}"


def _tensors(tensors: Sequence[Tensor]) -> list[tuple[str, str]]:
    return [(tensor.name, f"constant {tensor.type}" if tensor.is_constant else tensor.type) for tensor in tensors]


def _attributes(vertex: Vertex) -> str:
    """One string, which the many nodes with the same attributes share."""
    return "; ".join(f"{name} = {value}" for name, value in vertex.attributes.items())


def _target(target: TargetReport, vertices: Sequence[Vertex], placements: Sequence[Placement]) -> dict[str, object]:
    cases = [(operator.op, case) for operator in target.operators for case in operator.cases]
    numbers = {(op, case.status, case.detail, case.reason): index for index, (op, case) in enumerate(cases)}
    named = [set(cause.nodes) for cause in target.causes]
    # Most nodes fare like many others, so each has just the number of a row: case, partition, causes.
    rows: dict[tuple[int | None, ...], int] = {(): 0}

    def row(vertex: Vertex) -> int:
        if vertex.source is None:
            return 0
        placement = placements[vertex.source]
        outcome = placement.outcome
        case = numbers[vertex.op, outcome.status, outcome.detail, outcome.reason]
        causes = [index for index, names in enumerate(named) if vertex.name in names]
        return rows.setdefault((case, placement.partition, *causes), len(rows))

    return {
        "nodes": [row(vertex) for vertex in vertices],
        "rows": list(rows),
        "cases": [(op, case.status, gaps.explanation(case), len(case.nodes)) for op, case in cases],
        "causes": [(c.kind, c.summary, c.status, gaps.extent(c), c.command) for c in target.causes],
        "name": target.target,
        "title": target.title,
        "status": target.status,
        "verdict": target.verdict,
        "figures": [pair for pair in zip(gaps.SUMMARY_HEADINGS[2:], gaps.summary(target)[2:]) if pair[1]],
        "notes": [*target.notes, *gaps.provenance(target)],
    }
