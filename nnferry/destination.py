"""Writes files so that a failure leaves the destination as it was."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnferry.errors import ArgumentError


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields a path of the same name in a scratch folder, whose files all move beside `destination` on success."""
    try:
        with tempfile.TemporaryDirectory(prefix=".nnferry-", dir=destination.parent) as folder:
            yield Path(folder, destination.name)
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == destination.name):
                os.replace(file, destination.with_name(file.name))
    except OSError as error:
        raise ArgumentError(f"cannot write {destination}: {error.strerror}") from error
