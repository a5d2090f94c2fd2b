"""The gap report for a terminal. Targets that do not fit beside each other go in further tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from nnferry.backends.back_end import BackEnd
from nnferry.gap_report.results import ModelReport, OperatorReport, TargetReport
from nnferry.render import gaps
from nnferry.render.text import printable

_STYLES = {"native": "green", "rewritten": "cyan", "unknown": "yellow", "missing": "bold red"}
# Up to this many targets, a cell has room for more than its status, and each case gets a line.
_FEW = 3
_GAP = 2


def print_gaps(models: Sequence[ModelReport], console: Console) -> None:
    for model in models:
        is_brief = len(model.targets) > _FEW
        console.print(_text(gaps.heading(model), "bold"))
        for group in _fitting_groups(model.targets, console.width):
            cells = (_row(row, is_brief) for row in gaps.rows(group))
            _print_table(console, ("Operator", "Nodes", *(target.target for target in group)), cells)
        _print_table(console, gaps.SUMMARY_HEADINGS, map(gaps.summary, model.targets))
        for target in model.targets:
            _print_details(console, target, is_brief)
    if ranking := gaps.ranking(models):
        console.print(_text(gaps.RANKING_TITLE, "bold"))
        _print_table(console, gaps.RANKING_HEADINGS, ranking)
    console.print(_text(gaps.FIGURES_LEGEND, "dim"))
    if any(len(model.targets) > _FEW for model in models):
        console.print(_text(f"Choose up to {_FEW} targets with --target to see each name and rewrite.", "dim"))


def print_targets(back_ends: Sequence[BackEnd], console: Console) -> None:
    def levels(back_end: BackEnd) -> str:
        return f", levels {', '.join(name for name, _ in back_end.levels)}" if back_end.levels else ""

    cells = ((each.name, each.title + levels(each), each.reads or "", each.date, each.source) for each in back_ends)
    _print_table(console, ("Target", "Back end", "Reads", "Date", "Source"), cells)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _row(row: Sequence[OperatorReport], is_brief: bool) -> list[Text]:
    return [_text(row[0].op), _text(str(row[0].count)), *(_cell(each, is_brief) for each in row)]


def _cell(operator: OperatorReport, is_brief: bool) -> Text:
    status = _text(operator.status, _STYLES[operator.status])
    return status if is_brief else Text.assemble(status, _text(f": {operator.detail}"))


def _print_table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    cells = [[_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    columns = []
    for index, name in enumerate(headings):
        # A column of single words is not broken while a third of the width holds it.
        words = [word for row in cells for word in row[index].plain.split()]
        longest = max(map(cell_len, [name, *words]))
        is_whole = len(words) <= len(cells) and longest <= console.width // 3 and console.width >= 60
        justify = "right" if name == "Nodes" else "left"
        columns.append(Column(_text(name), overflow="fold", no_wrap=is_whole, justify=justify))  # type: ignore[arg-type]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in cells:
        table.add_row(*row)
    console.print(table)
    console.print()


def _fitting_groups(targets: Sequence[TargetReport], width: int) -> Iterator[list[TargetReport]]:
    names = [cell_len(printable(operator.op)) for target in targets[:1] for operator in target.operators]
    room = width - min(max([len("Operator"), *names]), width // 2) - len("Nodes") - _GAP
    least = 24 if len(targets) <= _FEW else len("rewritten")
    group: list[TargetReport] = []
    used = 0
    for target in targets:
        needed = max(cell_len(target.target), least) + _GAP
        if group and used + needed > room:
            yield group
            group, used = [], 0
        group.append(target)
        used += needed
    yield group


def _print_details(console: Console, target: TargetReport, is_brief: bool) -> None:
    cases = [(op, case) for op, case in gaps.explained(target) if not is_brief or case.status == "missing"]
    notes = [] if is_brief else target.notes
    if not cases and not notes:
        return
    console.print(_text(f"{target.target}: {target.title}", "bold"))
    lines = Table.grid(Column(overflow="fold"), Column(overflow="fold"), Column(overflow="fold"), padding=(0, _GAP))
    for op, case in cases:
        nodes = f"{len(case.nodes)} node{'' if len(case.nodes) == 1 else 's'}"
        which = f": {gaps.some_nodes(case)}" if case.status in ("missing", "unknown") else ""
        told = Text.assemble(_text(gaps.explanation(case)), _text(f"; {nodes}{which}", "dim"))
        lines.add_row(_text(f"  {op}"), _text(case.status, _STYLES[case.status]), told)
    console.print(lines, *(_text(f"  note: {note}") for note in notes), sep="\n")
    console.print()
