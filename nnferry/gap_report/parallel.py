"""Spreads slow, independent reports over the processor's cores."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable

from nnferry.gap_report.results import TargetReport

# Most models are done before further processes would pay.
PATIENCE_SECONDS = 0.5
_MAX_WORKERS = 4

_inherited: list[Callable[[int], TargetReport]] = []


def in_order(make: Callable[[int], TargetReport], count: int) -> list[TargetReport]:
    """`make(0)`, `make(1)`... Workers are forked, since a model cannot be pickled, and that is safe on Linux only."""
    start = time.perf_counter()
    done: list[TargetReport] = []
    while len(done) < count and time.perf_counter() - start < PATIENCE_SECONDS:
        done.append(make(len(done)))
    left = range(len(done), count)
    workers = min(len(os.sched_getaffinity(0)), len(left), _MAX_WORKERS) if sys.platform == "linux" else 1
    if workers < 2:
        return [*done, *map(make, left)]
    try:
        pool = multiprocessing.get_context("fork").Pool(workers, _adopt, [make])
    except OSError:  # a sandbox may have no semaphores or spare processes
        return [*done, *map(make, left)]
    with pool:
        # The delegates come last and take longest, so they are started first.
        return [*done, *reversed(pool.map(_make, left[::-1], chunksize=1))]


def _adopt(make: Callable[[int], TargetReport]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _inherited.append(make)


def _make(index: int) -> TargetReport:
    return _inherited[0](index)
