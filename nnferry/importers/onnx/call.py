"""One node as its converter sees it, and the table of converters."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from onnx import AttributeProto, GraphProto, helper

from nnferry.errors import UnsupportedError
from nnferry.importers.composites import as_sizes
from nnferry.importers.onnx import operators
from nnferry.importers.onnx.ordering import Step
from nnferry.importers.onnx.scope import DamagedError, ForeignConstant, Item, Scope, TensorList
from nnferry.ir import Array, Builder, DType, Value
from nnferry.ir.types import normalize_axis
from nnferry.support.discovery import modules_in

if TYPE_CHECKING:
    from nnferry.importers.onnx.graphs import GraphReader

MICROSOFT = "com.microsoft"
# The newest opset whose operators the converters were written against.
NEWEST_OPSET = 29

Converter: TypeAlias = Callable[["Call"], Item | Sequence[Item]]
ConverterT = TypeVar("ConverterT", bound=Converter)

_Message = TypeVar("_Message")
_REQUIRED: Any = object()
_converters: dict[tuple[str, str], list[tuple[range, Converter]]] = defaultdict(list)


def converts(*names: str, domain: str = "", since: int = 1, before: int = 2**31) -> Callable[[ConverterT], ConverterT]:
    def register(function: ConverterT) -> ConverterT:
        for name in names:
            _converters[domain, name].append((range(since, before), function))
        return function

    return register


@functools.cache
def all_converters() -> Mapping[tuple[str, str], list[tuple[range, Converter]]]:
    modules_in(operators)
    return _converters


@functools.lru_cache(maxsize=1024)
def find_converter(domain: str, op: str, version: int) -> Converter | None:
    return next((function for opsets, function in all_converters().get((domain, op), ()) if version in opsets), None)


class Call:
    """A node's operands and attributes. It notes which attributes are read, so that none goes unheeded."""

    def __init__(self, reader: GraphReader, scope: Scope, step: Step, domain: str) -> None:
        self.reader = reader
        self.scope = scope
        self.step = step
        self.op = step.op
        self.domain = domain
        self.version = scope.opsets.get(domain, 1)
        self.b: Builder = reader.session.b
        self.items = [scope[name] if name else None for name in step.inputs]
        self.attributes: dict[str, AttributeProto] = {}
        for attribute in step.node.attribute:
            if not isinstance(attribute.name, str):
                raise DamagedError(f'the name of an attribute of {step.op} "{step.name}" is not valid UTF-8')
            given = scope.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is not None:
                self.attributes[attribute.name] = given
        self.unread = set(self.attributes)

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        if name in self.attributes:
            self.unread.discard(name)
            return attribute_value(self.attributes[name])
        if default is _REQUIRED:
            raise DamagedError(f'the attribute "{name}" is missing')
        return default

    def message(self, name: str, kind: type[_Message]) -> _Message:
        """An attribute that holds a graph or a tensor."""
        found = self.attribute(name)
        if not isinstance(found, kind):
            raise DamagedError(f'the attribute "{name}" is not a {kind.__name__}')
        return found

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.attribute(name, default))

    def number(self, name: str, default: float = _REQUIRED) -> float:
        return float(self.attribute(name, default))

    def integer(self, name: str, default: int = _REQUIRED) -> int:
        return int(self.attribute(name, default))

    def choice(self, name: str, choices: Mapping[str, Any], default: str = _REQUIRED) -> Any:
        chosen = self.attribute(name, default)
        if chosen not in choices:
            raise UnsupportedError(f'{name} "{chosen}"')
        return choices[chosen]

    def axis(self, default: int = _REQUIRED, rank: int | None = None) -> int:
        return normalize_axis(self.integer("axis", default), self.x.rank if rank is None else rank)

    def item(self, index: int) -> Item | None:
        return self.items[index] if index < len(self.items) else None

    def optional(self, index: int) -> Value | None:
        item = self.item(index)
        if item is None or isinstance(item, Value):
            return item
        raise UnsupportedError(item.reason if isinstance(item, ForeignConstant) else "an operand that is no tensor")

    def input(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise DamagedError(f"operand {index + 1} is missing")
        return value

    @property
    def x(self) -> Value:
        return self.input(0)

    def inputs(self, count: int | None = None) -> list[Value]:
        """The first `count` operands, or all."""
        return [self.input(index) for index in range(len(self.items) if count is None else count)]

    def sequence(self) -> list[Value]:
        """The tensors of the first operand."""
        item = self.item(0)
        if not isinstance(item, TensorList):
            raise DamagedError("the first operand is not a sequence")
        return list(item.tensors)

    def scalar(self, index: int, dtype: DType | None = None) -> Value:
        value = self.b.reshape(self.input(index), [])
        return self.b.cast(value, dtype or value.dtype)

    def sizes(self, index: int) -> Value:
        """An operand as an int64 vector of known length."""
        return as_sizes(self.b, self.input(index))

    def constant(self, index: int, what: str) -> Array:
        value = self.input(index)
        if not value.is_constant:
            raise UnsupportedError(f"{what} computed at run time")
        return value.array()

    def setting(self, name: str, index: int) -> list[Any] | None:
        """The numbers of an attribute that became a constant operand in a later opset."""
        value = self.optional(index)
        if value is None:
            given = self.attribute(name, None)
            return given if given is None or isinstance(given, list) else [given]
        numbers: list[Any] = [] if value.type.size == 0 else self.constant(index, name).ravel().tolist()
        return numbers

    def wants(self, index: int) -> bool:
        """Whether the node names this result."""
        return index < len(self.step.outputs) and bool(self.step.outputs[index])

    def run(self, graph: GraphProto, arguments: Sequence[Item | None] = ()) -> list[Item]:
        return self.reader.run_subgraph(graph, self.scope, arguments)


def attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value


def as_size(b: Builder, size: int | Value) -> Value:
    return size if isinstance(size, Value) else b.constant(size, DType.INT64)


def size_product(b: Builder, sizes: Sequence[int | Value]) -> Value:
    scalars = [as_size(b, size) for size in sizes]
    return functools.reduce(b.mul, scalars) if scalars else as_size(b, 1)
