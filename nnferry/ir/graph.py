"""Values, nodes and graphs.

A graph is its inputs and outputs: its nodes are those that the outputs depend on, in no stored order. So a
rewrite needs no insertion point, and a node goes as soon as its last use does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from nnferry.errors import UnsupportedError
from nnferry.ir.op import Op
from nnferry.ir.source import Source
from nnferry.ir.types import Array, DType, Shape, TensorType
from nnferry.ir.weights import Weights

OpT = TypeVar("OpT", bound=Op)

# Changes whenever any node gets another operand. Until then, each graph's order of nodes still holds.
_last_edit = object()


class Value:
    """A tensor: a graph's input, a constant (it has `weights`), or a node's result (it has a `node`)."""

    __slots__ = ("name", "node", "type", "uses", "weights")

    def __init__(
        self,
        type: TensorType,
        name: str | None = None,
        *,
        node: Node | None = None,
        weights: Weights | None = None,
    ) -> None:
        self.type = type
        self.name = name  # the source's name for this tensor; not unique
        self.node = node
        self.weights = weights
        self.uses: dict[tuple[Node, int], None] = {}  # an ordered set; being an output counts as a use

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def is_constant(self) -> bool:
        return self.weights is not None

    def array(self) -> Array:
        """A constant's elements."""
        if self.weights is None:
            raise UnsupportedError("an operand that must be constant is computed at run time")
        return self.weights.array()

    @property
    def users(self) -> list[Node]:
        return list(dict.fromkeys(node for node, _ in self.uses))

    @property
    def is_output(self) -> bool:
        return any(isinstance(node.op, Return) for node, _ in self.uses)

    @property
    def sole_user(self) -> Node | None:
        """The node that has this value's only use. An output has none."""
        if len(self.uses) != 1:
            return None
        ((node, _),) = self.uses
        return None if isinstance(node.op, Return) else node

    def made_by(self, kind: type[OpT]) -> tuple[OpT, list[Value]] | None:
        """The operator and operands that give this value, if the operator is a `kind`."""
        if self.node is not None and isinstance(self.node.op, kind):
            return self.node.op, self.node.inputs
        return None

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.type})"


class Return(Op):
    """The user of a graph's outputs."""

    def infer(self, *outputs: TensorType) -> tuple[TensorType, ...]:
        return ()


class Node:
    """One application of an operator. Its result types are inferred here, so a malformed one is never built."""

    __slots__ = ("inputs", "is_removed", "op", "outputs", "sources")

    def __init__(self, op: Op, inputs: Iterable[Value], sources: tuple[Source, ...] = ()) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.sources = sources
        self.is_removed = False
        inferred = op.infer(*[value.type for value in self.inputs])
        types = (inferred,) if isinstance(inferred, TensorType) else inferred
        self.outputs = [Value(type, node=self) for type in types]
        for index, value in enumerate(self.inputs):
            value.uses[self, index] = None

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def input_types(self) -> list[TensorType]:
        return [value.type for value in self.inputs]

    @property
    def label(self) -> str:
        """What to call this node in a message."""
        return self.sources[0].name if self.sources else self.op.name

    def op_as(self, kind: type[OpT]) -> OpT:
        """The operator, for a caller that knows its class."""
        assert isinstance(self.op, kind)
        return self.op

    def set_input(self, index: int, value: Value) -> None:
        global _last_edit
        _last_edit = object()
        del self.inputs[index].uses[self, index]
        self.inputs[index] = value
        value.uses[self, index] = None

    def __repr__(self) -> str:
        return f"Node({self.op.name}, {self.label!r})"


def keep_known_sizes(value: Value, known: TensorType) -> None:
    """Add what another type of the same tensor says. A value that nobody uses yet takes over its unknowns too."""
    if value.type.shape != known.shape and value.type.admits(known):
        pairs = zip(value.shape, known.shape)
        shape = tuple(b if isinstance(b, int) or not (isinstance(a, int) or value.uses) else a for a, b in pairs)
        value.type = TensorType(value.dtype, shape, value.type.contents)


def replace_uses(old: Value, new: Value) -> None:
    """Make every user of `old` use `new`, which has the same elements."""
    if old is new:
        return
    if new.node is not None:
        keep_known_sizes(new, old.type)
        new.name = new.name or old.name
    for node, index in list(old.uses):
        node.set_input(index, new)


def remove_unused(nodes: Iterable[Node]) -> list[Node]:
    """Remove those of `nodes` whose results have no use, and whatever only they needed. Returns all removed."""
    removed = []
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node.is_removed or any(value.uses for value in node.outputs):
            continue
        node.is_removed = True
        removed.append(node)
        for value in node.outputs:
            value.node = None  # without the cycle, its weights are freed at once
        for index, value in enumerate(node.inputs):
            del value.uses[node, index]
            if value.node is not None and not value.uses:
                pending.append(value.node)
    return removed


def dependencies(values: Sequence[Value], through: Callable[[Value], bool] | None = None) -> list[Node]:
    """The nodes that `values` depend on, each after those that it uses. `through` picks the tensors to follow."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Value]]] = [(None, iter(values))]
    while stack:
        user, operands = stack[-1]
        for value in operands:
            node = value.node
            if node is not None and node not in seen and (through is None or through(value)):
                seen.add(node)
                stack.append((node, iter(node.inputs)))
                break
        else:
            stack.pop()
            if user is not None:
                order.append(user)
    return order


class Graph:
    """A pure function. It uses no value from outside but constants, also when it is a region of an operator."""

    def __init__(self, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        self.inputs = list(inputs)
        self.sink = Node(Return(), outputs)
        self._order: tuple[object, list[Node]] = None, []

    @property
    def outputs(self) -> list[Value]:
        """May hold inputs, constants, and one value several times."""
        return self.sink.inputs

    def nodes(self) -> list[Node]:
        """A snapshot in an order of execution, so the graph may be edited during a loop over it."""
        if self._order[0] is not _last_edit:
            self._order = _last_edit, dependencies(self.outputs)
        return list(self._order[1])

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested regions too."""
        for node in self.nodes():
            yield node
            for region in node.op.regions:
                yield from region.walk()

    def constants(self) -> list[Value]:
        """Every constant, those of nested regions too, in the order of first use."""
        found: dict[Value, None] = {}
        for node in [*self.nodes(), self.sink]:
            found.update((value, None) for value in node.inputs if value.is_constant)
            for region in node.op.regions:
                found.update(dict.fromkeys(region.constants()))
        return list(found)
