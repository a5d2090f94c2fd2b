"""When Dequantize, an operator and Quantize may become one of TFLite's integer kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from nnferry.ir import DType, Node, Op, ops
from nnferry.ir.ops import Quantization
from nnferry.passes.quantization.parameters import BYTES
from nnferry.passes.quantization.selection import selected_operands
from nnferry.support.records import frozen

_I8, _U8, _I16 = DType.INT8, DType.UINT8, DType.INT16
ACTIVATIONS = (ops.Relu(), ops.Clip(0.0, 6.0), ops.Clip(-1.0, 1.0))


@frozen
class Candidate:
    """A float node, with the parameters of its real operands and results in the kernel's type."""

    node: Node
    inputs: Sequence[Quantization]
    outputs: Sequence[Quantization]

    @property
    def was_integer(self) -> bool:
        """Whether it stands for an operator that the source ran on integers."""
        return any(
            any(x and x.scales for x in source.inputs)
            and all(y and (y.scales or not y.type.is_float) for y in source.outputs)
            for source in self.node.sources
        )

    def ratio(self, *operands: int) -> float:
        return math.prod(self.inputs[n].scales[0] for n in operands) / self.outputs[0].scales[0]


Condition = Callable[[Candidate], str | None]


@frozen
class Kernel:
    conditions: tuple[Condition, ...] = ()
    dtypes: tuple[DType, ...] = (_I8, _U8, _I16)
    activates: bool = False  # whether it can apply one of ACTIVATIONS


def same(candidate: Candidate) -> str | None:
    """These kernels work on the stored integers, and never look at the scales."""
    is_same = len({*candidate.inputs, *candidate.outputs}) == 1
    return None if is_same else "its operands and result differ in scale or zero point"


def _within(candidate: Candidate, what: str, ratio: float, low: float, high: float) -> str | None:
    """The limits are those of XNNPACK's 8-bit kernels. The built-in kernels take more, so what was integer stays so."""
    if low <= ratio < high or candidate.was_integer or candidate.inputs[0].dtype is _I16:
        return None
    return f"{what} is {'below' if ratio < low else 'not below'} {low if ratio < low else high:g}"


def sum_ratios(candidate: Candidate) -> str | None:
    found = (
        _within(candidate, "an operand's scale over the result's", candidate.ratio(n), 2**-10, 256) for n in (0, 1)
    )
    return next(filter(None, found), None)


def product_ratio(candidate: Candidate) -> str | None:
    return _within(candidate, "the operands' scales over the result's", candidate.ratio(0, 1), 2**-16, 256)


def layer_ratio(candidate: Candidate) -> str | None:
    x, weights = candidate.inputs[:2]
    ratio = x.scales[0] * max(weights.scales) / candidate.outputs[0].scales[0]
    return _within(candidate, "the operands' scales over the result's", ratio, 0, 256)


def leaky_ratios(candidate: Candidate) -> str | None:
    ratio, alpha = candidate.ratio(0), abs(candidate.node.op_as(ops.LeakyRelu).alpha)
    what = "the operand's scale over the result's"
    return _within(candidate, what, ratio, 1 / 256, math.nextafter(128, 256)) or _within(
        candidate, f"alpha times {what}", ratio * alpha, 1 / 256, 128
    )


def gives(steps_to_one: int, zero_point: int) -> Condition:
    """The kernel has one fixed scale and zero point, here in int8. In int16 it has 32768 steps to 1."""

    def condition(candidate: Candidate) -> str | None:
        (y,) = candidate.outputs
        steps, zero = (32768, 0) if y.dtype is _I16 else (steps_to_one, zero_point + 128 * y.dtype.is_unsigned)
        is_required = y.scales == (1 / steps,) and y.zero_points == (zero,)
        return None if is_required else f"the integer kernel gives only the scale 1/{steps} with the zero point {zero}"

    return condition


def planar(candidate: Candidate) -> str | None:
    return None if candidate.node.inputs[0].rank == 4 else "there is no integer kernel in 3-D"


def integer_in_source(candidate: Candidate) -> str | None:
    return None if candidate.was_integer else "the integer kernel is less exact"


def whole_table(candidate: Candidate) -> str | None:
    """In 8 bits the kernel looks up every result. In 16 it interpolates."""
    return integer_in_source(candidate) if candidate.inputs[0].dtype is _I16 else None


_SIGNED = (_I8, _I16)
_COMPARISON = Kernel((integer_in_source,), BYTES)
_KERNELS: dict[type[Op], Kernel] = {
    ops.Conv: Kernel((planar, layer_ratio), activates=True),
    ops.ConvTranspose: Kernel((planar, layer_ratio), activates=True),
    ops.Linear: Kernel((layer_ratio,), activates=True),
    ops.MatMul: Kernel((layer_ratio,), _SIGNED),
    ops.Add: Kernel((sum_ratios,), activates=True),
    ops.Sub: Kernel((sum_ratios,), activates=True),
    ops.Mul: Kernel((product_ratio,), activates=True),
    ops.Div: Kernel((integer_in_source,), activates=True),
    ops.SquaredDifference: Kernel((integer_in_source,), (_I8,)),
    ops.AveragePool: Kernel((same,), activates=True),
    ops.MaxPool: Kernel((same,), activates=True),
    ops.Resize: Kernel((same,)),
    ops.TopK: Kernel((same,), BYTES),
    ops.DepthToSpace: Kernel((same,), BYTES),
    ops.SpaceToDepth: Kernel((same,), BYTES),
    ops.Reduce: Kernel(),
    ops.ArgReduce: Kernel(dtypes=BYTES),
    ops.Softmax: Kernel((gives(256, -128),)),
    ops.LogSoftmax: Kernel((gives(16, 127),), BYTES),
    ops.L2Normalize: Kernel((gives(128, 0),), BYTES),
    ops.Sigmoid: Kernel((gives(256, -128),)),
    ops.Tanh: Kernel((gives(128, 0),)),
    ops.Relu: Kernel(),
    ops.Clip: Kernel(dtypes=BYTES),
    ops.LeakyRelu: Kernel((leaky_ratios,)),
    ops.PRelu: Kernel(dtypes=BYTES),
    ops.HardSwish: Kernel(dtypes=BYTES),
    ops.Elu: Kernel(dtypes=(_I8,)),
    ops.Gelu: Kernel(dtypes=BYTES),
    ops.Abs: Kernel(dtypes=_SIGNED),
    ops.Exp: Kernel((whole_table,), _SIGNED),
    ops.Log: Kernel((integer_in_source,), _SIGNED),
    ops.Sqrt: Kernel((integer_in_source,), _SIGNED),
    ops.Rsqrt: Kernel((integer_in_source,), _SIGNED),
    **dict.fromkeys((ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual), _COMPARISON),
}


def kernel_for(node: Node) -> Kernel | None:
    op = node.op
    if isinstance(op, ops.Reduce) and op.kind not in (ops.Reduction.MEAN, ops.Reduction.SUM):
        if op.kind is ops.Reduction.PROD:
            return Kernel((integer_in_source,), _SIGNED)
    elif type(op) in _KERNELS:
        return _KERNELS[type(op)]
    return Kernel((same,)) if selected_operands(node) else None
