"""A table of the operators that a format can hold. It drives legalization, the gap report and the writer alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Generic, TypeAlias, TypeVar

from nnferry.exporters.description import described
from nnferry.ir import DType, Layout, Node, Op, Source, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.op import Spatial
from nnferry.passes.refusal import FREE_DIMENSIONS, NO_SUCH_OPERATOR, Cause, Refusal, of_type, unreadable
from nnferry.support.records import frozen

Writer = TypeVar("Writer")
# Says why an entry does not take a node, or gives None.
Condition: TypeAlias = Callable[[Node], Refusal | None]


@frozen
class Entry(Generic[Writer]):
    kind: type[Op]
    name: str  # the format's own name for the operator; empty where a workaround always refuses it
    conditions: tuple[Condition, ...]
    write: Writer

    def failure(self, node: Node) -> tuple[int, Refusal] | None:
        """How many conditions hold before one fails, and why that one does."""
        for index, condition in enumerate(self.conditions):
            if (refusal := condition(node)) is not None:
                return index, refusal
        return None


class OperatorTable(Generic[Writer]):
    """An operator may have several entries: the first whose conditions all hold is used."""

    def __init__(self) -> None:
        self._entries: dict[type[Op], list[Entry[Writer]]] = {}

    def add(self, kind: type[Op], name: str, *conditions: Condition) -> Callable[[Writer], Writer]:
        """A decorator. Put last the conditions that a lowering always meets, as the first failure is reported."""

        def register(write: Writer) -> Writer:
            self._entries.setdefault(kind, []).append(Entry(kind, name, conditions, write))
            return write

        return register

    def find(self, node: Node) -> Entry[Writer] | None:
        for entry in self._entries.get(type(node.op), ()):
            if entry.failure(node) is None:
                return entry
        return None

    def refusal(self, node: Node) -> Refusal | None:
        failures = []
        for entry in self._entries.get(type(node.op), ()):
            failure = entry.failure(node)
            if failure is None:
                return None
            failures.append(failure)
        if isinstance(node.op, ops.Opaque):
            return unreadable(node.op)
        return max(failures, key=lambda failure: failure[0])[1] if failures else NO_SUCH_OPERATOR

    def written_as(self, node: Node) -> list[Source]:
        """The entry's operator, for a format that writes each node as one."""
        entry = self.find(node)
        return [replace(described(node), op=entry.name if entry else node.op.name)]

    def __iter__(self) -> Iterator[Entry[Writer]]:
        return (entry for entries in self._entries.values() for entry in entries if entry.name)


def unless(detail: str, applies: Callable[[Any, Node], object], cause: Cause = Cause.ATTRIBUTE) -> Condition:
    """Refuses the nodes for which `applies(op, node)` is true."""
    refusal = Refusal(cause, detail)
    return lambda node: refusal if applies(node.op, node) else None


def has(detail: str, **attributes: object) -> Condition:
    """Refuses an operator whose attributes have other values than these."""
    return unless(detail, lambda op, _: any(getattr(op, name) != value for name, value in attributes.items()))


def dtypes(*allowed: DType, operand: int = 0) -> Condition:
    return lambda node: None if node.inputs[operand].dtype in allowed else of_type(node.inputs[operand].dtype)


def max_rank(limit: int) -> Condition:
    def condition(node: Node) -> Refusal | None:
        rank = max(value.rank for value in (*node.inputs, *node.outputs))
        return None if rank <= limit else Refusal(Cause.RANK, f"rank {rank}, above {limit}")

    return condition


def spatial_rank(*allowed: int) -> Condition:
    def condition(node: Node) -> Refusal | None:
        rank = node.inputs[0].rank - 2
        return None if rank in allowed else Refusal(Cause.RANK, f"{rank}-D")

    return condition


def layout(wanted: Layout) -> Condition:
    refusals = {other: Refusal(Cause.LAYOUT, str(other)) for other in Layout if other is not wanted}
    return lambda node: refusals.get(node.op_as(Spatial).layout)


def constant(*operands: int, what: str) -> Condition:
    """These operands, where present, are constants."""
    refusal = Refusal(Cause.COMPUTED_OPERAND, f"{what} computed at run time")
    return lambda node: None if all(node.inputs[n].is_constant for n in operands if n < len(node.inputs)) else refusal


def static_shapes(node: Node) -> Refusal | None:
    return None if all(value.type.is_static for value in (*node.inputs, *node.outputs)) else FREE_DIMENSIONS


def picture_channels(node: Node) -> Refusal | None:
    """The operator works along the second of four axes."""
    axis, rank = node.op_as(ops.LocalResponseNorm).axis, node.output.rank
    cause = Cause.LAYOUT if rank == 4 else Cause.RANK
    return None if (axis, rank) == (1, 4) else Refusal(cause, f"axis {axis} at rank {rank}")


def _mirrors_twice(op: ops.Pad, node: Node) -> bool:
    if op.mode not in (ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC):
        return False
    (x, before, after, _), spare = node.inputs, int(op.mode is ops.PadMode.SYMMETRIC)
    amounts = zip(x.shape * 2, (*before.type.elements(), *after.type.elements()))
    return any(amount and is_nonnegative(amount - size - spare) for size, amount in amounts)


def _picks_from_a_part(op: ops.GatherElements, node: Node) -> bool:
    x, indices = (value.type.with_size(op.axis, 1).shape for value in node.inputs)
    return x != indices


mirrors_once = unless("padding wider than the tensor", _mirrors_twice, Cause.SIZE)
indices_of_same_shape = unless("indices of another shape", _picks_from_a_part, Cause.SIZE)
has_axes = unless("a scalar", lambda _, node: not node.inputs[0].rank, Cause.RANK)
keeps_shape = unless("a slope that broadcasts the input", lambda _, n: n.output.shape != n.inputs[0].shape, Cause.SIZE)
static_filter = unless("a filter of free size", lambda _, node: not node.inputs[1].type.is_static, Cause.FREE_DIMENSION)
undilated = unless("dilation", lambda op, _: max(op.window.dilations) > 1)
odd_size = unless("a window of even size", lambda op, _: op.size % 2 == 0)
without_codebook = unless("a codebook", lambda op, _: op.codebook, Cause.QUANTIZATION)
