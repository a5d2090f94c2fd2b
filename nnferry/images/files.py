"""Reads pictures as people have them."""

from __future__ import annotations

import io
import struct
import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from nnferry.errors import ArgumentError
from nnferry.images.levels import as_sixteen_bits, real_range
from nnferry.images.preprocessing import range_text
from nnferry.ir import Array
from nnferry.options import PathLike
from nnferry.support.records import frozen

PictureSource: TypeAlias = PathLike | Image.Image

MAX_PIXELS = 100_000_000
FORMATS = {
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
_READ_ONLY = (".heic", ".heif", ".hif")
_HOLD_FRAMES = ("GIF", "WEBP", "PNG", "TIFF")
_TIFF_BITS, _TIFF_SAMPLE_FORMAT, _TIFF_UNSIGNED = 258, 339, 1
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


@frozen
class Picture:
    """An upright picture."""

    pixels: Array  # [height, width, 1 or 3], uint8 or uint16
    alpha: Image.Image | None = None
    profile: bytes | None = None  # the ICC profile of RGB pixels
    duration: float | None = None  # of an animation's frame, in milliseconds
    loop: int | None = None  # how often the animation repeats: 0 without end, and None not at all
    frames: int = 1  # in its file
    notices: tuple[str, ...] = ()  # what was assumed in reading it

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
        timing = {"duration": self.duration, "loop": self.loop}
        image.info.update({key: value for key, value in timing.items() if value is not None})
        return image


def is_picture_file(path: Path) -> bool:
    return is_writable(path) or path.suffix.lower() in _READ_ONLY


def is_writable(path: Path) -> bool:
    return path.suffix.lower() in FORMATS


def holds_frames(path: Path) -> bool:
    return FORMATS.get(path.suffix.lower()) in _HOLD_FRAMES


def read_picture(source: PictureSource) -> Picture:
    """Of an animation or of several pages, the first."""
    with closing(read_frames(source)) as frames:
        return next(frames)


def read_frames(source: PictureSource) -> Generator[Picture, None, None]:
    if isinstance(source, Image.Image):
        position = source.tell()
        try:
            yield from _frames(source, "the picture")
        finally:
            source.seek(position)
        return
    with ExitStack() as stack:
        with _reading(source):
            file = stack.enter_context(open(source, "rb"))
            image = _opened(file, source)
        yield from [image] if isinstance(image, Picture) else _frames(stack.enter_context(image), source)


def _opened(file: io.BufferedReader, source: PathLike) -> Image.Image | Picture:
    head = file.peek(12)[:12]
    if head[4:8] == b"ftyp" and head[8:] in _HEIC_BRANDS:
        with _needing("heic", f"{source} is HEIC"):
            import pillow_heif
        pillow_heif.register_heif_opener()
        try:
            return Image.open(file, formats=["HEIF"])
        except UnidentifiedImageError as error:
            raise ValueError("it is damaged or cut short") from error
    try:
        return Image.open(file, formats=sorted(set(FORMATS.values())))
    except UnidentifiedImageError:
        if head[:4] not in (b"II*\0", b"MM\0*"):
            raise
    with _needing("tiff", f"{source} is a damaged TIFF, or one with colours of 32 bits"):
        from nnferry.images.wide_tiff import read_wide_tiff
    values, alpha, pages = read_wide_tiff(source, MAX_PIXELS)
    return replace(_by_real_range(values, str(source)), alpha=alpha, frames=pages)


@contextmanager
def _needing(extra: str, problem: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ArgumentError(f"{problem}, which needs an extra", f'pip install "nnferry[{extra}]"') from error


def _frames(image: Image.Image, name: PathLike) -> Iterator[Picture]:
    """The further pictures in a phone's JPEG or HEIC are previews and maps of depth, and no frames."""
    with _reading(name):
        count = getattr(image, "n_frames", 1) if image.format in _HOLD_FRAMES else 1
    for number in range(count):
        with _reading(name):
            if count > 1:
                image.seek(number)
            picture = _decoded(image, str(name))
        timing = [image.info.get(key) if count > 1 else None for key in ("duration", "loop")]
        yield replace(picture, duration=timing[0], loop=timing[1], frames=count)


@contextmanager
def _reading(source: PathLike) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow's, of large pictures and odd metadata
            yield
    except Image.DecompressionBombError as error:
        raise _too_large(f"{source} is too large") from error
    except UnidentifiedImageError as error:
        kinds = ", ".join(sorted({*FORMATS.values(), "HEIC"}))
        raise ArgumentError(f"{source} is no picture", f"pictures may be {kinds}; arrays, .npy or .npz") from error
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, RuntimeError, struct.error) as error:
        raise ArgumentError(f"cannot read {source}: {getattr(error, 'strerror', None) or error}") from error


def _too_large(problem: str) -> ArgumentError:
    return ArgumentError(f"{problem}: the limit is {MAX_PIXELS // 10**6} megapixels")


def _decoded(image: Image.Image, name: str) -> Picture:
    if image.width * image.height > MAX_PIXELS:  # known from the header, before anything is decoded
        raise _too_large(f"{name} is {image.width}x{image.height}")
    if not image.width * image.height:
        raise ArgumentError(f"{name} is empty")
    tags = getattr(image, "tag_v2", {})
    is_unsigned = tags.get(_TIFF_BITS) == (32,) and tags.get(_TIFF_SAMPLE_FORMAT, (1,))[0] == _TIFF_UNSIGNED
    has_open_range = image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM"))
    profile, image = image.info.get("icc_profile"), ImageOps.exif_transpose(image)
    if has_open_range:
        values = np.asarray(image)[..., None]
        return _by_real_range(values.view(np.uint32) if is_unsigned else values, name)
    if image.mode.startswith("I"):
        # Pillow's own conversion would clip these at 255.
        levels = np.asarray(image)
        key = image.info.get("transparency")
        alpha = None if key is None else Image.fromarray(levels != key).convert("L")
        return Picture(levels.clip(0, 65535).astype(np.uint16)[..., None], alpha)
    is_grey = Image.getmodebase(image.mode) == "L"
    if image.mode == "CMYK":
        image, profile = _from_cmyk(image, profile), None
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if is_grey else "RGBA")
        alpha = image.getchannel("A")
    pixels = np.asarray(image.convert("L" if is_grey else "RGB"))
    return Picture(pixels.reshape(image.height, image.width, -1), alpha, None if is_grey else profile)


def _by_real_range(values: Array, name: str) -> Picture:
    bounds = real_range(values)
    notice = f"{name} holds {values.dtype.name} values, which are read as {range_text(bounds)}"
    return Picture(as_sixteen_bits(values, bounds), notices=(notice,))


def _from_cmyk(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError, OSError):
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return image
