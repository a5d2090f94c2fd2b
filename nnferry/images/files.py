"""Reads pictures as people have them, and writes results."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nnferry.errors import ArgumentError
from nnferry.formats.destination import check_destination, staged
from nnferry.ir import Array
from nnferry.options import PathLike

PictureSource: TypeAlias = PathLike | Image.Image

MAX_PIXELS = 100_000_000
_FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".ppm": "PPM",
    ".pgm": "PPM",
}
_KEEP_ALPHA = ("PNG", "WEBP", "TIFF")
_SETTINGS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"quality": 95}, "PNG": {"compress_level": 3}}


@dataclass(frozen=True)
class Picture:
    """An upright picture."""

    pixels: Array  # [height, width, 1 or 3], uint8 or uint16
    alpha: Image.Image | None = None
    profile: bytes | None = None  # the ICC profile of RGB pixels

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    def image(self) -> Image.Image:
        pixels = self.pixels if self.pixels.dtype == np.uint8 else np.rint(self.pixels / 257).astype(np.uint8)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        if self.alpha is not None:
            image.putalpha(self.alpha.resize(image.size, Image.Resampling.BICUBIC))
        if self.profile and pixels.shape[-1] == 3:
            image.info["icc_profile"] = self.profile
        return image


def is_picture_file(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def pictures_in(folder: Path) -> list[Path]:
    """The folder's own pictures, by name. Hidden files are left out."""
    try:
        return sorted(p for p in folder.iterdir() if is_picture_file(p) and p.is_file() and not p.name.startswith("."))
    except OSError as error:
        raise ArgumentError(f"cannot read {folder}: {error.strerror}") from error


def read_picture(source: PictureSource) -> Picture:
    if isinstance(source, Image.Image):
        return _decoded(source, "the picture")
    with _reading(source), Image.open(source, formats=sorted(set(_FORMATS.values()))) as image:
        return _decoded(image, str(source))


@contextmanager
def _reading(source: PathLike) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow's, of large pictures and odd metadata
            yield
    except Image.DecompressionBombError as error:
        raise _too_large(f"{source} is too large") from error
    except UnidentifiedImageError as error:
        kinds = ", ".join(sorted(set(_FORMATS.values())))
        raise ArgumentError(f"{source} is no picture", f"pictures may be {kinds}; arrays, .npy or .npz") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise ArgumentError(f"cannot read {source}: {getattr(error, 'strerror', None) or error}") from error


def _too_large(problem: str) -> ArgumentError:
    return ArgumentError(f"{problem}: the limit is {MAX_PIXELS // 10**6} megapixels")


def _decoded(image: Image.Image, name: str) -> Picture:
    if image.width * image.height > MAX_PIXELS:  # known from the header, before anything is decoded
        raise _too_large(f"{name} is {image.width}x{image.height}")
    if not image.width * image.height:
        raise ArgumentError(f"{name} is empty")
    profile, image = image.info.get("icc_profile"), ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion would clip these at 255.
        levels = np.asarray(image) * (65535 if image.mode == "F" else 1)
        key = image.info.get("transparency")
        alpha = None if key is None else Image.fromarray(levels != key).convert("L")
        return Picture(np.nan_to_num(levels).clip(0, 65535).astype(np.uint16)[..., None], alpha)
    is_grey = Image.getmodebase(image.mode) == "L"
    if image.mode == "CMYK":
        image, profile = _from_cmyk(image, profile), None
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if is_grey else "RGBA")
        alpha = image.getchannel("A")
    pixels = np.asarray(image.convert("L" if is_grey else "RGB"))
    return Picture(pixels.reshape(image.height, image.width, -1), alpha, None if is_grey else profile)


def _from_cmyk(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError, OSError):
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return image


def check_picture_path(path: Path, sources: Sequence[Path] = ()) -> None:
    """Fail before the work, where writing would fail after it."""
    if not is_picture_file(path):
        raise ArgumentError(f"cannot write a picture to {path}", f"end the name with one of {', '.join(_FORMATS)}")
    check_destination(path, sources)


def write_picture(image: Image.Image, path: Path) -> list[str]:
    """Write in the format that the suffix names. Returns what the user should know."""
    check_picture_path(path)
    format, notices = _FORMATS[path.suffix.lower()], []
    if image.mode.endswith("A") and format not in _KEEP_ALPHA:
        image = image.convert(image.mode.removesuffix("A"))
        notices.append(f"{path} cannot hold the picture's transparency; a .png file can")
    with staged(path) as stage:
        try:
            image.save(stage, format, icc_profile=image.info.get("icc_profile"), **_SETTINGS.get(format, {}))
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error
    return notices
