"""`nnferry.load` and `nnferry.save`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from nnferry.api.resizing import read_at_size
from nnferry.api.writing import write_or_advise
from nnferry.errors import ArgumentError, ConversionWarning
from nnferry.formats.destination import staged
from nnferry.ir import Model
from nnferry.options import ExportOptions, ImportOptions, IoLayout, IoType, PathLike, Shapes


def load(
    path: PathLike,
    *,
    shapes: Shapes | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | None = None,
    weights: PathLike | None = None,
    operators: PathLike | Sequence[PathLike] = (),
) -> Model:
    """Read a model in any format, which comes from the content.

    `shapes` and `dims` fix sizes, by input and by the name of a free dimension. `inputs` and `outputs` cut the model at
    inner tensors. `signature` chooses one of a TFLite model's, and `weights` is an OpenVINO .bin that lies elsewhere.
    `operators` are files of ONNX functions that define custom operators.
    """
    return read_at_size(
        Path(path), ImportOptions(shapes or {}, dims or {}, inputs, outputs, signature, weights, operators)
    )


def save(
    model: Model,
    path: PathLike,
    *,
    target: PathLike | None = None,
    opset: int | None = None,
    fp16: bool = False,
    io_layout: IoLayout = "keep",
    io_type: IoType | None = None,
    dequantize: bool = False,
    dynamic_kernels: bool | None = None,
    skip_passes: Sequence[str] = (),
    dump_passes: PathLike | None = None,
    stateful: bool = False,
) -> None:
    """Write a model, unverified, in the format that the suffix names.

    The keywords are the options of `nnferry convert`. What it prints as a note or a warning is a ConversionWarning.
    """
    check_model(model)
    options = ExportOptions(
        target, opset, fp16, io_layout, io_type, dequantize, skip_passes, dump_passes, stateful, dynamic_kernels
    )
    definitions = model.import_options.operator_files if model.import_options else ()
    with staged(Path(path), [*model.files, *map(Path, definitions)]) as stage:
        written = write_or_advise(model, stage, options)
        for message in (*written.notices, *written.warnings):
            warnings.warn(message, ConversionWarning, stacklevel=2)


def check_model(model: object) -> None:
    """Refuse the usual slip of giving a path where `load`'s result belongs."""
    if not isinstance(model, Model):
        raise ArgumentError(f"a model is needed, not {type(model).__name__}", "read the file with nnferry.load")
