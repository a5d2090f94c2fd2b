"""The layers of a file before they are written, and the table that makes them from nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnferry.exporters.table import OperatorTable
from nnferry.formats.openvino import BINARY, TYPE_NAMES
from nnferry.ir import Array, Dim, DType, Op, TensorType, Weights, ops
from nnferry.ir.types import broadcast
from nnferry.support.records import frozen

# Called with the net, the node, and one tensor for each operand.
Writer: TypeAlias = Callable[..., "Tensor | Sequence[Tensor]"]
TABLE: OperatorTable[Writer] = OperatorTable()
# Equal constants of up to this many elements are one layer.
MAX_SHARED = 8


class Tensor:
    """An output port."""

    __slots__ = ("holds_nf4", "index", "layer", "names", "parts", "type", "weights")

    def __init__(self, layer: Layer, index: int, type: TensorType) -> None:
        self.layer = layer
        self.index = index
        self.type = type
        self.names: list[str] = []  # the names that it must have
        self.weights: Weights | None = None
        self.holds_nf4 = False  # its uint4 elements are codes of that type
        # Of dequantized constants: the integers, the zero point and the scale, all of one rank.
        self.parts: tuple[Tensor, Tensor, Tensor] | None = None


@frozen
class Body:
    """A net within a layer. Its links are the attributes of the entries of the port map."""

    prefix: str  # of the elements' tags
    net: Net
    inputs: Sequence[tuple[int, Layer]]  # a place among the layer's inputs, and a Parameter
    outputs: Sequence[Layer]  # a Result for each of the layer's outputs
    back_edges: Sequence[tuple[Layer, Layer]] = ()
    condition: Layer | None = None


@dataclass(eq=False, slots=True)
class Layer:
    type: str
    version: str
    inputs: Sequence[Tensor]
    attributes: Mapping[str, object]
    name: str = ""  # preferred, as are `tensor_names`: the file makes them unique
    tensor_names: Sequence[str | None] = ()
    outputs: list[Tensor] = field(default_factory=list)
    bodies: Sequence[Body] = ()
    result_names: Sequence[str] = ()
    decompresses: bool = False


def type_name(dtype: DType) -> str:
    return TYPE_NAMES[dtype][0]


def shape_text(shape: Iterable[Dim]) -> str:
    return ",".join([str(size) if isinstance(size, int) else "?" for size in shape])


class Net:
    """Layers in an order of execution. Those that nothing needs are left out of the file."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._small: dict[object, Tensor] = {}

    def add_all(
        self,
        type: str,
        opset: int | str,
        inputs: Sequence[Tensor],
        results: Iterable[TensorType],
        /,
        **attributes: object,
    ) -> Layer:
        version = f"opset{opset}" if isinstance(opset, int) else opset
        layer = Layer(type, version, inputs, attributes, type)
        layer.outputs = [Tensor(layer, index, result) for index, result in enumerate(results)]
        self.layers.append(layer)
        return layer

    def add(
        self, type: str, opset: int, inputs: Sequence[Tensor], result: TensorType, /, **attributes: object
    ) -> Tensor:
        return self.add_all(type, opset, inputs, [result], **attributes).outputs[0]

    def parameter(self, type: TensorType) -> Tensor:
        return self.add("Parameter", 1, [], type, shape=shape_text(type.shape), element_type=type_name(type.dtype))

    def result(self, x: Tensor) -> Layer:
        return self.add_all("Result", 1, [x], [])

    def weights(self, weights: Weights) -> Tensor:
        if math.prod(weights.shape) > MAX_SHARED:
            return self._stored(weights)
        key = weights.dtype, weights.half, weights.shape, weights.stored().tobytes()
        if key not in self._small:
            self._small[key] = self._stored(weights)
        return self._small[key]

    def _stored(self, weights: Weights) -> Tensor:
        stored = self.add("Const", 1, [], TensorType(weights.half or weights.dtype, weights.shape))
        stored.weights = weights
        if not weights.half:
            return stored
        widened = self.convert(stored, weights.dtype)
        widened.layer.decompresses, widened.weights = True, weights
        return widened

    def constant(self, data: ArrayLike, dtype: DType = DType.INT64) -> Tensor:
        return self.weights(Weights.of(np.asarray(data, dtype.numpy), dtype))

    def convert(self, x: Tensor, dtype: DType) -> Tensor:
        if x.type.dtype is dtype:
            return x
        return self.add("Convert", 1, [x], x.type.with_dtype(dtype), destination_type=type_name(dtype))

    def binary(self, op: Op, a: Tensor, b: Tensor | float) -> Tensor:
        other = b if isinstance(b, Tensor) else self.constant(b, a.type.dtype)
        result = op.infer(a.type.without_contents(), other.type.without_contents())
        assert isinstance(result, TensorType)
        return self.combine(type(op), a, other, result)

    def combine(self, kind: type[Op], a: Tensor, b: Tensor, result: TensorType) -> Tensor:
        return self.add(*BINARY[kind], [a, b], result, auto_broadcast="numpy")

    def select(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        result = a.type.with_shape(broadcast(condition.type.shape, a.type.shape, b.type.shape))
        return self.add("Select", 1, [condition, a, b], result, auto_broadcast="numpy")

    def dequantized(self, integers: Tensor, zero_point: Tensor, scale: Tensor) -> Tensor:
        x = self.convert(integers, scale.type.dtype)
        if zero_point.weights is None or zero_point.weights.array().any():
            x = self.binary(ops.Sub(), x, self.convert(zero_point, scale.type.dtype))
        x = self.binary(ops.Mul(), x, scale)
        if all(part.weights and part.type.rank in (0, x.type.rank) for part in (integers, zero_point, scale)):
            x.parts = integers, zero_point, scale
        return x

    def rearranged(self, x: Tensor, shape: Sequence[int], move: Callable[[Array], Array]) -> Tensor:
        """A constant made of the elements of another. They are moved when they are written."""
        old = x.weights
        assert old is not None
        return self.weights(Weights(old.dtype, tuple(shape), lambda: move(old.array()), half=old.half))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.type.shape == tuple(shape):
            return x
        if x.weights is not None:
            return self.weights(x.weights.reshaped(tuple(shape)))
        return self.add("Reshape", 1, [x, self.constant(shape)], x.type.with_shape(shape), special_zero=False)

    def transpose(self, x: Tensor, perm: Sequence[int]) -> Tensor:
        result = x.type.with_shape(x.type.shape[axis] for axis in perm)
        if x.weights is not None:
            return self.weights(x.weights.transposed(tuple(perm)))
        if x.parts is not None:
            return self.dequantized(*(self.transpose(part, perm) if part.type.rank else part for part in x.parts))
        return self.add("Transpose", 1, [x, self.constant(perm)], result)

    def unsqueeze(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        added = tuple(axes)
        result = ops.Unsqueeze(added).infer(x.type)
        if x.weights is not None or not added:
            return self.reshape(x, result.static_shape) if added else x
        return self.add("Unsqueeze", 1, [x, self.constant(added)], result)

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """A vector with the rank of the tensor along whose `axis` it broadcasts."""
        return self.unsqueeze(vector, (other for other in range(rank) if other != axis))

    def dim(self, x: Tensor, axis: int) -> Tensor:
        """One size of x, as a vector."""
        size, one = x.type.shape[axis], TensorType(DType.INT64, (1,))
        if isinstance(size, int):
            return self.constant([size])
        shape = self.add("ShapeOf", 3, [x], one.with_shape([x.type.rank]), output_type="i64")
        return self.add("Gather", 8, [shape, self.constant([axis]), self.constant(0)], one, batch_dims=0)
