"""WebNN's operators that reorder, cut and pick elements."""

from __future__ import annotations

from nnferry.exporters.table import constant, dtypes, has, indices_of_same_shape, mirrors_once, unless
from nnferry.exporters.webnn.calls import BYTES, MOVABLE, NUMBERS, STORABLE, WIDE_NUMBERS, Call, operator
from nnferry.ir import DType, Node, ops
from nnferry.passes.refusal import Refusal, of_attribute

_PAD_MODES = {ops.PadMode.CONSTANT: None, ops.PadMode.REFLECT: "reflection"}  # Chromium rejects "edge"
_UNSIGNED_BYTES = (DType.UINT8, DType.BOOL)
_MAX_STORED_RANK = 8


@operator(ops.Reshape, "reshape", STORABLE, rank=_MAX_STORED_RANK)
@operator(ops.Squeeze, "reshape", STORABLE, rank=_MAX_STORED_RANK)
@operator(ops.Unsqueeze, "reshape", STORABLE, rank=_MAX_STORED_RANK)
def _reshape(node: Node) -> Call:
    return Call("reshape", node.inputs[0], node.output.shape)


@operator(ops.Transpose, "transpose", MOVABLE)
def _transpose(node: Node) -> Call:
    return Call("transpose", *node.inputs, permutation=node.op_as(ops.Transpose).perm)


@operator(ops.Expand, "expand", (*MOVABLE, DType.UINT32))
def _expand(node: Node) -> Call:
    return Call("expand", node.inputs[0], node.output.shape)


@operator(ops.Tile, "tile", (*WIDE_NUMBERS, *_UNSIGNED_BYTES), constant(1, what="repeats"))
def _tile(node: Node) -> Call:
    return Call("tile", node.inputs[0], node.inputs[1].array().tolist())


@operator(ops.Concat, "concat", STORABLE)
def _concat(node: Node) -> Call:
    return Call("concat", node.inputs, node.op_as(ops.Concat).axis)


@operator(ops.Split, "split", MOVABLE)
def _split(node: Node) -> Call:
    op = node.op_as(ops.Split)
    return Call("split", *node.inputs, op.sizes, axis=op.axis).giving(*range(len(op.sizes)))


@operator(ops.Reverse, "reverse", (*NUMBERS, *BYTES))
def _reverse(node: Node) -> Call:
    return Call("reverse", *node.inputs, axes=node.op_as(ops.Reverse).axes)


_forwards = unless("a negative step", lambda op, _: min(op.steps) < 0)


@operator(ops.Slice, "slice", (*MOVABLE, DType.UINT32), constant(1, 2, what="bounds"), _forwards)
def _slice(node: Node) -> Call:
    op, (x, starts, stops) = node.op_as(ops.Slice), node.inputs
    taken = [range(size) for size in x.type.static_shape]
    for axis, *bounds in zip(op.axes, starts.array().tolist(), stops.array().tolist(), op.steps):
        taken[axis] = taken[axis][slice(*bounds)]
    # Chromium rejects a stride that is larger than the size, so a single element gets none.
    strides = [picks.step if len(picks) > 1 else 1 for picks in taken]
    sizes = [picks[-1] - picks[0] + 1 for picks in taken]
    return Call("slice", x, [picks[0] for picks in taken], sizes, strides=strides if max(strides) > 1 else None)


def _pad_mode(node: Node) -> Refusal | None:
    mode = node.op_as(ops.Pad).mode
    return mirrors_once(node) if mode in _PAD_MODES else of_attribute(f"{mode.value} mode")


@operator(ops.Pad, "pad", (*WIDE_NUMBERS, *_UNSIGNED_BYTES), constant(1, 2, 3, what="padding"), _pad_mode)
def _pad(node: Node) -> Call:
    mode, (x, before, after, fill) = _PAD_MODES[node.op_as(ops.Pad).mode], node.inputs
    value = fill.array()[()] if mode is None and fill.array() != 0 else None
    return Call("pad", x, before.array().tolist(), after.array().tolist(), mode=mode, value=value)


@operator(ops.Gather, "gather", MOVABLE)
def _gather(node: Node) -> Call:
    return Call("gather", *node.inputs, axis=node.op_as(ops.Gather).axis)


@operator(ops.GatherElements, "gatherElements", MOVABLE, constant(1, what="indices"), indices_of_same_shape)
def _gather_elements(node: Node) -> Call:
    return Call("gatherElements", *node.inputs, axis=node.op_as(ops.GatherElements).axis)


@operator(ops.GatherND, "gatherND", MOVABLE, has("batch axes", batch_axes=0))
def _gather_nd(node: Node) -> Call:
    return Call("gatherND", *node.inputs)


# ScatterElements is lowered to this, since Chromium takes only constant indices for it.
@operator(
    ops.ScatterND,
    "scatterND",
    (*WIDE_NUMBERS, DType.UINT32, DType.INT8),
    has("a reduction", combine=ops.Combine.REPLACE),
    has("negative indices", wraps=False),
    dtypes(DType.INT32, operand=1),
)
def _scatter_nd(node: Node) -> Call:
    return Call("scatterND", *node.inputs)
