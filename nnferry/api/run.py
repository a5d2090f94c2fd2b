"""`nnferry.run`: a model on arrays, in our executor or in another engine."""

from __future__ import annotations

from collections.abc import Mapping

from numpy.typing import ArrayLike

from nnferry.api.storage import check_model
from nnferry.engines.runner import Runner
from nnferry.ir import Array, Model


def run(model: Model, inputs: Mapping[str, ArrayLike], engine: str = "numpy") -> dict[str, Array]:
    """Run a model from `nnferry.load` once, and return its outputs by name, in its order."""
    check_model(model)
    return Runner(model, engine, runs_once=True).run(inputs)
