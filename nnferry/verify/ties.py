"""Finds out whether ties, or inputs that have no defined result, explain a difference."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnferry.engines.base import Engine, EngineOptions
from nnferry.engines.matched import Interface, MatchedEngine
from nnferry.engines.numpy_engine import NumpyEngine
from nnferry.errors import ArgumentError, Error
from nnferry.executor.registry import kernel
from nnferry.importers.reading import read_model
from nnferry.ir import Array, Model, Node, Value, ops
from nnferry.ir.copying import copy_model
from nnferry.options import ImportOptions
from nnferry.verify.calls import run_calls
from nnferry.verify.comparator import scale_of
from nnferry.verify.flow import Flow, is_decision

_JITTER_SEEDS = 3


@dataclass
class _Noise:
    amount: float = 0.0
    rng: np.random.Generator = field(default_factory=np.random.default_rng)


@dataclass(frozen=True)
class _Jitter(ops.Unary):
    noise: _Noise = field(compare=False)


@kernel(_Jitter)
def _jitter(op: _Jitter, x: Array) -> Array:
    magnitudes = np.abs(np.nan_to_num(x, posinf=0, neginf=0))
    reach = op.noise.amount * (magnitudes + 0.1 * magnitudes.mean()) if x.size else 0
    return np.asarray(x + reach * op.noise.rng.standard_normal(x.shape))


class PerturbedEngine(MatchedEngine):
    """Our executor, with noise on the operands of each decision."""

    def __init__(self, source: Model | Path, import_options: ImportOptions) -> None:
        model = read_model(source, import_options) if isinstance(source, Path) else copy_model(source)
        self.noise = _Noise()
        self.has_decisions = self.is_undefined = False
        varying, outermost = Flow(model).varying, set(model.graph.nodes())
        for node in [node for node in model.graph.walk() if is_decision(node)]:
            for index, value in enumerate(node.inputs):
                if value.type.is_float and (value in varying if node in outermost else not value.is_constant):
                    node.set_input(index, Node(_Jitter(self.noise), [value]).output)
                    self.has_decisions = True
        options = EngineOptions(plain=True, observer=self._watch_casts)
        super().__init__(lambda: NumpyEngine(model, options), Interface.of(model))

    def _watch_casts(self, value: Value, array: Array) -> None:
        """Notices a cast to an integer that cannot hold the number, which each runtime answers in its own way."""
        if array.dtype.kind == "f" and array.size:
            casts = [user.output.dtype for user in value.users if isinstance(user.op, ops.Cast)]
            limits = [dtype.limits for dtype in casts if dtype.is_integer]
            self.is_undefined |= any(array.min() <= least - 1.0 or array.max() >= most + 1.0 for least, most in limits)


def unstable_elements(engine: Engine, inputs: list[Array], tolerance: float) -> list[Array] | None:
    """For each output, where it changes when the operands of decisions do by a fraction of `tolerance`.

    Another right implementation might give those elements differently. None means that the inputs are not valid,
    so that no result is defined.
    """
    assert isinstance(engine, PerturbedEngine)
    engine.noise.amount, engine.is_undefined = 0.0, False
    try:
        steady = run_calls(engine, inputs)
    except ArgumentError as error:
        if isinstance(error.__cause__, IndexError):
            return None
        raise
    if engine.is_undefined:
        return None
    masks = [np.zeros(array.shape, bool) for array in steady]
    # Each noise comes with its opposite, so that one of the two turns any tie.
    for seed, sign in np.ndindex(_JITTER_SEEDS if engine.has_decisions else 0, 2):
        engine.noise.amount, engine.noise.rng = (-1) ** sign * tolerance / 4, np.random.default_rng(seed)
        try:
            perturbed = run_calls(engine, inputs)
        except Error:
            continue
        for mask, before, after in zip(masks, steady, perturbed):
            mask |= _changes(before, after, tolerance)
    return masks


def _changes(before: Array, after: Array, tolerance: float) -> Array:
    if before.shape != after.shape:
        return np.ones(before.shape, bool)
    if before.dtype.kind != "f":
        return np.asarray(before != after)
    return ~np.isclose(after, before, rtol=0, atol=2 * tolerance * scale_of(before))
