"""The table of built-in operators, and what its writers are given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from nnferry.exporters.table import Condition, OperatorTable, dtypes, max_rank
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.subgraph import Subgraph, Tensor
from nnferry.ir import DType, Node, Op, ops

if TYPE_CHECKING:
    from nnferry.exporters.tflite.translation import Translation

F16, F32, F64 = DType.FLOAT16, DType.FLOAT32, DType.FLOAT64
I8, I16, I32, I64 = DType.INT8, DType.INT16, DType.INT32, DType.INT64
U8, U16, U32, U64 = DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64
BOOL = DType.BOOL

FLOAT = dtypes(F32)
# XNNPACK claims some operators at any rank, and then fails on those above its limit.
DELEGABLE_RANK = max_rank(6)
# The schema's ActivationFunctionType codes.
ACTIVATIONS: dict[Op, int] = {ops.Relu(): 1, ops.Clip(-1.0, 1.0): 2, ops.Clip(0.0, 6.0): 3}


@dataclass(slots=True)
class Call:
    """One node to write. For an integer kernel, `node` is its float form, and the tensors are the integer ones."""

    node: Node
    name: str  # of the table's entry
    inputs: list[Tensor]
    outputs: list[Tensor]
    translation: Translation
    activation: Op | None = None  # still to be applied to the result

    @property
    def subgraph(self) -> Subgraph:
        return self.translation.subgraph

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def emit(self, inputs: Sequence[Tensor | None] | None = None, options: Table | None = None) -> None:
        """Write the entry's operator, by default on the node's own operands."""
        self.subgraph.add(self.name, self.inputs if inputs is None else inputs, self.outputs, options)

    def fuse_activation(self) -> int:
        """The code of the activation that the operator is to apply. Call it before reading `output`."""
        if self.activation is None and self.output.dtype is F32:
            self.activation = self.translation.absorb_activation(self)
        if self.activation not in ACTIVATIONS:
            return 0
        activation, self.activation = self.activation, None
        return ACTIVATIONS[activation]

    def sizes(self, operand: int) -> Tensor:
        """An int64 operand that holds sizes or offsets, as int32."""
        return self.translation.sizes.narrowed(self.node.inputs[operand])


Writer: TypeAlias = Callable[[Call], None]
TABLE: OperatorTable[Writer] = OperatorTable()


def plain(kind: type[Op], name: str, *conditions: Condition) -> None:
    """Enter an operator that takes the node's operands as they are, and has no options."""
    TABLE.add(kind, name, *conditions)(Call.emit)


def has(reason: str, **attributes: object) -> Condition:
    """The operator's attributes have these values."""

    def condition(node: Node) -> str | None:
        return None if all(getattr(node.op, name) == value for name, value in attributes.items()) else reason

    return condition


def last_axis(node: Node) -> str | None:
    axis = node.op.axis  # type: ignore[attr-defined]
    return None if axis == node.inputs[0].rank - 1 else "not along the last axis"
