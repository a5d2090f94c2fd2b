"""What the engines share that hand a file to another program's runtime."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nnferry.engines.base import Engine, EngineError, EngineOptions, EngineUnavailable
from nnferry.errors import Error

Array: TypeAlias = NDArray[Any]  # the IR's would make each child process load the IR
_MAX_MESSAGE = 400


class FileEngine(Engine):
    """Whatever the runtime raises becomes an EngineError."""

    def __init__(self, path: Path, options: EngineOptions) -> None:
        self.path, self._avoids_copies = path, options.avoids_copies
        with self._reporting("open"):
            self._open(options)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        if len(arrays) != len(self.inputs):
            raise EngineError(f"{self.title} finds {len(self.inputs)} inputs in {self.path.name}, not {len(arrays)}")
        with self._reporting("run"):
            return self._run([np.array(x, order="C", copy=None if self._avoids_copies else True) for x in arrays])

    @abc.abstractmethod
    def _open(self, options: EngineOptions) -> None: ...

    @abc.abstractmethod
    def _run(self, values: list[Array]) -> list[Array]: ...

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except ImportError as error:
            raise EngineUnavailable(f"{self.title} does not load: {error}") from error
        except Exception as error:  # the runtimes' exceptions have no other common base
            text = str(error).replace(str(self.path), self.path.name)  # its folder may be a temporary one
            lines = [line for line in text.splitlines() if not line.startswith("Exception from src/")]
            cause = " ".join(" ".join(lines).split())[:_MAX_MESSAGE] or type(error).__name__
            raise EngineError(f"{self.title} cannot {action} {self.path.name}: {cause}") from error
