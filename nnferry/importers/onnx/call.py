"""One node as its converter sees it, and the table of converters."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx import MICROSOFT as MICROSOFT
from nnferry.formats.onnx import ML as ML
from nnferry.formats.onnx_messages import AttributeProto, GraphProto, SparseTensorProto, TensorProto
from nnferry.importers.composites import as_sizes
from nnferry.importers.onnx.ordering import Step
from nnferry.importers.onnx.scope import AnyList, DamagedError, ForeignConstant, Item, Scope
from nnferry.importers.onnx.tensors import TensorStore
from nnferry.importers.session import ImportSession
from nnferry.importers.validation import exactly
from nnferry.ir import Array, Builder, DType, Value
from nnferry.ir.types import normalize_axis

_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.TENSOR: "t",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.GRAPH: "g",
    AttributeProto.TYPE_PROTO: "tp",
}
_LIST_FIELDS = {
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.TYPE_PROTOS: "type_protos",
}

Converter: TypeAlias = Callable[["Call"], Item | Sequence[Item]]
ConverterT = TypeVar("ConverterT", bound=Converter)

_Message = TypeVar("_Message")
_MESSAGE_TYPES: dict[type, int] = {
    GraphProto: AttributeProto.GRAPH,
    TensorProto: AttributeProto.TENSOR,
    SparseTensorProto: AttributeProto.SPARSE_TENSOR,
}
_REQUIRED: Any = object()
CONVERTERS: dict[tuple[str, str], list[tuple[range, Converter]]] = defaultdict(list)


def converts(*names: str, domain: str = "", since: int = 1, before: int = 2**31) -> Callable[[ConverterT], ConverterT]:
    def register(function: ConverterT) -> ConverterT:
        for name in names:
            CONVERTERS[domain, name].append((range(since, before), function))
        return function

    return register


@functools.lru_cache(maxsize=1024)
def find_converter(domain: str, op: str, version: int) -> Converter | None:
    return next((function for opsets, function in CONVERTERS.get((domain, op), ()) if version in opsets), None)


class Reader(Protocol):
    """What a converter may ask of the walk through the graph."""

    session: ImportSession
    store: TensorStore
    forks: int
    last_refusal: str
    float_twins: dict[Value, Value]
    properties: dict[str, str]
    label_positions: set[Value]

    def constant(self, tensor: TensorProto) -> Item: ...
    def run_subgraph(self, graph: GraphProto, outer: Scope, arguments: Sequence[Item | None]) -> list[Item]: ...
    def inline_definition(self, call: Call) -> list[Item]: ...
    def run_steps(self, steps: Sequence[Step], scope: Scope, outputs: Sequence[str]) -> list[Item]: ...


class Call:
    """A node's operands and attributes. It notes which attributes are read, so that none goes unheeded."""

    def __init__(self, reader: Reader, scope: Scope, step: Step, domain: str) -> None:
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

    def _attribute(self, name: str, default: Any, *kinds: int) -> Any:
        """The value of an attribute, whose type must be among `kinds`."""
        if name not in self.attributes:
            if default is _REQUIRED:
                raise DamagedError(f'the attribute "{name}" is missing')
            return default
        self.unread.discard(name)
        found = self.attributes[name]
        if found.type not in kinds:
            actual, wanted = (AttributeProto.AttributeType.Name(kind) for kind in (found.type, kinds[0]))
            raise DamagedError(f'the attribute "{name}" has the type {actual}, but must have {wanted}')
        return attribute_value(found)

    def ignore(self, name: str) -> None:
        """For an attribute that does not change the result."""
        self.unread.discard(name)

    def message(self, name: str, kind: type[_Message]) -> _Message:
        """An attribute that holds a graph or a tensor."""
        return cast(_Message, self._attribute(name, _REQUIRED, _MESSAGE_TYPES[kind]))

    def array(self, name: str) -> Array:
        return self.reader.store.weights(self.message(name, TensorProto)).array()

    def any_attribute(self, name: str) -> object:
        """Its value, whatever the type, or None."""
        if name not in self.attributes:
            return None
        is_tensor = self.attributes[name].type == AttributeProto.TENSOR
        return self.array(name) if is_tensor else attribute_value(self.attributes[name])

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def number(self, name: str, default: float = _REQUIRED) -> float:
        return float(self._attribute(name, default, AttributeProto.FLOAT, AttributeProto.INT))

    def integer(self, name: str, default: int = _REQUIRED) -> int:
        return int(self._attribute(name, default, AttributeProto.INT))

    def text(self, name: str, default: str = _REQUIRED) -> str:
        return str(self._attribute(name, default, AttributeProto.STRING))

    def numbers(self, name: str, default: Sequence[float] = _REQUIRED) -> list[float]:
        return list(self._attribute(name, default, AttributeProto.FLOATS, AttributeProto.INTS))

    def integers(self, name: str, default: Sequence[int] = _REQUIRED, count: int | None = None) -> list[int]:
        found = list(self._attribute(name, default, AttributeProto.INTS))
        if found and count not in (None, len(found)):
            raise DamagedError(f'the attribute "{name}" has {len(found)} values, but must have {count}')
        return found or ([] if default is _REQUIRED else list(default))

    def texts(self, name: str) -> list[str]:
        return list(self._attribute(name, (), AttributeProto.STRINGS))

    def choice(self, name: str, choices: Mapping[str, Any], default: str = _REQUIRED) -> Any:
        chosen = self.text(name, default)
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

    def sequence(self) -> AnyList:
        item = self.item(0)
        if not isinstance(item, AnyList):
            raise DamagedError("the first operand is not a sequence")
        return item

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

    def setting(self, name: str, index: int, *, is_real: bool = False) -> list[Any] | None:
        """The numbers of an attribute that became a constant operand in a later opset."""
        value = self.optional(index)
        if value is None:
            kinds = (AttributeProto.FLOATS,) * is_real + (AttributeProto.INTS, AttributeProto.INT)
            given = self._attribute(name, None, *kinds)
            return given if given is None or isinstance(given, list) else [given]
        if value.type.size == 0:
            return []
        if not is_real and not value.dtype.is_integer:
            raise DamagedError(f"the operand for {name} is {value.type}, but must hold integers")
        return list(self.constant(index, name).ravel().tolist())

    def single_setting(self, name: str, index: int, default: int) -> int:
        return int(exactly(1, self.setting(name, index) or [default], f"values for {name}")[0])

    def wants(self, index: int) -> bool:
        """Whether the node names this result."""
        return index < len(self.step.outputs) and bool(self.step.outputs[index])

    def run(self, graph: GraphProto, arguments: Sequence[Item | None] = ()) -> list[Item]:
        return self.reader.run_subgraph(graph, self.scope, arguments)


def attribute_value(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    if attribute.type in _LIST_FIELDS:
        return list(getattr(attribute, _LIST_FIELDS[attribute.type]))
    return getattr(attribute, _FIELDS[attribute.type]) if attribute.type in _FIELDS else None
