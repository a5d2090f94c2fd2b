"""The report on the compilation that `convert --target` would write."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from nnferry.backends.back_end import BackEnd
from nnferry.gap_report import figures, parallel
from nnferry.gap_report.causes import Ranking, rank
from nnferry.gap_report.dry_run import DryRun
from nnferry.gap_report.outcomes import Outcome
from nnferry.gap_report.placement import PlacedModel, Placement, placements
from nnferry.gap_report.results import (
    BEST_TO_WORST,
    BeforeAndAfter,
    Case,
    ModelReport,
    OperatorReport,
    Status,
    TargetReport,
    worst_status,
)
from nnferry.gap_report.source_graph import source_graph
from nnferry.gap_report.source_nodes import SourceNodes
from nnferry.ir import Model, Node, Source
from nnferry.options import ExportOptions
from nnferry.passes.refusal import NO_SUCH_OPERATOR, Cause
from nnferry.support.collector import collector_paused


def report_on(model: Model, name: str, back_ends: Sequence[BackEnd]) -> ModelReport:
    return placed_on(model, name, back_ends).report


@collector_paused()
def placed_on(model: Model, name: str, back_ends: Sequence[BackEnd]) -> PlacedModel:
    """The report, with what a drawing of the graph needs."""
    sources, work = SourceNodes(model), figures.multiply_adds(model.graph)

    def judged(index: int) -> tuple[TargetReport, list[Placement]]:
        run = DryRun(model, back_ends[index], ExportOptions(), sources)
        return _report(run, work), placements(run)

    results = parallel.in_order(judged, len(back_ends))
    report = ModelReport(name, model.format, len(sources.parts), [target for target, _ in results])
    return PlacedModel(report, source_graph(model, sources.parts), [placed for _, placed in results])


def _report(run: DryRun, work: dict[Node, int]) -> TargetReport:
    model, back_end = run.model, run.back_end
    ranking, operators = rank(run, ExportOptions()), _operators(run.outcomes)
    status = worst_status([*(row.status for row in operators), *(finding.status for finding in run.findings)])
    # Where nothing steps in for the back end, one node that it lacks stops them all.
    stops_as_written = not back_end.falls_back and any(
        outcome.reason and run.as_written[source].status == "missing"
        for source, outcome in run.outcomes.items()
        if outcome.names or outcome.refusals
    )
    stops = status == "missing" and not run.falls_back and not _only_loses_precision(run)
    return TargetReport(
        target=back_end.name,
        title=back_end.title,
        source=back_end.source,
        date=back_end.date,
        status=status,
        verdict=_verdict(run, status, operators, ranking),
        operators=operators,
        multiply_add_share=BeforeAndAfter(
            0.0 if stops or stops_as_written else figures.share(work, run.runs_as_written),
            0.0 if stops else figures.share(work, run.runs_rewritten),
        ),
        partitions=BeforeAndAfter(
            figures.partitions(model.graph, run.runs_as_written),
            figures.partitions(run.compilation.model.graph, run.runs_compiled),
        ),
        to_add=list(dict.fromkeys([*ranking.lacks, *_absent(run)])),
        notes=list(dict.fromkeys([*run.compilation.log.notices, *back_end.notes])),
        causes=ranking.causes,
    )


def _absent(run: DryRun) -> list[str]:
    """Operators that we could rewrite, but write no file to do it in: the back end still has to add them."""
    rewritten = [source for source, outcome in run.outcomes.items() if outcome.status == "rewritten" and outcome.names]
    absent = [source.qualified_op for source in rewritten if run.as_written[source].refusal is NO_SUCH_OPERATOR]
    return [] if run.back_end.reads else absent


def _operators(outcomes: dict[Source, Outcome]) -> list[OperatorReport]:
    """The most frequent first."""
    grouped: dict[str, dict[object, Case]] = {}
    for source, outcome in outcomes.items():
        key = outcome.status, outcome.detail, outcome.reason
        case = grouped.setdefault(source.qualified_op, {}).setdefault(key, Case(*key, [], []))
        case.names.extend(name for name in outcome.names if name not in case.names)
        case.nodes.append(source.name)
    operators = []
    for op, alike in grouped.items():
        cases = sorted(alike.values(), key=lambda case: (-BEST_TO_WORST.index(case.status), -len(case.nodes)))
        count = sum(len(case.nodes) for case in cases)
        operators.append(OperatorReport(op, count, cases[0].status, cases[0].detail, cases))
    return sorted(operators, key=lambda operator: (-operator.count, operator.op))


def _verdict(run: DryRun, status: Status, operators: Sequence[OperatorReport], ranking: Ranking) -> str:
    if status == "native":
        return "runs as it is"
    if status == "rewritten":
        return f"runs with {_counted(sum(row.status == status for row in operators))} rewritten"
    findings = [finding for finding in run.findings if finding.status == status]
    these = _counted(len({finding.op for finding in findings if finding.op}))
    if status == "unknown":
        return f"may run: {these} unknown"
    if _only_loses_precision(run):
        return f"runs, but {findings[0].refusal}"
    outcome = "runs partly on the CPU" if run.falls_back else "does not run"
    if ranking.is_cured:
        return f"{outcome} without {shlex.join(ranking.options)}"
    if whole := next((finding for finding in findings if finding.op is None), None):
        return f"{outcome}: {whole.refusal}"
    return f"runs with {these} left to the CPU" if run.falls_back else f"{outcome}: {these} missing"


def _only_loses_precision(run: DryRun) -> bool:
    return {finding.refusal.cause for finding in run.findings if finding.status == "missing"} == {Cause.PRECISION}


def _counted(count: int) -> str:
    return f"{count} operator{'' if count == 1 else 's'}"
