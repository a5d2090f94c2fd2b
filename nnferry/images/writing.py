"""Writes pictures and animations."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from nnferry.errors import ArgumentError
from nnferry.formats.destination import check_destination, staged
from nnferry.images.files import FORMATS, is_writable

_KEEP_ALPHA = ("PNG", "WEBP", "TIFF", "GIF")
_SETTINGS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"quality": 95}, "PNG": {"compress_level": 3}}


def check_picture_path(path: Path, sources: Sequence[Path] = ()) -> None:
    """Fail before the work, where writing would fail after it."""
    if not is_writable(path):
        raise ArgumentError(f"cannot write a picture to {path}", f"end the name with one of {', '.join(FORMATS)}")
    check_destination(path, sources)


def write_picture(image: Image.Image, path: Path, later_frames: Sequence[Image.Image] = ()) -> list[str]:
    """Write in the format that the suffix names, which must hold the frames. Returns what the user should know."""
    check_picture_path(path)
    format, frames, notices = FORMATS[path.suffix.lower()], [image, *later_frames], []
    has_alpha = any(frame.mode.endswith("A") for frame in frames)
    if has_alpha and format not in _KEEP_ALPHA:
        frames = [frame.convert(frame.mode.removesuffix("A")) for frame in frames]
        notices.append(f"{path} cannot hold the picture's transparency; a .png file can")
    elif has_alpha and format == "GIF":
        frames = [_clear_or_opaque(frame) for frame in frames]
    first, *others = frames
    settings = {"icc_profile": first.info.get("icc_profile"), **_SETTINGS.get(format, {})}
    if others:
        settings |= {"save_all": True, "append_images": others}
    if others and format != "TIFF":
        if any(frame.size != first.size for frame in others):
            raise ArgumentError(f"cannot write {path}: the pages differ in size", "a .tif file can hold them")
        settings["duration"] = [round(frame.info.get("duration", 100)) for frame in frames]
        # A GIF plays once without this setting, and the others with a count of 1.
        settings |= {"loop": first.info.get("loop", 1)} if "loop" in first.info or format != "GIF" else {}
        settings |= {"disposal": 2} if format == "GIF" and has_alpha else {}
    with staged(path) as stage:
        try:
            first.save(stage, format, **settings)
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error
    return notices


def _clear_or_opaque(frame: Image.Image) -> Image.Image:
    """A GIF has nothing between."""
    frame = frame.convert("RGBA")
    frame.putalpha(frame.getchannel("A").point(lambda alpha: 255 * (alpha > 127)))
    return frame
