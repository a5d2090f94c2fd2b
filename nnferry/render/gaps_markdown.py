"""The gap report for an issue tracker."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from nnferry.gap_report.results import Cause, ModelReport, OperatorReport, TargetReport
from nnferry.render import gaps
from nnferry.render.text import printable

# Markup, and what a tracker would turn into a link or a mention. An underscore within a word is neither.
_ACTIVE = re.compile(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = re.compile(r"[&<>@#]|:(?=//)|(?<=www)\.")


def as_markdown(models: Sequence[ModelReport]) -> str:
    blocks = [_matrix(models)] if len(models) > 1 else []
    blocks += [block for model in models for block in _model(model)]
    if ranking := gaps.ranking(models):
        blocks += [f"## {gaps.RANKING_TITLE}", _table(gaps.RANKING_HEADINGS, (map(_text, row) for row in ranking))]
    return "\n\n".join([*blocks, gaps.FIGURES_LEGEND])


def _text(text: str) -> str:
    named = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    escaped = _ACTIVE.sub(lambda found: f"\\{found[0]}", printable(text))
    return _ENTITIES.sub(lambda found: named.get(found[0], f"{found[0]}&#8203;"), escaped)


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = [_text(name) for name in headings]
    return "\n".join(f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows))


def _status(status: str) -> str:
    return "**missing**" if status == "missing" else status


def _cell(operator: OperatorReport) -> str:
    return f"{_status(operator.status)}: {_text(operator.detail)}"


def _matrix(models: Sequence[ModelReport]) -> str:
    rows = ([_text(model.model), *(_status(target.status) for target in model.targets)] for model in models)
    return _table(("Model", *(target.target for target in models[0].targets)), rows)


def _model(model: ModelReport) -> Iterator[str]:
    yield f"## {_text(gaps.heading(model))}"
    yield _table(gaps.SUMMARY_HEADINGS, (map(_text, gaps.summary(target)) for target in model.targets))
    for target in model.targets:
        if target.causes:
            yield f"### Causes on {_text(target.target)}"
            yield "\n".join(_cause(number, cause) for number, cause in enumerate(target.causes, 1))
    yield "### Operators"
    cells = ([_text(row[0].op), str(row[0].count), *map(_cell, row)] for row in gaps.rows(model.targets))
    yield _table(("Operator", "Nodes", *(target.target for target in model.targets)), cells)
    for target in model.targets:
        yield from _details(target)


def _cause(number: int, cause: Cause) -> str:
    marker, extent = f"{number}. ", gaps.extent(cause)
    line = f"{marker}**{_text(cause.kind)}:** {_text(cause.summary)}{f' ({_text(extent)})' if extent else ''}"
    # An indented block has no fence that a name in the command could close.
    return f"{line}\n\n{' ' * (len(marker) + 4)}{printable(cause.command)}\n" if cause.command else line


def _details(target: TargetReport) -> Iterator[str]:
    lines = [
        f"{op}, {len(case.nodes)} {case.status}: {gaps.explanation(case)}. Nodes: {gaps.some_nodes(case)}"
        for op, case in gaps.explained(target)
    ]
    lines += [f"Note: {note}" for note in target.notes]
    lines += gaps.provenance(target) if lines else []
    if lines:
        yield f"### {_text(target.target)}: {_text(target.title)}"
        yield "\n".join(f"- {_text(line)}" for line in lines)
