"""Faults of layers that move, pick or repeat."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.openvino.workarounds.arithmetic import greater_as_less
from nnferry.exporters.openvino.workarounds.support import (
    CPU,
    barrier,
)
from nnferry.exporters.workaround import workaround
from nnferry.ir import DType, Layout, Node, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.queries import gives_no_elements

_SMALLEST_OVERLAP = 1e-30


@workaround(CPU, "Some layers that give no elements, such as MaxPool and MatMul, crash or do not load.")
def empty_results(net: Net, node: Node) -> list[Tensor] | None:
    if not gives_no_elements(node):
        return None
    return [net.constant(np.empty(y.type.static_shape), y.dtype) for y in node.outputs]


@workaround(CPU, "A reshaped output is computed in the caller's array, where a Transpose beside it does not look.")
def separate_output(net: Net, output: Value, y: Tensor) -> Tensor | None:
    x = output
    while x.node is not None and isinstance(x.node.op, ops.Reshape | ops.Squeeze | ops.Unsqueeze):
        x = x.node.inputs[0]
        if x.node is not None and any(isinstance(user.op, ops.Transpose) for user in x.users):
            return barrier(net, y)
    return None


@workaround(CPU, "A Transpose to channels first reads an operand of a Concat after the next layer overwrote it.")
def separate_from_concat(net: Net, node: Node, x: Tensor) -> Tensor | None:
    """The operand is computed inside the Concat's result, and such a Transpose only changes the memory format."""
    (value,), perm = node.inputs, node.op_as(ops.Transpose).perm
    is_joined = value.node is not None and any(isinstance(user.op, ops.Concat) for user in value.users)
    is_read_in_place = is_joined and perm == Layout.CHANNELS_LAST.perm_to(Layout.CHANNELS_FIRST, value.rank)
    return barrier(net, x) if is_read_in_place else None


@workaround(CPU, "A Loop copies its back edges in turn, so that two values cannot change places.")
def separate_back_edge(net: Net, value: Value, others: Iterable[Value], x: Tensor, flag: Tensor) -> Tensor | None:
    while value.node is not None and (value.node.op.moves_data or isinstance(value.node.op, ops.Cast)):
        value = value.node.inputs[0]
    return net.select(flag, x, x) if value in others else None


@workaround(CPU, "A Range that runs the wrong way is not empty.")
def bounded_stop(net: Net, node: Node, start: Tensor, stop: Tensor, step: Tensor) -> Tensor | None:
    (first,), (last,), (stride,) = (bound.type.contents or (None,) for bound in node.inputs)
    if first is not None and last is not None and stride is not None and is_nonnegative((last - first) * stride):
        return None
    zero = net.constant(0, step.type.dtype)
    rises = greater_as_less(net, ops.Greater(), step, zero) or net.binary(ops.Greater(), step, zero)
    return net.select(rises, net.binary(ops.Max(), start, stop), net.binary(ops.Min(), start, stop))


@workaround(CPU, "A Slice up to 2^31 limits a free size to that, and a multiple of this limit overflows.")
def unbounded_stops(net: Net, node: Node) -> Tensor | None:
    stops, (least, most) = node.inputs[2].type.integers, DType.INT64.limits
    if stops is None or node.output.type.is_static:
        return None
    return net.constant([most if stop >= ops.END else least if stop <= -ops.END else stop for stop in stops])


@workaround(CPU, "An unsorted Unique is wrong when one of its results is unused.")
def is_unsorted(op: ops.Unique, node: Node) -> bool:
    return not op.is_sorted


@workaround(CPU, "NonMaxSuppression drops a box whose overlap equals the threshold.")
def next_threshold(net: Net, overlap: Tensor) -> Tensor:
    if overlap.weights is not None:
        above = np.nextafter(overlap.weights.array().astype(np.float32), 2)
        return net.constant(max(float(above), _SMALLEST_OVERLAP), DType.FLOAT32)
    overlap = net.binary(ops.Mul(), net.convert(overlap, DType.FLOAT32), float(np.nextafter(np.float32(1), 2)))
    return net.binary(ops.Max(), overlap, _SMALLEST_OVERLAP)


@workaround(CPU, "A recurrent sequence ignores its lengths if the time axis is free, and may fail if the batch is.")
def ignores_lengths(op: ops.Recurrent, node: Node) -> bool:
    given = op.operands(node.inputs)
    return given.lengths is not None and not given.x.type.is_static
