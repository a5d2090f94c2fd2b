"""The one interface to anything that runs a model. It loads no NumPy, so that `--help` can list the engines."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from nnferry.errors import Error
from nnferry.options import ImportOptions
from nnferry.support.records import frozen

if TYPE_CHECKING:
    import numpy as np

    from nnferry.executor.scheduler import Observer
    from nnferry.ir import Array

P = ParamSpec("P")
T = TypeVar("T")


class EngineError(Error):
    """An engine refuses a model, or fails on an input."""


class EngineUnavailable(EngineError):
    """An engine cannot answer, through no fault of the model: it is not installed, or lacks time or memory."""


@frozen
class TensorInfo:
    """An input or output as the engine sees it. None is a free size, or for `shape` an unknown one."""

    names: tuple[str, ...]
    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any]
    default: Array | None = field(default=None, compare=False)  # of a state that the file gives a first value


@frozen
class EngineOptions:
    plain: bool = False  # without the engine's own fusions, delegates and integer shortcuts
    falls_back: bool = True  # a GPU may leave to the CPU what it does not take
    threads: int | None = None  # None leaves the choice to the engine
    exposed: tuple[str, ...] = ()  # inner tensors to give after the outputs; those that the model lacks are left out
    cut: tuple[TensorInfo, ...] = ()  # exposed tensors whose users read a further input instead, see `fed_name`
    has_state: bool = False  # so in ONNX, the inputs that have a default are states, and are among the inputs
    signature: str | None = None  # which of a TFLite file's signatures; by default its first subgraph
    weights: Path | None = None  # an OpenVINO .bin that is not beside its .xml
    browser: Path | None = None  # the program that runs WebNN
    import_options: ImportOptions = field(default_factory=ImportOptions)  # NumPy: how to read a file
    keeps_weights: bool = False  # NumPy: load them once, and not for their node in each run
    avoids_copies: bool = False  # all sizes are fixed, so the runtime may work in the arrays themselves
    observer: Observer | None = None  # NumPy: sees each tensor as it is computed


def fed_name(name: str) -> str:
    """The name of the input that stands for a tensor after a cut."""
    return f"{name}/fed"


class Engine(abc.ABC):
    """One open model. State that it holds lasts from one `run` to the next."""

    title: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]

    @abc.abstractmethod
    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """One array for each of `outputs`, given one for each of `inputs`."""

    def reset(self) -> None:  # noqa: B027
        """Put the state back to what it was before the first run."""

    def close(self) -> None:  # noqa: B027
        """Release what garbage collection would not."""

    def apply(self, function: Callable[Concatenate[Engine, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` on this engine in the process that has it, so that only the result is copied."""
        return function(self, *args, **kwargs)
