"""How the difference between two tensors is measured, and how much of it is allowed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnferry.ir import Array

FLOAT_TOLERANCE = 1e-3
HALF_TOLERANCE = 1e-2
ROUNDED_TOLERANCE = 0.05  # one model has the other's weights, rounded to float16
QUANTIZED_TOLERANCE = 0.04
# One model has quantized activations and the other has not, or an integer LSTM rounds where no graph shows it.
COARSE_TOLERANCE = 0.1

# Runtimes compute Sigmoid and Tanh to an absolute error, so values below this say nothing about relative ones.
_MIN_SCALE = 1e-3
_MIN_STEPS = 32
_HUGE = 1e30  # OpenVINO gives the largest float for some infinities
_NOISE_MARGIN = 3  # an error of this many times the model's own noise is allowed, up to the ceiling
_PLAIN_RESPONSE = 0.05  # a tensor that inputs move by this much plainly follows them


@dataclass(frozen=True)
class Comparator:
    tolerance: float
    is_quantized: bool = False
    is_discrete: bool = False  # classes, indices or truth values, which are equal or not
    step: float = 0.0  # of the grid that a quantized tensor lies on
    is_fixed: bool = False  # the user chose the tolerance

    def error(self, expected: Array, actual: Array, ignored: Array | None = None) -> float:
        """For discrete values, the share that differs; for quantized ones, the ratio of L2 norms, after one step
        of rounding; otherwise the largest difference over the largest value."""
        if expected.shape != actual.shape:
            return np.inf
        if ignored is not None and ignored.shape == expected.shape:
            expected, actual = expected[~ignored], actual[~ignored]
        if not expected.size:
            return 0.0
        if self.is_discrete:
            return float(np.mean(expected != actual))
        is_integer = expected.dtype.kind in "iu"
        expected, actual = (_as_floats(array).ravel() for array in (expected, actual))
        if not (is_ordinary := np.abs(expected) < _HUGE).all():
            is_infinite = np.abs(expected) >= _HUGE
            if not (np.sign(expected[is_infinite]) * actual[is_infinite] >= _HUGE).all():
                return np.inf
            expected, actual = expected[is_ordinary], actual[is_ordinary]
        if not (np.abs(actual) < 2 * _HUGE).all():
            return np.inf
        differences = np.abs(actual - expected)
        if not self.is_quantized or not expected.size:
            return float(differences.max(initial=0)) / scale_of(expected)
        signal = expected - np.median(expected) if is_integer else expected  # the zero point is no signal
        beyond_rounding = np.maximum(differences - 1.001 * self.step, 0)
        return _norm(beyond_rounding) / max(_norm(signal), _MIN_STEPS * self.step, _MIN_SCALE)

    def allowance(self, noise: float) -> float:
        """The error that a model explains if a tiny change of its input has the effect `noise`."""
        return self.tolerance if self.is_fixed else max(self.tolerance, _NOISE_MARGIN * noise)

    def responds(self, response: float, allowance: float, error: float = 0.0) -> bool:
        """Whether a tensor that two inputs move by `response` would show a fault."""
        if self.is_quantized:
            return response > max(allowance, 2 * self.tolerance, 2 * error)
        return response > min(10 * allowance, max(2 * allowance, _PLAIN_RESPONSE))

    @property
    def ceiling(self) -> float:
        """Agreement to within more than this is no evidence."""
        return max(self.tolerance, 0.5 if self.is_quantized else min(20 * self.tolerance, 0.2))


def scale_of(array: Array) -> float:
    magnitudes = np.abs(_as_floats(array))
    return float(magnitudes.max(initial=_MIN_SCALE, where=magnitudes < _HUGE))


def _as_floats(array: Array) -> Array:
    return np.asarray(array, np.result_type(array.dtype, np.float32))


def _norm(array: Array) -> float:
    return float(np.sqrt(np.square(array, dtype=np.float64).sum()))
