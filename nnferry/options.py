"""What the user can ask of an import and of an export."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal, TypeAlias, get_args

from nnferry.errors import ArgumentError
from nnferry.support.records import frozen

PathLike: TypeAlias = str | os.PathLike[str]
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]  # by input; text names a free size
IoLayout: TypeAlias = Literal["keep", "nhwc", "nchw"]
IoType: TypeAlias = Literal["float32", "int8", "uint8"]
Progress: TypeAlias = Callable[[str, int, int], object]  # gets a stage, the steps done, and their total or 0
IO_LAYOUTS, IO_TYPES = get_args(IoLayout), get_args(IoType)


def no_progress(stage: str, done: int, total: int) -> None:
    """For a caller that shows none."""


@frozen
class ImportOptions:
    """The keyword arguments of `nnferry.load`."""

    shapes: Shapes = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)  # sizes for named free dimensions
    inputs: Sequence[str] = ()  # inner tensors to start from
    outputs: Sequence[str] = ()  # inner tensors to end at
    signature: str | None = None  # which of a TFLite model's signatures
    weights: PathLike | None = None  # an OpenVINO .bin that is not beside its .xml
    operators: PathLike | Sequence[PathLike] = ()  # files of ONNX functions that define custom operators

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs"):
            names = getattr(self, name)  # as a tuple, so that equal options compare equal
            object.__setattr__(self, name, (names,) if isinstance(names, str) else tuple(names))
        object.__setattr__(self, "operators", self.operator_files)

    @property
    def operator_files(self) -> tuple[PathLike, ...]:
        return (self.operators,) if isinstance(self.operators, str | os.PathLike) else tuple(self.operators)


@frozen
class ExportOptions:
    """The keyword arguments of `nnferry.save`."""

    target: PathLike | None = None  # a back end's name or file, if narrower than the format
    opset: int | None = None
    fp16: bool = False
    io_layout: IoLayout = "keep"
    io_type: IoType | None = None
    dequantize: bool = False
    skip_passes: Sequence[str] = ()  # optional passes and rules to leave out
    dump_passes: PathLike | None = None  # a folder for the IR after each pass
    stateful: bool = False  # keep a decoder's cache inside the model
    dynamic_kernels: bool | None = None  # round the inputs of quantized products to int8; None: where the source does

    def __post_init__(self) -> None:
        if isinstance(self.skip_passes, str):
            object.__setattr__(self, "skip_passes", (self.skip_passes,))
        if self.io_layout not in IO_LAYOUTS:
            raise ArgumentError(f"there is no io_layout {self.io_layout!r}", f"choose one of {', '.join(IO_LAYOUTS)}")
        if self.io_type not in (None, *IO_TYPES):
            raise ArgumentError(f"there is no io_type {self.io_type!r}", f"choose one of {', '.join(IO_TYPES)}")


def flags(options: ImportOptions | ExportOptions) -> list[tuple[str, ...]]:
    """The flags that give these options on a command line, each with its argument."""
    found: list[tuple[str, ...]] = []
    for name, value in vars(options).items():
        flag = "--" + {"shapes": "shape", "dims": "dim", "skip_passes": "skip-pass"}.get(name, name.replace("_", "-"))
        if value == getattr(type(options), name, None):  # the default
            continue
        if isinstance(value, bool):
            found.append((flag if value else flag.replace("--", "--no-"),))
        elif value:
            found += [(flag, text) for text in _arguments(name, value)]
    return found


def _arguments(name: str, value: Any) -> list[str]:
    def text(item: object) -> str:
        return ",".join(map(str, item)) if isinstance(item, Sequence) and not isinstance(item, str) else str(item)

    if isinstance(value, Mapping):
        return [f"{key}={text(item)}" for key, item in value.items()]
    return list(map(str, value)) if name in ("skip_passes", "operators") else [text(value)]
