"""What the user can ask of an import and of an export."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

from nnferry.errors import ArgumentError

PathLike: TypeAlias = str | os.PathLike[str]
IO_LAYOUTS = ("keep", "nhwc", "nchw")
IO_TYPES = ("float32", "int8", "uint8")


@dataclass(frozen=True)
class ImportOptions:
    """The keyword arguments of `nnferry.load`."""

    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)  # by input; text names a free size
    dims: Mapping[str, int] = field(default_factory=dict)  # sizes for named free dimensions
    inputs: Sequence[str] = ()  # inner tensors to start from
    outputs: Sequence[str] = ()  # inner tensors to end at
    signature: str | None = None  # which of a TFLite model's signatures
    weights: PathLike | None = None  # an OpenVINO .bin that is not beside its .xml

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs"):
            if isinstance(names := getattr(self, name), str):  # one name, and not a sequence of letters
                object.__setattr__(self, name, (names,))


@dataclass(frozen=True)
class ExportOptions:
    """The keyword arguments of `nnferry.save`."""

    target: str | None = None  # a back end's name or file, if narrower than the format
    opset: int | None = None
    fp16: bool = False
    io_layout: Literal["keep", "nhwc", "nchw"] = "keep"
    io_type: Literal["float32", "int8", "uint8"] | None = None
    dequantize: bool = False

    def __post_init__(self) -> None:
        if self.io_layout not in IO_LAYOUTS:
            raise ArgumentError(f"there is no io_layout {self.io_layout!r}", f"choose one of {', '.join(IO_LAYOUTS)}")
        if self.io_type not in (None, *IO_TYPES):
            raise ArgumentError(f"there is no io_type {self.io_type!r}", f"choose one of {', '.join(IO_TYPES)}")


def take_options(kind: type[Any], options: dict[str, Any]) -> dict[str, Any]:
    """Remove from `options` those that are fields of the dataclass `kind`, and return them."""
    return {each.name: options.pop(each.name) for each in fields(kind) if each.name in options}
