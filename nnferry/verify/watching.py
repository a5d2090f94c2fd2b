"""Runs a model in our executor, in this process, and watches every tensor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nnferry.engines.base import EngineOptions
from nnferry.engines.matched import Interface, MatchedEngine
from nnferry.engines.numpy_engine import NumpyEngine
from nnferry.errors import Error
from nnferry.executor.scheduler import Observer
from nnferry.ir import Array, Model, Value
from nnferry.verify.calls import run_calls

_MAX_ROUNDS = 2000  # of a loop, in one call


class EndlessLoop(Error):
    pass


def run_watched(model: Model, inputs: Sequence[Array], observer: Observer) -> list[Array]:
    """Raises EndlessLoop for a loop that may not end, since nothing could stop it here."""
    rounds: dict[Value, int] = {}
    limit = _MAX_ROUNDS * (len(inputs[0]) if inputs else 1)

    def watch(value: Value, array: Array) -> None:
        rounds[value] = rounds.get(value, 0) + 1
        if rounds[value] > limit:
            raise EndlessLoop(f"a loop takes more than {_MAX_ROUNDS} rounds")
        observer(value, array)

    options = EngineOptions(plain=True, observer=watch)
    return run_calls(MatchedEngine(partial(NumpyEngine, model, options), Interface.of(model), options), inputs)
