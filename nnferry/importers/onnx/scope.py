"""What the names of a graph stand for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from nnferry.errors import InvalidModelError
from nnferry.formats.onnx_messages import AttributeProto, OperatorSetIdProto
from nnferry.ir import DType, TensorType, Value, Weights
from nnferry.support.records import frozen


class DamagedError(InvalidModelError):
    """The file is at fault, whatever the shapes. So no branch is given up for it as one that cannot be taken."""


@frozen
class TensorList:
    """A sequence whose length is known on import, so that it leaves no trace in the IR."""

    tensors: tuple[Value, ...]

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.tensors


@frozen
class ElementType:
    """Of the tensors of a sequence. None is a size that may differ among them."""

    dtype: DType
    sizes: tuple[int | None, ...]

    @staticmethod
    def of(type: TensorType) -> ElementType:
        return ElementType(type.dtype, tuple(size if isinstance(size, int) else None for size in type.shape))


@frozen
class Pieces:
    """A sequence of any length that is a tensor, cut along an axis."""

    whole: Value
    axis: int
    sizes: Value  # an int64 vector
    size: int | None = None  # of every piece, if that is known
    keeps_axis: bool = True

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.whole, self.sizes


@frozen
class Packed:
    """A sequence of any length: the numbers of all its tensors, and a row for the shape of each."""

    flat: Value
    shapes: Value
    element: ElementType

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.flat, self.shapes


@frozen
class Nothing:
    """An optional without an element. One with an element is that element."""


@frozen
class ForeignConstant:
    """A constant of a type that the IR lacks."""

    reason: str
    widened: Weights | None = None  # its values as float32, if that is exact
    texts: tuple[str, ...] = ()  # of a vector of strings


AnyList: TypeAlias = TensorList | Pieces | Packed
Item: TypeAlias = Value | AnyList | Nothing | ForeignConstant


@dataclass
class Scope:
    opsets: Mapping[str, int]
    is_main: bool = False
    # Nodes of a schema's function body are not in the file: they count as the node that they define.
    is_hidden: bool = False
    caller: str = ""  # the path of calls to a local function
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # the enclosing function's attributes
    outer: Scope | None = None
    items: dict[str, Item | None] = field(default_factory=dict)  # None: an argument that the caller omitted

    def nested(self) -> Scope:
        return replace(self, is_main=False, outer=self, items={})

    def __contains__(self, name: str) -> bool:
        return name in self.items or (self.outer is not None and name in self.outer)

    def __getitem__(self, name: str) -> Item | None:
        if name in self.items:
            return self.items[name]
        if self.outer is None:
            raise DamagedError(f'the tensor "{name}" is used, but is no input, weight or result of a node')
        return self.outer[name]


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_name(entry.domain): entry.version for entry in imports}


def tensors_in(items: Iterable[Item | None]) -> list[Value]:
    found: list[Value] = []
    for item in items:
        found += [item] if isinstance(item, Value) else item.parts if isinstance(item, AnyList) else []
    return found
