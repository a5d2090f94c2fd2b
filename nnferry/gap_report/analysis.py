"""`nnferry.gaps`: will this model run on that back end, and if not, what is missing?"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

from nnferry.api.storage import check_model
from nnferry.backends.back_end import BackEnd
from nnferry.backends.catalog import find_back_end
from nnferry.backends.judge import Judge
from nnferry.backends.selection import opset_of, options_for
from nnferry.compiler.pipeline import canonicalize
from nnferry.errors import Error
from nnferry.exporters.interface import exporter_for
from nnferry.gap_report import figures, spreading
from nnferry.gap_report.dry_run import QUANTIZATION, DryRun, Outcome
from nnferry.gap_report.likeness import RememberingJudge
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
from nnferry.gap_report.written import WrittenModel
from nnferry.ir import Model, Node, Source, ops
from nnferry.options import ExportOptions, PathLike
from nnferry.passes.legalize import Target
from nnferry.passes.rules import RewriteLog
from nnferry.support.collector import collector_paused


@collector_paused()
def gaps(model: Model, target: PathLike) -> TargetReport:
    """Judge each operator of a loaded model for a back end, given by its name or by a target file."""
    check_model(model)
    return _Analysis(model).report(find_back_end(target))


@collector_paused()
def report_on(model: Model, name: str, back_ends: Sequence[BackEnd]) -> ModelReport:
    analysis = _Analysis(model)
    reports = spreading.in_order(lambda index: analysis.report(back_ends[index]), len(back_ends))
    return ModelReport(name, model.format, len(analysis.written.parts), reports)


class _Analysis:
    """What all the reports on one model share."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.written = WrittenModel(model)
        self._cores: dict[Source, Sequence[Node]] = {source: self.written.core(source) for source in self.written.parts}
        self._rehearsals: dict[Hashable, list[Source]] = {}
        self._work = figures.multiply_adds(model.graph)
        quantizers = [node for node in self._work if isinstance(node.op, ops.Affine | ops.FakeQuantize)]
        self._is_quantized = bool(quantizers)
        self._has_integer_activations = not all(node.inputs[0].is_constant for node in quantizers)

    @cached_property
    def _canonical(self) -> tuple[Model, RewriteLog]:
        log = RewriteLog()
        return canonicalize(self.model, log), log

    def report(self, back_end: BackEnd) -> TargetReport:
        judge, obstacle = self._judge(back_end)
        verdicts = {source: self.written.verdict(source, judge) for source in self.written.parts}
        outcomes = {s: Outcome("native", ", ".join(v.names), None, v.names) for s, v in verdicts.items()}
        others = [source for source, verdict in verdicts.items() if verdict.status != "native"]
        # Integer kernels form late, and only a whole run tells which operators get none.
        has_integers = self._is_quantized if back_end.is_format else self._has_integer_activations
        fuses = has_integers and back_end.reads == "tflite"
        native = None if fuses or (back_end.reads == "webnn" and not obstacle) else verdicts.keys() - others
        dry_run = DryRun(*self._canonical, judge, native) if others or (fuses and back_end.is_format) else None
        if dry_run is not None:
            outcomes.update((source, dry_run.outcome(source, verdicts[source], self._cores)) for source in others)

        def has_status(node: Node, *statuses: Status) -> bool:
            return all(outcomes[source].status in statuses for source in node.sources if source in outcomes)

        def runs_as_written(node: Node) -> bool:
            return has_status(node, "native")

        def runs_rewritten(node: Node) -> bool:
            return has_status(node, "native", "rewritten")

        before = after = figures.partitions(self.model.graph, runs_as_written)
        if dry_run is not None and others:
            taken = {node for node, verdict in dry_run.verdicts.items() if verdict.status == "native"}
            after = figures.partitions(dry_run.model.graph, lambda node: node in taken or runs_rewritten(node))
        operators = _operators(outcomes)
        status = "missing" if obstacle else worst_status(operator.status for operator in operators)
        return TargetReport(
            target=back_end.name,
            title=back_end.title,
            source=back_end.source,
            date=back_end.date,
            status=status,
            verdict=f"does not run: {obstacle.message}" if obstacle else _verdict(back_end, status, operators),
            operators=operators,
            multiply_add_share=BeforeAndAfter(
                *(figures.share(self._work, r) for r in (runs_as_written, runs_rewritten))
            ),
            partitions=BeforeAndAfter(before, after),
            to_add=_to_add(operators),
            notes=[
                *([obstacle.hint] if obstacle and obstacle.hint else []),
                *(_notes(dry_run, runs_rewritten if judge.base else None) if dry_run else ()),
                *back_end.notes,
            ],
        )

    def _judge(self, back_end: BackEnd) -> tuple[Judge, Error | None]:
        """With the exporter's objection to the model as a whole, if it has one."""
        options = options_for(back_end, ExportOptions())
        if back_end.reads is None:
            return RememberingJudge(back_end, None, 0, self._rehearsals), None
        exporter: Any = exporter_for(back_end.reads)
        try:
            base, obstacle = exporter.target(self.model, options), None
        except Error as error:
            base, obstacle = getattr(exporter, "TARGET", Target(back_end.name, exporter.TABLE.refusal)), error
        return RememberingJudge(back_end, base, opset_of(back_end, self.model, options), self._rehearsals), obstacle


def _notes(dry_run: DryRun, is_excused: Callable[[Node], bool] | None) -> list[str]:
    """What the passes had to say, and where `convert` would not reach what the back end itself can do."""
    notes = list(dry_run.log.notices)
    for node, verdict in dry_run.verdicts.items():
        if is_excused is not None and verdict.status == "missing" and is_excused(node):
            op = node.sources[0].qualified_op if node.sources else node.op.name
            notes.append(f"convert --target does not fit {op}: {verdict.reason}")
    return list(dict.fromkeys(notes))


def _operators(outcomes: dict[Source, Outcome]) -> list[OperatorReport]:
    """The most frequent first."""
    grouped: dict[str, dict[object, Case]] = {}
    for source, outcome in outcomes.items():
        told = outcome.status, outcome.detail, outcome.reason
        case = grouped.setdefault(source.qualified_op, {}).setdefault(told, Case(*told, [], []))
        case.names.extend(name for name in outcome.names if name not in case.names)
        case.nodes.append(source.name)
    operators = []
    for op, alike in grouped.items():
        cases = sorted(alike.values(), key=lambda case: (-BEST_TO_WORST.index(case.status), -len(case.nodes)))
        count = sum(len(case.nodes) for case in cases)
        operators.append(OperatorReport(op, count, cases[0].status, cases[0].detail, cases))
    return sorted(operators, key=lambda operator: (-operator.count, operator.op))


def _to_add(operators: Sequence[OperatorReport]) -> list[str]:
    """A back end that lacks quantization need not add each operator that is quantized."""
    missing = [(row.op, case.detail) for row in operators for case in row.cases if case.status == "missing"]
    causes = [(op, why.startswith(f"{QUANTIZATION}:")) for op, detail in missing for why in detail.split("; ")]
    return list(dict.fromkeys(QUANTIZATION if is_quantization else op for op, is_quantization in causes))


def _verdict(back_end: BackEnd, status: Status, operators: Sequence[OperatorReport]) -> str:
    count = sum(operator.status == status for operator in operators)
    these = f"{count} operator{'' if count == 1 else 's'}"
    return {
        "native": "runs as it is",
        "rewritten": f"runs with {these} rewritten",
        "unknown": f"may run: {these} unknown",
        "missing": f"runs with {these} left to the CPU" if back_end.falls_back else f"does not run: {these} missing",
    }[status]
