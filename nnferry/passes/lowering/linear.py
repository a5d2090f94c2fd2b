"""Matrix products in the forms that back ends differ on, and what reduces to them."""

from __future__ import annotations

import functools

from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.queries import is_weight
from nnferry.passes.lowering.support import LAST_RESORT, SLOWER
from nnferry.passes.rules import rule
from nnferry.support.records import frozen

_MAX_COFACTOR_SIDE = 6


def _swapped(b: Builder, matrix: Value, swap: bool = True) -> Value:
    return b.move_axis(matrix, -1, -2) if swap else matrix


@rule(ops.Linear, order=1)
def linear_on_rows(node: Node, b: Builder) -> Value | None:
    x, weights, *bias = node.inputs
    if x.rank == 2:
        return None
    *leading, width = b.sizes(x)
    rows = b.emit(ops.Linear(), b.reshaped(x, [b.product(leading), width]), weights, *bias)
    return b.reshaped(rows, [*leading, b.size(weights, 0)])


@rule(ops.Linear, order=2)
def linear_as_product(node: Node, b: Builder) -> Value:
    x, weights, *bias = node.inputs
    if is_weight(weights):
        product = b.emit(ops.MatMul(), x, _swapped(b, weights))
    else:
        product = b.emit(ops.MatMul(transpose_b=True), x, weights)
    return b.add(product, *bias) if bias else product


@rule(ops.MatMul)
def product_as_linear(node: Node, b: Builder) -> Value | None:
    op, (x, y) = node.op_as(ops.MatMul), node.inputs
    if y.rank != 2:
        return None
    return b.emit(ops.Linear(), _swapped(b, x, op.transpose_a), _swapped(b, y, not op.transpose_b))


@rule(ops.MatMul, order=-1)
def transpositions_apart(node: Node, b: Builder) -> Value | None:
    op, (x, y) = node.op_as(ops.MatMul), node.inputs
    if op == ops.MatMul():
        return None
    return b.emit(ops.MatMul(), _swapped(b, x, op.transpose_a), _swapped(b, y, op.transpose_b))


@rule(ops.MatMul, order=SLOWER)
def product_of_one_batch(node: Node, b: Builder) -> Value | None:
    """Both operands at rank 3, with nothing left to broadcast."""
    x, y = node.inputs
    if node.output.rank == 2 or (x.rank == y.rank == 3 and x.shape[0] == y.shape[0]):
        return None
    if x.shape[:-2] != y.shape[:-2]:
        x, y = (b.expand(one, [*b.sizes(other)[:-2], 1, 1]) for one, other in ((x, y), (y, x)))
    batch = b.sizes(x)[:-2]
    product = b.emit(node.op, *(b.reshaped(m, [b.product(batch), *b.sizes(m)[-2:]]) for m in (x, y)))
    return b.reshaped(product, [*batch, *b.sizes(product)[1:]])


@rule(ops.MatMul, description="a matrix product as Mul and a sum", order=LAST_RESORT)
def product_by_broadcasting(node: Node, b: Builder) -> Value | None:
    x, y = node.inputs
    if node.op != ops.MatMul():
        return None
    products = b.mul(b.unsqueeze(x, [-1]), b.unsqueeze(y, [-3]))
    return b.reduce(ops.Reduction.SUM, products, [-2], keep=False)


@frozen
class _Term:
    """A tensor with a letter for each axis."""

    value: Value
    letters: str

    def ordered(self, b: Builder, letters: str) -> Value:
        return b.transpose(self.value, map(self.letters.index, letters))

    def sizes(self, b: Builder, letters: str) -> list[Size]:
        return [b.size(self.value, self.letters.index(letter)) for letter in letters]

    def matrices(self, b: Builder, batch: str, rows: str, columns: str) -> Value:
        sizes = [b.product(self.sizes(b, letters)) for letters in (batch, rows, columns)]
        return b.reshaped(self.ordered(b, batch + rows + columns), sizes if batch else sizes[1:])

    def summed_to(self, b: Builder, wanted: str) -> _Term:
        axes = [n for n, letter in enumerate(self.letters) if letter not in wanted]
        return _Term(b.reduce(ops.Reduction.SUM, self.value, axes, keep=False), _among(self.letters, wanted))


def _among(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter in others)


def _without(letters: str, others: str) -> str:
    return "".join(letter for letter in letters if letter not in others)


def _diagonals(b: Builder, term: _Term) -> _Term:
    """The term with each letter once."""
    while repeated := next((letter for letter in term.letters if term.letters.count(letter) > 1), None):
        pair = [n for n, letter in enumerate(term.letters) if letter == repeated][:2]
        rest = [n for n in range(term.value.rank) if n not in pair]
        moved = b.transpose(term.value, rest + pair)
        *leading, side, _ = b.sizes(moved)
        squares = b.reshaped(moved, [*leading, b.product([side, side])])
        diagonal = b.gather(squares, b.mul(b.arange(side), b.add(b.scalar(side), 1)), -1)
        term = _Term(diagonal, "".join(term.letters[n] for n in rest) + repeated)
    return term


def _contracted(b: Builder, left: _Term, right: _Term, wanted: str) -> _Term:
    left, right = left.summed_to(b, wanted + right.letters), right.summed_to(b, wanted + left.letters)
    shared = _among(left.letters, right.letters)
    batch, inner = _among(shared, wanted), _without(shared, wanted)
    rows, columns = _without(left.letters, shared), _without(right.letters, shared)
    first, second = left.matrices(b, batch, rows, inner), right.matrices(b, batch, inner, columns)
    product = b.emit(ops.MatMul() if inner else ops.Mul(), first, second)
    return _Term(b.reshaped(product, left.sizes(b, batch + rows) + right.sizes(b, columns)), batch + rows + columns)


@rule(ops.Einsum, description="Einsum as matrix products")
def einsum(node: Node, b: Builder) -> Value:
    op = node.op_as(ops.Einsum)
    sizes = op.sizes(node.input_types)
    terms = []
    for value, letters in zip(node.inputs, op.terms):
        stretched = [n for n, letter in enumerate(letters) if value.shape[n] == 1 and sizes[letter] != 1]
        kept = "".join(letter for n, letter in enumerate(letters) if n not in stretched)
        terms.append(_diagonals(b, _Term(b.squeeze(value, stretched), kept)))
    result, *rest = terms
    for n, term in enumerate(rest):
        result = _contracted(b, result, term, op.result + "".join(later.letters for later in rest[n + 1 :]))
    return result.summed_to(b, op.result).ordered(b, op.result)


@rule(ops.Det, description="Det by cofactors")
def determinant(node: Node, b: Builder) -> Value | None:
    (x,) = node.inputs
    side = x.shape[-1]
    if not isinstance(side, int) or not 0 < side <= _MAX_COFACTOR_SIDE:
        return None
    batch = b.sizes(x)[:-2]
    elements = b.split(b.reshaped(x, [b.product(batch), side * side]), 1, [1] * (side * side))

    @functools.cache
    def minor(columns: tuple[int, ...]) -> Value:
        """The determinant of these columns of the last rows."""
        row = elements[-len(columns) * side :]
        if len(columns) == 1:
            return row[columns[0]]
        result = b.mul(row[columns[0]], minor(columns[1:]))
        for n in range(1, len(columns)):
            term = b.mul(row[columns[n]], minor(columns[:n] + columns[n + 1 :]))
            result = b.sub(result, term) if n % 2 else b.add(result, term)
        return result

    return b.reshaped(minor(tuple(range(side))), batch)
