"""Read-only access to a file's bytes, without loading them."""

from __future__ import annotations

import mmap
from pathlib import Path

from nnferry.errors import ArgumentError

# Smaller files are read whole, so that a loaded model outlives a change to its file.
_MAX_COPIED = 1 << 20


def map_file(path: Path) -> bytes | mmap.mmap:
    try:
        with path.open("rb") as file:
            if path.stat().st_size <= _MAX_COPIED:
                return file.read(_MAX_COPIED)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from error
