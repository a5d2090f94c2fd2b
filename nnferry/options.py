"""What the user can ask of an import and of an export."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class ImportOptions:
    """The keyword arguments of `nnferry.load`."""

    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)  # by input; text names a free size
    dims: Mapping[str, int] = field(default_factory=dict)  # sizes for named free dimensions
    inputs: Sequence[str] = ()  # inner tensors to start from
    outputs: Sequence[str] = ()  # inner tensors to end at
    signature: str | None = None  # which of a TFLite model's signatures
    weights: PathLike | None = None  # an OpenVINO .bin that is not beside its .xml


@dataclass(frozen=True)
class ExportOptions:
    """The keyword arguments of `nnferry.save`."""

    target: str | None = None  # a back end's name or file, if narrower than the format
    opset: int | None = None
    fp16: bool = False
    io_layout: Literal["keep", "nhwc", "nchw"] = "keep"
    io_type: Literal["float32", "int8", "uint8"] | None = None
    dequantize: bool = False


def take_options(kind: type[Any], options: dict[str, Any]) -> dict[str, Any]:
    """Remove from `options` those that are fields of the dataclass `kind`, and return them."""
    return {each.name: options.pop(each.name) for each in fields(kind) if each.name in options}
