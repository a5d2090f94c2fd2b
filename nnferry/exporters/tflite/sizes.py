"""Shape arithmetic in int32.

The IR computes sizes in int64, and most TFLite operators take them in int32. A CAST between the two would hide
the sizes from LiteRT until the model runs, so the arithmetic is written again in int32 where that is safe.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nnferry.exporters.tflite.subgraph import Subgraph, Tensor
from nnferry.ir import DType, Node, Value, ops

_MAX_DEPTH = 24
_ARITHMETIC = (ops.Add, ops.Sub, ops.Mul, ops.Max, ops.Min)


@dataclass
class Sizes:
    """The functions are those of the subgraph's Translation."""

    subgraph: Subgraph
    declared: Callable[[Value], Tensor]
    tensor: Callable[[Value], Tensor]
    write: Callable[[Node, list[Tensor], list[Tensor]], None]
    _narrowed: dict[Value, Tensor] = field(default_factory=dict)
    _originals: dict[Value, Value] = field(default_factory=dict)

    def identify(self, stand_in: Value, original: Value) -> None:
        """Say which value of the graph an operand of an integer kernel's float form stands for."""
        self._originals[stand_in] = original

    def narrowed(self, value: Value, depth: int = 0) -> Tensor:
        """The value in int32. What lies outside that range saturates, as an open slice bound must."""
        value = self._originals.get(value, value)
        if value not in self._narrowed:
            self._narrowed[value] = self._narrow(value, depth)
        return self._narrowed[value]

    def _narrow(self, value: Value, depth: int) -> Tensor:
        g, node = self.subgraph, value.node
        if value.dtype is DType.INT32:
            return self.tensor(value)
        if value.is_constant:
            return g.constant(np.clip(value.array(), -ops.END, ops.END))
        if node is not None and depth < _MAX_DEPTH:
            if isinstance(node.op, ops.ShapeOf):
                return g.shape_of(self.declared(node.inputs[0]))
            if (count := _narrowable_operands(node)) is not None:
                operands = [self.narrowed(operand, depth + 1) for operand in node.inputs[:count]]
                operands += [self.tensor(operand) for operand in node.inputs[count:]]
                result = Tensor(DType.INT32, value.shape)
                self.write(node, operands, [result])
                return result
        wide = self.tensor(value)
        if wide.producer is not None and wide.producer.code == "CAST":
            (narrow,) = wide.producer.inputs
            if narrow is not None and narrow.dtype is DType.INT32:
                return narrow
        if not holds_sizes(value):
            wide = g.emit("MINIMUM", [wide, g.constant(ops.END, DType.INT64)], wide.like())
            wide = g.emit("MAXIMUM", [wide, g.constant(-ops.END, DType.INT64)], wide.like())
        return g.cast(wide, DType.INT32)


def holds_sizes(value: Value) -> bool:
    """Whether every element is a known function of tensors' sizes, which TFLite keeps in int32."""
    contents = value.type.contents
    if contents is None:
        return False
    return all(abs(item) < ops.END if isinstance(item, int) else item is not None for item in contents)


def _narrowable_operands(node: Node) -> int | None:
    """How many leading operands to narrow, for the same operator to give the narrowed result."""
    if isinstance(node.op, ops.Gather | ops.Slice | ops.Reshape):
        return 1 if node.inputs[0].type.can_hold_contents else None
    if isinstance(node.op, ops.Concat):
        return len(node.inputs)
    if isinstance(node.op, _ARITHMETIC) and all(map(holds_sizes, (*node.inputs, node.output))):
        return 2
    return None
