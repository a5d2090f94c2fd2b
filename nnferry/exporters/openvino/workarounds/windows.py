"""Faults of convolutions, pools and resampling."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.openvino.workarounds.support import (
    AVX512,
    CPU,
    FUSIBLE,
    TRANSPARENT,
    barrier,
    users_through,
)
from nnferry.exporters.workaround import workaround
from nnferry.ir import DType, Node, ops
from nnferry.ir.ops.resampling import may_keep_size
from nnferry.ir.types import differ

_EXACT = (ops.Relu, ops.PRelu, ops.LeakyRelu, ops.Clip, ops.MaxPool)  # every runtime gives the same bits


@workaround(CPU, "Factors by position are folded into the filters of a padded convolution, if both are of one size.")
def unfused_factors(net: Net, x: Tensor, window: ops.Window) -> Tensor | None:
    y, is_padded = x, window.padding is not ops.Padding.EXPLICIT or any(map(any, window.pads))
    while y.layer.type == "Pad":
        y, is_padded = y.layer.inputs[0], True
    if not is_padded or not any(size == taps > 1 for size, taps in zip(y.type.shape[2:], window.kernel)):
        return None
    while y.layer.type in TRANSPARENT:
        y = y.layer.inputs[0]
    return barrier(net, x) if y.layer.type in ("Multiply", "Divide") else None


@workaround(CPU, "Factors that broadcast the channels are folded into a convolution, which then does not load.")
def unfused_broadcast(net: Net, x: Tensor) -> Tensor | None:
    y = x
    while y.layer.type in TRANSPARENT:
        y = y.layer.inputs[0]
    if y.layer.type not in ("Multiply", "Divide") or not any(part.weights for part in y.layer.inputs):
        return None
    is_broadcast = all(part.type.shape != y.type.shape for part in y.layer.inputs if not part.weights)
    return barrier(net, x) if is_broadcast else None


@workaround(CPU, "A Pad is folded into a strided transposed convolution as if the stride were 1.")
def unfused_pad(net: Net, node: Node, x: Tensor) -> Tensor | None:
    return barrier(net, x) if node.inputs[0].made_by(ops.Pad) else None


@workaround(CPU, "With free sizes, Slice and MVN misread the result of a pool or a convolution that has one channel.")
def separate_from_window(net: Net, node: Node, x: Tensor) -> Tensor | None:
    value = node.inputs[0]
    if value.rank < 3 or differ(value.shape[1], 1) or all(isinstance(size, int) for size in value.shape[1:]):
        return None
    while value.node is not None and isinstance(value.node.op, FUSIBLE):
        value = next((operand for operand in value.node.inputs if not operand.is_constant), value.node.inputs[0])
    return barrier(net, x) if value.node is not None and isinstance(value.node.op, ops.Pool | ops.Filtering) else None


def _with_first_channel(net: Net, x: Tensor, fill: float) -> Tensor:
    margins = [net.constant([0, n] + [0] * (x.type.rank - 2)) for n in (1, 0)]
    wider = x.type.with_size(1, x.type.shape[1] + 1)
    return net.add("Pad", 1, [x, *margins, net.constant(fill, x.type.dtype)], wider, pad_mode="constant")


@workaround(AVX512, "A strided convolution of one channel into one column is wrong.")
def with_second_channel(net: Net, node: Node, x: Tensor, filters: Tensor) -> list[Tensor] | None:
    stride = node.op_as(ops.Conv).window.strides[-1]
    is_misread = x.type.rank > 3 and x.type.shape[1] == 1 and stride > 1 and not differ(node.output.shape[-1], 1)
    return [_with_first_channel(net, part, 0) for part in (x, filters)] if is_misread else None


def _can_start_at_its_bias(node: Node) -> bool:
    """A dense convolution whose first tap is never in the padding, so that a channel of ones can carry its bias."""
    op, (x, *parameters) = node.op, node.inputs
    if not isinstance(op, ops.Conv) or op.groups > 1 or x.dtype is not DType.FLOAT32 or len(parameters) < 2:
        return False
    pads = op.window.explicit_pads(x.shape[2:])
    is_stored = all(part.weights is not None and not part.weights.half for part in parameters)
    return is_stored and pads is not None and not any(before for before, _ in pads)


def _keeps_the_last_bit(node: Node) -> bool:
    return node.op.moves_data or isinstance(node.op, _EXACT) or _can_start_at_its_bias(node)


@workaround(CPU, "A convolution adds its bias last and LiteRT's first, so that a test for equality can differ.")
def with_bias_first(net: Net, node: Node, x: Tensor) -> list[Tensor] | None:
    """Data and filters whose sums start at the bias, wherever the last bit of the result reaches an Equal."""
    uses = users_through(node.output, _keeps_the_last_bit)
    if not _can_start_at_its_bias(node) or not any(isinstance(user.op, ops.Equal) for _, user in uses):
        return None
    filters, bias = (part.array() for part in node.inputs[1:])
    first = np.zeros_like(filters[:, :1])
    first.flat[:: first[0].size] = bias
    return [_with_first_channel(net, x, 1), net.constant(np.concatenate([first, filters], 1), x.type.dtype)]


@workaround(CPU, "With ceil rounding, a pool finds no window in a free side that turns out smaller than the kernel.")
def drops_a_short_side(op: ops.Pool, node: Node) -> bool:
    window, sizes = op.window, op.layout.split(node.inputs[0].shape)[2]
    return window.rounding is ops.Rounding.CEIL and any(
        not isinstance(size, int) and stride > 1 and extent > sum(pads) + 1
        for size, extent, stride, pads in zip(sizes, window.extents, window.strides, window.pads)
    )


@workaround(CPU, "Interpolate copies its input along an axis whose scale leaves the size as it is.")
def ignores_a_scale(op: ops.Resize, node: Node) -> bool:
    sizes = [(node.inputs[0].shape[axis], node.output.shape[axis]) for axis in op.axes]
    return any(
        scale != 1 and (old == new or (not isinstance(old, int) and may_keep_size(scale)))
        for (old, new), scale in zip(sizes, op.scales or ())
    )
