"""Keeps Python's cycle collector out of the way of large graphs."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building a graph frees no cycles, yet each collection walks all of it: a third of the time, on large ones."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collector_skipped() -> Iterator[None]:
    """For the last work of a process: freeing its graphs one object at a time would take a fifth as long again."""
    with collector_paused():
        yield
        # This makes every object an old one, which the next collections pass over.
        gc.freeze()
        gc.unfreeze()
    atexit.register(gc.freeze)
