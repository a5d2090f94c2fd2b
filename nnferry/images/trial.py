"""Tries candidates for a model's preprocessing on a small photograph, and judges the pictures that come out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnferry.images.colours import bicubic, to_bytes, to_unit, with_channels
from nnferry.images.files import read_picture
from nnferry.images.ports import PicturePort
from nnferry.images.preprocessing import Preprocessing
from nnferry.images.quality import symptom
from nnferry.images.tiling import Size
from nnferry.ir import Array
from nnferry.support.records import frozen

SAMPLE = Path(__file__).with_name("sample.jpg")  # NASA's portrait of Eileen Collins, which is in the public domain
# Denoisers are made for 15, 25 or 50 levels. Weaker noise would let too wide a range pass for better with the last.
_NOISE = 35 / 255
_BLOCKS = 8  # along each side; each is one observation
_STANDARD_ERRORS = 3
_MIN_GAIN = 0.01  # of the squared error; less is rounding
_MIN_DENOISING_GAIN = 1  # in dB. Another range also changes the strength, which may suit one photograph better.
_MAX_EXCESS = 0.05
_ROUNDING_ERROR = 1 / 255**2 / 12
SAME_PICTURE = 10 ** (-35 / 10)  # the squared error of 35 dB


def sample(size: Size) -> Array:
    return bicubic(to_unit(read_picture(SAMPLE).pixels), size)


@frozen
class Outcome:
    """One candidate's picture, against the photograph."""

    picture: Array
    errors: Array  # the mean squared error of each block, from the darkest to the brightest
    tones: float  # the mean distance between the sorted values of the two
    structure: float  # the share of the photograph's variance that the picture does not explain
    is_sound: bool  # it stays in its range, and has contrast
    is_broken: bool
    is_unchanged: bool


class PictureTrial:
    """For a model that gives a picture. It gets the photograph shrunk by its scale, or without one, with noise.

    `run` gives the output's tensor for bytes of `size`, and `decode` that tensor's pixels, of `result_size`.
    """

    source = "a trial on a small photograph chose"

    def __init__(
        self,
        run: Callable[[Array, Preprocessing], Array],
        decode: Callable[[Array, Preprocessing], Array],
        size: Size,
        result_size: Size,
        output: PicturePort,
    ) -> None:
        given = sample(size)
        self._is_noisy = result_size[0] <= size[0]
        if self._is_noisy:
            given = (given + np.random.default_rng(0).normal(0, _NOISE, given.shape).astype(np.float32)).clip(0, 1)
        pixels = to_bytes(given)
        self._run = functools.cache(lambda preprocessing: run(pixels, preprocessing))
        self._decode = decode
        self._truth = with_channels(sample(result_size), output.channels)
        self._order = np.argsort(_block_means(self._truth))
        self._given = with_channels(bicubic(given, result_size), output.channels)
        self._baseline = self._errors(self._given)
        self.outcome = functools.cache(self._outcome)

    def _errors(self, picture: Array) -> Array:
        return np.asarray(_block_means(np.square(picture - self._truth))[self._order] + _ROUNDING_ERROR)

    def _outcome(self, candidate: Preprocessing) -> Outcome:
        values = self._decode(self._run(replace(candidate, output_range=None, one_channel="luma")), candidate)
        values = np.nan_to_num(values).clip(-1, 2)
        picture, truth = values.clip(0, 1), self._truth
        a, b = (luma - luma.mean() for luma in (with_channels(x, 1).astype(float) for x in (picture, truth)))
        return Outcome(
            picture,
            self._errors(picture),
            float(np.abs(np.sort(values, None) - np.sort(truth, None)).mean()),
            1 - float((a * b).sum() ** 2 / max((a * a).sum() * (b * b).sum(), 1e-12)),
            np.abs(values - picture).mean() < _MAX_EXCESS and a.std() > b.std() / 4,
            symptom(to_bytes(picture), to_bytes(truth)) is not None or a.std() < b.std() / 16,
            np.square(picture - self._given).mean() < SAME_PICTURE,
        )

    def restores(self, candidate: Preprocessing) -> bool:
        """Whether the model does a better job than bicubic, or than leaving the noise in."""
        return _is_lower(self.outcome(candidate).errors, self._baseline)

    def beats(self, candidate: Preprocessing, other: Preprocessing) -> bool:
        first, second = self.outcome(candidate), self.outcome(other)
        if first.is_broken or second.is_broken:
            return not first.is_broken
        if self.restores(candidate):
            return _is_lower(first.errors, second.errors)
        # A model whose values are far too large may hand them on untouched, which is no sign of health.
        if self.restores(other) or first.is_unchanged or not self.differ(candidate, other):
            return False
        gains = second.tones / (first.tones + 1 / 255), second.structure / (first.structure + 1 / 255)
        return max(gains) > 2 and math.prod(gains) > 2

    def displaces(self, candidate: Preprocessing, usual: Preprocessing) -> bool:
        """Other tones than the photograph's are not enough for that, since many models are made to change them."""
        first, second = self.outcome(candidate), self.outcome(usual)
        if self._is_noisy and self.restores(usual):
            gain = 10 * np.log10(second.errors / first.errors).mean()
            return bool(gain > _MIN_DENOISING_GAIN) and self.beats(candidate, usual)
        has_cause = not second.is_sound or self.restores(candidate) or 2 * first.structure + 1 / 255 < second.structure
        return has_cause and self.beats(candidate, usual)

    def misfit(self, candidate: Preprocessing) -> tuple[float, ...]:
        outcome = self.outcome(candidate)
        return (0, float(outcome.errors.mean())) if self.restores(candidate) else (1, round(outcome.tones, 2))

    def differ(self, candidate: Preprocessing, other: Preprocessing) -> bool:
        return bool(np.square(self.outcome(candidate).picture - self.outcome(other).picture).mean() > SAME_PICTURE)


def _block_means(values: Array) -> Array:
    rows = np.array_split(values, min(_BLOCKS, len(values)))
    return np.array([block.mean() for row in rows for block in np.array_split(row, min(_BLOCKS, row.shape[1]), 1)])


def _is_lower(errors: Array, others: Array) -> bool:
    """A paired test over the blocks. A range that suits a model suits the dark half and the bright half alike."""
    gains = np.log(others / errors)
    is_even = all(half.sum() > 0 for half in np.array_split(gains, 2))
    return bool(is_even and gains.mean() > max(_STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)), _MIN_GAIN))
