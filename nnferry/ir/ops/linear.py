"""Matrix products and other linear algebra."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir.dims import Dim, product
from nnferry.ir.op import Op, check_axes, check_float, check_rank, require, same_dtype
from nnferry.ir.types import TensorType, broadcast, unify
from nnferry.support.records import frozen


@frozen
class MatMul(Op):
    """The product over the last two axes, of which both operands have at least two. Leading axes broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        same_dtype(a, b)
        require(min(a.rank, b.rank) >= 2, f"{a} and {b} are not both matrices")
        rows, inner = a.shape[:-3:-1] if self.transpose_a else a.shape[-2:]
        other, columns = b.shape[:-3:-1] if self.transpose_b else b.shape[-2:]
        unify(inner, other, "the inner sizes of the matrices")
        return a.with_shape((*broadcast(a.shape[:-2], b.shape[:-2]), rows, columns))

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * inputs[0].shape[-2 if self.transpose_a else -1]


class Linear(Op):
    """A fully connected layer on the last axis. Operands: x, weights as [outputs, inputs], and optionally a bias."""

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType | None = None) -> TensorType:
        same_dtype(x, weights, bias)
        check_rank(weights, 2, "the weight matrix")
        require(x.rank >= 2, f"the input {x} is not a matrix")
        unify(x.shape[-1], weights.shape[1], "the widths of the input and the weights")
        if bias is not None:
            check_rank(bias, 1, "the bias")
            unify(bias.shape[0], weights.shape[0], "the length of the bias and the number of outputs")
        return x.with_size(x.rank - 1, weights.shape[0])

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * inputs[1].shape[1]


@frozen
class Einsum(Op):
    """Einstein summation, with one letter for every axis and no ellipsis. Sizes of 1 broadcast."""

    terms: tuple[str, ...]
    result: str

    @property
    def equation(self) -> str:
        return f"{','.join(self.terms)}->{self.result}"

    def sizes(self, operands: Sequence[TensorType]) -> dict[str, Dim]:
        require([len(term) for term in self.terms] == [x.rank for x in operands], f"{self.equation} does not fit")
        sizes: dict[str, Dim] = {}
        for term, operand in zip(self.terms, operands):
            for letter, size in zip(term, operand.shape):
                (sizes[letter],) = broadcast((sizes.get(letter, 1),), (size,))
        return sizes

    def infer(self, *operands: TensorType) -> TensorType:
        sizes = self.sizes(operands)
        require(set(self.result) <= set(sizes), f"{self.equation} has a letter in its result only")
        return TensorType(same_dtype(*operands), tuple(sizes[letter] for letter in self.result))

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return product(self.sizes(inputs).values()) if len(inputs) > 1 else 0


class Det(Op):
    """The determinant over the last two axes."""

    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        require(x.rank >= 2, f"{x} is not a matrix")
        unify(x.shape[-1], x.shape[-2], "the sides of the matrix")
        return x.with_shape(x.shape[:-2])


@frozen
class Dft(Op):
    """The discrete Fourier transform of a whole axis; the inverse divides by its length.

    The last axis holds the real part alone, or the real and imaginary parts; in the result, always both.
    A one-sided transform is a forward one, and keeps the first length // 2 + 1 frequencies.
    """

    axis: int
    inverse: bool = False
    one_sided: bool = False

    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        check_axes(x, self.axis, x.rank - 1)
        require(x.shape[-1] in (1, 2), f"the last axis of {x} must have size 1 or 2")
        require(not (self.inverse and self.one_sided), "an inverse transform cannot be one-sided")
        length = x.shape[self.axis]
        return x.with_size(self.axis, length // 2 + 1 if self.one_sided else length).with_size(x.rank - 1, 2)
