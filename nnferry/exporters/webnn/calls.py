"""Calls to MLGraphBuilder as data, and the conditions that most of them share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from nnferry.exporters.table import Condition, OperatorTable, dtypes, max_rank, static_shapes
from nnferry.ir import DType, Node, Op, Value, ops
from nnferry.passes.refusal import Cause, Refusal
from nnferry.support.records import frozen

# What every implementation must take.
MAX_RANK = 5
_MAX_BYTES = 2**31 - 1

# The element types of Chromium's operators, which are never more than the specification allows. A bool is a uint8.
FLOATS = (DType.FLOAT32, DType.FLOAT16)
NUMBERS = (*FLOATS, DType.INT32)
WIDE_NUMBERS = (*NUMBERS, DType.INT64)
BYTES = (DType.INT8, DType.UINT8, DType.BOOL)
SHORTS = (DType.INT16, DType.UINT16)  # held in int32
MOVABLE = (*WIDE_NUMBERS, *BYTES, *SHORTS)
STORABLE = (*MOVABLE, DType.UINT32, DType.UINT64)


class Call:
    """`builder.method(*arguments, options)`. An argument is a Value, a Call, or plain data."""

    def __init__(self, method: str, *arguments: object, **options: object) -> None:
        self.method = method
        self.arguments = arguments
        self.options = {key: value for key, value in options.items() if value is not None}
        self.order: tuple[int, ...] | None = None

    def giving(self, *order: int) -> Call:
        """For a call that returns a list: which of the node's results each of its items is."""
        self.order = order
        return self


@frozen
class Shaped:
    """An operand in another shape. A constant is declared in it at once, as fusions look for plain constants."""

    value: Value
    shape: tuple[int, ...]


Writer: TypeAlias = Callable[[Node], Call]
TABLE: OperatorTable[Writer] = OperatorTable()


def held_in(dtype: DType) -> DType:
    return DType.UINT8 if dtype is DType.BOOL else DType.INT32 if dtype in SHORTS else dtype


def data_type(dtype: DType) -> str:
    return held_in(dtype).value


def tensor_problem(value: Value) -> Refusal | None:
    """Why WebNN cannot hold a tensor of known sizes."""
    count = math.prod(value.type.static_shape)
    if count == 0:
        return Refusal(Cause.SIZE, "an empty tensor")
    size = count * held_in(value.dtype).numpy.itemsize
    return Refusal(Cause.SIZE, "a tensor of 2 GB or more") if size > _MAX_BYTES else None


def _holdable(node: Node) -> Refusal | None:
    # Other operands may be empty vectors of sizes, which are no tensors in WebNN.
    operands = node.inputs if isinstance(node.op, ops.Concat) else node.inputs[:1]
    return next(filter(None, map(tensor_problem, (*operands, *node.outputs))), None)


def operator(
    kind: type[Op], name: str, types: tuple[DType, ...], *conditions: Condition, rank: int = MAX_RANK
) -> Callable[[Writer], Writer]:
    """Add an entry to the table. `types` are those of the first operand."""
    return TABLE.add(kind, name, static_shapes, _holdable, dtypes(*types), max_rank(rank), *conditions)
