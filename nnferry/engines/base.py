"""What every runtime adapter offers."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nnferry.errors import Error

Array: TypeAlias = NDArray[Any]
_MAX_MESSAGE = 400


class EngineError(Error):
    """A runtime refuses a file, or fails on an input."""


class EngineUnavailable(EngineError):
    """A runtime cannot answer, through no fault of the model: it is not installed, or lacks time or memory."""


@dataclass(frozen=True)
class RuntimePort:
    """An input or output as the runtime sees it. None is a free size, or for `shape` an unknown rank."""

    names: tuple[str, ...]
    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class RuntimeOptions:
    plain: bool = False  # without the runtime's own fusions, delegates and integer shortcuts
    threads: int | None = None  # None leaves the choice to the runtime
    signature: str | None = None  # which of a TFLite model's signatures; by default its first subgraph
    weights: Path | None = None  # an OpenVINO .bin that is not beside its .xml
    browser: Path | None = None  # the program that runs WebNN
    exposed: tuple[str, ...] = ()  # inner tensors to give after the outputs; those that the file lacks are left out


class Runtime(abc.ABC):
    """One open model file. State that the file holds lasts from one `run` to the next."""

    title: str
    inputs: list[RuntimePort]
    outputs: list[RuntimePort]

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        self.path = path
        with self._reporting("open"):
            self._open(options)

    def run(self, values: Sequence[Array]) -> list[Array]:
        """One array for each of `outputs`, given one for each of `inputs`."""
        if len(values) != len(self.inputs):
            raise EngineError(f"{self.title} finds {len(self.inputs)} inputs in {self.path.name}, not {len(values)}")
        with self._reporting("run"):
            return self._run([np.array(value, order="C") for value in values])

    @abc.abstractmethod
    def reset(self) -> None:
        """Put the state back to what it was before the first run."""

    def close(self) -> None:  # noqa: B027
        """Release what garbage collection would not."""

    @abc.abstractmethod
    def _open(self, options: RuntimeOptions) -> None: ...

    @abc.abstractmethod
    def _run(self, values: list[Array]) -> list[Array]: ...

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:  # the runtimes' exceptions have no other common base
            lines = [line for line in str(error).splitlines() if not line.startswith("Exception from src/")]
            cause = " ".join(" ".join(lines).split())[:_MAX_MESSAGE] or type(error).__name__
            raise EngineError(f"{self.title} cannot {action} {self.path.name}: {cause}") from error
