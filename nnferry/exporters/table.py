"""A table of the operators that a format can hold. It drives legalization, the gap report and the writer alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from nnferry.ir import DType, Layout, Node, Op
from nnferry.ir.op import Spatial

Writer = TypeVar("Writer")
# Says in a few words why a node does not fit ("rank 6, above 4"), or gives None.
Condition: TypeAlias = Callable[[Node], str | None]


@dataclass(frozen=True)
class Entry(Generic[Writer]):
    kind: type[Op]
    name: str  # the format's own name for the operator
    conditions: tuple[Condition, ...]
    write: Writer

    def failure(self, node: Node) -> tuple[int, str] | None:
        """How many conditions hold before one fails, and why that one does."""
        for index, condition in enumerate(self.conditions):
            if (reason := condition(node)) is not None:
                return index, reason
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

    def refusal(self, node: Node) -> str | None:
        failures = []
        for entry in self._entries.get(type(node.op), ()):
            failure = entry.failure(node)
            if failure is None:
                return None
            failures.append(failure)
        return max(failures, key=lambda failure: failure[0])[1] if failures else "no such operator"

    def __iter__(self) -> Iterator[Entry[Writer]]:
        return (entry for entries in self._entries.values() for entry in entries)


def dtypes(*allowed: DType, operand: int = 0) -> Condition:
    def condition(node: Node) -> str | None:
        dtype = node.inputs[operand].dtype
        return None if dtype in allowed else f"type {dtype}"

    return condition


def max_rank(limit: int) -> Condition:
    def condition(node: Node) -> str | None:
        rank = max(value.rank for value in (*node.inputs, *node.outputs))
        return None if rank <= limit else f"rank {rank}, above {limit}"

    return condition


def constant(*operands: int, what: str) -> Condition:
    """These operands, where present, are constants."""

    def condition(node: Node) -> str | None:
        known = all(node.inputs[n].is_constant for n in operands if n < len(node.inputs))
        return None if known else f"{what} computed at run time"

    return condition


def static_shapes(node: Node) -> str | None:
    return None if all(value.type.is_static for value in (*node.inputs, *node.outputs)) else "free dimensions"


def layout(wanted: Layout) -> Condition:
    def condition(node: Node) -> str | None:
        found = node.op_as(Spatial).layout
        return None if found is wanted else str(found)

    return condition


def spatial_rank(*allowed: int) -> Condition:
    def condition(node: Node) -> str | None:
        rank = node.inputs[0].rank - 2
        return None if rank in allowed else f"{rank}-D"

    return condition
