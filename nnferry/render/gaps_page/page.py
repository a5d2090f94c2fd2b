"""The page itself. The matrix and the ranking are plain HTML; its script shows what a cell leads to."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from importlib import resources
from string import Template

from nnferry.gap_report.placement import PlacedModel
from nnferry.gap_report.results import BEST_TO_WORST, Blocker, ModelReport, TargetReport, ranked_blockers
from nnferry.render import gaps
from nnferry.render.gaps_page.data import page_data
from nnferry.render.text import printable

_SCRIPTS = ("elements.js", "viewport.js", "drawing.js", "explorer.js", "views.js")


def as_html(models: Sequence[PlacedModel]) -> str:
    reports = [model.report for model in models]
    filled = Template(_resource("page.html")).substitute(
        title=_text(reports[0].model if len(reports) == 1 else f"{len(reports)} models"),
        style=_resource("page.css") + _resource("drawing.css"),
        legend="".join(f'<li><span class="chip {s}">{s}</span> {gaps.MEANINGS[s]}</li>' for s in BEST_TO_WORST),
        matrix=_matrix(reports),
        ranking=_ranking(reports),
        figures_legend=gaps.FIGURES_LEGEND,
        data=page_data(models),
        script="\n".join(map(_resource, _SCRIPTS)),
    )
    # In ASCII the page is right whatever encoding a shell redirects it in.
    return filled.encode("ascii", "xmlcharrefreplace").decode()


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="ascii")


def _text(text: str) -> str:
    return html.escape(printable(text))


def _matrix(models: Sequence[ModelReport]) -> str:
    columns = "".join(
        f'<th scope="col" title="{_text(target.title)}"><span>{_text(target.target)}</span></th>'
        for target in models[0].targets
    )
    rows = "\n".join(_row(index, model) for index, model in enumerate(models))
    totals = "".join(f"<td>{gaps.count_running(column)}</td>" for column in zip(*(m.targets for m in models)))
    foot = f'<tfoot><tr><th scope="row">Run whole, of {len(models)}</th>{totals}</tr></tfoot>' * (len(models) > 1)
    return f'<table class="matrix"><thead><tr><th>Model</th>{columns}</tr></thead><tbody>\n{rows}</tbody>{foot}</table>'


def _row(index: int, model: ModelReport) -> str:
    breakable = re.sub(r"(?<=[_/])|(?=\.)", "<wbr>", _text(model.model))
    name = f'<a href="#model={index}">{breakable}</a> <small>{gaps.counted(model.nodes, "node")}</small>'
    cells = "".join(_cell(f"#model={index}&amp;target={number}", model, t) for number, t in enumerate(model.targets))
    return f'<tr><th scope="row">{name}</th>{cells}</tr>'


def _cell(address: str, model: ModelReport, target: TargetReport) -> str:
    label = _text(f"{model.model} on {target.target}: {target.verdict}")
    has_fix = bool(gaps.fixes(target))
    more = "has a fix" if has_fix else gaps.counted(len(target.causes), "cause") if target.causes else ""
    kind = f"{target.status} fix" if has_fix else target.status
    text = f"<span>{target.status}</span><small>{more}</small>"
    return f'<td><a class="cell {kind}" href="{address}" title="{label}" aria-label="{label}">{text}</a></td>'


def _ranking(models: Sequence[ModelReport]) -> str:
    by_target: dict[str, list[Blocker]] = {}
    for blocker in ranked_blockers(models) if len(models) > 1 else []:
        by_target.setdefault(blocker.target, []).append(blocker)
    blocks = "\n".join(_blockers(target, blockers, len(models)) for target, blockers in by_target.items())
    return f'<section class="ranking"><h2>{gaps.RANKING_TITLE}</h2>{blocks}</section>' if blocks else ""


def _blockers(target: str, blockers: Sequence[Blocker], total: int) -> str:
    summary = f"<summary><b>{_text(target)}</b> <span>{_text(gaps.most_blocking(blockers))}</span></summary>"
    head = "".join(f"<th>{heading}</th>" for heading in gaps.RANKING_HEADINGS[1:])
    rows = "".join(
        f"<tr><th>{_text(b.op)}</th><td>{len(b.models)} of {total}</td><td>{_text(', '.join(b.models))}</td></tr>"
        for b in blockers
    )
    return f'<details>{summary}<table class="list"><tr>{head}</tr>{rows}</table></details>'
