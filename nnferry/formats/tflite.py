"""Facts about the TFLite format that its importer and its exporter share."""

from __future__ import annotations

import functools
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nnferry.ir import DType

IDENTIFIER = b"TFL3"

# The schema's TensorType codes.
TYPE_CODES = {
    DType.FLOAT32: 0,
    DType.FLOAT16: 1,
    DType.INT32: 2,
    DType.UINT8: 3,
    DType.INT64: 4,
    DType.BOOL: 6,
    DType.INT16: 7,
    DType.INT8: 9,
    DType.FLOAT64: 10,
    DType.UINT64: 12,
    DType.UINT32: 15,
    DType.UINT16: 16,
    DType.INT4: 17,
    DType.BFLOAT16: 18,
    DType.INT2: 19,
}

# The metadata entry that holds `Model.properties`, as a JSON object.
PROPERTIES_ENTRY = "properties"
# The entry of the TFLite Support library, which describes the inputs and outputs.
SUPPORT_ENTRY = "TFLITE_METADATA"
# Entries that describe how the file itself is laid out, and would be false in a copy.
LAYOUT_ENTRIES = frozenset(
    {
        "min_runtime_version",
        "buffer_location",
        "CONVERSION_METADATA",
        "OfflineMemoryAllocation",
        "model_control_dependencies",
        "keep_stablehlo_constant",
    }
)


@dataclass(frozen=True)
class Metadata:
    """An attachment: the model's metadata entries, by name."""

    entries: dict[str, bytes]


@dataclass(frozen=True)
class AppendedFiles:
    """An attachment: the members of the zip archive after the flatbuffer, such as label lists."""

    files: dict[str, bytes]


@dataclass(frozen=True)
class CustomOperator:
    """The payload of an Opaque node that can be written back as it was read."""

    code: str
    options: bytes = b""
    version: int = 1


BLOCKWISE = "BlockwiseQuantization"
BLOCKWISE_CODE = 2  # in the union QuantizationDetails


def _blockwise_schema() -> Any:
    """A table that is newer than the `tflite` package, in the form of its generated modules."""

    def adder(slot: int) -> Any:
        return lambda builder, value: builder.PrependInt32Slot(slot, value, 0)

    fields = {f"{BLOCKWISE}Add{name}": adder(slot) for slot, name in enumerate(("Scales", "ZeroPoints", "BlockSize"))}
    return SimpleNamespace(**fields, **{BLOCKWISE: object})


@functools.cache
def schema(name: str) -> Any:
    """One generated module of the `tflite` package, without the 180 others that its `__init__` imports."""
    if name == BLOCKWISE:
        return _blockwise_schema()
    package = importlib.util.find_spec("tflite")
    assert package is not None and package.origin is not None
    spec = importlib.util.spec_from_file_location(f"tflite.{name}", Path(package.origin).with_name(f"{name}.py"))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def enum_value(enum: str, member: str) -> int:
    return int(getattr(getattr(schema(enum), enum), member))
