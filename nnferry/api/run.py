"""`nnferry.run`: a model on arrays, in our executor or in another engine."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from numpy.typing import ArrayLike

from nnferry.api.storage import check_model
from nnferry.engines.runner import Runner
from nnferry.errors import ConversionWarning
from nnferry.ir import Array, Model


def run(model: Model, inputs: Mapping[str, ArrayLike], engine: str = "numpy") -> dict[str, Array]:
    """Run a model from `nnferry.load` once, and return its outputs by name, in its order."""
    check_model(model)
    runner = Runner(model, engine, runs_once=True)
    outputs = runner.run(inputs)
    for message in runner.warnings(inputs):
        warnings.warn(message, ConversionWarning, stacklevel=2)
    return outputs
