"""The way from an imported model to one that a target accepts."""

from __future__ import annotations

from dataclasses import dataclass

from nnferry.ir import Model
from nnferry.ir.copying import copy_model
from nnferry.options import ExportOptions
from nnferry.passes import canonical
from nnferry.passes.engine import rewrite
from nnferry.passes.legalize import Gap, Target, legalize
from nnferry.passes.rules import Journal, rules_in


@dataclass(frozen=True)
class Fitted:
    model: Model
    journal: Journal
    gaps: list[Gap]


def canonicalize(model: Model, journal: Journal, options: ExportOptions | None = None) -> Model:
    """A simplified copy of the model, the same for every target."""
    model = copy_model(model)
    rewrite(model.graph, rules_in(canonical), journal)
    return model


def fit_canonical(model: Model, target: Target, journal: Journal) -> list[Gap]:
    """Fit a canonical model to the target in place, as far as possible."""
    gaps = legalize(model.graph, target, journal)
    if target.fuse is not None:
        target.fuse(model.graph, journal)
    rewrite(model.graph, target.tuning, journal, target.refusal)
    return gaps


def fit(model: Model, target: Target, options: ExportOptions | None = None) -> Fitted:
    """A copy of the model that fits the target, but for the gaps."""
    journal = Journal()
    model = canonicalize(model, journal, options)
    return Fitted(model, journal, fit_canonical(model, target, journal))
