"""Tensors and operators as a TFLite file has them."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.formats.tflite import SourceOperator
from nnferry.ir import Dim, DType, Perm, Shape, Weights, ops
from nnferry.ir.types import permute
from nnferry.support.records import frozen

# Constants up to this many elements are shared by their contents.
_MAX_SHARED = 64
_MAX_OPTION_RANK = 8  # of the shape in ReshapeOptions


class ExtraType(enum.Enum):
    """Element types that the IR does not have, with their codes in the schema."""

    COMPLEX64 = 8
    RESOURCE = 13


@frozen
class Blocks:
    """Quantization by blocks along the last axis."""

    scales: Tensor
    size: int


@dataclass(eq=False, slots=True)
class Tensor:
    dtype: DType | ExtraType
    shape: Shape
    name: str | None = None
    quantization: ops.Quantization | None = None
    data: Weights | None = None
    producer: Operator | None = None
    is_variable: bool = False
    blocks: Blocks | None = None
    has_rank: bool = True

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def like(self, shape: Iterable[Dim] | None = None, dtype: DType | ExtraType | None = None) -> Tensor:
        """A new run-time tensor. It has this one's quantization, unless it has another type."""
        sizes = self.shape if shape is None else tuple(shape)
        return Tensor(dtype or self.dtype, sizes, quantization=None if dtype else self.quantization)


@dataclass(eq=False, slots=True)
class Operator:
    code: str | SourceOperator
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    options: Table | None = None
    intermediates: Sequence[Tensor] = ()  # they only carry parameters for an integer kernel

    @property
    def tensors(self) -> list[Tensor]:
        own = [tensor for tensor in (*self.inputs, *self.outputs, *self.intermediates) if tensor]
        return own + [tensor.blocks.scales for tensor in own if tensor.blocks]

    def option(self, name: str, default: int = 0) -> int:
        return int(self.options.fields.get(name, default)) if self.options else default


@dataclass(eq=False)
class Subgraph:
    """Operators in their order of execution. Those that nothing needs are left out of the file."""

    name: str
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    _shared: dict[object, Tensor] = field(default_factory=dict)

    def add(
        self,
        code: str | SourceOperator,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        options: Table | None = None,
    ) -> None:
        operator = Operator(code, inputs, outputs, options)
        self.operators.append(operator)
        for tensor in outputs:
            tensor.producer = operator

    def emit(self, code: str, inputs: Sequence[Tensor | None], result: Tensor, options: Table | None = None) -> Tensor:
        self.add(code, inputs, [result], options)
        return result

    def needed_operators(self) -> list[Operator]:
        needed: set[Tensor | None] = set(self.outputs)
        kept = []
        for operator in reversed(self.operators):
            if not operator.outputs or not needed.isdisjoint(operator.outputs):
                kept.append(operator)
                needed.update(operator.inputs)
        return kept[::-1]

    def weights(
        self, weights: Weights, name: str | None = None, quantization: ops.Quantization | None = None
    ) -> Tensor:
        """A constant, behind a DEQUANTIZE if it is stored as float16."""
        if not weights.half:
            return Tensor(weights.dtype, weights.shape, name, quantization, weights)
        return self.emit("DEQUANTIZE", [stored_as_half(weights)], Tensor(DType.FLOAT32, weights.shape, name))

    def constant(
        self, data: ArrayLike, dtype: DType = DType.INT32, quantization: ops.Quantization | None = None
    ) -> Tensor:
        array = np.asarray(data, dtype.numpy)
        tensor = self.weights(Weights.of(array, dtype), quantization=quantization)
        if array.size > _MAX_SHARED:
            return tensor
        return self._shared.setdefault((dtype, array.shape, array.tobytes(), quantization), tensor)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype is dtype:
            return x
        return self.emit("CAST", [x], x.like(dtype=dtype))

    def shape_of(self, x: Tensor) -> Tensor:
        if x.is_static:
            return self.constant(np.array(x.shape))
        if x not in self._shared:
            self._shared[x] = self.emit("SHAPE", [x], Tensor(DType.INT32, (x.rank,)), Table("ShapeOptions", out_type=2))
        return self._shared[x]

    def reshape(self, x: Tensor, result: Tensor, sizes: Tensor | None = None) -> Tensor:
        """Fill `result` from x. `sizes` must be given if `constant_sizes` cannot describe the result."""
        # A RESHAPE with computed sizes stays: it may be there to hide them.
        if x.producer is not None and x.producer.code == "RESHAPE" and x.producer.options is not None:
            x = x.producer.inputs[0] or x
        known = constant_sizes(result.shape)
        if known is None:
            return self.emit("RESHAPE", [x, sizes], result)
        if len(known) > _MAX_OPTION_RANK:
            return self.emit("RESHAPE", [x, self.constant(known)], result)
        # LiteRT cannot tell an empty constant from a missing one, so a scalar has the option alone.
        operands = [x, self.constant(known)] if known else [x]
        return self.emit("RESHAPE", operands, result, Table("ReshapeOptions", new_shape=known))

    def copy(self, x: Tensor, name: str | None = None) -> Tensor:
        result = x.like()
        result.name = name
        return self.reshape(x, result, self.shape_of(x))

    def transposed(self, x: Tensor, perm: Perm) -> Tensor:
        """Weights are transposed as they are stored, also behind a DEQUANTIZE."""
        result = x.like(permute(x.shape, perm))
        if x.quantization is not None and x.quantization.axis is not None:
            result.quantization = replace(x.quantization, axis=perm.index(x.quantization.axis))
        if (data := x.data) is not None:
            result.name = x.name
            result.data = data.transposed(perm)
            return result
        if x.producer is not None and x.producer.code == "DEQUANTIZE":
            stored = x.producer.inputs[0]
            if stored is not None and stored.data is not None:
                return self.emit("DEQUANTIZE", [self.transposed(stored, perm)], result)
        return self.emit("TRANSPOSE", [x, self.constant(perm)], result)


def stored_as_half(weights: Weights) -> Tensor:
    data = Weights(DType.FLOAT16, weights.shape, weights.stored, key=weights.key)
    return Tensor(DType.FLOAT16, weights.shape, data=data)


def constant_sizes(shape: Shape) -> list[int] | None:
    """The shape as a RESHAPE can be told it beforehand, with -1 for its only free size."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    return sizes if sizes.count(-1) <= (0 if 0 in sizes else 1) else None
