"""What a gap report holds. `dataclasses.asdict` of these is the JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from nnferry.support.records import frozen

Status: TypeAlias = Literal["native", "rewritten", "unknown", "missing"]
BEST_TO_WORST: tuple[Status, ...] = ("native", "rewritten", "unknown", "missing")


@frozen
class Case:
    """Those nodes of one operator that fare alike."""

    status: Status
    detail: str  # the back end's name for it, how it is rewritten, or why it is missing or unknown
    reason: str | None  # why it is not native
    names: list[str]  # the back end's operators that run it
    nodes: list[str]


@frozen
class OperatorReport:
    op: str
    count: int
    status: Status  # that of its worst case
    detail: str
    cases: list[Case]  # the worst first


@frozen
class BeforeAndAfter:
    """A figure for the model as it is written, and with our rewrites."""

    before: float
    after: float


@frozen
class Cause:
    """One reason why nodes are missing or unknown, and what removes it."""

    kind: str  # such as "operator", "type", "rank" or "free dimension"
    status: Status
    summary: str
    operators: list[str]
    nodes: list[str]
    options: list[str]  # the words to add to a command, with those of the causes before; a dry run has checked them
    command: str | None


@frozen
class TargetReport:
    target: str
    title: str
    source: str
    date: str
    status: Status
    verdict: str
    operators: list[OperatorReport]
    multiply_add_share: BeforeAndAfter  # from 0 to 1
    partitions: BeforeAndAfter
    to_add: list[str]  # the source's operators that it lacks, or a cause such as "quantization" or "free dimensions"
    notes: list[str]
    causes: list[Cause]  # the remedy that frees most comes first


@frozen
class ModelReport:
    model: str
    format: str | None
    nodes: int
    targets: list[TargetReport]


@frozen
class Blocker:
    """An operator that a target lacks, with the models that need it."""

    target: str
    op: str
    models: list[str]


def worst_status(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=BEST_TO_WORST.index, default="native")


def ranked_blockers(models: Sequence[ModelReport]) -> list[Blocker]:
    """By target, and then by falling number of models."""
    blocked: dict[str, dict[str, list[str]]] = {}
    for model in models:
        for report in model.targets:
            by_operator = blocked.setdefault(report.target, {})
            rewritten = {row.op for row in report.operators if row.status == "rewritten"}
            for op in (op for op in report.to_add if op not in rewritten):
                by_operator.setdefault(op, []).append(model.model)
    return [
        Blocker(target, op, names)
        for target, by_operator in blocked.items()
        for op, names in sorted(by_operator.items(), key=lambda item: (-len(item[1]), item[0]))
    ]
