"""Operators that reshape, reorder, cut or join."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from nnferry.exporters.table import dtypes, has, max_rank, mirrors_once, spatial_rank
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.conditions import BOOL, F16, F32, I8, I16, I32, I64, NHWC, U8
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.subgraph import Subgraph, Tensor, constant_sizes
from nnferry.exporters.tflite.translation import TABLE, Call
from nnferry.formats.tflite import TYPE_CODES
from nnferry.ir import Node, ops
from nnferry.passes.refusal import Refusal, of_attribute

MOVABLE = dtypes(BOOL, F32, I8, U8, I16, I32, I64)
_STORABLE = dtypes(*(dtype for dtype in TYPE_CODES if dtype.bits >= 8))
# float16 goes through float32 like the operators around it, so that the casts between them cancel.
_RESHAPABLE = dtypes(*(dtype for dtype in TYPE_CODES if dtype.bits >= 8 and dtype is not F16))
# XNNPACK takes no SPLIT with more results.
_MAX_SPLIT = 4


@TABLE.add(ops.ShapeOf, "SHAPE", _STORABLE)
def shape(call: Call) -> None:
    call.emit(options=Table("ShapeOptions", out_type=TYPE_CODES[I64]))


@TABLE.add(ops.Reshape, "RESHAPE", _RESHAPABLE)
def reshape(call: Call) -> None:
    sizes = call.sizes(1) if constant_sizes(call.output.shape) is None else None
    call.subgraph.reshape(call.inputs[0], call.output, sizes)


@TABLE.add(ops.Squeeze, "SQUEEZE", _STORABLE, max_rank(8))
def squeeze(call: Call) -> None:
    call.emit(options=Table("SqueezeOptions", squeeze_dims=list(call.node.op_as(ops.Squeeze).axes)))


@TABLE.add(ops.Unsqueeze, "EXPAND_DIMS", _STORABLE)
def unsqueeze(call: Call) -> None:
    g, x, axes = call.subgraph, call.inputs[0], call.node.op_as(ops.Unsqueeze).axes
    for axis in axes:
        result = call.output if axis == axes[-1] else x.like((*x.shape[:axis], 1, *x.shape[axis:]))
        x = g.emit(call.name, [x, g.constant(axis)], result)


@TABLE.add(ops.Transpose, "TRANSPOSE", MOVABLE, max_rank(6))
def transpose(call: Call) -> None:
    call.emit([call.inputs[0], call.subgraph.constant(call.node.op_as(ops.Transpose).perm)])


@TABLE.add(ops.Expand, "BROADCAST_TO", _STORABLE, max_rank(8))
def expand(call: Call) -> None:
    g, x, y, sizes_type = call.subgraph, call.inputs[0], call.output, call.node.inputs[1].type
    if y.is_static:
        sizes = g.shape_of(y)
    elif sizes_type.contents == y.shape or (sizes_type.shape == (y.rank,) and set(x.shape) <= {1}):
        sizes = call.sizes(1)
    else:
        sizes = g.emit("BROADCAST_ARGS", [g.shape_of(x), call.sizes(1)], Tensor(I32, (y.rank,)))
    call.emit([x, sizes])


@TABLE.add(ops.Tile, "TILE", dtypes(BOOL, F32, I8, U8, I32, I64))
def tile(call: Call) -> None:
    call.emit([call.inputs[0], call.sizes(1)])


@TABLE.add(ops.Concat, "CONCATENATION", MOVABLE, workarounds.delegable_rank)
def concat(call: Call) -> None:
    call.emit(options=Table("ConcatenationOptions", axis=call.node.op_as(ops.Concat).axis))


def write_slice(g: Subgraph, x: Tensor, bounds: Mapping[int, slice], result: Tensor) -> None:
    """Python's slicing, by axis."""
    slices = [bounds.get(axis, slice(None, None, 1)) for axis in range(x.rank)]
    if x.is_static and all(bound.step == 1 for bound in slices):
        starts = [bound.indices(size)[0] for bound, size in zip(slices, x.shape) if isinstance(size, int)]
        g.emit("SLICE", [x, g.constant(starts), g.shape_of(result)], result)
        return
    if x.is_static:  # the GPU delegate does not clamp the bounds
        slices = [slice(*s.indices(n)) if s.step > 0 and isinstance(n, int) else s for s, n in zip(slices, x.shape)]
    starts = [0 if bound.start is None else bound.start for bound in slices]
    stops = [ops.END if cut.stop is None else workarounds.stop_before_the_start(cut) or cut.stop for cut in slices]
    vectors = [starts, stops, [bound.step for bound in slices]]
    open_ends = [axis for axis, bound in enumerate(slices) if bound.step > 0 and stops[axis] >= ops.END]
    options = Table("StridedSliceOptions", end_mask=sum(1 << axis for axis in open_ends))
    g.emit("STRIDED_SLICE", [x, *(g.constant(np.clip(v, -ops.END, ops.END)) for v in vectors)], result, options)


@TABLE.add(ops.Slice, "STRIDED_SLICE", MOVABLE, max_rank(5))
def slice_(call: Call) -> None:
    g, x, op = call.subgraph, call.inputs[0], call.node.op_as(ops.Slice)
    starts, stops = (value.type.integers for value in call.node.inputs[1:])
    if starts is not None and stops is not None:
        write_slice(g, x, dict(zip(op.axes, map(slice, starts, stops, op.steps))), call.output)
        return
    # Each axis takes its bounds from its place among the sliced ones. The masks cover the others.
    places = [op.axes.index(axis) if axis in op.axes else 0 for axis in range(x.rank)]
    mask = sum(1 << axis for axis in range(x.rank) if axis not in op.axes)
    steps = [op.steps[place] if axis in op.axes else 1 for axis, place in enumerate(places)]
    bounds = [call.sizes(1), call.sizes(2)]
    if op.axes != tuple(range(x.rank)):
        picks = g.constant(places)
        bounds = [g.emit("GATHER", [v, picks], v.like((x.rank,)), Table("GatherOptions")) for v in bounds]
    options = Table("StridedSliceOptions", begin_mask=mask, end_mask=mask)
    call.emit([x, *bounds, g.constant(np.clip(steps, -ops.END, ops.END))], options)


@TABLE.add(ops.Split, "SPLIT", dtypes(F32, I8, U8, I16, I32, I64), workarounds.delegable_rank)
def split(call: Call) -> None:
    g, x, op = call.subgraph, call.inputs[0], call.node.op_as(ops.Split)
    is_even = len(set(op.sizes)) == 1 and x.dtype is not I64
    if is_even and len(op.sizes) <= _MAX_SPLIT:
        call.emit([g.constant(op.axis), x], Table("SplitOptions", num_splits=len(op.sizes)))
    elif x.rank <= 5:  # XNNPACK takes slices, and no SPLIT_V
        for result, size, stop in zip(call.outputs, op.sizes, itertools.accumulate(op.sizes)):
            write_slice(g, x, {op.axis: slice(stop - size, stop, 1)}, result)
    else:
        options = Table("SplitVOptions", num_splits=len(op.sizes))
        g.add("SPLIT_V", [x, g.constant(op.sizes), g.constant(op.axis)], call.outputs, options)


def _paddings(call: Call) -> Tensor:
    before, after = (value.type.integers for value in call.node.inputs[1:3])
    if before is not None and after is not None:
        return call.subgraph.constant(list(zip(before, after)))
    result, options = Tensor(I32, (call.output.rank, 2)), Table("PackOptions", values_count=2, axis=1)
    return call.subgraph.emit("PACK", [call.sizes(1), call.sizes(2)], result, options)


@TABLE.add(ops.Pad, "PAD", has("this mode", mode=ops.PadMode.CONSTANT), dtypes(F32, I8, U8, I32, I64), max_rank(5))
def pad(call: Call) -> None:
    g, (x, _, _, fill) = call.subgraph, call.inputs
    zero = x.quantization.zero_points[0] if x.quantization else 0
    given = call.node.inputs[3]
    if x.quantization is not None and fill.dtype is F32:  # an integer kernel with a real number to fill with
        dtype, step = x.quantization.dtype, np.rint(given.array() / np.float32(x.quantization.scales[0]))
        fill = g.constant(np.clip(step + zero, *dtype.limits), dtype, x.quantization)
    stored = fill.data or given.weights if fill.dtype is given.dtype else fill.data
    if stored is not None and stored.array() == zero:
        call.emit([x, _paddings(call)])
    else:
        g.emit("PADV2", [x, _paddings(call), fill], call.output)


def _is_a_mirror(node: Node) -> Refusal | None:
    mode, (_, before, after, _) = node.op_as(ops.Pad).mode, node.inputs
    if mode is ops.PadMode.EDGE and {*before.type.elements(), *after.type.elements()} <= {0, 1}:
        return None
    return None if mode in (ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC) else of_attribute(f"{mode.value} padding")


@TABLE.add(ops.Pad, "MIRROR_PAD", _is_a_mirror, mirrors_once, dtypes(F32, I8, U8, I16, I32, I64), max_rank(5))
def mirror_pad(call: Call) -> None:
    repeats_edge = call.node.op_as(ops.Pad).mode is not ops.PadMode.REFLECT
    call.emit([call.inputs[0], _paddings(call)], Table("MirrorPadOptions", mode=int(repeats_edge)))


@TABLE.add(ops.Reverse, "REVERSE_V2", MOVABLE, max_rank(8))
def reverse(call: Call) -> None:
    g, x, axes = call.subgraph, call.inputs[0], call.node.op_as(ops.Reverse).axes
    for axis in axes:
        x = g.emit(call.name, [x, g.constant([axis])], call.output if axis == axes[-1] else x.like())
    if not axes:
        g.reshape(x, call.output, g.shape_of(x))


_BLOCK_TYPES = dtypes(F32, I8, U8, I32, I64)
_DCR = has("CRD order", order=ops.BlockOrder.DCR)


@TABLE.add(ops.DepthToSpace, "DEPTH_TO_SPACE", _BLOCK_TYPES, _DCR, NHWC)
def depth_to_space(call: Call) -> None:
    call.emit(options=Table("DepthToSpaceOptions", block_size=call.node.op_as(ops.DepthToSpace).block))


@TABLE.add(ops.SpaceToDepth, "SPACE_TO_DEPTH", _BLOCK_TYPES, _DCR, NHWC)
def space_to_depth(call: Call) -> None:
    call.emit(options=Table("SpaceToDepthOptions", block_size=call.node.op_as(ops.SpaceToDepth).block))


@TABLE.add(ops.SpaceToBatch, "SPACE_TO_BATCH_ND", _BLOCK_TYPES, spatial_rank(1, 2), NHWC)
def space_to_batch(call: Call) -> None:
    g, op = call.subgraph, call.node.op_as(ops.SpaceToBatch)
    call.emit([call.inputs[0], g.constant(op.blocks), g.constant(op.pads)])


@TABLE.add(ops.BatchToSpace, "BATCH_TO_SPACE_ND", _BLOCK_TYPES, spatial_rank(1, 2), NHWC)
def batch_to_space(call: Call) -> None:
    g, op = call.subgraph, call.node.op_as(ops.BatchToSpace)
    call.emit([call.inputs[0], g.constant(op.blocks), g.constant(op.crops)])


@TABLE.add(ops.Range, "RANGE", dtypes(F32, I32, I64))
def range_(call: Call) -> None:
    start, stop, step = call.inputs
    call.emit([start, workarounds.bounded_stop(call.subgraph, call.node, start, stop, step) or stop, step])
