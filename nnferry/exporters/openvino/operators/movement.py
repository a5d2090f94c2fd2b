"""Layers that reshape, reorder, cut, join, pick or place."""

from __future__ import annotations

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.conditions import channels_first, numbers, unpacked, wide_numbers
from nnferry.exporters.openvino.net import TABLE, Net, Tensor, type_name
from nnferry.exporters.reshaping import constant_sizes
from nnferry.exporters.table import has_axes, indices_of_same_shape, mirrors_once, unless
from nnferry.formats.openvino import BLOCK_ORDERS, COMBINATIONS
from nnferry.ir import DType, Node, Op, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.refusal import Cause

# Layers that take our operands as they are: their name, opset and attributes.
_PLAIN: dict[type[Op], tuple[str, int, dict[str, object]]] = {
    ops.ShapeOf: ("ShapeOf", 3, {"output_type": "i64"}),
    ops.Expand: ("Broadcast", 3, {"mode": "bidirectional"}),
    ops.Tile: ("Tile", 1, {}),
}


def plain(net: Net, node: Node, *operands: Tensor) -> Tensor:
    name, opset, attributes = _PLAIN[type(node.op)]
    return net.add(name, opset, operands, node.output.type, **attributes)


for _kind, _layer in _PLAIN.items():
    TABLE.add(_kind, _layer[0], unpacked)(plain)


@TABLE.add(ops.Reshape, "Reshape", unpacked)
def reshape(net: Net, node: Node, x: Tensor, shape: Tensor) -> Tensor:
    wanted = node.inputs[1]
    sizes = None if wanted.is_constant else constant_sizes(x.type.shape, wanted.type.contents or [None])
    operand = shape if sizes is None else net.constant(sizes)
    return net.add("Reshape", 1, [x, operand], node.output.type, special_zero=sizes is not None)


@TABLE.add(ops.Squeeze, "Squeeze", unpacked)
@TABLE.add(ops.Unsqueeze, "Unsqueeze", unpacked)
def unit_axes(net: Net, node: Node, x: Tensor) -> Tensor:
    assert isinstance(node.op, ops.Squeeze | ops.Unsqueeze)
    return net.add(node.op.name, 1, [x, net.constant(node.op.axes)], node.output.type)


@TABLE.add(ops.Transpose, "Transpose", unpacked)
def transpose(net: Net, node: Node, x: Tensor) -> Tensor:
    return net.transpose(workarounds.separate_from_concat(net, node, x) or x, node.op_as(ops.Transpose).perm)


@TABLE.add(ops.Concat, "Concat", unpacked)
def concat(net: Net, node: Node, *parts: Tensor) -> Tensor:
    axis, negated = node.op_as(ops.Concat).axis, node.inputs[0].made_by(ops.Mul)
    # OpenVINO fuses a rotary embedding only if its last axis is counted from the end.
    is_rotary = axis == node.output.rank - 1 == 3 and negated and is_filled_with(negated[1][1], -1)
    return net.add("Concat", 1, parts, node.output.type, axis=-1 if is_rotary else axis)


@TABLE.add(ops.Split, "VariadicSplit", unpacked)
def split(net: Net, node: Node, x: Tensor) -> list[Tensor]:
    op = node.op_as(ops.Split)
    operands = [x, net.constant(op.axis), net.constant(op.sizes)]
    return net.add_all("VariadicSplit", 1, operands, [part.type for part in node.outputs]).outputs


@TABLE.add(ops.Slice, "Slice", unpacked)
def slice_(net: Net, node: Node, x: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
    op, x = node.op_as(ops.Slice), workarounds.separate_from_window(net, node, x) or x
    bounds = starts, workarounds.unbounded_stops(net, node) or stops
    return net.add("Slice", 8, [x, *bounds, net.constant(op.steps), net.constant(op.axes)], node.output.type)


@TABLE.add(
    ops.Pad, "Pad", unpacked, numbers, unless("wrapping", lambda op, _: op.mode is ops.PadMode.WRAP), mirrors_once
)
def pad(net: Net, node: Node, *operands: Tensor) -> Tensor:
    mode = node.op_as(ops.Pad).mode
    return net.add(
        "Pad", 1, operands[: 4 if mode is ops.PadMode.CONSTANT else 3], node.output.type, pad_mode=mode.value
    )


@TABLE.add(ops.DepthToSpace, "DepthToSpace", unpacked, channels_first)
@TABLE.add(ops.SpaceToDepth, "SpaceToDepth", unpacked, channels_first)
def move_blocks(net: Net, node: Node, x: Tensor) -> Tensor:
    op = node.op
    assert isinstance(op, ops.DepthToSpace | ops.SpaceToDepth)
    return net.add(op.name, 1, [x], node.output.type, block_size=op.block, mode=BLOCK_ORDERS[op.order])


_four_or_five_axes = unless("neither 2-D nor 3-D", lambda op, node: node.output.rank not in (4, 5), Cause.RANK)


@TABLE.add(ops.SpaceToBatch, "SpaceToBatch", unpacked, _four_or_five_axes)
@TABLE.add(ops.BatchToSpace, "BatchToSpace", unpacked, _four_or_five_axes)
def move_batches(net: Net, node: Node, x: Tensor) -> Tensor:
    op = node.op
    assert isinstance(op, ops.SpaceToBatch | ops.BatchToSpace)
    margins = op.layout.join((0, 0), (0, 0), op.pads if isinstance(op, ops.SpaceToBatch) else op.crops)
    settings = [net.constant(vector) for vector in (op.layout.join(1, 1, op.blocks), *zip(*margins))]
    return net.add(op.name, 2, [x, *settings], node.output.type)


@TABLE.add(ops.Range, "Range", wide_numbers)
def range_(net: Net, node: Node, start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    stop = workarounds.bounded_stop(net, node, start, stop, step) or stop
    return net.add("Range", 4, [start, stop, step], node.output.type, output_type=type_name(node.output.dtype))


@TABLE.add(ops.Gather, "Gather", unpacked)
def gather(net: Net, node: Node, *operands: Tensor) -> Tensor:
    return net.add("Gather", 8, [*operands, net.constant(node.op_as(ops.Gather).axis)], node.output.type, batch_dims=0)


@TABLE.add(ops.GatherElements, "GatherElements", unpacked, indices_of_same_shape)
def gather_elements(net: Net, node: Node, *operands: Tensor) -> Tensor:
    return net.add("GatherElements", 6, operands, node.output.type, axis=node.op_as(ops.GatherElements).axis)


@TABLE.add(ops.GatherND, "GatherND", unpacked)
def gather_nd(net: Net, node: Node, *operands: Tensor) -> Tensor:
    return net.add("GatherND", 8, operands, node.output.type, batch_dims=node.op_as(ops.GatherND).batch_axes)


@TABLE.add(ops.ScatterElements, "ScatterElementsUpdate", wide_numbers)
def scatter_elements(net: Net, node: Node, *operands: Tensor) -> Tensor:
    op = node.op_as(ops.ScatterElements)
    settings = {"reduction": COMBINATIONS[op.combine], "use_init_val": True}
    return net.add("ScatterElementsUpdate", 12, [*operands, net.constant(op.axis)], node.output.type, **settings)


@TABLE.add(ops.ScatterND, "ScatterNDUpdate", wide_numbers)
def scatter_nd(net: Net, node: Node, *operands: Tensor) -> Tensor:
    combine = node.op_as(ops.ScatterND).combine
    if combine is ops.Combine.REPLACE:
        return net.add("ScatterNDUpdate", 4, operands, node.output.type)
    return net.add("ScatterNDUpdate", 15, operands, node.output.type, reduction=COMBINATIONS[combine])


@TABLE.add(ops.NonZero, "NonZero", unpacked, has_axes)
def non_zero(net: Net, node: Node, x: Tensor) -> Tensor:
    places = net.add("NonZero", 3, [x], node.output.type.with_shape(node.output.shape[::-1]), output_type="i64")
    return net.transpose(places, [1, 0])


@TABLE.add(ops.Unique, "Unique", wide_numbers, unless("the order of appearance", workarounds.is_unsorted))
def unique(net: Net, node: Node, x: Tensor) -> list[Tensor]:
    op, types = node.op_as(ops.Unique), {"index_element_type": "i64", "count_element_type": type_name(DType.INT64)}
    operands = [x] if x.type.rank == 1 else [x, net.constant([op.axis])]
    return net.add_all("Unique", 10, operands, [y.type for y in node.outputs], sorted=op.is_sorted, **types).outputs
