"""The gap report as one page that needs nothing else. It is whole without its script, which only filters."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

from nnferry.gap_report.results import BEST_TO_WORST, Case, ModelReport, OperatorReport, TargetReport
from nnferry.render import gaps
from nnferry.render.text import printable

_MAX_NODES = 50


def as_html(models: Sequence[ModelReport]) -> str:
    page = Template(resources.files(__package__).joinpath("gaps.html").read_text(encoding="utf-8"))
    targets = [target.target for target in models[0].targets] if models else []
    filled = page.substitute(
        title=_text(", ".join(model.model for model in models)),
        statuses="".join(_checkbox("status", status, status) for status in BEST_TO_WORST),
        targets="".join(_checkbox("target", str(index), name) for index, name in enumerate(targets)),
        content="\n".join([*map(_model, models), _ranking(models, targets)]),
        legend=gaps.FIGURES_LEGEND,
    )
    # In ASCII the page is right whatever encoding a shell redirects it in.
    return filled.encode("ascii", "xmlcharrefreplace").decode()


def _text(text: str) -> str:
    return html.escape(printable(text))


def _checkbox(group: str, value: str, label: str) -> str:
    box = f'<input type="checkbox" name="{group}" value="{value}" checked>'
    return f'<label class="{value if group == "status" else ""}">{box} {_text(label)}</label>'


def _cells(texts: Iterable[str], tag: str = "td") -> str:
    return "".join(f"<{tag}>{_text(text)}</{tag}>" for text in texts)


def _table(kind: str, head: str, rows: Iterable[str]) -> str:
    body = "\n".join(rows)
    return (
        f'<div class="scroll"><table class="{kind}"><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>'
    )


def _ranking(models: Sequence[ModelReport], targets: list[str]) -> str:
    rows = [f'<tr data-target="{targets.index(row[0])}">{_cells(row)}</tr>' for row in gaps.ranking(models)]
    table = _table("ranking", _cells(gaps.RANKING_HEADINGS, "th"), rows)
    return f"<section><h2>{gaps.RANKING_TITLE}</h2>{table}</section>" if rows else ""


def _model(model: ModelReport) -> str:
    columns = "".join(
        f'<th data-target="{index}" title="{_text(target.title)}">{_text(target.target)}</th>'
        for index, target in enumerate(model.targets)
    )
    rows = (
        f'<tr><th scope="row">{_text(row[0].op)}</th><td class="count">{row[0].count}</td>'
        f"{''.join(map(_operator, range(len(row)), row))}</tr>"
        for row in gaps.rows(model.targets)
    )
    operators = _table("operators", _cells(("Operator", "Nodes"), "th") + columns, rows)
    headings = _cells((*gaps.SUMMARY_HEADINGS, "Notes"), "th")
    summary = _table("summary", headings, map(_summary, range(len(model.targets)), model.targets))
    empty = '<p class="empty" hidden>No operator matches the filters.</p>'
    return f"<section><h2>{_text(gaps.heading(model))}</h2>{operators}{empty}{summary}</section>"


def _operator(index: int, operator: OperatorReport) -> str:
    status = operator.status
    summary = f"<summary><b>{status}</b><span>{_text(operator.detail)}</span></summary>"
    details = f"<details>{summary}<ul>{''.join(map(_case, operator.cases))}</ul></details>"
    return f'<td class="{status}" data-target="{index}" data-status="{status}">{details}</td>'


def _case(case: Case) -> str:
    nodes = ", ".join([*case.nodes[:_MAX_NODES], *(["..."] if len(case.nodes) > _MAX_NODES else [])])
    return f"<li>{len(case.nodes)} {case.status}: {_text(gaps.explanation(case))}<br><code>{_text(nodes)}</code></li>"


def _summary(index: int, target: TargetReport) -> str:
    name, verdict, *figures = gaps.summary(target)
    notes = [*target.notes, *([f"Facts: {target.source} ({target.date})"] if target.source else [])]
    listed = f"<details><summary>{_text(target.title)}</summary><ul>{_cells(notes, 'li')}</ul></details>"
    return (
        f'<tr data-target="{index}"><th scope="row">{_text(name)}</th>'
        f'<td class="{target.status}">{_text(verdict)}</td>{_cells(figures)}<td>{listed}</td></tr>'
    )
