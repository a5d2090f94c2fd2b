"""Window geometry for sizes that are known, as they are at run time."""

from __future__ import annotations

import functools
from typing import cast

from nnferry.ir import ops


@functools.lru_cache(maxsize=1024)
def floored(window: ops.Window, sizes: tuple[int, ...]) -> ops.Window:
    return cast(ops.Window, window.floored(sizes))


@functools.lru_cache(maxsize=1024)
def output_sizes(window: ops.Window, sizes: tuple[int, ...]) -> tuple[int, ...]:
    return cast(tuple[int, ...], window.output_sizes(sizes))
