"""The gap report for a terminal. The more it covers, the less it says of each model and target."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from nnferry.backends.back_end import BackEnd
from nnferry.gap_report.results import BEST_TO_WORST, Case, Cause, ModelReport, Status, TargetReport, ranked_blockers
from nnferry.render import gaps
from nnferry.render.tables import plain, print_hanging, print_table

_STYLES = {"native": "green", "rewritten": "cyan", "unknown": "yellow", "missing": "bold red"}
_SIGNS = {"native": ".", "rewritten": "r", "unknown": "?", "missing": "X"}
# Up to this many targets, each gets all its causes and cases, and a matrix has room for words.
_FEW = 3
_SHOWN_CAUSES = 3
_SIGN_WIDTH = 3


def print_gaps(models: Sequence[ModelReport], console: Console) -> None:
    is_few = len(models[0].targets) <= _FEW
    if len(models) > 1:
        _print_models(console, models)
        hint = "Give one model to see its operators." if is_few else f"Choose up to {_FEW} targets to see the causes."
    else:
        console.print(plain(gaps.heading(models[0]), "bold"), end="\n\n")
        (_print_few_targets if is_few else _print_many_targets)(console, models[0].targets)
        hint = gaps.FIGURES_LEGEND + f" Choose up to {_FEW} targets to see every cause and rewrite." * (not is_few)
    print_hanging(console, "", plain(f"{hint} --format html also draws the graph.", "dim"))


def print_targets(back_ends: Sequence[BackEnd], console: Console) -> None:
    def levels(back_end: BackEnd) -> str:
        return f", levels {', '.join(name for name, _ in back_end.levels)}" if back_end.levels else ""

    def tested_on(back_end: BackEnd) -> str:
        return back_end.tested or f"not tested; as of {back_end.date}"

    cells = ((each.name, each.title + levels(each), each.reads or "", tested_on(each)) for each in back_ends)
    print_table(console, ("Target", "Back end", "Reads", "Tested on"), cells)
    print_hanging(console, "", plain("`nnferry targets NAME` prints a target's file, which names its sources."))


def _print_few_targets(console: Console, targets: Sequence[TargetReport]) -> None:
    for target in targets:
        print_hanging(console, "", _verdict(target.target, target))
        _print_causes(console, target.causes, len(target.causes))
        figures = zip(gaps.SUMMARY_HEADINGS[2:], gaps.summary(target)[2:])
        for name, figure in figures:
            if figure:
                print_hanging(console, f"  {name + ':':19}", plain(figure))
        console.print()
    for target in targets:
        print_hanging(console, "", plain(f"Operators on {target.target} ({target.title})", "bold"))
        cases = [(operator.op, case) for operator in target.operators for case in operator.cases]
        cases.sort(key=lambda pair: -BEST_TO_WORST.index(pair[1].status))
        rows = ((op, str(len(case.nodes)), _status(case.status), _explanation(case)) for op, case in cases)
        print_table(console, ("Operator", "Nodes", "Status", "How, or why not"), rows)
        for note in target.notes:
            print_hanging(console, "note: ", plain(note))
        if target.notes:
            console.print()


def _print_many_targets(console: Console, targets: Sequence[TargetReport]) -> None:
    rows = [
        (str(number), name, plain(verdict, _STYLES[target.status]), share, partitions)
        for number, target in enumerate(targets, 1)
        for name, verdict, share, partitions, _ in [gaps.summary(target)]
    ]
    print_table(console, ("#", *gaps.SUMMARY_HEADINGS[:4]), rows)
    for target in targets:
        if target.status == "missing":
            print_hanging(console, "", _verdict(target.target, target))
            _print_causes(console, target.causes, _SHOWN_CAUSES)
    statuses = [(row[0].op, [operator.status for operator in row]) for row in gaps.rows(targets)]
    _print_matrix(console, "Operator", statuses, targets)


def _print_models(console: Console, models: Sequence[ModelReport]) -> None:
    """The matrix comes last, where it stays on the screen."""
    targets = models[0].targets
    is_few = len(targets) <= _FEW
    for model in models if is_few else []:
        for target in model.targets:
            if target.causes:
                print_hanging(console, "", _verdict(f"{model.model} on {target.target}", target))
                _print_causes(console, target.causes, _SHOWN_CAUSES)
    if ranked := ranked_blockers(models):
        print_hanging(console, "", plain(gaps.RANKING_TITLE, "bold"))
        if is_few:
            print_table(console, gaps.RANKING_HEADINGS, gaps.ranking(models))
        else:
            by_target = groupby(ranked, lambda blocker: blocker.target)
            rows = ((target, gaps.most_blocking(list(blockers))) for target, blockers in by_target)
            print_table(console, ("Target", "Missing (models)"), rows)
    if not is_few:
        _print_remedies(console, models)
        running = map(gaps.count_running, zip(*(model.targets for model in models)))
        totals = [(str(n + 1), targets[n].target, f"{count} of {len(models)}") for n, count in enumerate(running)]
        print_table(console, ("#", "Target", "Models that it runs whole"), totals)
    statuses = [(model.model, [target.status for target in model.targets]) for model in models]
    _print_matrix(console, "Model", statuses, targets)


def _print_remedies(console: Console, models: Sequence[ModelReport]) -> None:
    """For each model, each set of options with the targets on which it helps."""
    helped: dict[str, dict[str, list[str]]] = {}
    for model in models:
        for target in model.targets:
            if fixes := gaps.fixes(target):
                helped.setdefault(model.model, {}).setdefault(shlex.join(fixes[-1].options), []).append(target.target)
    if not helped:
        return
    console.print(plain("Options that remove a cause", "bold"))
    for name, remedies in helped.items():
        print_hanging(console, "", plain(name))
        for options, targets in remedies.items():
            print_hanging(console, "    ", Text.assemble(plain(options, "bold"), plain(f" on {', '.join(targets)}")))
    console.print()


def _status(status: Status) -> Text:
    return plain(status, _STYLES[status])


def _verdict(subject: str, target: TargetReport) -> Text:
    return Text.assemble(plain(f"{subject}: ", "bold"), plain(target.verdict, _STYLES[target.status]))


def _explanation(case: Case) -> Text:
    nodes = f" ({gaps.some_nodes(case)})" if case.status in ("missing", "unknown") else ""
    return Text.assemble(plain(gaps.explanation(case)), plain(nodes, "dim"))


def _print_causes(console: Console, causes: Sequence[Cause], limit: int) -> None:
    shown = [(number, cause) for number, cause in enumerate(causes, 1) if number <= limit or cause.command]
    for number, cause in shown:
        extent = gaps.extent(cause)
        marker = f"{number:3}. "
        print_hanging(console, marker, Text.assemble(plain(cause.summary), plain(extent and f" ({extent})", "dim")))
        for line in _command_lines(cause.command, len(marker), console.width) if cause.command else []:
            console.print(plain(line, "bold"), soft_wrap=True)
    if more := len(causes) - len(shown):
        console.print(plain(f"     and {gaps.counted(more, 'more cause')}", "dim"))
    if causes:
        console.print()


def _command_lines(command: str, indent: int, width: int) -> list[str]:
    """Broken between arguments with backslashes, so that it can be pasted into a shell."""
    pieces: list[str] = []
    for word in map(shlex.quote, shlex.split(command)):
        is_value = bool(pieces) and pieces[-1].startswith("--") and " " not in pieces[-1] and word[0] != "-"
        pieces.append(f"{pieces.pop()} {word}" if is_value else word)
    lines = [f"{' ' * indent}$ {pieces[0]}"]
    for piece in pieces[1:]:
        if cell_len(plain(f"{lines[-1]} {piece} \\").plain) <= width:
            lines[-1] += f" {piece}"
        else:
            lines[-1] += " \\"
            lines.append(f"{' ' * (indent + 4)}{piece}")
    return lines


def _print_matrix(
    console: Console, heading: str, rows: Sequence[tuple[str, list[Status]]], targets: Sequence[TargetReport]
) -> None:
    if len(targets) <= _FEW:
        names = [target.target for target in targets]
        print_table(console, (heading, *names), ((name, *map(_status, statuses)) for name, statuses in rows))
        return
    at_once = max(console.width * 2 // 3 // _SIGN_WIDTH, 1)
    for start in range(0, len(targets), at_once):
        columns = range(len(targets))[start : start + at_once]
        longest = max(plain(name).cell_len for name, _ in [(heading, ()), *rows])
        room = min(longest, console.width - _SIGN_WIDTH * len(columns))
        console.print(plain(heading.ljust(room) + "".join(f"{column + 1:{_SIGN_WIDTH}}" for column in columns), "bold"))
        for name, statuses in rows:
            label = plain(name)
            if label.cell_len > room:  # a long name keeps a line to itself
                print_hanging(console, "", label)
                label = Text()
            label.pad_right(room - label.cell_len)
            signs = (plain(_SIGNS[statuses[i]].rjust(_SIGN_WIDTH), _STYLES[statuses[i]]) for i in columns)
            console.print(Text.assemble(label, *signs))
        console.print()
    key = Text("   ").join(Text.assemble(plain(_SIGNS[each], _STYLES[each]), f" {each}") for each in BEST_TO_WORST)
    print_hanging(console, "", key)
    print_hanging(console, "", plain("The columns are the targets, by their numbers above."))
    console.print()
