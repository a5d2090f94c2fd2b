"""Pixels as floats in 0..1, laid out as [height, width, channels]."""

from __future__ import annotations

import numpy as np
from PIL import Image

from nnferry.ir import Array

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # BT.601 at full range, as in JPEG


def to_unit(pixels: Array) -> Array:
    return np.asarray(pixels * np.float32(1 / np.iinfo(pixels.dtype).max), np.float32)


def to_bytes(unit: Array) -> Array:
    levels = unit * np.float32(255)
    levels += 0.5
    np.fmax(levels, 0, out=levels)  # NaN becomes black
    return np.asarray(np.minimum(levels, 255, out=levels).astype(np.uint8, order="C"))


def with_channels(unit: Array, count: int) -> Array:
    """Grey as three equal channels, or colour as its luma."""
    if unit.shape[-1] == count:
        return unit
    return np.asarray(unit @ LUMA) if count == 1 else unit.repeat(count, -1)


def with_luma(colour: Array, luma: Array) -> Array:
    """The colours with another Y and their own Cb and Cr, which do not change when R, G and B change alike."""
    return np.asarray(colour + (luma - colour @ LUMA))


def bicubic(unit: Array, size: tuple[int, int], box: tuple[int, int, int, int] | None = None) -> Array:
    """Resample to a height and width. `box` is the left, top, right and bottom of the part to take."""
    if box is None and size == unit.shape[:2]:
        return unit
    planes = [
        np.asarray(Image.fromarray(np.ascontiguousarray(plane)).resize(size[::-1], Image.Resampling.BICUBIC, box))
        for plane in np.moveaxis(unit, -1, 0)
    ]
    return np.stack(planes, -1).clip(0, 1)


def resampled(pixels: Array, size: tuple[int, int], method: Image.Resampling = Image.Resampling.BICUBIC) -> Array:
    """Whole-number pixels at another height and width, as bytes."""
    levels = pixels if pixels.dtype == np.uint8 else to_bytes(to_unit(pixels))
    image = Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)
    return np.asarray(image.resize(size[::-1], method)).reshape(*size, -1)
