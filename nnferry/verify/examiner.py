"""Finds out whether ties, or inputs that have no defined result, explain a difference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnferry.engines.base import RuntimeOptions
from nnferry.engines.harness import Harness, Wiring
from nnferry.errors import ArgumentError, Error
from nnferry.executor.registry import kernel
from nnferry.ir import Array, Model, Node, Value, ops
from nnferry.verify.flow import Flow, is_decision
from nnferry.verify.gauge import scale_of
from nnferry.verify.interpreter import Interpreter

_JITTER_SEEDS = 3


@dataclass
class _Shaker:
    amount: float = 0.0
    rng: np.random.Generator = field(default_factory=np.random.default_rng)


@dataclass(frozen=True)
class _Jitter(ops.Unary):
    shaker: _Shaker = field(compare=False)


@kernel(_Jitter)
def _jitter(op: _Jitter, x: Array) -> Array:
    magnitudes = np.abs(np.nan_to_num(x, posinf=0, neginf=0))
    reach = op.shaker.amount * (magnitudes + 0.1 * magnitudes.mean()) if x.size else 0
    return np.asarray(x + reach * op.shaker.rng.standard_normal(x.shape))


class _Watched(Interpreter):
    """Notices a cast to an integer that cannot hold the number, which each runtime answers in its own way."""

    is_undefined = False

    def observe(self, value: Value, array: Array) -> None:
        if array.dtype.kind == "f" and array.size:
            casts = [user.output.dtype for user in value.users if isinstance(user.op, ops.Cast)]
            limits = [dtype.limits for dtype in casts if dtype.is_integer]
            self.is_undefined |= any(array.min() <= least - 1.0 or array.max() >= most + 1.0 for least, most in limits)


class Examiner:
    """Says which elements of a model's outputs another right implementation might give differently."""

    def __init__(self, path: Path, load: Callable[[], Model], wiring: Wiring) -> None:
        self._runtime = _Watched(path, RuntimeOptions(), load)
        self._harness = Harness(lambda: self._runtime, wiring)
        self._shaker = _Shaker()
        varying = Flow(self._runtime.model).varying
        outermost = set(self._runtime.graph.nodes())
        self._has_decisions = False
        for node in [node for node in self._runtime.graph.walk() if is_decision(node)]:
            for index, value in enumerate(node.inputs):
                if value.type.is_float and (value in varying if node in outermost else not value.is_constant):
                    node.set_input(index, Node(_Jitter(self._shaker), [value]).output)
                    self._has_decisions = True

    def unstable(self, inputs: list[Array], tolerance: float) -> list[Array] | None:
        """For each output, where it changes when the operands of decisions do by a fraction of `tolerance`.

        None means that the inputs are not valid, so that no result is defined.
        """
        self._shaker.amount, self._runtime.is_undefined = 0.0, False
        try:
            steady = self._harness.run(inputs)
        except ArgumentError as error:
            if isinstance(error.__cause__, IndexError):
                return None
            raise
        if self._runtime.is_undefined:
            return None
        masks = [np.zeros(array.shape, bool) for array in steady]
        # Each noise comes with its opposite, so that one of the two turns any tie.
        for seed, sign in np.ndindex(_JITTER_SEEDS if self._has_decisions else 0, 2):
            self._shaker.amount, self._shaker.rng = (-1) ** sign * tolerance / 4, np.random.default_rng(seed)
            try:
                shaken = self._harness.run(inputs)
            except Error:
                continue
            for mask, before, after in zip(masks, steady, shaken):
                mask |= _changes(before, after, tolerance)
        return masks


def _changes(before: Array, after: Array, tolerance: float) -> Array:
    if before.shape != after.shape:
        return np.ones(before.shape, bool)
    if before.dtype.kind != "f":
        return np.asarray(before != after)
    return ~np.isclose(after, before, rtol=0, atol=2 * tolerance * scale_of(before))
