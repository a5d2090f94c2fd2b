"""Spreads the bands of one kernel over the cores. NumPy releases the interpreter lock while it computes."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

# In multiply-adds. Less work is done before another thread has woken.
_MIN_SHARED_WORK = 2**24

_count: ContextVar[int] = ContextVar("threads", default=1)


def available() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worth(multiply_adds: int) -> int:
    """Among how many threads to share so much work."""
    return _count.get() if multiply_adds >= _MIN_SHARED_WORK else 1


@contextmanager
def using(threads: int) -> Iterator[None]:
    """Let kernels use so many threads. BLAS gets one, as its own threads would compete with ours."""
    token = _count.set(threads)
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _count.reset(token)


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process, as a forked child inherits no threads."""
    return ThreadPoolExecutor(workers, "nnferry")


def for_each(work: Callable[[T], object], items: Sequence[T]) -> None:
    """Call `work` on every item, in any order."""
    helpers = min(_count.get(), len(items)) - 1
    pending = iter(items)

    def drain() -> None:
        for item in pending:
            work(item)

    if helpers < 1:
        return drain()
    pool = _pool(_count.get() - 1, os.getpid())
    futures = [pool.submit(np.errstate(all="ignore")(drain)) for _ in range(helpers)]
    try:
        drain()
    finally:
        wait(futures)
    for future in futures:
        future.result()
