"""Recognises activations in their decomposed forms, which runtimes have faster kernels for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from nnferry.ir import Builder, Node, Op, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.rules import rule

# Whether the second value is a certain function of the first, x.
_Pattern: TypeAlias = Callable[[Value, Value], bool]


def _x(x: Value, value: Value) -> bool:
    return value is x


def _number(number: float) -> _Pattern:
    return lambda x, value: is_filled_with(value, number)


def _of(op: Op, *operands: _Pattern) -> _Pattern:
    def matches(x: Value, value: Value) -> bool:
        if value.node is None or value.node.op != op:
            return False
        inputs = value.node.inputs
        orders = (inputs, inputs[::-1]) if isinstance(op, ops.Binary) and op.is_commutative else (inputs,)
        return any(all(pattern(x, operand) for pattern, operand in zip(operands, order)) for order in orders)

    return matches


def _any(*patterns: _Pattern) -> _Pattern:
    return lambda x, value: any(pattern(x, value) for pattern in patterns)


def _times(a: _Pattern, b: _Pattern) -> _Pattern:
    return _of(ops.Mul(), a, b)


def _plus(a: _Pattern, number: float) -> _Pattern:
    return _of(ops.Add(), a, _number(number))


def _over(a: _Pattern, divisor: float) -> _Pattern:
    return _any(_of(ops.Div(), a, _number(divisor)), _times(a, _number(1 / divisor)))


def _gated(gate: _Pattern, divisor: float) -> _Pattern:
    """x gate / divisor, in any order."""
    return _any(_over(_times(_x, gate), divisor), _times(_over(_x, divisor), gate), _times(_x, _over(gate, divisor)))


def _hard_sigmoid(x: Value, value: Value) -> bool:
    made = value.made_by(ops.HardSigmoid)
    number = x.dtype.numpy.type
    return made is not None and made[1][0] is x and number(made[0].alpha) == number(1 / 6) and made[0].beta == 0.5


_RAMP = _of(ops.Clip(0, 6), _plus(_x, 3))
_CUBE = _any(_of(ops.Pow(), _x, _number(3)), _times(_x, _times(_x, _x)))
_CUBE_FACTOR = _number(0.044715)
_SCALED_CUBE = _any(_times(_CUBE, _CUBE_FACTOR), _times(_x, _times(_x, _times(_x, _CUBE_FACTOR))))
_CUBIC = _times(_of(ops.Add(), _x, _SCALED_CUBE), _number(math.sqrt(2 / math.pi)))
_ACTIVATIONS: list[tuple[Op, _Pattern]] = [
    (ops.Swish(), _times(_x, _of(ops.Sigmoid(), _x))),
    (ops.HardSwish(), _any(_times(_x, _hard_sigmoid), _gated(_RAMP, 6))),
    (ops.Gelu(), _gated(_plus(_of(ops.Erf(), _over(_x, math.sqrt(2))), 1), 2)),
    (ops.Gelu(approximate=True), _gated(_plus(_of(ops.Tanh(), _CUBIC), 1), 2)),
    (ops.Mish(), _times(_x, _of(ops.Tanh(), _of(ops.Softplus(), _x)))),
]


@rule(ops.Mul, ops.Div, description="decomposed activation as one operator", order=-1)
def raise_activation(node: Node, b: Builder) -> Value | None:
    result = node.output
    if not result.type.is_float:
        return None
    # In every form, x is used twice, and is an operand of this node or of one just before it.
    nearby = [*node.inputs, *(x for value in node.inputs if value.node for x in value.node.inputs[:2])]
    for x in dict.fromkeys(nearby):
        if len(x.uses) > 1 and x.type == result.type:
            for op, pattern in _ACTIVATIONS:
                if pattern(x, result):
                    return b.emit(op, x)
    return None
