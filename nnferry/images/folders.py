"""The pictures under a folder, and where their results go."""

from __future__ import annotations

import os
from pathlib import Path

from nnferry.errors import ArgumentError
from nnferry.images.files import is_picture_file, is_writable


def folder_jobs(folder: Path, output: Path) -> tuple[dict[Path, Path], list[Path]]:
    """The destination of each picture in the folder and its subfolders, and all else that is there."""
    if is_picture_file(output) and not output.is_dir():
        raise ArgumentError(f"{folder} is a folder, so the output must be one too, and not {output}")
    pictures, skipped = _contents(folder, output)
    if not pictures:
        raise ArgumentError(f"there are no pictures in {folder}")
    names = {path.relative_to(folder).as_posix().casefold() for path in pictures}
    jobs = {}
    for path in pictures:
        name = path.relative_to(folder)
        if not is_writable(name):
            is_taken = name.with_suffix(".jpg").as_posix().casefold() in names
            name = name.with_name(f"{name.name if is_taken else name.stem}.jpg")
            names.add(name.as_posix().casefold())
        jobs[path] = output / name
    sources = set(map(os.path.realpath, pictures))
    if _is_same(output, folder) or not sources.isdisjoint(map(os.path.realpath, jobs.values())):
        raise ArgumentError(f"the pictures in {folder} would be overwritten", "name another folder with -o")
    return jobs, skipped


def _contents(folder: Path, output: Path) -> tuple[list[Path], list[Path]]:
    """A link to a folder is skipped, since it may lead in a circle, and so are the results of an earlier run."""
    pictures, skipped = [], []
    for path in sorted(folder.iterdir()) if _is_readable(folder) else ():
        is_hidden = path.name.startswith(".")
        if not is_hidden and is_picture_file(path) and os.path.isfile(path):
            pictures.append(path)
        elif (
            is_hidden
            or path.is_symlink()
            or not os.path.isdir(path)
            or not _is_readable(path)
            or _is_same(path, output)
        ):
            skipped.append(path)
        else:
            found = _contents(path, output)
            pictures, skipped = pictures + found[0], skipped + found[1]
    return pictures, skipped


def _is_readable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def _is_same(first: Path, second: Path) -> bool:
    return os.path.exists(first) and os.path.exists(second) and first.samefile(second)
