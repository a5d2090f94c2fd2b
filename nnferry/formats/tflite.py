"""Facts about the TFLite format that its importer and its exporter share."""

from __future__ import annotations

import functools
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from nnferry.ir import DType, Op, ops
from nnferry.support.records import frozen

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


@frozen
class Metadata:
    """An attachment: the model's metadata entries, by name."""

    entries: dict[str, bytes]


@frozen
class AppendedFiles:
    """An attachment: the members of the zip archive after the flatbuffer, such as label lists."""

    files: dict[str, bytes]


@dataclass(frozen=True, eq=False)
class Options:
    """A built-in operator's table of options, with its fields as the file has them."""

    kind: str
    fields: dict[str, Any]


@frozen
class SourceOperator:
    """The payload of an Opaque node that can be written back as it was read."""

    code: str
    options: bytes | Options | None = b""  # bytes for a custom operator
    version: int = 1
    omitted: tuple[int, ...] = ()  # the places of the optional operands that it lacks
    dtypes: tuple[DType, ...] = ()  # of its results, which the IR does not hold where their rank is unknown

    @property
    def is_custom(self) -> bool:
        return isinstance(self.options, bytes)


def needs_flex(op: Op) -> bool:
    """Whether this is an operator of TensorFlow, which LiteRT alone does not run."""
    return isinstance(op, ops.Opaque) and op.source_op.startswith("custom::Flex")


BLOCKWISE, MULTI_AXIS = "BlockwiseQuantization", "MultiAxisQuantization"
BLOCKWISE_CODE, MULTI_AXIS_CODE = 2, 3  # in the union QuantizationDetails

# What the schema has gained since the `tflite` package. A field has its slot and type, in brackets for a vector.
_PARAMETER_TENSORS = {"Scales": (0, "Int32"), "ZeroPoints": (1, "Int32"), "BlockSize": (2, "Int32")}
_OFFSET = "UOffsetTRelative"
_NEWER_FIELDS: dict[str, dict[str, tuple[int, str]]] = {
    BLOCKWISE: _PARAMETER_TENSORS | {"BlockShape": (3, "[Int32]")},
    MULTI_AXIS: _PARAMETER_TENSORS | {"QuantizedDimensions": (3, "[Int32]")},
    "ExternalBuffer": {
        "Id": (0, "Uint32"),
        "Group": (1, "Uint32"),
        "Offset": (2, "Uint64"),
        "Length": (3, "Uint64"),
        "Packing": (4, _OFFSET),
    },
    "ExternalBufferGroup": {"Name": (0, _OFFSET)},
    "FullyConnectedOptions": {"QuantSpec": (5, "[Uint8]")},
    "Model": {"ExternalBufferGroups": (8, _OFFSET), "ExternalBuffers": (9, _OFFSET)},
    "StablehloCaseOptions": {"BranchSubgraphIndices": (0, "[Int32]")},
    "Tensor": {"ExternalBuffer": (10, "Uint32")},
}
_NEWER_MEMBERS = {
    "BuiltinOperator": {"STABLEHLO_CASE": 209},
    "BuiltinOptions2": {"StablehloCaseOptions": 23},
    "TensorType": {"INT2": 19, "UINT4": 20, "FLOAT8_E4M3FN": 21, "FLOAT8_E5M2": 22},
}


@functools.cache
def schema(name: str) -> Any:
    """One generated module of the `tflite` package, without the 180 others that its `__init__` imports."""
    package = importlib.util.find_spec("tflite")
    assert package is not None and package.origin is not None
    path = Path(package.origin).with_name(f"{name}.py")
    spec = importlib.util.spec_from_file_location(f"tflite.{name}", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    if path.exists():
        spec.loader.exec_module(module)
    else:
        setattr(module, name, type(name, (), {}))
    for member, code in _NEWER_MEMBERS.get(name, {}).items():
        setattr(getattr(module, name), member, code)
    for field, (slot, form) in _NEWER_FIELDS.get(name, {}).items():
        _add_field(module, name, field, slot, form)
    return module


def _add_field(module: ModuleType, table: str, field: str, slot: int, form: str) -> None:
    """Add the generated functions from which our reader and writer learn a field's slot and type."""
    is_vector = form.startswith("[")
    prepend = f"Prepend{_OFFSET if is_vector else form}Slot"
    setattr(module, f"{table}Add{field}", lambda builder, value: getattr(builder, prepend)(slot, value, 0))
    if is_vector:
        from flatbuffers import number_types

        flags = getattr(number_types, f"{form.strip('[]')}Flags")
        setattr(getattr(module, table), f"{field}AsNumpy", lambda self: self._tab.GetVectorAsNumpy(flags, 0))


def enum_value(enum: str, member: str) -> int:
    return int(getattr(getattr(schema(enum), enum), member))
