"""How the difference between two tensors is measured, and how much of it is allowed. No tolerance ever moves."""

from __future__ import annotations

import enum

import numpy as np

from nnferry.ir import Array
from nnferry.support.records import frozen
from nnferry.verify.scales import scales_of

FLOAT_TOLERANCE = 1e-3
HALF_TOLERANCE = 1e-2
BFLOAT16_TOLERANCE = 2**-6  # two of its steps: the runtimes do not all round to the nearest
ROUNDED_TOLERANCE = 0.05  # one model has the other's weights, rounded to float16
QUANTIZED_TOLERANCE = 0.04  # something was quantized on the way that could not be compared
# One model has quantized activations and the other has not, or an integer LSTM rounds where no graph shows it.
COARSE_TOLERANCE = 0.1
APPROXIMATED_FLOOR = 1e-3  # after a Sigmoid or the like, smaller values say nothing about relative errors

_MIN_STEPS = 32
_HUGE = 1e30  # OpenVINO gives the largest float for some infinities
_TINY = 1e-30  # runtimes flush what is far below this to zero


class Measure(enum.Enum):
    ELEMENTS = "the largest difference, each over its element's scale"
    SHARE = "the share of elements that differ"
    NORM = "the ratio of L2 norms"


@frozen
class Comparator:
    tolerance: float
    measure: Measure = Measure.ELEMENTS
    step: float | Array = 0.0  # of a quantized tensor: a difference of one is rounding
    floor: float = _TINY  # the least scale
    keeps_offsets: bool = False  # they count as a part of the signal, where less precision was asked for

    def error(self, expected: Array, actual: Array) -> float:
        return self.total(self.errors(expected, actual))

    def total(self, errors: Array) -> float:
        """The error of a tensor whose elements have these."""
        if self.measure is Measure.ELEMENTS or not errors.size:
            return float(errors.max(initial=0))
        return float(errors.mean()) if self.measure is Measure.SHARE else _root_mean_square(errors)

    def errors(self, expected: Array, actual: Array, elsewhere: Array | None = None) -> Array:
        """One for each element; a single infinite one for another shape. See `scales_of` for `elsewhere`."""
        if expected.shape != actual.shape:
            return np.array([np.inf])
        if self.measure is Measure.SHARE or not expected.size:
            return np.asarray(expected != actual, np.float32)
        is_integer = expected.dtype.kind in "iu"
        expected, actual = as_floats(expected), as_floats(actual)
        differences = np.abs(actual - expected)
        if not differences.max() < _HUGE or not np.abs(expected).max() < _HUGE:
            expected, differences = _without_infinities(expected, actual, differences)
        if np.any(self.step):
            differences = np.maximum(differences - np.float32(1.001) * self.step, 0)
        if not differences.any():
            return np.asarray(differences)
        if self.measure is Measure.ELEMENTS:
            floor = np.maximum(_MIN_STEPS * self.step, self.floor)
            return np.asarray(differences / np.maximum(scales_of(expected, elsewhere, self.keeps_offsets), floor))
        signal = expected - np.median(expected) if is_integer else expected  # the zero point is no signal
        least = max(_MIN_STEPS * float(np.max(self.step)), self.floor) / expected.size**0.5
        return np.asarray(differences / max(_root_mean_square(signal), least))

    def responds(self, one: Array, other: Array) -> bool:
        """Whether a tensor moves between two inputs by well over the error that is allowed, so that a fault shows."""
        if one.shape == other.shape and one.dtype.kind == "f":
            is_number = ~(np.isnan(one) | np.isnan(other))
            one, other = (np.where(is_number, array, 0) for array in (one, other))
        least = self.tolerance * (10 if self.measure is Measure.ELEMENTS and self.tolerance <= HALF_TOLERANCE else 2)
        return self.error(one, other) > least or self.error(other, one) > least


def as_floats(array: Array) -> Array:
    return np.asarray(array, np.result_type(array.dtype, np.float32))


def _without_infinities(expected: Array, actual: Array, differences: Array) -> tuple[Array, Array]:
    """An infinity must be one of the same sign. Runtimes differ in what they make of a NaN, so anything will do."""
    is_ordinary = np.abs(expected) < _HUGE
    agrees = np.isnan(expected) | (np.sign(expected) * actual >= _HUGE)
    ordinary = np.where(np.isnan(differences), np.inf, differences)
    return np.where(is_ordinary, expected, 0), np.where(is_ordinary, ordinary, np.where(agrees, 0, np.inf))


def _root_mean_square(array: Array) -> float:
    return float(np.sqrt(np.square(array, dtype=np.float64).mean()))
