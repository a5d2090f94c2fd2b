"""A picture as a sample to calibrate with. Only this module of the package needs Pillow."""

from __future__ import annotations

from pathlib import Path

from PIL import Image

from nnferry.images.files import read_picture
from nnferry.images.ports import picture_input
from nnferry.images.preprocessing import PictureOptions
from nnferry.images.whole import picture_tensors
from nnferry.ir import Array, Model

# Where a model takes any size, a picture is cropped to at most this, and to a multiple that strides divide.
MAX_SIDE = 1024
SIDE_MULTIPLE = 32


def picture_sample(model: Model, path: Path, options: PictureOptions) -> tuple[dict[str, Array], list[str]]:
    """The model's inputs by name, and notices of what was assumed."""
    takes_any_size = len(model.inputs) == 1 and picture_input(model, 0).size == (None, None)
    picture = _cropped(read_picture(path).image()) if takes_any_size else path
    return picture_tensors(model, [picture], {}, {}, options)


def _cropped(image: Image.Image) -> Image.Image:
    width, height = (min(side // SIDE_MULTIPLE * SIDE_MULTIPLE or side, MAX_SIDE) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
