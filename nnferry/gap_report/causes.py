"""Groups what a back end lacks by its cause, and finds the options that remove each."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from nnferry.errors import Error
from nnferry.formats.registry import FORMATS
from nnferry.gap_report import figures, remedies
from nnferry.gap_report.dry_run import DryRun, Finding
from nnferry.gap_report.remedies import Remedy
from nnferry.gap_report.results import Cause
from nnferry.importers.reading import read_model
from nnferry.options import ExportOptions, ImportOptions, flags
from nnferry.passes import refusal
from nnferry.support.records import frozen

_SHOWN_DETAILS = 3
# A cut that keeps less of the multiply-adds than this leaves no model worth having.
_WORTH_CUTTING = 0.5
_LACKS = {
    refusal.Cause.PRECISION: "64-bit integers",
    refusal.Cause.FREE_DIMENSION: "free dimensions",
    refusal.Cause.QUANTIZATION: "quantization",
    refusal.Cause.STATE: "state",
}


@frozen
class Ranking:
    causes: list[Cause]  # the remedy that frees most comes first
    lacks: list[str]  # what the back end would have to add
    advice: list[str]  # of each remedy that keeps the whole model
    options: list[str]  # of all those remedies
    is_cured: bool  # with `options`, nothing is missing


@frozen
class _Trial:
    remedy: Remedy
    run: DryRun
    freed: list[Finding]


def rank(first: DryRun, writing: ExportOptions) -> Ranking:
    """Each remedy is tried on top of those before it, since removing one cause may uncover another."""
    given = {*_flag_pairs(first.model.import_options or ImportOptions(), writing)}
    run, causes, lacks, advice, options = first, [], [], [], []

    def cause_of(findings: Sequence[Finding], remedy: Remedy | None, summary: str) -> Cause:
        pairs = _flag_pairs(remedy.reading, remedy.writing) if remedy else []
        return Cause(
            kind=(remedy.cause if remedy and remedy.lack else findings[0].refusal.cause).value,
            status=findings[0].status,
            summary=summary,
            operators=[op for op, _ in Counter(each.op for each in findings).most_common() if op],
            nodes=[node for node in dict.fromkeys(each.node for each in findings) if node is not None],
            options=[word for pair in pairs if pair not in given for word in pair],
            command=_command(first, remedy) if remedy else None,
        )

    while trials := [each for r in _worth_trying(run, writing) if (each := _tried(run, r)) and _helps(run, each)]:
        best = min(trials, key=lambda trial: len(_missing(trial.run)))
        summary = f"{run.back_end.name} lacks {best.remedy.lack}: {best.remedy.advice}"
        causes.append(cause_of(best.freed, best.remedy, summary))
        lacks.append(best.remedy.lack)
        advice.append(best.remedy.advice)
        run, writing, options = best.run, best.remedy.writing, causes[-1].options
    last = _cut(run, writing)
    for group in sorted(_groups(run.findings), key=lambda group: (group[0].status != "missing", -len(group))):
        remedy = last.remedy if last and group[0] in last.freed else None
        causes.append(cause_of(group, remedy, _summary(group)))
    lacks += [_LACKS.get(f.refusal.cause) or f.op or "these inputs and outputs" for f in _missing(run)]
    return Ranking(causes, list(dict.fromkeys(lacks)), advice, options, not _missing(run))


def _missing(run: DryRun) -> list[Finding]:
    return [finding for finding in run.findings if finding.status == "missing"]


def _groups(findings: Iterable[Finding]) -> list[list[Finding]]:
    groups: dict[Hashable, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.group].append(finding)
    return list(groups.values())


def _worth_trying(run: DryRun, writing: ExportOptions) -> Iterable[Remedy]:
    return remedies.remedies(run.model, run.back_end, writing) if _missing(run) else ()


def _tried(run: DryRun, remedy: Remedy) -> _Trial | None:
    model = run.model
    try:
        if model.path and remedy.reading != model.import_options and model.import_options:
            model = read_model(model.path, remedy.reading)
        after = DryRun(model, run.back_end, remedy.writing)
    except Error:
        return None
    left = {finding.group for finding in after.findings}
    return _Trial(remedy, after, [finding for finding in _missing(run) if finding.group not in left])


def _helps(run: DryRun, trial: _Trial) -> bool:
    """It must remove the very cause that it is for, or else more than it uncovers."""
    is_its_own = any(finding.refusal.cause is trial.remedy.cause for finding in trial.freed)
    return is_its_own or (bool(trial.freed) and len(_missing(trial.run)) < len(_missing(run)))


def _cut(run: DryRun, writing: ExportOptions) -> _Trial | None:
    """A delegate needs none, since it leaves the rest to the CPU itself."""
    remedy = None if run.falls_back else remedies.cut(run, writing)
    trial = _tried(run, remedy) if remedy else None
    if trial is None or _missing(trial.run):
        return None
    whole, part = (sum(figures.multiply_adds(each.model.graph).values()) for each in (run, trial.run))
    return trial if part >= _WORTH_CUTTING * whole > 0 else None


def _summary(group: Sequence[Finding]) -> str:
    details = [detail for detail, _ in Counter(finding.refusal.detail for finding in group).most_common()]
    operators = {finding.op for finding in group}
    subject = f"{group[0].op}: " if len(operators) == 1 and group[0].op else ""
    more = len(details) - _SHOWN_DETAILS
    return subject + "; ".join(details[:_SHOWN_DETAILS]) + (f"; and {more} more" if more > 0 else "")


def _flag_pairs(reading: ImportOptions, writing: ExportOptions) -> list[tuple[str, ...]]:
    return [*flags(reading), *flags(replace(writing, target=None))]


def _command(run: DryRun, remedy: Remedy) -> str | None:
    path, back_end = run.model.path, run.back_end
    if path is None:
        return None
    if back_end.reads is None:
        start = ["gaps", str(path)]
    else:
        start = ["convert", str(path), f"{path.stem}-{_file_safe(back_end.name)}{FORMATS[back_end.reads].suffix}"]
    words = [word for pair in _flag_pairs(remedy.reading, remedy.writing) for word in pair]
    return shlex.join(["nnferry", *start, "--target", back_end.spec, *words])


def _file_safe(name: str) -> str:
    return "".join(character if character.isalnum() else "-" for character in name)
