"""The limits and faults that depend on more than one operator shows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.ir import Model, Node, Value, ops
from nnferry.ir.queries import is_filled_with, is_half
from nnferry.passes.bounds import Bounds
from nnferry.passes.quantization.parameters import BYTES, parameters_of
from nnferry.passes.refusal import Cause, Refusal, free_inputs


def of_interface(model: Model) -> list[Refusal]:
    """The GPU compiles a model for the sizes that its inputs have then, and some faults depend on those."""
    return [replace(refusal, is_certain=False) for refusal in free_inputs(model, "the GPU's compiler")]


def refusal(node: Node) -> Refusal | None:
    op = node.op.op if isinstance(node.op, ops.Fused) else node.op
    if isinstance(op, ops.Binary) and node.inputs[0] is node.inputs[1] and not isinstance(op, ops.Add | ops.Mul):
        return Refusal(Cause.ATTRIBUTE, "one tensor as both operands")
    if isinstance(op, ops.MatMul) and node.inputs[0] is node.inputs[1]:
        return Refusal(Cause.WRONG_RESULT, "BATCH_MATMUL never ends with one tensor as both operands")
    if isinstance(op, ops.Gather | ops.Where) and any(map(is_half, node.inputs)):
        return Refusal(Cause.WRONG_RESULT, f"{op.name} fails on a constant that is stored as float16")
    if isinstance(op, ops.Pow) and has_signed_power(node):
        return Refusal(Cause.WRONG_RESULT, "POW loses the sign of a negative base")
    if joins_padding(node):
        return Refusal(Cause.WRONG_RESULT, "the GPU takes a Pad for a window's own padding, and loses its values")
    if isinstance(op, ops.Pad) and node.inputs[3].is_constant and np.isinf(node.inputs[3].array()).any():
        return Refusal(Cause.WRONG_RESULT, "PADV2 fails with an infinite value")
    if wraps_around(node):
        return Refusal(Cause.WRONG_RESULT, "CAST does not wrap around to 8 bits")
    if reads_stored_integers(node):
        return Refusal(Cause.WRONG_RESULT, "the GPU holds a quantized tensor as real numbers, and not as its integers")
    return None


def joins_padding(node: Node) -> bool:
    """The GPU also takes a Concat with zeros for a Pad. A window's own padding is right for zeros in a convolution."""
    op = node.op
    if not isinstance(op, ops.Conv | ops.MaxPool | ops.AveragePool):
        return False
    x = node.inputs[0]
    if isinstance(op, ops.AveragePool) and op.counts_padding:
        pads = op.window.explicit_pads(op.layout.split(x.shape)[2])
        if pads is None or any(map(any, pads)):
            return True
    if (padded := x.made_by(ops.Pad)) and padded[0].mode is ops.PadMode.CONSTANT:
        return not (isinstance(op, ops.Conv) and is_filled_with(padded[1][3], 0))
    joined = x.made_by(ops.Concat)
    return bool(joined and not isinstance(op, ops.Conv) and any(is_filled_with(part, 0) for part in joined[1]))


def wraps_around(node: Node) -> bool:
    if not isinstance(node.op, ops.Cast) or node.op.dtype not in BYTES or not node.inputs[0].dtype.is_integer:
        return False
    return not Bounds().is_within(node.inputs[0], node.op.dtype.limits)


def has_signed_power(node: Node) -> bool:
    base, exponent = node.inputs
    may_be_whole = not exponent.is_constant or (exponent.array() == exponent.array().round()).any()
    return bool(may_be_whole and Bounds().of(base)[0] < 0)


def reads_stored_integers(node: Node) -> bool:
    """Whether it takes the result of a Quantize for plain integers, or for those of another scale."""
    if isinstance(node.op, ops.Fused) or node.op.moves_data or not node.inputs:
        return False
    written = _quantization_of(node.inputs[0])
    if isinstance(node.op, ops.Dequantize):
        return written is not None and written != parameters_of(node)
    return written is not None and isinstance(node.op, ops.Cast)


def _quantization_of(x: Value) -> ops.Quantization | None:
    while x.node is not None and x.node.op.moves_data:
        x = x.node.inputs[0]
    if x.node is not None and isinstance(x.node.op, ops.Fused):
        return x.node.op.outputs[x.node.outputs.index(x)]
    return parameters_of(x.node, ops.Quantize)
