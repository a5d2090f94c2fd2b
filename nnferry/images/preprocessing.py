"""How a picture's values become a model's, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal, TypeAlias

from nnferry.errors import ArgumentError
from nnferry.formats.preprocessing import numbers_text
from nnferry.support.records import frozen

Range: TypeAlias = tuple[float, float]  # the values of black and of white


@frozen
class Preprocessing:
    """The model gets (pixel in `value_range` - mean) / std. `mean` and `std` are in the model's channel order."""

    value_range: Range = (0, 1)
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    bgr: bool = False
    output_range: Range | None = None  # None: the output is scaled as the input is
    one_channel: Literal["luma", "grey"] = "luma"  # whether a one-channel model's result gets the colours back

    def describe(self, channels: int) -> str:
        """The input's side, as in "RGB in 0..255"."""
        colours = ("BGR" if self.bgr else "RGB") if channels > 1 else self.one_channel
        parts = [f"{colours} in {range_text(self.value_range)}"]
        if any(self.mean):
            parts.append(f"less the mean {','.join(f'{n:g}' for n in self.mean)}")
        if any(n != 1 for n in self.std):
            parts.append(f"over the deviation {','.join(f'{n:g}' for n in self.std)}")
        return ", ".join(parts)

    @property
    def extremes(self) -> Range:
        """The values that the model gets for black and for white, on average over the channels."""
        low, high = ((end - fmean(self.mean)) / fmean(self.std) for end in self.value_range)
        return low, high

    def as_options(self, preset: str | None = None) -> PictureOptions:
        """Options that state all of this. Without `preset`, one is named only for what nothing else can say."""
        output_range = self.output_range
        if preset is None and self.one_channel == "grey":
            preset = "intel-sr"
        if output_range is None and not any(self.mean) and set(self.std) == {1}:
            output_range = self.value_range
        return PictureOptions(preset, self.value_range, self.mean, self.std, self.bgr, output_range)

    def flags(self, channels: int, *, has_output: bool = True) -> str:
        """The shortest options that repeat this on a command line."""
        options = replace(self.as_options(), preset=None, bgr=self.bgr if channels > 1 else None)
        fitting = [
            name
            for name, preset in PRESETS.items()
            if replace(preset.as_options(), preset=None, bgr=options.bgr) == options
            and (name != "luma" if channels > 1 else name != "unit" and preset.one_channel == self.one_channel)
        ]
        if fitting and has_output:
            return PictureOptions(fitting[0], bgr=None if PRESETS[fitting[0]].bgr == self.bgr else options.bgr).flags()
        return replace(
            options,
            mean=self.mean if any(self.mean) else None,
            std=None if set(self.std) == {1} else self.std,
            output_range=options.output_range if has_output else None,
        ).flags()


PRESETS = {
    "unit": Preprocessing(output_range=(0, 1)),
    "fast-style": Preprocessing((0, 255), output_range=(0, 255)),
    "intel-sr": Preprocessing((0, 255), bgr=True, output_range=(0, 1), one_channel="grey"),
    "luma": Preprocessing(output_range=(0, 1)),
    "imagenet": Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "caffe": Preprocessing((0, 255), mean=(103.939, 116.779, 123.68), bgr=True),
}
# What inputs take, from the most usual on.
CONVENTIONS = (Preprocessing(), Preprocessing((0, 255)), Preprocessing((-1, 1)), PRESETS["imagenet"], PRESETS["caffe"])


@frozen
class PictureOptions:
    """What the user says of a model's pictures. Each field overrides the preset's."""

    preset: str | None = None
    value_range: Sequence[float] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool | None = None
    output_range: Sequence[float] | None = None

    @property
    def has_scaling(self) -> bool:
        return any(each is not None for each in (self.value_range, self.mean, self.std))

    def over(self, other: PictureOptions) -> PictureOptions:
        """These options, and the other's where these say nothing. A range, a mean and a deviation go together."""
        if self.preset is not None:
            return self
        if self.has_scaling:
            plain = ((0,), (1,)) if other.preset else (None, None)
            mean, std = (default if own is None else own for own, default in zip((self.mean, self.std), plain))
            other = replace(other, value_range=self.value_range, mean=mean, std=std)
        return replace(
            other,
            bgr=other.bgr if self.bgr is None else self.bgr,
            output_range=other.output_range if self.output_range is None else self.output_range,
        )

    def flags(self) -> str:
        """As on a command line."""
        numbers = {"range": self.value_range, "mean": self.mean, "std": self.std}
        words = [f"--preset {self.preset}"] if self.preset else []
        words += [f"--{name} {numbers_text(values)}" for name, values in numbers.items() if values is not None]
        words += [] if self.bgr is None else ["--bgr" if self.bgr else "--rgb"]
        words += [] if self.output_range is None else [f"--output-range {numbers_text(self.output_range)}"]
        return " ".join(words)

    def resolved(self, default: Preprocessing | None = None) -> Preprocessing:
        """These options over the preset, or without one, over `default`."""
        if self.preset is not None and self.preset not in PRESETS:
            raise ArgumentError(f'there is no preset "{self.preset}"', f"choose one of {', '.join(PRESETS)}")
        base = PRESETS[self.preset] if self.preset else default or Preprocessing()
        std = base.std if self.std is None else _by_channel(self.std, "standard deviation")
        if 0 in std:
            raise ArgumentError("the standard deviation cannot be 0")
        return replace(
            base,
            value_range=base.value_range if self.value_range is None else _range(self.value_range, "range"),
            mean=base.mean if self.mean is None else _by_channel(self.mean, "mean"),
            std=std,
            bgr=base.bgr if self.bgr is None else self.bgr,
            output_range=base.output_range if self.output_range is None else _range(self.output_range, "output range"),
        )


def range_text(bounds: Range) -> str:
    return f"{bounds[0]:g}..{bounds[1]:g}"


def _range(bounds: Sequence[float], what: str) -> Range:
    if len(bounds) != 2 or bounds[0] == bounds[1] or not all(map(math.isfinite, bounds)):
        raise ArgumentError(f"the {what} must be two different numbers, for black and for white")
    return bounds[0], bounds[1]


def _by_channel(numbers: Sequence[float], what: str) -> tuple[float, ...]:
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ArgumentError(f"the {what} must be one number, or three")
    return tuple(numbers)
