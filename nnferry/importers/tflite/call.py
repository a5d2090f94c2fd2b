"""One operator as its converter sees it: real numbers in, real numbers out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers.composites import as_sizes, widened
from nnferry.importers.tflite.file import Operator
from nnferry.importers.tflite.scope import Content, Scope
from nnferry.importers.tflite.tensors import Tensor
from nnferry.importers.validation import at_least, check_operand_count, exactly, whole_numbers
from nnferry.ir import Builder, DType, Op, Value, ops
from nnferry.passes.quantization.parameters import quantize
from nnferry.support.records import frozen

Converter: TypeAlias = Callable[["Call", Builder], Content | Sequence[Content]]

_ACTIVATIONS: dict[str, Op | None] = {
    "NONE": None,
    "RELU": ops.Relu(),
    "RELU6": ops.Clip(0.0, 6.0),
    "RELU_N1_TO_1": ops.Clip(-1.0, 1.0),
    "TANH": ops.Tanh(),
}


@frozen
class Entry:
    convert: Converter
    copies: bool
    takes_complex: bool


CONVERTERS: dict[str, Entry] = {}


def converts(*kinds: str, copies: bool = False, takes_complex: bool = False) -> Callable[[Converter], Converter]:
    """Register a converter. A custom operator's kind starts with "custom::".

    With `copies`, the integer kernel works on the stored integers, whatever the scales of its other tensors say.
    """

    def register(convert: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(kinds, Entry(convert, copies, takes_complex)))
        return convert

    return register


class Call:
    def __init__(self, operator: Operator, scope: Scope, *, copies: bool) -> None:
        self.operator = operator
        self.kind = operator.kind
        self.scope = scope
        self._copies = copies
        self._shared: ops.Quantization | None = None
        if copies:
            found = (t.quantization for t in operator.inputs if t and t.quantization and t.dtype.bits <= 16)
            self._shared = next((q for q in found if q.axis is None), None)

    def option(self, name: str, default: Any = None) -> Any:
        value = self.operator.options.get(name, default)
        if value is None:
            raise InvalidModelError(f"the option {name} is missing")
        return value

    def note(self, difference: str) -> None:
        self.scope.program.session.note(difference)

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        tensor = self.operator.inputs[index] if index < len(self.operator.inputs) else None
        if tensor is None:
            raise InvalidModelError(f"operand {index} is missing")
        return tensor

    @property
    def result(self) -> Tensor:
        return at_least(1, self.operator.outputs, "results")[0]

    @property
    def result_dtype(self) -> DType:
        return self.result.dtype

    def raw(self, index: int) -> Value:
        """An operand as it is stored."""
        if self.tensor(index).blocks:
            raise UnsupportedError("block quantization, other than of the weights of a float operator")
        return widened(self.scope.b, self.scope.value(self.tensor(index)))

    def input(self, index: int) -> Value:
        """An operand, dequantized if it is a quantized one of at most 16 bits."""
        if self._has_real_blocks(index):
            return self.real(index)
        tensor, value = self.tensor(index), self.raw(index)
        return self.scope.dequantized(value, self._parameters(tensor)) if tensor.dtype.bits <= 16 else value

    def inputs(self) -> list[Value]:
        """Every operand, and at least one."""
        return [self.input(index) for index in range(max(len(self.operator.inputs), 1))]

    def applied(self, op: Op) -> Value:
        """The result of `op` on every operand."""
        operands = self.inputs()
        check_operand_count(type(op).infer, operands)
        return self.scope.b.emit(op, *operands)

    def real(self, index: int) -> Value:
        """An operand that stands for real numbers at any width, as a bias does."""
        if self._has_real_blocks(index):
            return self.scope.dequantized_by_blocks(self.tensor(index))
        return self.scope.dequantized(self.raw(index), self.tensor(index).quantization)

    def weights(self, index: int) -> Value:
        """An operand that a layer multiplies by. Beside float results, old files hold int8 under the type uint8."""
        q = self.tensor(index).quantization
        if q is None or q.dtype is not DType.UINT8 or not self.result_dtype.is_float:
            return self.real(index)
        signed = self.scope.b.emit(ops.BitCast(DType.INT8), self.raw(index))
        return self.scope.dequantized(signed, ops.Quantization.of(DType.INT8, q.scales, 0, q.axis))

    def bias(self, index: int, x: int = 0) -> list[Value]:
        """The optional bias. Whatever the file says, integer kernels take its scale to be x's times the weights'."""
        if not self.has(index):
            return []
        bias, of_x, of_weights = self.raw(index), self.tensor(x).quantization, self.tensor(1).quantization
        # Writers give zeros to a layer without a bias. Other formats would spend an operator on them.
        if bias.is_constant and bias.dtype.is_float and not bias.array().any():
            return []
        bias = self.scope.b.reshape(bias, [-1])
        if of_x is None or of_weights is None:
            return [self.scope.dequantized(bias, self.tensor(index).quantization)]
        scales = np.multiply(of_x.scales[0], of_weights.scales)
        q = ops.Quantization.of(bias.dtype, scales, 0, None if of_weights.axis is None else 0)
        return [self.scope.dequantized(bias, q) if bias.dtype.is_integer else bias]

    def integers(self, index: int, what: str) -> list[int]:
        value = self.raw(index)
        if not value.is_constant:
            raise UnsupportedError(f"{what} computed at run time")
        return whole_numbers(value)

    def integer(self, index: int, what: str) -> int:
        return exactly(1, self.integers(index, what), f"values for {what}")[0]

    def sizes(self, index: int) -> Value:
        """An operand that holds sizes or offsets, as an int64 vector."""
        return as_sizes(self.scope.b, self.raw(index))

    def scalar(self, index: int) -> Value:
        return self.scope.b.reshape(self.input(index), [])

    @property
    def activation(self) -> Op | None:
        name = self.option("fused_activation_function", "NONE")
        if name not in _ACTIVATIONS:
            raise UnsupportedError(f"the fused activation {name}")
        return _ACTIVATIONS[name]

    def activated(self, x: Value) -> Value:
        activation = self.activation
        if isinstance(activation, ops.Tanh):
            raise UnsupportedError("a fused tanh, which LiteRT's kernels ignore and its delegates apply")
        return x if activation is None else self.scope.b.emit(activation, x)

    def stored(self, result: Value, tensor: Tensor) -> Value:
        """A result in the type that the file declares for it."""
        b, q = self.scope.b, self._parameters(tensor)
        if result.dtype is tensor.dtype:
            return result
        if result.dtype is DType.FLOAT32 and tensor.dtype is DType.BFLOAT16:
            return b.cast(result, tensor.dtype)
        if result.dtype.is_float and q is not None:
            return quantize(b, result, q)
        if result.dtype.is_float or tensor.dtype.is_float:
            raise UnsupportedError(f"a result of type {tensor.dtype} from {result.dtype} operands")
        return b.cast(result, tensor.dtype)

    def _has_real_blocks(self, index: int) -> bool:
        return self.tensor(index).blocks is not None and self.result_dtype.is_float

    def _parameters(self, tensor: Tensor) -> ops.Quantization | None:
        if not self._copies:
            return tensor.quantization
        return self._shared if self._shared and self._shared.dtype is tensor.dtype else None
