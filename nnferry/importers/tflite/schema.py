"""The names behind the numbers of TFLite's schema."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from nnferry.errors import InvalidModelError
from nnferry.formats.tflite import schema
from nnferry.importers.tflite.flatbuffer import Table, fields_of

T = TypeVar("T")


@functools.cache
def names_of(enum: str) -> dict[int, str]:
    return {number: name for name, number in vars(getattr(schema(enum), enum)).items() if not name.startswith("_")}


OPERATOR_NAMES = names_of("BuiltinOperator")
TYPE_NAMES = names_of("TensorType") | {19: "INT2", 20: "UINT4"}  # two are newer than the package
_ENUMS = {
    "FusedActivationFunction": "ActivationFunctionType",
    "Padding": "Padding",
    "Mode": "MirrorPadMode",
    "KernelType": "LSTMKernelType",
    "WeightsFormat": "FullyConnectedOptionsWeightsFormat",
}


def item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise InvalidModelError(f"there is no {what} number {index}: the file has {len(items)}")
    return items[index]


def read_options(operator: Table) -> dict[str, Any]:
    """A built-in operator's options, under the schema's names."""
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        name = names_of(union).get(operator.number(f"{union}Type"), "NONE")
        if name != "NONE" and (table := operator.table(union, name)):
            values = table.values()
            for field, names in _enum_fields(name).items():
                values[field] = names.get(values[field], values[field])
            return dict(zip(_option_names(name), values.values()))
    return {}


@functools.cache
def _enum_fields(table: str) -> dict[str, dict[int, str]]:
    return {field: names_of(_ENUMS[field]) for field in fields_of(table) if field in _ENUMS}


@functools.cache
def _option_names(table: str) -> list[str]:
    return [re.sub(r"(?<!^)([A-Z])", r"_\1", field).lower() for field in fields_of(table)]
