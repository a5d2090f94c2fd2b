"""The rounding noise that a model's outputs really have: our executor runs it with every rounding disturbed."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from nnferry.errors import ArgumentError, Error
from nnferry.executor.registry import kernel
from nnferry.ir import Array, Dim, DType, Model, Node, Source, Value, ops
from nnferry.passes.quantization.selection import selected_operands
from nnferry.support.records import frozen
from nnferry.verify.calls import is_not_finite
from nnferry.verify.draws import with_fixed_noise
from nnferry.verify.flow import APPROXIMATED, Flow
from nnferry.verify.watching import run_watched

# Relative changes: a few units in the last place.
FLOAT_NOISE, HALF_NOISE = 2**-21, 2**-11
_SHORT_SUM = 64  # terms; the error of a longer one grows with the root of their number
_TABLE_SIZE = 65521
_LARGEST = np.float32(1e30)  # so that an infinity stays one

# They give the same bits in every runtime, so that a tie among their results is a real one.
_EXACT = (
    *(ops.Abs, ops.Neg, ops.Sign, ops.Clip, ops.Rounder, ops.Cast, ops.BitCast, ops.Where, ops.Dequantize),
    *(ops.Comparison, ops.FloatTest, ops.ArgReduce, ops.ArgMaxPool, ops.TopK, ops.NonZero, ops.Unique, ops.ShapeOf),
    *(ops.If, ops.While, ops.Range),
)
_DIVIDING = (ops.Div, ops.FloorDiv, ops.Mod, ops.Rem)


class InvalidInput(Error):
    """The model has no defined result on an input."""


@dataclass
class _Setting:
    amount: float = 0.0
    rng: np.random.Generator = field(default_factory=np.random.default_rng)


@frozen
class _Jitter(ops.Unary):
    setting: _Setting = field(compare=False)
    relative: float = 1.0
    absolute: float = 0.0


@functools.cache
def _table() -> Array:
    """Numbers of either sign that are never near zero, twice over so that a run of them may start anywhere."""
    rng = np.random.default_rng(0)
    return np.tile(np.float32(rng.uniform(0.5, 1, _TABLE_SIZE) * rng.choice([-1, 1], _TABLE_SIZE)), 2)


@kernel(_Jitter)
def _jitter(op: _Jitter, x: Array) -> Array:
    if not op.setting.amount or not x.size:
        return x
    first = _TABLE_SIZE - op.setting.rng.integers(_TABLE_SIZE)
    numbers = _table()[first : first + min(x.size, _TABLE_SIZE)] * np.float32(op.setting.amount)
    flat, result = x.ravel(), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _TABLE_SIZE):  # a part at a time stays in the cache
        part = flat[start : start + _TABLE_SIZE]
        change = np.abs(part, dtype=np.float32).clip(0, _LARGEST) * np.float32(op.relative)
        change += np.float32(op.absolute)
        change *= numbers[: part.size]
        np.add(part, change, out=result[start : start + _TABLE_SIZE])
    return result.reshape(x.shape)


class Noise:
    """A model on one set of inputs. `steady` has its undisturbed outputs."""

    def __init__(self, model: Model, inputs: list[Array]) -> None:
        """Raises InvalidInput, or another Error if the executor cannot run the model."""
        # Random nodes would pass for rounding noise, and excuse any difference.
        self._model, self._inputs, self._setting = with_fixed_noise(model), inputs, _Setting()
        try:
            self.steady = run_watched(self._model, inputs, _refuse_undefined)
        except ArgumentError as error:
            if isinstance(error.__cause__, IndexError):
                raise InvalidInput("an index is out of range") from error
            raise
        varying, outermost = Flow(self._model).varying, set(self._model.graph.nodes())
        for node in list(self._model.graph.walk()):
            is_computed = node not in outermost or not varying.isdisjoint(node.outputs)
            if is_computed and not isinstance(node.op, _EXACT) and not selected_operands(node):
                self._disturb(node)

    def disturbed(self, amount: float, number: int) -> list[Array]:
        """The outputs of one run. Each odd `number` has the opposite noise of the one before, so one turns any tie."""
        self._setting.amount, self._setting.rng = amount * (-1) ** number, np.random.default_rng(number // 2)
        return run_watched(self._model, self._inputs, lambda value, array: None)

    def _disturb(self, node: Node) -> None:
        op = node.op
        # Terms that cancel inside a node leave the noise of their own size.
        if not isinstance(op, ops.Elementwise) or isinstance(op, (*_DIVIDING, ops.FakeQuantize)):
            for index, value in enumerate(node.inputs):
                if value.type.is_float and not value.is_constant:
                    node.set_input(index, Node(_Jitter(self._setting), [value]).output)
        if isinstance(op, ops.FakeQuantize | ops.FloorDiv):
            return
        growth = math.sqrt(max(_terms(node) / _SHORT_SUM, 1))
        for value in (value for value in node.outputs if value.type.is_float):
            uses = list(value.uses)
            noisy = Node(_Jitter(self._setting, growth, float(isinstance(op, APPROXIMATED))), [value]).output
            for user, index in uses:
                user.set_input(index, noisy)


def _terms(node: Node) -> int:
    """How many numbers are summed for each element of the result."""
    work = _size(node.op.multiply_adds(node.input_types, [value.type for value in node.outputs]))
    if isinstance(node.op, ops.Reduce | ops.AveragePool):
        work = _size(node.inputs[0].type.size)
    return work // max(_size(node.outputs[0].type.size), 1)


def _size(dim: Dim) -> int:
    return dim if isinstance(dim, int) else 1


def _has_centres(source: Source) -> bool:
    return bool(source.attributes.get("center_point_box")) or source.attributes.get("box_encoding") == "center"


def _refuse_undefined(value: Value, array: Array) -> None:
    """Each runtime answers these in its own way."""
    if is_not_finite(array):
        raise InvalidInput("a tensor is not finite")
    for user, index in value.uses if array.size else ():
        dtype = user.outputs[0].dtype if user.outputs else DType.UNKNOWN
        if isinstance(user.op, ops.Cast) and value.type.is_float and dtype.is_integer:
            if array.min() <= dtype.limits[0] - 1.0 or array.max() >= dtype.limits[1] + 1.0:
                raise InvalidInput("a cast overflows")
        elif isinstance(user.op, ops.NonMaxSuppression) and index == 0 and any(map(_has_centres, user.sources)):
            if (array[..., 2:] < array[..., :2]).any():
                raise InvalidInput("a box has a negative size")
        elif isinstance(user.op, _DIVIDING) and index == 1 and dtype.is_integer and not array.all():
            raise InvalidInput("an integer is divided by zero")
