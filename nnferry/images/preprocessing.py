"""How a picture's values become a model's, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from nnferry.errors import ArgumentError

Range: TypeAlias = tuple[float, float]  # the values of black and of white


@dataclass(frozen=True)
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


PRESETS = {
    "unit": Preprocessing(output_range=(0, 1)),
    "fast-style": Preprocessing((0, 255), output_range=(0, 255)),
    "intel-sr": Preprocessing((0, 255), bgr=True, output_range=(0, 1), one_channel="grey"),
    "luma": Preprocessing(output_range=(0, 1)),
    "imagenet": Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
}


@dataclass(frozen=True)
class PictureOptions:
    """What the user says of a model's pictures. Each field overrides the preset's."""

    preset: str | None = None
    value_range: Sequence[float] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool | None = None
    output_range: Sequence[float] | None = None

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
