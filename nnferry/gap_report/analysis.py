"""The report on the compilation that `convert --target` would write."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backends.back_end import BackEnd
from nnferry.backends.capabilities import Capabilities
from nnferry.compiler.pipeline import compile_model
from nnferry.gap_report import figures, parallel
from nnferry.gap_report.outcomes import Outcome, Outcomes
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
from nnferry.gap_report.source_nodes import SourceNodes
from nnferry.ir import Model, Node, Source
from nnferry.options import ExportOptions
from nnferry.passes.target import Gap
from nnferry.support.collector import collector_paused


@collector_paused()
def report_on(model: Model, name: str, back_ends: Sequence[BackEnd]) -> ModelReport:
    sources, work = SourceNodes(model), figures.multiply_adds(model.graph)
    reports = parallel.in_order(lambda index: _report(model, sources, work, back_ends[index]), len(back_ends))
    return ModelReport(name, model.format, len(sources.parts), reports)


def _report(model: Model, sources: SourceNodes, work: dict[Node, int], back_end: BackEnd) -> TargetReport:
    capabilities = Capabilities(back_end, model, ExportOptions())
    compilation = compile_model(model, capabilities.target, capabilities.options)
    found = Outcomes(sources, compilation, capabilities)
    outcomes = {source: found.of(source, sources.verdict(source, capabilities)) for source in sources.parts}

    def runs_as_written(node: Node) -> bool:
        return all(outcomes[source].reason is None for source in node.sources if source in outcomes)

    def runs_rewritten(node: Node) -> bool:
        return all(outcomes[source].status in ("native", "rewritten") for source in node.sources if source in outcomes)

    operators = _operators(outcomes)
    # Without a file to write, the back end's own operators may do what the IR has only in parts.
    gaps = compilation.gaps if back_end.reads else []
    status = worst_status([*(row.status for row in operators), *map(_status, gaps)])
    of_interface = [gap.refusal for gap in gaps if gap.node is None]
    unlisted = [gap for gap in gaps if gap.node and runs_rewritten(gap.node)]  # such as a Transpose that we added
    lacks = [name for outcome in outcomes.values() if outcome.status == "missing" for name in outcome.lacks]
    notes = [*(r.remedy for r in of_interface if r.remedy), *(f"{gap.op}: {gap.refusal}" for gap in unlisted)]
    refused = {gap.node for gap in unlisted}

    def runs_compiled(node: Node) -> bool:
        return node not in refused and (runs_rewritten(node) or capabilities.of_node(node).refusal is None)

    return TargetReport(
        target=back_end.name,
        title=back_end.title,
        source=back_end.source,
        date=back_end.date,
        status=status,
        verdict=_verdict(back_end, status, operators, gaps),
        operators=operators,
        multiply_add_share=BeforeAndAfter(figures.share(work, runs_as_written), figures.share(work, runs_rewritten)),
        partitions=BeforeAndAfter(
            figures.partitions(model.graph, runs_as_written), figures.partitions(compilation.model.graph, runs_compiled)
        ),
        to_add=list(dict.fromkeys([*lacks, *(gap.op for gap in unlisted if _status(gap) == "missing")])),
        notes=list(dict.fromkeys([*notes, *compilation.log.notices, *back_end.notes])),
    )


def _status(gap: Gap) -> Status:
    """`convert` refuses or warns exactly where this is "missing"."""
    return "missing" if gap.is_fatal or gap.refusal.is_certain else "unknown"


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


def _verdict(back_end: BackEnd, status: Status, operators: Sequence[OperatorReport], gaps: Sequence[Gap]) -> str:
    falls_back = back_end.falls_back and not any(gap.is_fatal for gap in gaps)
    if gaps and gaps[0].node is None:
        return f"{'runs partly on the CPU' if falls_back else 'does not run'}: {gaps[0].refusal}"
    count = sum(operator.status == status for operator in operators) or len({gap.op for gap in gaps})
    these = f"{count} operator{'' if count == 1 else 's'}"
    return {
        "native": "runs as it is",
        "rewritten": f"runs with {these} rewritten",
        "unknown": f"may run: {these} unknown",
        "missing": f"runs with {these} left to the CPU" if falls_back else f"does not run: {these} missing",
    }[status]
