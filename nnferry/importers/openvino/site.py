"""What a converter sees of its layer, and the tables of converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.attributes import Attributes
from nnferry.importers.openvino.document import Layer, Network
from nnferry.importers.openvino.weights import WeightFile, computed_in, element_type
from nnferry.importers.session import ImportSession
from nnferry.importers.validation import exactly, whole_numbers
from nnferry.ir import Array, Builder, DType, Value, ops
from nnferry.ir.types import normalize_axis
from nnferry.support.records import frozen

# Called with the site, then one value for each input port.
Converter: TypeAlias = Callable[..., Value | Sequence[Value]]
ConverterT = TypeVar("ConverterT", bound=Converter)


class Converters(dict[str, Converter]):
    """By layer type, whose case the Inference Engine ignores. Calling it gives a decorator."""

    def __call__(self, *types: str) -> Callable[[ConverterT], ConverterT]:
        def register(converter: ConverterT) -> ConverterT:
            self.update(dict.fromkeys((type.lower() for type in types), converter))
            return converter

        return register


modern = Converters()
legacy = Converters()


class Bodies(Protocol):
    def body(self, layer: Layer, tag: str) -> Network:
        """The network in the layer's element of that tag."""

    def build(self, network: Network, bound: Mapping[Layer, Value]) -> dict[Layer, list[Value]]:
        """Convert a body whose parameters are `bound`. Gives each layer's results, and for a Result its operand."""


@frozen
class Scaled:
    """How a float value comes from integers. The parameters have the integers' rank, and broadcast to them."""

    integers: Value
    zero_point: Array
    scale: Array | None = None
    codebook: ops.Codebook | None = None


@dataclass
class Context:
    """What the layers of one file share."""

    session: ImportSession
    weights: WeightFile
    version: int
    precision: str  # of the net, for legacy layers that state none
    bodies: Bodies
    scaled: dict[Value, Scaled] = field(default_factory=dict)
    narrow: dict[Value, Value] = field(default_factory=dict)  # the weights that an int32 value was widened from
    read: dict[str, Value] = field(default_factory=dict)  # each variable's value at the start of a call
    caches: set[Value] = field(default_factory=set)  # those of them that start empty and grow

    @property
    def is_legacy(self) -> bool:
        return self.version < 10


class Site(Attributes):
    """One layer, while it is converted."""

    def __init__(self, layer: Layer, context: Context, inputs: Sequence[Value]) -> None:
        super().__init__(layer.attributes)
        self.layer = layer
        self.context = context
        self.b: Builder = context.session.b
        self.opset = layer.opset or 1
        self._inputs = inputs

    def note(self, difference: str) -> None:
        self.context.session.note(difference)

    def dtype(self, name: str, default: str | None = None) -> DType:
        return computed_in(element_type(self.text(name, default)))

    def axis(self, x: Value, default: int | None = None) -> int:
        return normalize_axis(self.integer("axis", default), x.rank)

    @property
    def declared(self) -> tuple[int, ...] | None:
        """The first result's sizes in the file, unless the user's shapes have made them obsolete."""
        as_declared = all(x.shape == (port.dims or x.shape) for x, port in zip(self._inputs, self.layer.inputs))
        return self.layer.outputs[0].dims if as_declared and self.layer.outputs else None


def number(value: Value) -> int:
    return exactly(1, whole_numbers(value), "values in a scalar operand")[0]


def real(value: Value) -> float:
    return float(exactly(1, value.array().ravel().tolist(), "values in a scalar operand")[0])


def length(vector: Value) -> int:
    size = vector.type.size
    if not isinstance(size, int):
        raise UnsupportedError("a rank that is known only at run time")
    return size


def elements(b: Builder, vector: Value) -> list[Value]:
    """The int64 scalars of a vector of sizes."""
    sizes = b.cast(b.reshape(vector, [-1]), DType.INT64)
    return [b.gather(sizes, index) for index in range(min(length(vector), 64))]


def scalar(b: Builder, value: Value, dtype: DType) -> Value:
    return b.cast(b.reshape(value, []), dtype)


def indices(b: Builder, value: Value) -> Value:
    return value if value.dtype in (DType.INT32, DType.INT64) else b.cast(value, DType.INT32)


def by_channel(b: Builder, vector: Value, x: Value) -> Value:
    return b.along(vector, min(1, x.rank - 1), x.rank)


def half_away_from_zero(b: Builder, x: Value) -> Value:
    magnitude = b.emit(ops.Abs(), x)
    whole = b.emit(ops.Floor(), magnitude)
    carry = b.cast(b.emit(ops.GreaterEqual(), b.sub(magnitude, whole), 0.5), x.dtype)
    return b.mul(b.add(whole, carry), b.emit(ops.Sign(), x))


def float32(number: float) -> float:
    """An attribute as OpenVINO holds it."""
    with np.errstate(over="ignore"):
        return float(np.float32(number))
