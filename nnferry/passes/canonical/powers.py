"""Powers that have an operator of their own."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.rules import rule


def _base_for(node: Node, exponent: float) -> Value | None:
    """The base of a float power with this exponent, unless the exponent broadcasts it to a larger shape."""
    x, given = node.inputs
    return x if x.type.is_float and node.output.type == x.type and is_filled_with(given, exponent) else None


@rule(ops.Pow, description="Pow(x, 0.5) as sqrt")
def pow_half_to_sqrt(node: Node, b: Builder) -> Value | None:
    x = _base_for(node, 0.5)
    return x and b.emit(ops.Sqrt(), x)


@rule(ops.Pow, description="Pow(x, -0.5) as rsqrt")
def pow_minus_half_to_rsqrt(node: Node, b: Builder) -> Value | None:
    x = _base_for(node, -0.5)
    return x and b.emit(ops.Rsqrt(), x)


@rule(ops.Pow, description="Pow(x, 2) as x * x")
def square_to_product(node: Node, b: Builder) -> Value | None:
    x = _base_for(node, 2)
    return x and b.mul(x, x)


@rule(ops.Div, ops.Reciprocal)
def inverse_root_to_rsqrt(node: Node, b: Builder) -> Value | None:
    *numerator, x = node.inputs
    root = x.made_by(ops.Sqrt)
    if root and x.sole_user and node.output.type == x.type and all(is_filled_with(one, 1) for one in numerator):
        return b.emit(ops.Rsqrt(), root[1][0])
    return None
