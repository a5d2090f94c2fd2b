"""Spreads slow, independent reports over the processor's cores."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

# Most models are done before further processes would pay.
PATIENCE_SECONDS = 0.5
_MAX_WORKERS = 4

Result = TypeVar("Result")

_inherited: list[Callable[[int], object]] = []


def in_order(make: Callable[[int], Result], count: int) -> list[Result]:
    """`make(0)`, `make(1)`... What a worker does not deliver, as when it is killed, is made in this process."""
    start = time.perf_counter()
    done: dict[int, Result] = {}
    while len(done) < count and time.perf_counter() - start < PATIENCE_SECONDS:
        index = len(done)
        done[index] = make(index)
    # The delegates come last and take longest, so they are started first.
    left = range(len(done), count)[::-1]
    # Workers are forked, since a model cannot be pickled, and that is safe on Linux only.
    workers = min(len(os.sched_getaffinity(0)), len(left), _MAX_WORKERS) if sys.platform == "linux" else 1
    if workers > 1:
        # A sandbox may have no semaphores, spare processes or temporary folder.
        with suppress(OSError, NotImplementedError, BrokenExecutor):
            done.update(_from_workers(make, left, workers))
    return [done[index] if index in done else make(index) for index in range(count)]


def _from_workers(make: Callable[[int], Result], indices: Sequence[int], workers: int) -> dict[int, Result]:
    # Results come back in files: the executor waits forever for the rest of a long message whose sender was killed.
    with tempfile.TemporaryDirectory(prefix="nnferry-") as folder, _executor(make, workers) as executor:
        futures = {index: executor.submit(_make, index, Path(folder, str(index))) for index in indices}
        return {
            index: pickle.loads(future.result().read_bytes())
            for index, future in futures.items()
            if future.exception() is None
        }


@contextmanager
def _executor(make: Callable[[int], object], workers: int) -> Iterator[ProcessPoolExecutor]:
    """Its workers end at once when the pipe closes: on leaving this block, or when this process is killed."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (make, reader, writer))
    with executor, reader, writer:
        yield executor


def _adopt(make: Callable[[int], object], reader: Connection, writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    writer.close()
    threading.Thread(target=_exit_when_closed, args=[reader], daemon=True).start()
    _inherited.append(make)


def _exit_when_closed(reader: Connection) -> None:
    reader.poll(None)
    os._exit(0)


def _make(index: int, path: Path) -> Path:
    path.write_bytes(pickle.dumps(_inherited[0](index)))
    return path
