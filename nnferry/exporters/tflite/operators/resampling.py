"""Bilinear and nearest resize, which know three ways to place a pixel."""

from __future__ import annotations

import enum
from fractions import Fraction

import numpy as np

from nnferry.executor.interpolation import resize_taps
from nnferry.exporters.resizing import HALF_PIXEL, follows_sizes, repeats_pixels, resized_axes, scale_of, whole_factor
from nnferry.exporters.table import dtypes, has, spatial_rank
from nnferry.exporters.tflite.conditions import F32, FLOAT, I8, I32, U8
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.subgraph import Tensor
from nnferry.exporters.tflite.translation import TABLE, Call
from nnferry.ir import Array, Node, ops
from nnferry.ir.ops import Coordinates
from nnferry.passes.refusal import Cause, Refusal, of_attribute


class _Placement(enum.Enum):
    ORIGIN = enum.auto()
    CENTRES = enum.auto()
    CORNERS = enum.auto()


_MAX_COMPARED = 2**22


def _has_pixel_centres(node: Node, axis: int) -> bool:
    """PyTorch puts a lone pixel at the origin instead."""
    coordinates, size = node.op_as(ops.Resize).coordinates, node.output.shape[axis]
    if coordinates is Coordinates.PYTORCH_HALF_PIXEL:
        if isinstance(size, int):
            return size > 1 or node.inputs[0].shape[axis] == 1
        return (scale_of(node, axis) or 0) >= 1 or whole_factor(node, axis) is not None
    return coordinates in HALF_PIXEL


def _nearest_picks(placement: _Placement, before: int, after: int) -> Array:
    """What the kernel reads for each result. It computes in float32, and that decides at exact boundaries."""
    trim = int(placement is _Placement.CORNERS and after > 1)
    offset = np.float32(0.5 if placement is _Placement.CENTRES else 0)
    positions = (np.arange(after, dtype=np.float32) + offset) * (np.float32(before - trim) / np.float32(after - trim))
    rounded = np.floor(positions.astype(np.float64) + (0.5 if placement is _Placement.CORNERS else 0))
    return np.asarray(np.minimum(rounded, before - 1))


def _placements(node: Node, axis: int) -> set[_Placement]:
    """The kernel's modes that resample this axis as the node does."""
    op = node.op_as(ops.Resize)
    before, after = node.inputs[0].shape[axis], node.output.shape[axis]
    if op.interpolation is ops.Interpolation.NEAREST and isinstance(before, int) and isinstance(after, int):
        if not (before and 0 < after <= _MAX_COMPARED) or op.crop is not None:
            return set()
        wanted = resize_taps(op, op.axes.index(axis), before, after).indices[:, 0]
        return {mode for mode in _Placement if np.array_equal(_nearest_picks(mode, before, after), wanted)}
    if not follows_sizes(node, axis):
        return set()
    if op.interpolation is ops.Interpolation.LINEAR:
        modes = {Coordinates.ASYMMETRIC: {_Placement.ORIGIN}, Coordinates.ALIGN_CORNERS: {_Placement.CORNERS}}
        return {_Placement.CENTRES} if _has_pixel_centres(node, axis) else modes.get(op.coordinates, set())
    if repeats_pixels(node, axis):
        # From the origin, only a power of two is safe from rounding.
        is_exact = (whole_factor(node, axis) or 0).bit_count() == 1
        return {_Placement.CENTRES, _Placement.ORIGIN} if is_exact else {_Placement.CENTRES}
    # The kernel multiplies by the ratio of the sizes and a Resize divides, so at some sizes they differ on a tie.
    return set()


def _placement(node: Node) -> _Placement | None:
    possible = [_placements(node, axis) for axis in resized_axes(node)]
    return next((mode for mode in _Placement if all(mode in modes for modes in possible)), None)


def _has_placement(node: Node) -> Refusal | None:
    op = node.op_as(ops.Resize)
    if op.antialias and op.interpolation is ops.Interpolation.LINEAR:
        return of_attribute("antialiasing")
    return None if _placement(node) else of_attribute(f"{op.coordinates.value} coordinates with these scales")


def _height_and_width(node: Node) -> Refusal | None:
    return None if set(resized_axes(node)) <= {1, 2} else Refusal(Cause.LAYOUT, "not channels last")


def _ratio(node: Node, axis: int) -> Fraction:
    before, after = node.inputs[0].shape[axis], node.output.shape[axis]
    if isinstance(before, int) and isinstance(after, int):
        return Fraction(after, max(before, 1))
    return Fraction(scale_of(node, axis) or 1) if axis in node.op_as(ops.Resize).axes else Fraction(1)


def _new_size(call: Call) -> Tensor:
    g, op, wanted = call.subgraph, call.node.op_as(ops.Resize), call.output.shape[1:3]
    if all(isinstance(size, int) for size in wanted):
        return g.constant(np.array(wanted))
    pair = Tensor(I32, (2,))
    if len(call.inputs) == 2:
        if op.axes == (1, 2):
            return call.sizes(1)
        both = Tensor(I32, (4 + len(op.axes),))
        g.emit("CONCATENATION", [g.shape_of(call.inputs[0]), call.sizes(1)], both, Table("ConcatenationOptions"))
        picks = [4 + op.axes.index(axis) if axis in op.axes else axis for axis in (1, 2)]
        return g.emit("GATHER", [both, g.constant(picks)], pair, Table("GatherOptions"))
    ratios = [_ratio(call.node, axis) for axis in (1, 2)]
    size = g.emit("GATHER", [g.shape_of(call.inputs[0]), g.constant([1, 2])], pair, Table("GatherOptions"))
    size = g.emit("MUL", [size, g.constant([ratio.numerator for ratio in ratios])], pair.like(), Table("MulOptions"))
    if any(ratio.denominator > 1 for ratio in ratios):
        size = g.emit("FLOOR_DIV", [size, g.constant([ratio.denominator for ratio in ratios])], pair.like())
    return size


_CONDITIONS = (_has_placement, spatial_rank(2), _height_and_width)
_LINEAR = has("cubic interpolation", interpolation=ops.Interpolation.LINEAR)
_NEAREST = has("cubic interpolation", interpolation=ops.Interpolation.NEAREST)


@TABLE.add(ops.Resize, "RESIZE_BILINEAR", _LINEAR, FLOAT, *_CONDITIONS)
@TABLE.add(ops.Resize, "RESIZE_NEAREST_NEIGHBOR", _NEAREST, dtypes(F32, I8, U8), *_CONDITIONS)
def resize(call: Call) -> None:
    placement = _placement(call.node)
    options = Table(
        f"{call.name.title().replace('_', '')}Options",
        align_corners=placement is _Placement.CORNERS,
        half_pixel_centers=placement is _Placement.CENTRES,
    )
    call.emit([call.inputs[0], _new_size(call)], options)
