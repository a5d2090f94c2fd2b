"""Quantization in the forms that OpenVINO runs with integer kernels.

Activations pass through a FakeQuantize. Weights stay integers, before a Convert, a Subtract and a Multiply.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.openvino.workarounds.support import users_through
from nnferry.exporters.table import constant, dtypes, unless
from nnferry.ir import Array, DType, Node, TensorType, Value, ops
from nnferry.ir.queries import is_filled_with, is_weight
from nnferry.passes.refusal import Cause

_BYTES = (DType.INT8, DType.UINT8)
_MAX_SEARCHED = 64
_MISREAD_WHEN_COMPRESSED = (
    workarounds.feeds_a_sequence,
    workarounds.feeds_a_gather,
    workarounds.feeds_a_pointwise_convolution,
    workarounds.feeds_a_transposed_convolution,
    workarounds.feeds_the_first_convolution,
)
_LEVELS = (
    unless("2 levels", workarounds.has_two_levels),
    unless("that many levels", lambda op, node: workarounds.has_16_bits(op.levels)),
)


def _fake_quantized(net: Net, x: Tensor, bounds: Sequence[Tensor], levels: int, result: TensorType) -> Tensor:
    x = workarounds.separate_roundings(net, x, bounds) or x
    return net.add("FakeQuantize", 1, [x, *bounds], result, levels=levels, auto_broadcast="numpy")


@TABLE.add(ops.FakeQuantize, "FakeQuantize", *_LEVELS)
def fake_quantize(net: Net, node: Node, x: Tensor, *bounds: Tensor) -> Tensor:
    return _fake_quantized(net, x, bounds, node.op_as(ops.FakeQuantize).levels, node.output.type)


def _limits(dtype: DType) -> tuple[int, int]:
    """The integers that a FakeQuantize stands for."""
    low, high = dtype.limits
    return low + 1 if workarounds.has_16_bits(high - low + 1) else low, high


def _needs_all_of_int16(op: ops.Quantize, node: Node) -> bool:
    """Between symmetric Quantize and Dequantize, the least integer only makes what saturates one step lower."""
    uses = users_through(node.output, lambda user: user.op.moves_data)
    is_inner = all(user.op.moves_data or isinstance(user.op, ops.Dequantize | ops.ShapeOf) for _, user in uses)
    is_symmetric = is_filled_with(node.inputs[2], 0)
    return node.output.dtype is DType.INT16 and not (node.output.uses and is_inner and is_symmetric)


def _range(node: Node) -> list[Array]:
    """The real values of the least and the greatest integer, shaped to broadcast."""
    axis, (x, scale, zero_point) = node.op_as(ops.Affine).axis, node.inputs
    shape = [] if axis is None else [-1 if n == axis else 1 for n in range(x.rank)]
    scales, zero_points = (value.array().astype(np.float64).reshape(shape) for value in (scale, zero_point))
    return [(limit - zero_points) * scales for limit in _limits(zero_point.dtype)]


def _follows_a_rounding(x: Value) -> bool:
    """Whether x is computed from quantized tensors. Runtimes round those differently, so that no tie is certain."""
    pending = [x]
    for value in itertools.islice(pending, _MAX_SEARCHED):
        if value.node is not None and not is_weight(value):
            if isinstance(value.node.op, ops.Dequantize):
                return True
            pending += value.node.inputs
    return False


def _shows_its_ties(node: Node) -> bool:
    return node.output.is_output and len(node.output.uses) == 1 and not _follows_a_rounding(node.inputs[0])


@TABLE.add(
    ops.Quantize,
    "FakeQuantize",
    dtypes(*_BYTES, DType.INT16, operand=2),
    dtypes(DType.FLOAT32),
    constant(1, 2, what="parameters"),
    unless("all 65,536 levels", _needs_all_of_int16, Cause.QUANTIZATION),
    unless("blocks", lambda op, node: op.block, Cause.QUANTIZATION),
    unless("a scale that is not positive", lambda op, node: not (node.inputs[1].array() > 0).all(), Cause.QUANTIZATION),
)
def quantize(net: Net, node: Node, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    (low, high), axis = _limits(node.output.dtype), node.op_as(ops.Quantize).axis
    if _shows_its_ties(node):
        # FakeQuantize rounds after it adds the zero point, so that a tie may go the other way.
        scale, zero_point = (
            part if axis is None else net.along(part, axis, x.type.rank) for part in (scale, zero_point)
        )
        steps = workarounds.exact_quotient(net, x, scale) or workarounds.quotient(net, x, scale)
        steps = net.add("Round", 5, [steps], x.type, mode="half_to_even")
        steps = net.binary(ops.Add(), steps, net.convert(zero_point, x.type.dtype))
        return net.convert(net.add("Clamp", 1, [steps], x.type, min=low, max=high), node.output.dtype)
    bounds = [net.constant(bound, DType.FLOAT32) for bound in (*_range(node), np.array(low), np.array(high))]
    return net.convert(_fake_quantized(net, x, bounds, high - low + 1, x.type), node.output.dtype)


def _is_computed_and_packed(op: ops.Dequantize, node: Node) -> bool:
    return node.inputs[0].dtype.bits < 8 and not node.inputs[0].is_constant


def _has_foreign_codes(op: ops.Dequantize, node: Node) -> bool:
    is_native = op.codebook is ops.Codebook.NF4 and node.inputs[0].dtype is DType.UINT4
    return op.codebook is not None and not is_native


def _has_ragged_blocks(op: ops.Dequantize, node: Node) -> bool:
    x = node.inputs[0].type
    return bool(op.block and op.axis is not None and (not x.is_static or x.static_shape[op.axis] % op.block))


@TABLE.add(
    ops.Dequantize,
    "Convert, Subtract, Multiply",
    dtypes(*_BYTES, DType.INT16, DType.UINT16, DType.INT4, DType.UINT4, DType.UINT2),
    unless("these codes", _has_foreign_codes, Cause.QUANTIZATION),
    unless("computed integers of fewer than 8 bits", _is_computed_and_packed, Cause.COMPUTED_OPERAND),
    unless("blocks that do not fill their axis", _has_ragged_blocks, Cause.QUANTIZATION),
)
def dequantize(net: Net, node: Node, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    op, quantized = node.op_as(ops.Dequantize), node.inputs[0].made_by(ops.Quantize)
    snapped = x.layer.inputs[0].layer if quantized else None
    is_fixed = scale.weights and zero_point.weights and not op.block and node.output.dtype is DType.FLOAT32
    if snapped and snapped.type == "FakeQuantize" and is_fixed:
        real, low, high, *_ = snapped.inputs
        real = workarounds.separate_from_reshape(net, node, real) or real
        operands = [real, low, high, *(net.constant(bound, DType.FLOAT32) for bound in _range(node))]
        return net.add("FakeQuantize", 1, operands, node.output.type, **snapped.attributes)
    if op.codebook:
        return _decoded(net, op, x, scale)
    if x.weights is not None and any(is_misread(node) for is_misread in _MISREAD_WHEN_COMPRESSED):
        # OpenVINO folds these layers into one unless they start from bytes.
        x = net.convert(x, DType.INT32)
        zero_point = zero_point if is_filled_with(node.inputs[2], 0) else net.convert(zero_point, DType.INT32)
    if op.axis is None:
        by_row = workarounds.parameters_by_row(net, node, zero_point, scale) if zero_point.weights else None
        return net.dequantized(x, *(by_row or (zero_point, scale)))
    if not op.block:
        return net.dequantized(x, *(net.along(part, op.axis, x.type.rank) for part in (zero_point, scale)))
    shape = x.type.static_shape
    if op.block == shape[op.axis]:
        return net.dequantized(x, zero_point, scale)
    blocks = net.reshape(x, [*shape[: op.axis], shape[op.axis] // op.block, op.block, *shape[op.axis + 1 :]])
    return net.reshape(net.dequantized(blocks, *(net.unsqueeze(p, [op.axis + 1]) for p in (zero_point, scale))), shape)


def _decoded(net: Net, op: ops.Dequantize, codes: Tensor, scale: Tensor) -> Tensor:
    """OpenVINO has NF4 as an element type."""
    assert op.axis is not None and op.block is not None and codes.weights is not None
    shape = codes.type.static_shape
    by_block = (*shape[: op.axis], shape[op.axis] // op.block, op.block, *shape[op.axis + 1 :])
    stored = net.add("Const", 1, [], codes.type.with_shape(by_block))
    stored.weights, stored.holds_nf4 = codes.weights.reshaped(by_block), True
    real = net.binary(ops.Mul(), net.convert(stored, scale.type.dtype), net.unsqueeze(scale, [op.axis + 1]))
    return net.reshape(real, shape)
