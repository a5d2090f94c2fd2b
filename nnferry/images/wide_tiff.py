"""A TIFF with colours of 32 bits, which Pillow does not open."""

from __future__ import annotations

import logging

import numpy as np
import tifffile
from PIL import Image

from nnferry.images.levels import as_sixteen_bits, real_range
from nnferry.ir import Array
from nnferry.options import PathLike

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it would print its complaints


def read_wide_tiff(path: PathLike, max_pixels: int) -> tuple[Array, Image.Image | None, int]:
    """The first page's values as [height, width, channels], its alpha, and the number of pages."""
    with tifffile.TiffFile(path) as file:
        if not len(file.pages):
            raise ValueError("it is damaged or cut short")
        page, count = file.pages.first, len(file.pages)
        if page.imagewidth * page.imagelength > max_pixels:
            raise Image.DecompressionBombError
        if page.axes not in ("YX", "YXS", "SYX") or page.samplesperpixel > 4 or not page.size:
            raise ValueError("it holds no picture of one to four channels")
        values = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray())
    if values.shape[-1] % 2:
        return values, None, count
    alpha = as_sixteen_bits(values[..., -1], real_range(values[..., -1])) >> 8
    return values[..., :-1], Image.fromarray(alpha.astype(np.uint8)), count
