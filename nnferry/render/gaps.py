"""The gap report's words, which all its renderings share, and its JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

from nnferry.gap_report.results import (
    BeforeAndAfter,
    Blocker,
    Case,
    Cause,
    ModelReport,
    OperatorReport,
    Status,
    TargetReport,
    ranked_blockers,
)

SUMMARY_HEADINGS = ("Target", "Verdict", "Multiply-adds", "Partitions", "Would have to add")
RANKING_TITLE = "What is missing, by the models that it blocks"
RANKING_HEADINGS = ("Target", "Missing", "Blocks", "Models")
FIGURES_LEGEND = 'In "A -> B", A is for the source model, and B is for the model after the rewrites.'
MEANINGS: dict[Status, str] = {
    "native": "runs as it is",
    "rewritten": "runs after exact rewrites",
    "unknown": "the target file does not say",
    "missing": "the back end lacks something",
}
_SHOWN_NODES = 3
_SHOWN_OPERATORS = 6


def as_json(models: Sequence[ModelReport]) -> str:
    document = {"models": list(map(asdict, models)), "blockers": list(map(asdict, ranked_blockers(models)))}
    return json.dumps(document, indent=2)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _some(names: Sequence[str], limit: int) -> str:
    more = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {more} more" if more > 0 else "")


def heading(model: ModelReport) -> str:
    count = counted(model.nodes, "node")
    return f"{model.model} ({model.format}, {count})" if model.format else f"{model.model} ({count})"


def rows(targets: Sequence[TargetReport]) -> Iterator[tuple[OperatorReport, ...]]:
    """For each operator, what every target makes of it."""
    return zip(*(target.operators for target in targets))


def summary(target: TargetReport) -> tuple[str, ...]:
    """The cells under SUMMARY_HEADINGS."""
    share = _change(*map(_percent, (target.multiply_add_share.before, target.multiply_add_share.after)))
    return target.target, target.verdict, share, _count(target.partitions), ", ".join(target.to_add)


def _percent(share: float) -> str:
    """Never rounded to all or nothing."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def _count(figure: BeforeAndAfter) -> str:
    return _change(f"{figure.before:g}", f"{figure.after:g}")


def _change(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"


def explained(target: TargetReport) -> Iterator[tuple[str, Case]]:
    """The cases of each operator that is not native throughout, the worst operators first."""
    for status in ("missing", "unknown", "rewritten"):
        for operator in target.operators:
            if operator.status == status:
                yield from ((operator.op, case) for case in operator.cases)


def explanation(case: Case) -> str:
    if case.status != "rewritten":
        return case.detail
    unsaid = any(name not in case.detail for name in case.names)
    return case.detail + (f", with {', '.join(case.names)}" if unsaid else "") + f" (not native: {case.reason})"


def some_nodes(case: Case) -> str:
    return _some(case.nodes, _SHOWN_NODES)


def extent(cause: Cause) -> str:
    """How much of the model a cause holds back. It is empty for one that lies in the inputs or outputs alone."""
    # The summary of a cause with one operator and no remedy names that operator.
    operators = cause.operators if len(cause.operators) > 1 or cause.options else []
    parts = [counted(len(cause.nodes), "node") if cause.nodes else "", _some(operators, _SHOWN_OPERATORS)]
    return ": ".join(filter(None, parts))


def fixes(target: TargetReport) -> list[Cause]:
    """The causes that options remove while keeping the whole model."""
    return [cause for cause in target.causes if cause.options and "--outputs" not in cause.options]


def provenance(target: TargetReport) -> list[str]:
    return [f"Source: {target.source} ({target.date})"] if target.source else []


def count_running(targets: Iterable[TargetReport]) -> int:
    return sum(target.status in ("native", "rewritten") for target in targets)


def most_blocking(blockers: Sequence[Blocker]) -> str:
    """The first of one target's ranking, each with the number of models."""
    return _some([f"{blocker.op} ({len(blocker.models)})" for blocker in blockers], _SHOWN_OPERATORS)


def ranking(models: Sequence[ModelReport]) -> list[tuple[str, str, str, str]]:
    """Target, operator, how many models it blocks, and which. One model needs no ranking."""
    blockers = ranked_blockers(models) if len(models) > 1 else []
    return [(b.target, b.op, f"{len(b.models)} of {len(models)}", ", ".join(b.models)) for b in blockers]
