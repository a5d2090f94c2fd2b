"""The gap report's words, which all its renderings share, and its JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from nnferry.gap_report.results import (
    BeforeAndAfter,
    Case,
    ModelReport,
    OperatorReport,
    TargetReport,
    ranked_blockers,
)

SUMMARY_HEADINGS = ("Target", "Verdict", "Multiply-adds", "Partitions", "Would have to add")
RANKING_TITLE = "Missing operators, by the models that they block"
RANKING_HEADINGS = ("Target", "Operator", "Blocks", "Models")
FIGURES_LEGEND = "Where two figures stand, the first is for the model as it is written, the second with our rewrites."
_SHOWN_NODES = 3


def as_json(models: Sequence[ModelReport]) -> str:
    document = {"models": list(map(asdict, models)), "blockers": list(map(asdict, ranked_blockers(models)))}
    return json.dumps(document, indent=2)


def heading(model: ModelReport) -> str:
    count = f"{model.nodes} node{'' if model.nodes == 1 else 's'}"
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
    return case.detail + (f", with {', '.join(case.names)}" if unsaid else "") + f" (as written: {case.reason})"


def some_nodes(case: Case) -> str:
    more = len(case.nodes) - _SHOWN_NODES
    return ", ".join(case.nodes[:_SHOWN_NODES]) + (f" and {more} more" if more > 0 else "")


def ranking(models: Sequence[ModelReport]) -> list[tuple[str, str, str, str]]:
    """Target, operator, how many models it blocks, and which. One model needs no ranking."""
    blockers = ranked_blockers(models) if len(models) > 1 else []
    return [(b.target, b.op, f"{len(b.models)} of {len(models)}", ", ".join(b.models)) for b in blockers]
