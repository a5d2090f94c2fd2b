"""Networks repeat themselves, so the report judges each kind of node once. `convert` takes no such shortcut."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from nnferry.backends.back_end import Verdict
from nnferry.backends.judge import Judge
from nnferry.ir import Node, Source, Value, ops


def likeness(node: Node, *, with_sizes: bool = True) -> Hashable:
    """Equal for nodes that differ only in their weights, or also in their sizes."""
    op = node.op
    # No back end minds the values of 8-bit parameters before they are fused.
    with_numbers = not (isinstance(op, ops.Affine) and node.inputs[2].dtype.bits == 8)

    def trait(value: Value) -> Hashable:
        type, producer = value.type, value.node
        sizes = (type.shape, type.contents) if with_sizes else (type.rank, type.is_static)
        if value.weights is not None:
            is_number = with_numbers and all(size == 1 for size in type.shape)
            return type.dtype, sizes, value.array().tobytes() if is_number else value.weights.half
        if producer is not None and isinstance(producer.op, ops.Dequantize) and producer.inputs[0].is_constant:
            return type.dtype, sizes, producer.op, producer.inputs[0].dtype
        return type.dtype, sizes

    if isinstance(op, ops.While) and not with_sizes:
        inside = tuple(likeness(inner, with_sizes=False) for region in op.regions for inner in region.nodes())
        return inside, *map(trait, node.inputs)
    return op, *map(trait, node.inputs)


@dataclass
class RememberingJudge(Judge):
    rehearsals: dict[Hashable, list[Source]]  # shared by all the back ends
    _verdicts: dict[Hashable, Verdict] = field(default_factory=dict)

    def node(self, node: Node) -> Verdict:
        key = likeness(node)
        if key not in self._verdicts:
            self._verdicts[key] = super().node(node)
        return self._verdicts[key]

    def rehearsed(self, node: Node) -> list[Source]:
        key = self.back_end.reads, self.opset, likeness(node)
        if key not in self.rehearsals:
            self.rehearsals[key] = super().rehearsed(node)
        return self.rehearsals[key]
