"""Where each node of the source runs: what a drawing shows beyond the report."""

from __future__ import annotations

from collections import defaultdict

from nnferry.gap_report import figures
from nnferry.gap_report.dry_run import DryRun
from nnferry.gap_report.outcomes import Outcome
from nnferry.gap_report.results import ModelReport
from nnferry.gap_report.source_graph import SourceGraph
from nnferry.ir import Source
from nnferry.support.records import frozen

OUTSIDE = 0


@frozen
class Placement:
    outcome: Outcome
    partition: int | None  # from 1; OUTSIDE the back end; or None if nothing is left of it to run


@frozen
class PlacedModel:
    report: ModelReport
    graph: SourceGraph
    placements: list[list[Placement]]  # by target, and then by source node


def placements(run: DryRun) -> list[Placement]:
    """The partitions are those of the compiled graph. A node that became several takes the first of theirs."""
    outcomes, numbers = run.outcomes, figures.partition_numbers(run.compilation.model.graph, run.runs_compiled)
    found: dict[Source, set[int]] = defaultdict(set)
    for node, number in numbers.items():
        for part in (node, *(inner for region in node.op.regions for inner in region.walk())):
            for source in part.sources:
                found[source].add(number)

    def partition(source: Source) -> int | None:
        if outcomes[source].status in ("missing", "unknown"):
            return OUTSIDE
        return min(found[source] - {OUTSIDE} or found[source], default=None)

    return [Placement(outcome, partition(source)) for source, outcome in outcomes.items()]
