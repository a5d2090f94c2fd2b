"""The names behind the numbers of TFLite's schema."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.formats.tflite import Options, schema
from nnferry.importers.tflite.flatbuffer import Table, fields_of

T = TypeVar("T")


@functools.cache
def names_of(enum: str) -> dict[int, str]:
    return {number: name for name, number in vars(getattr(schema(enum), enum)).items() if not name.startswith("_")}


OPERATOR_NAMES = names_of("BuiltinOperator")
TYPE_NAMES = names_of("TensorType")
_ENUMS = {
    "FusedActivationFunction": "ActivationFunctionType",
    "Padding": "Padding",
    "Mode": "MirrorPadMode",
    "KernelType": "LSTMKernelType",
    "WeightsFormat": "FullyConnectedOptionsWeightsFormat",
    "Combiner": "CombinerType",
    "ReduceFunction": "ReduceWindowFunction",
    "ComparisonDirection": "StablehloComparisonDirection",
    "CompareType": "StablehloComparisonType",
    "Algorithm": "RngAlgorithm",
}


def item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise InvalidModelError(f"there is no {what} number {index}: the file has {len(items)}")
    return items[index]


def read_options(operator: Table) -> Options | None:
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        kind = names_of(union).get(operator.number(f"{union}Type"), "NONE")
        if kind != "NONE" and (table := operator.table(union, kind)):
            return Options(kind, dict(zip(_option_names(kind), table.values().values())))
    return None


def with_names(options: Options | None) -> dict[str, Any]:
    """A built-in operator's options, with the schema's names for the members of enums."""
    if options is None:
        return {}
    values: dict[str, Any] = options.fields | {
        name: tuple(x.tolist()) for name, x in options.fields.items() if isinstance(x, np.ndarray)
    }
    for option, names in _enum_options(options.kind).items():
        values[option] = names.get(values[option], values[option])
    return values


@functools.cache
def _enum_options(table: str) -> dict[str, dict[int, str]]:
    pairs = zip(_option_names(table), fields_of(table).items())
    return {option: names_of(_ENUMS[name]) for option, (name, field) in pairs if name in _ENUMS and not field.is_vector}


@functools.cache
def _option_names(table: str) -> list[str]:
    return [re.sub(r"(?<!^)([A-Z])", r"_\1", field).lower() for field in fields_of(table)]
