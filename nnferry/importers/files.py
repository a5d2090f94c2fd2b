"""Read-only access to the bytes of a model's files, without loading them."""

from __future__ import annotations

import mmap
import re
import stat
from pathlib import Path

from nnferry.errors import ArgumentError, InvalidModelError

# Smaller files are read whole, so that a loaded model outlives a change to its file.
_MAX_COPIED = 1 << 20
_HEAD = 1 << 16

# What a file is, and what to do about it.
Diagnosis = tuple[str, str]
DOWNLOAD = "download or copy it again"
# What a failed download leaves in the place of any file.
PLACEHOLDERS: dict[bytes, Diagnosis] = {
    rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)": (
        "a Git LFS pointer",
        "fetch the file itself with `git lfs install && git lfs pull`",
    ),
    rb"[./]*(\.git)?/annex/objects/": ("a git-annex pointer", "fetch the file itself with `git annex get`"),
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.{0,2000}?-->\s*)?<(!doctype\s+html|html|head|body)\b": (
        "an HTML page",
        "download the raw file, not the page that shows it or asks to sign in",
    ),
}


def map_file(path: Path) -> bytes | mmap.mmap:
    try:
        with path.open("rb") as file:
            if path.stat().st_size <= _MAX_COPIED:
                return file.read(_MAX_COPIED)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from error


def read_head(path: Path) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ArgumentError(f"cannot read {path}: it is no ordinary file", "save the model to a file first")
        with path.open("rb") as file:
            return file.read(_HEAD)
    except FileNotFoundError as error:
        if path.is_symlink():
            problem = f"it links to {path.readlink()}, which is missing"
            raise ArgumentError(f"cannot read {path}: {problem}", DOWNLOAD) from error
        raise ArgumentError(f"cannot read {path}: there is no such file", "check the path") from error
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from error


def look_up(patterns: dict[bytes, Diagnosis], head: bytes) -> Diagnosis | None:
    return next((found for pattern, found in patterns.items() if re.match(pattern, head)), None)


def refuse_placeholder(path: Path) -> None:
    """Raise if a file of weights is what a failed download leaves."""
    if found := look_up(PLACEHOLDERS, read_head(path)):
        raise InvalidModelError(f"{path.name} is {found[0]}", found[1])


def external_file(model: Path, location: str) -> Path:
    """The file that `location` names. A Hugging Face cache links both it and the model into one other folder."""
    relative = Path(location.replace("\\", "/"))
    outside = InvalidModelError(
        f'the external data "{location}" lies outside the folder of the model', "copy it beside the model"
    )
    if relative.anchor or ".." in relative.parts:
        raise outside
    folders = [model.parent, model.resolve().parent]
    try:
        found = next((folder / relative for folder in folders if (folder / relative).is_file()), None)
    except OSError:
        found = None
    if found is None:
        raise InvalidModelError(f'the external data file "{location}" is missing', f"put it in {model.parent}")
    if not any(found.resolve().is_relative_to(folder.resolve()) for folder in folders):
        raise outside
    refuse_placeholder(found)
    return found
