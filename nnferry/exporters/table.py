"""A table of the operators that a format can hold. It drives legalization, the gap report and the writer alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

from nnferry.exporters.description import described
from nnferry.ir import DType, Layout, Node, Op, Source, ops
from nnferry.ir.op import Spatial
from nnferry.passes.refusal import (
    FREE_DIMENSIONS,
    NO_SUCH_OPERATOR,
    Cause,
    Refusal,
    of_attribute,
    of_type,
    unreadable,
)

Writer = TypeVar("Writer")
# Says in a few words why a node does not fit ("rank 6, above 4"), or gives None.
Condition: TypeAlias = Callable[[Node], Refusal | str | None]


@dataclass(frozen=True)
class Entry(Generic[Writer]):
    kind: type[Op]
    name: str  # the format's own name for the operator
    conditions: tuple[Condition, ...]
    write: Writer

    def failure(self, node: Node) -> tuple[int, Refusal] | None:
        """How many conditions hold before one fails, and why that one does."""
        for index, condition in enumerate(self.conditions):
            if (reason := condition(node)) is not None:
                return index, of_attribute(reason) if isinstance(reason, str) else reason
        return None


class OperatorTable(Generic[Writer]):
    """An operator may have several entries: the first whose conditions all hold is used."""

    def __init__(self) -> None:
        self._entries: dict[type[Op], list[Entry[Writer]]] = {}

    def add(self, kind: type[Op], name: str, *conditions: Condition) -> Callable[[Writer], Writer]:
        """A decorator. Put last the conditions that a lowering always mends, as the first failure is reported."""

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
        return (entry for entries in self._entries.values() for entry in entries)


def dtypes(*allowed: DType, operand: int = 0) -> Condition:
    def condition(node: Node) -> Refusal | None:
        dtype = node.inputs[operand].dtype
        return None if dtype in allowed else of_type(dtype)

    return condition


def max_rank(limit: int) -> Condition:
    def condition(node: Node) -> Refusal | None:
        rank = max(value.rank for value in (*node.inputs, *node.outputs))
        return None if rank <= limit else Refusal(Cause.RANK, f"rank {rank}, above {limit}")

    return condition


def constant(*operands: int, what: str) -> Condition:
    """These operands, where present, are constants."""

    def condition(node: Node) -> Refusal | None:
        known = all(node.inputs[n].is_constant for n in operands if n < len(node.inputs))
        return None if known else Refusal(Cause.COMPUTED_OPERAND, f"{what} computed at run time")

    return condition


def static_shapes(node: Node) -> Refusal | None:
    return None if all(value.type.is_static for value in (*node.inputs, *node.outputs)) else FREE_DIMENSIONS


def layout(wanted: Layout) -> Condition:
    def condition(node: Node) -> Refusal | None:
        found = node.op_as(Spatial).layout
        return None if found is wanted else Refusal(Cause.LAYOUT, str(found))

    return condition


def spatial_rank(*allowed: int) -> Condition:
    def condition(node: Node) -> Refusal | None:
        rank = node.inputs[0].rank - 2
        return None if rank in allowed else Refusal(Cause.RANK, f"{rank}-D")

    return condition
