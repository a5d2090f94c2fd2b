"""The limits and faults that depend on more than a target file can ask."""

from __future__ import annotations

import math

from nnferry.backends.rules.ort_webgl.integers import EXACT, only_relabels
from nnferry.ir import DType, Model, Node, ops
from nnferry.ir.queries import uniform_value
from nnferry.passes.bounds import Bounds, analysed
from nnferry.passes.refusal import Cause, Refusal, free_inputs

# The largest texture of SwiftShader, and of most phones. Desktop GPUs have 16384.
MAX_TEXELS = 8192**2
_NO_TENSORS = (DType.FLOAT16, DType.INT4, DType.UINT4)


def of_interface(model: Model) -> list[Refusal]:
    graph, bounds = model.graph, analysed(model.graph.nodes())
    found = free_inputs(model, "WebGL")
    found += [
        Refusal(Cause.TYPE, f'WebGL takes no {x.dtype} input, and "{x.name}" is one')
        for x in graph.inputs
        if x.dtype in (DType.INT64, DType.UINT64, *_NO_TENSORS)
    ]
    for port, y in zip(model.outputs, graph.outputs):
        if y.dtype in _NO_TENSORS:
            found.append(Refusal(Cause.TYPE, f'WebGL gives no {y.dtype} output, and "{port.name}" is one'))
        elif y.dtype.is_integer and not bounds.is_within(y, EXACT):
            detail = f'WebGL rounds integers above 2^24, and "{port.name}" may hold some'
            found.append(Refusal(Cause.TYPE, detail, is_certain=False))
    if any(state.initial.array().any() for state in model.states):
        found.append(Refusal(Cause.STATE, "WebGL takes an input with a default for a constant, and the state has one"))
    return found


def refusal(node: Node) -> Refusal | None:
    sizes = [x.type.size for x in (*node.inputs, *node.outputs) if not (x.is_constant and x.dtype is DType.INT64)]
    if 0 in sizes:
        return Refusal(Cause.SIZE, "an empty tensor")
    if any(isinstance(size, int) and size > MAX_TEXELS for size in (*sizes, patch_texels(node))):
        return Refusal(Cause.SIZE, "more elements than a texture of 8192 by 8192 holds")
    fault = _fault(node)
    return None if fault is None else Refusal(Cause.WRONG_RESULT, f"{node.op.name} is computed wrongly with {fault}")


def patch_texels(node: Node) -> int:
    """A convolution of one group first copies all its patches to a texture, four numbers a texel."""
    if not (isinstance(node.op, ops.Conv) and node.op.groups == 1 and node.output.type.is_static):
        return 0
    count, *patch = node.inputs[1].type.static_shape
    return math.prod(node.output.type.static_shape) // max(count, 1) * math.ceil(math.prod(patch) / 4)


def _fault(node: Node) -> str | None:
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Cast):
        return None if only_relabels(node) else f"{x.dtype} to {op.dtype}"
    if isinstance(op, ops.Pow) and Bounds().of(x)[0] < 0:
        exponent = node.inputs[1]
        is_root = exponent.is_constant and (exponent.array() != exponent.array().round()).all()
        return None if is_root else "a negative base"
    if isinstance(op, ops.Pad) and op.mode is ops.PadMode.REFLECT and any(size == 1 for size in x.shape):
        return "an axis of size 1"
    if isinstance(op, ops.Slice):
        bounds = zip(op.axes * 2, (*(node.inputs[1].type.integers or ()), *(node.inputs[2].type.integers or ())))
        is_far = any(isinstance(size := x.shape[axis], int) and bound < -size for axis, bound in bounds)
        return "a bound before the start" if is_far else None
    if isinstance(op, ops.Gather) and isinstance(size := x.shape[op.axis], int) and size > EXACT[1]:
        return "positions above 2^24"
    numbers = list(vars(op).values()) if isinstance(op, ops.Clip | ops.LeakyRelu | ops.Elu) else []
    if isinstance(op, ops.Pad):
        numbers = [uniform_value(node.inputs[3]) or 0]
    return None if all(map(is_literal, numbers)) else "a number that its shader cannot spell"


def is_literal(number: float) -> bool:
    """JavaScript prints a number below 1e21 without an exponent, and GLSL then reads it as a 32-bit integer."""
    return abs(number) < 2**31 or 1e21 < abs(number) < math.inf
