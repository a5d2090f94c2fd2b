"""Seeded inputs. Each array has an extra first axis, with one entry for each call of the model."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike

from nnferry.feeds.domains import Domain, domain_of
from nnferry.feeds.inputs import checked_arrays
from nnferry.feeds.matching import find_input
from nnferry.feeds.sizes import Shapes
from nnferry.ir import Array, DType, Free, Model
from nnferry.support.records import frozen

# For inputs whose range the graph does not tell, one entry a style.
_PICTURE_RANGES = ((-1, 1), (0, 255), (0, 1), (0, 255), (-128, 128), (-2.5, 2.5), (0, 1), (0, 0.01))
_FLOAT_RANGES = ((-1, 1), (-8, 8), (0.05, 0.95), (0, 1), (1.1, 3), (0, 255), (-0.01, 0.01), (-1000, 1000))
_INTEGER_RANGES = ((0, 9), (-20, 100), (1, 3), (0, 1), (1, 1), (0, 255), (0, 0), (1, 30))
STYLES = len(_FLOAT_RANGES)
_CALLS_WITH_STATE = 3
_MIN_PICTURE_SIDE = 24


@frozen
class Given:
    """The inputs that the user gave."""

    arrays: Mapping[str, ArrayLike] = field(default_factory=dict)
    pictures: tuple[str, ...] = ()  # those of `arrays` that hold a picture in 0..1, to be tried in every usual range


class Pattern(enum.Enum):
    NOISE = "noise"  # or a synthetic picture
    ZEROS = "zeros"
    TIES = "ties"  # a few whole numbers and halves, so that many are equal
    ROWS = "rows"  # indices go through their whole range


@frozen
class InputSpec:
    """Everything that decides a set of inputs."""

    shapes: Shapes
    style: int  # which range of values
    seed: int = 0
    pattern: Pattern = Pattern.NOISE
    gain: float = 1.0  # a factor on floats that may have any value
    calls: int = 1


class Sampler:
    """Makes inputs for a model. Those that the user gave are always the same."""

    def __init__(self, model: Model, given: Given) -> None:
        values = model.graph.inputs[: len(model.inputs)]
        self._types = [value.type for value in values]
        self._domains = [domain_of(value) for value in values]
        # After a call, a state that grows no longer fits the same inputs.
        keeps_sizes = all(0 not in state.initial.shape for state in model.states)
        self._calls = _CALLS_WITH_STATE if model.states and keeps_sizes else 1
        self._given = checked_arrays(model, model.inputs, given.arrays)
        self._pictures = {find_input(model.inputs, name) for name in given.pictures}
        self.is_all_given = len(self._given) == len(values) and not self._pictures
        self.made_up = {n: domain for n, domain in enumerate(self._domains) if n not in self._given}
        self.known_sizes: dict[Free, int] = {
            dim: size
            for position, array in self._given.items()
            for dim, size in zip(self._types[position].shape, array.shape)
            if isinstance(dim, Free)
        }

    def make(self, spec: InputSpec) -> list[Array]:
        pairs = (pair for type, shape in zip(self._types, spec.shapes) for pair in zip(type.shape, shape))
        sizes = {dim: size for dim, size in pairs if isinstance(dim, Free)}
        domains, calls = [domain.at(sizes) for domain in self._domains], range(max(self._calls, spec.calls))
        return [np.stack([self._make(spec, n, domain, call) for call in calls]) for n, domain in enumerate(domains)]

    def _make(self, spec: InputSpec, position: int, domain: Domain, call: int) -> Array:
        if position in self._pictures:
            dtype, unit = self._types[position].dtype, self._given[position]
            low, high = _bounds(domain, dtype, spec.style, is_picture=True)
            # Where the range is known, every style has the same, and would show the same picture.
            return np.asarray(low + (high - low) * np.roll(unit, spec.style + spec.seed, -2), dtype.numpy)
        if position in self._given:
            return np.asarray(self._given[position])
        shape, dtype = spec.shapes[position], self._types[position].dtype
        rng = np.random.default_rng([spec.style, spec.seed, position, call])
        if dtype is DType.BOOL:
            if spec.pattern is Pattern.ZEROS:
                return np.zeros(shape, bool)
            return np.asarray(rng.random(shape) < 0.5 if math.prod(shape) > 1 else np.full(shape, spec.style % 2 == 0))
        if domain.constants and math.prod(shape) == 1 and spec.style % 3 != 2 and not domain.is_exact:
            return np.full(shape, domain.constants[spec.style % len(domain.constants)]).astype(dtype.numpy)
        channel_axis = _channel_axis(shape)
        low, high = _bounds(domain, dtype, spec.style, is_picture=channel_axis is not None)
        if not domain.is_bounded and spec.pattern in (Pattern.ZEROS, Pattern.TIES):
            halves = rng.integers(-5, 6, shape) / 2 * (spec.pattern is Pattern.TIES)
            return np.asarray(halves if dtype.is_float else np.clip(halves, low, high)).astype(dtype.numpy)
        if spec.pattern is Pattern.ROWS and domain.rows:
            size = math.prod(shape)
            unit = (np.arange(size) * spec.calls + call % spec.calls).reshape(shape) / max(size * spec.calls - 1, 1)
        elif channel_axis is not None and not domain.is_exact and spec.style % 4 != 3:
            unit = _picture(rng, shape, channel_axis)
        else:
            unit = rng.random(shape, np.float32)
        if dtype.is_float and not domain.is_exact:
            return np.asarray((low + (high - low) * unit) * (1 if domain.is_bounded else spec.gain), dtype.numpy)
        low, high = math.ceil(low), math.floor(high)
        if spec.pattern is Pattern.TIES:  # the first few, among them the id that pads a sequence
            high = min(high, low + 3)
        return np.asarray(np.minimum(np.floor(low + (high - low + 1) * np.float64(unit)), high)).astype(dtype.numpy)


def _bounds(domain: Domain, dtype: DType, style: int, is_picture: bool) -> tuple[float, float]:
    low: float
    high: float
    if domain.low is not None and domain.high is not None:
        low, high = domain.low, domain.high
    elif dtype.is_float:
        return (_PICTURE_RANGES if is_picture else _FLOAT_RANGES)[style]
    elif dtype.bits <= 16:
        low, high = dtype.limits
    else:
        low, high = (0, 255) if is_picture else _INTEGER_RANGES[style]
    if not domain.is_bounded and not is_picture and style % 2 and (dtype.is_float or dtype.bits <= 16):
        # Signals seldom fill the range that was calibrated for their peaks.
        middle, reach = (0 if low < 0 < high else (low + high) / 2), 4 / (style + 7) ** 1.2
        low, high = middle + (low - middle) * reach, middle + (high - middle) * reach
    return (low, high) if dtype.is_float else (max(low, dtype.limits[0]), min(high, dtype.limits[1]))


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    """Where a batch of pictures has its channels. This only chooses the look of an input, so it may be wrong."""
    if len(shape) == 4:
        for axis, sides in ((1, shape[2:]), (3, shape[1:3])):
            if 1 <= shape[axis] <= 4 and min(sides) >= _MIN_PICTURE_SIDE:
                return axis
    return None


def _picture(rng: np.random.Generator, shape: tuple[int, ...], channel_axis: int) -> Array:
    """Values in [0, 1] that have what photographs have: gradients at every scale, edges and a little grain."""
    batch, height, width = (size for axis, size in enumerate(shape) if axis != channel_axis)
    planes = (batch, shape[channel_axis])
    pixels = 0.05 * rng.random((*planes, height, width), np.float32)
    for cells, weight in ((3, 1.0), (8, 0.6), (20, 0.35), (50, 0.2)):
        gray, colour = (rng.random((batch, count, cells, cells), np.float32) for count in (1, planes[1]))
        pixels += _stretch(height, cells) @ (weight * (0.7 * gray + 0.3 * colour)) @ _stretch(width, cells).T
    for _ in range(6):
        (top, bottom), (left, right) = (np.sort(rng.integers(0, side, 2)) for side in (height, width))
        pixels[..., top:bottom, left:right] += rng.uniform(-0.4, 0.4, (*planes, 1, 1)).astype(np.float32)
    pixels -= pixels.min()
    pixels /= pixels.max()
    return np.moveaxis(pixels, 1, channel_axis)


def _stretch(size: int, cells: int) -> Array:
    """The matrix that interpolates `cells` numbers linearly to `size`."""
    distances = np.abs(np.linspace(0, cells - 1, size)[:, None] - np.arange(cells))
    return np.asarray(np.maximum(1 - distances, 0), np.float32)
