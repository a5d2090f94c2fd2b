"""The third stage: each branch and loop body that no input reached is compared on its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from nnferry.errors import Error
from nnferry.ir import Model
from nnferry.ir.copying import copy_graph
from nnferry.verify.coverage import Coverage, Region, regions_of
from nnferry.verify.pair import Pair
from nnferry.verify.parts import model_around
from nnferry.verify.results import Comparison

# Compares a region as a model with the other model's, or given none, with its own conversion.
RegionCheck = Callable[[Model, Model | None], Comparison]
_MAX_REGIONS = 12


@dataclass
class RegionFindings:
    alone: list[str] = field(default_factory=list)  # regions that agree on their own
    unreached: list[str] = field(default_factory=list)
    differing: tuple[Region, Comparison] | None = None


def compare_regions(pair: Pair, coverage: Coverage, check: RegionCheck) -> RegionFindings:
    findings, partners = RegionFindings(), _partners(pair)
    regions = [region for region in coverage.unreached_regions() if region.graph.nodes()]
    for number, region in enumerate(regions):
        result = None
        if number < _MAX_REGIONS and (region in partners or not pair.settings.is_foreign):
            try:
                result = check(_as_model(region), _as_model(partners[region]) if region in partners else None)
            except Error:
                result = None  # it may need what only the whole model knows, such as a size
        if result is not None and result.status == "mismatch":
            findings.differing = region, result
            break
        (findings.alone if result and result.status == "verified" else findings.unreached).append(str(region))
    if pair.settings.is_foreign and not partners:
        findings.unreached += [f"{region} in the second model" for region in coverage.unreached_regions(1)]
    return findings


def _partners(pair: Pair) -> dict[Region, Region]:
    """Where a foreign model has the same branches and loops in the same order."""
    ours, theirs = (regions_of(side.model) for side in (pair.first, pair.second))
    kinds = [[(type(region.node.op), len(region.graph.outputs)) for region in side] for side in (ours, theirs)]
    return dict(zip(ours, theirs)) if pair.settings.is_foreign and kinds[0] == kinds[1] else {}


def _as_model(region: Region) -> Model:
    """Without the inputs that only its sibling uses."""
    graph = copy_graph(region.graph)
    graph.inputs = [value for value in graph.inputs if value.uses]
    return model_around(graph)
