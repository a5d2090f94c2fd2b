"""Seeded inputs. Each array has an extra first axis, with one entry for each call of the model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from nnferry.feeds.domains import Domain, domain_of
from nnferry.feeds.inputs import checked_arrays
from nnferry.feeds.matching import find_input
from nnferry.feeds.sizes import Shapes
from nnferry.ir import Array, DType, Free, Model

# For inputs whose range the graph does not tell, one entry a style.
_PICTURE_RANGES = ((-1, 1), (0, 255), (0, 1), (0, 255), (-128, 128), (-2.5, 2.5), (0, 1), (0, 0.01))
_FLOAT_RANGES = ((-1, 1), (-8, 8), (0.05, 0.95), (0, 1), (1.1, 3), (0, 255), (-0.01, 0.01), (-1000, 1000))
_INTEGER_RANGES = ((0, 9), (-20, 100), (1, 3), (0, 1), (1, 1), (0, 255), (0, 0), (1, 30))
STYLES = len(_FLOAT_RANGES)
_CALLS_WITH_STATE = 3
_MIN_PICTURE_SIDE = 24


@dataclass(frozen=True)
class Given:
    """The inputs that the user gave."""

    arrays: Mapping[str, ArrayLike] = field(default_factory=dict)
    pictures: tuple[str, ...] = ()  # those of `arrays` that hold a picture in 0..1, to be tried in every usual range


@dataclass(frozen=True)
class InputSpec:
    """Everything that decides a set of inputs."""

    shapes: Shapes
    style: int
    seed: int = 0


class Sampler:
    """Makes inputs for a model. Those that the user gave are always the same."""

    def __init__(self, model: Model, given: Given) -> None:
        values = model.graph.inputs[: len(model.inputs)]
        self._types = [value.type for value in values]
        self._domains = [domain_of(value) for value in values]
        self._calls = _CALLS_WITH_STATE if model.states else 1
        self._given = checked_arrays(model, model.inputs, given.arrays)
        self._pictures = {find_input(model.inputs, name) for name in given.pictures}
        self.is_all_given = len(self._given) == len(values) and not self._pictures
        self.known_sizes: dict[Free, int] = {
            dim: size
            for position, array in self._given.items()
            for dim, size in zip(self._types[position].shape, array.shape)
            if isinstance(dim, Free)
        }

    def make(self, spec: InputSpec) -> list[Array]:
        return [
            np.stack([self._make(spec, position, call) for call in range(self._calls)])
            for position in range(len(self._types))
        ]

    def _make(self, spec: InputSpec, position: int, call: int) -> Array:
        if position in self._pictures:
            dtype, unit = self._types[position].dtype, self._given[position]
            low, high = _bounds(self._domains[position], dtype, spec.style, is_picture=True)
            # Where the range is known, every style has the same, and would show the same picture.
            return np.asarray(low + (high - low) * np.roll(unit, spec.style + spec.seed, -2), dtype.numpy)
        if position in self._given:
            return np.asarray(self._given[position])
        shape, dtype, domain = spec.shapes[position], self._types[position].dtype, self._domains[position]
        rng = np.random.default_rng([spec.style, spec.seed, position, call])
        if dtype is DType.BOOL:
            return np.asarray(rng.random(shape) < 0.5 if math.prod(shape) > 1 else np.full(shape, spec.style % 2 == 0))
        if domain.constants and math.prod(shape) == 1 and spec.style % 3 != 2 and not domain.is_exact:
            return np.full(shape, domain.constants[spec.style % len(domain.constants)]).astype(dtype.numpy)
        channel_axis = _channel_axis(shape)
        low, high = _bounds(domain, dtype, spec.style, is_picture=channel_axis is not None)
        is_smooth = channel_axis is not None and not domain.is_exact and spec.style % 4 != 3
        unit = _picture(rng, shape, channel_axis or 0) if is_smooth else rng.random(shape, np.float32)
        if dtype.is_float and not domain.is_exact:
            return np.asarray(low + (high - low) * unit, dtype.numpy)
        low, high = math.ceil(low), math.floor(high)
        return np.asarray(np.minimum(np.floor(low + (high - low + 1) * np.float64(unit)), high)).astype(dtype.numpy)

    def jittered(self, inputs: list[Array], amount: float, seed: int) -> list[Array]:
        """The inputs, changed by about `amount` of their size; a small integer by at most one step."""
        rng = np.random.default_rng(seed)
        changed = []
        for array, type, domain in zip(inputs, self._types, self._domains):
            if domain.is_exact or not array.size or (domain.constants and array[0].size == 1):
                changed.append(array)
            elif type.is_float:
                spread = amount * np.abs(array, dtype=np.float32).mean()
                noisy = array + spread * rng.standard_normal(array.shape, np.float32)
                changed.append(np.where(array < 0, noisy, np.abs(noisy)).astype(array.dtype))
            elif type.dtype.is_integer and type.dtype.bits <= 16:
                is_moved = rng.random(array.shape, np.float32) < 50 * amount
                steps = rng.choice(np.array([-1, 1], np.int32), array.shape) * is_moved
                changed.append(np.clip(array + steps, *type.dtype.limits).astype(array.dtype))
            else:
                changed.append(array)
        return changed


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
    if not domain.is_exact and not is_picture and style % 2 and (dtype.is_float or dtype.bits <= 16):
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
