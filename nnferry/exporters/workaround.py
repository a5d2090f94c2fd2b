"""Marks the functions that keep a model away from a fault of a runtime, and records the fault as data."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, ParamSpec, TypeVar

from nnferry.support.records import frozen

P = ParamSpec("P")
R = TypeVar("R")


@frozen
class Affected:
    runtime: str
    versions: tuple[str, ...]  # those seen to have the fault; none, if no model is known that still shows it
    processor: str | None = None  # what the processor must have for the fault to show
    fixed_in: str | None = None  # the first version seen without it


@dataclass(eq=False)
class Workaround(Generic[P, R]):
    """`function` gives None or False where the fault is out of reach. Its test makes it do so everywhere."""

    affected: Affected
    fault: str
    function: Callable[P, R]

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R | None:
        return self.function(*args, **kwargs)


def workaround(affected: Affected, fault: str) -> Callable[[Callable[P, R]], Workaround[P, R]]:
    """A decorator. `fault` is one sentence on what the runtime does wrong."""
    return lambda function: Workaround(affected, fault, function)
