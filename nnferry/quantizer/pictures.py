"""A picture as a sample to calibrate with."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from PIL import Image, ImageEnhance, ImageOps

from nnferry.images.files import PictureSource, read_picture
from nnferry.images.ports import picture_input
from nnferry.images.preprocessing import PictureOptions
from nnferry.images.whole import picture_tensors
from nnferry.ir import Array, Model
from nnferry.support.records import frozen

# Where a model takes any size, a picture is cropped to at most this, and to a multiple that strides divide.
MAX_SIDE = 1024
SIDE_MULTIPLE = 32
_CORNER = 2 / 3  # of each side
_CLIPPED_PERCENT = 2  # at each end of each channel, where levels are stretched


@frozen
class Crop:
    """A picture file or a part of it, in fractions of its width and height."""

    path: Path
    left: float = 0
    top: float = 0
    width: float = 1
    height: float = 1
    augmentation: Callable[[Image.Image], Image.Image] | None = None

    def part(self, left: float, top: float, width: float, height: float) -> Crop:
        corner = self.left + left * self.width, self.top + top * self.height
        return Crop(self.path, *corner, width * self.width, height * self.height)

    def variants(self, is_global: bool) -> list[Crop]:
        """Other pictures to measure on, the hardest first. A global model takes statistics of the whole picture."""
        far = 1 - _CORNER
        corners = [self.part(left, top, _CORNER, _CORNER) for left, top in ((0, 0), (far, far), (far, 0))]
        if not is_global:
            return [replace(self, augmentation=_in_finer_detail), *corners]
        return [replace(self, augmentation=_on_a_backdrop), replace(corners[0], augmentation=_faint), *corners[1:]]

    def image(self) -> Image.Image:
        image = read_picture(self.path).image()
        left, right = (image.width * fraction for fraction in (self.left, self.left + self.width))
        top, bottom = (image.height * fraction for fraction in (self.top, self.top + self.height))
        image = image.crop((int(left), int(top), max(int(right), int(left) + 1), max(int(bottom), int(top) + 1)))
        return self.augmentation(image.convert("RGB")) if self.augmentation else image


def in_other_colours(image: Image.Image) -> Image.Image:
    """With red and blue swapped, and each channel stretched from black to white."""
    return ImageOps.autocontrast(Image.merge("RGB", image.split()[::-1]), _CLIPPED_PERCENT)


def _in_finer_detail(image: Image.Image) -> Image.Image:
    """Four copies at half the size. A sample that was enlarged to the model's size is smoother than a photograph."""
    result, half = image.copy(), image.reduce(2)
    for corner in itertools.product((0, half.width), (0, half.height)):
        result.paste(half, corner)
    return result


def _faint(image: Image.Image) -> Image.Image:
    """As in fog or at dusk. A normalization magnifies its rounding errors."""
    return ImageEnhance.Contrast(image).enhance(0.25)


def _on_a_backdrop(image: Image.Image) -> Image.Image:
    """A small subject on a plain ground, as under a clear sky. A normalization turns it into outliers."""
    result = image.resize((1, 1), Image.Resampling.BOX).resize(image.size)
    result.paste(image.reduce(3), (image.width // 3, image.height // 3))
    return result


def picture_sample(model: Model, crop: Crop, options: PictureOptions) -> tuple[dict[str, Array], list[str]]:
    """The model's inputs by name, and notices of what was assumed."""
    picture: PictureSource
    if len(model.inputs) == 1 and picture_input(model, 0).size == (None, None):
        picture = _cropped(crop.image())
    else:
        picture = crop.path if crop == Crop(crop.path) else crop.image()  # a file may have 16 bits
    return picture_tensors(model, [picture], {}, {}, options)


def _cropped(image: Image.Image) -> Image.Image:
    width, height = (min(side // SIDE_MULTIPLE * SIDE_MULTIPLE or side, MAX_SIDE) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
