"""Follows a picture's height and width through a graph of known sizes, to find its scale, stride and reach."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import TypeAlias

from nnferry.ir import Graph, Node, Shape, TensorType, Value, ops
from nnferry.ir.op import AlongAxis, OverAxes, Spatial
from nnferry.support.records import frozen

_RESIZE_TAPS = {ops.Interpolation.NEAREST: 1, ops.Interpolation.LINEAR: 1, ops.Interpolation.CUBIC: 2}


@frozen
class Reach:
    """One side of the picture in one tensor.

    Element i along `axis` depends on the pixels from i step - before up to (i + 1) step + after.
    """

    axis: int
    step: Fraction = Fraction(1)
    before: Fraction = Fraction(0)
    after: Fraction = Fraction(0)

    def widened(self, before: int, after: int) -> Reach:
        """With so many more elements read on each side."""
        return replace(self, before=self.before + before * self.step, after=self.after + after * self.step)

    def scaled(self, factor: Fraction | int) -> Reach:
        """With `factor` times as many elements, each depending on all that the one it came from does."""
        step = self.step / factor
        slack = max(self.step - step, Fraction(0))
        return Reach(self.axis, step, self.before + slack, self.after + slack)


Placement: TypeAlias = tuple[Reach, ...]  # the height and the width


@dataclass
class Trace:
    placements: dict[Value, Placement]
    # Tensors that are given an earlier one's height and width, after flattening, pooling or odd strides, with that one.
    restored: dict[Value, Value] = field(default_factory=dict)
    is_global: bool = False  # a result may depend on the whole picture
    smallest: int = 1  # the shortest side that the graph's mirror padding allows

    def stride(self, side: int) -> int:
        """The graph treats a picture alike when it is shifted by a multiple of this."""
        return math.lcm(*(placement[side].step.numerator for placement in self.placements.values()))


def trace(graph: Graph, picture: Value, axes: tuple[int, int]) -> Trace:
    result = Trace({picture: tuple(Reach(axis) for axis in axes)})
    by_shape, by_size = {picture.shape: picture}, {_sizes(picture, axes): picture}
    for node in graph.nodes():
        for output in node.outputs:
            placement = _placement(node, output, result)
            if isinstance(node.op, ops.Resize) and len(node.inputs) > 1:
                sides = [reach.axis for reach in placement] if placement else sorted(node.op.axes)
                model = by_size.get(_sizes(output, sides))
                if model is not None and _steps(placement) != _steps(result.placements[model]):
                    result.restored[output], result.is_global = model, True
                    placement = tuple(replace(r, axis=a) for r, a in zip(result.placements[model], sides))
            elif placement is None and _reshapes_a_result(node) and output.shape in by_shape:
                result.restored[output] = by_shape[output.shape]
                placement = result.placements[by_shape[output.shape]]
            if placement is not None:
                result.placements[output] = placement
                by_shape[output.shape] = output
                by_size.setdefault(_sizes(output, [reach.axis for reach in placement]), output)
    return result


def _reshapes_a_result(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape | ops.Expand) and node.inputs[0].node is not None


def _sizes(value: Value, axes: Sequence[int]) -> Shape:
    return tuple(value.shape[axis] for axis in axes)


def _steps(placement: Placement | None) -> list[Fraction]:
    return [reach.step for reach in placement or ()]


def _placement(node: Node, output: Value, found: Trace) -> Placement | None:
    if isinstance(node.op, ops.ShapeOf):
        return None
    paths = []
    for index, operand in enumerate(node.inputs):
        if operand not in found.placements:
            continue
        reaches = [_followed(node, index, output, reach, found) for reach in found.placements[operand]]
        path = tuple(reach for reach in reaches if reach is not None)
        if len({reach.axis for reach in path}) == 2:
            paths.append(path)
        else:
            found.is_global = True
    if not paths:
        return None
    if len({tuple((reach.axis, reach.step) for reach in path) for path in paths}) > 1:
        found.is_global = True
    return tuple(
        replace(side[0], before=max(reach.before for reach in side), after=max(reach.after for reach in side))
        for side in zip(*paths)
    )


def _followed(node: Node, index: int, output: Value, reach: Reach, found: Trace) -> Reach | None:
    """The reach in one of the node's results, or None where the picture's side ends."""
    op, x, axis = node.op, node.inputs[index], reach.axis
    if not (x.type.is_static and output.type.is_static):
        return None
    if isinstance(op, ops.Elementwise):
        return replace(reach, axis=axis + output.rank - x.rank)
    if index > 0 and not isinstance(op, ops.Concat):
        return None
    before, after = x.type.static_shape, output.type.static_shape
    match op:
        case ops.Transpose():
            return replace(reach, axis=op.perm.index(axis))
        case ops.Reshape() | ops.Squeeze() | ops.Unsqueeze():
            return _reshaped(reach, before, after)
        case Spatial() if axis in op.layout.spatial_axes(x.rank):
            return _through_spatial(op, reach, before, after, found)
        case ops.Pad() if (amounts := node.inputs[1].type.integers) is not None:
            found.is_global |= op.mode is ops.PadMode.WRAP
            if op.mode in (ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC):
                widest = max(amounts[axis], after[axis] - before[axis] - amounts[axis])
                found.smallest = max(found.smallest, math.ceil((widest + 1) * reach.step))
            return reach.widened(amounts[axis], -amounts[axis])
        case ops.Slice() if axis in op.axes:
            starts, which = node.inputs[1].type.integers, op.axes.index(axis)
            if starts is None or op.steps[which] < 0:
                return None
            start = slice(starts[which], None).indices(before[axis])[0]
            return reach.widened(-start, start).scaled(Fraction(1, op.steps[which]))
        case ops.Resize() if axis in op.axes:
            # With the corners aligned, the position that an element reads depends on the size.
            found.is_global |= op.coordinates is ops.Coordinates.ALIGN_CORNERS
            factor = resize_factor(node, axis)
            taps = _RESIZE_TAPS[op.interpolation] * math.ceil(1 / factor)
            return reach.widened(taps, taps).scaled(factor)
        case AlongAxis() | OverAxes():
            found.is_global |= axis in ((op.axis,) if isinstance(op, AlongAxis) else op.axes)
        case ops.Linear() | ops.MatMul():
            if axis == x.rank - 1 or (axis == x.rank - 2 and isinstance(op, ops.MatMul) and op.transpose_a):
                return None
        case ops.Affine() | ops.Slice() | ops.Resize() | ops.Expand() | ops.Tile():
            pass
        case _:
            return None
    return reach if len(before) == len(after) and before[axis] == after[axis] else None


def resize_factor(node: Node, axis: int) -> Fraction:
    op = node.op_as(ops.Resize)
    if op.scales is not None:
        return Fraction(op.scales[op.axes.index(axis)]).limit_denominator(1024)
    return Fraction(node.output.type.static_shape[axis], node.inputs[0].type.static_shape[axis])


def _reshaped(reach: Reach, before: Sequence[int], after: Sequence[int]) -> Reach | None:
    """The side lives on in the axis that starts where it did, whole or split or joined with what follows."""
    size, outer = before[reach.axis], math.prod(before[: reach.axis])
    for axis, length in enumerate(after):
        if math.prod(after[:axis]) == outer and length > 1 and (length % size == 0 or size % length == 0):
            return replace(reach.scaled(Fraction(length, size)), axis=axis)
    return None


def _through_spatial(
    op: Spatial, reach: Reach, before: Sequence[int], after: Sequence[int], found: Trace
) -> Reach | None:
    side = op.layout.spatial_axes(len(before)).index(reach.axis)
    match op:
        case ops.ConvTranspose():
            finer = replace(reach, step=reach.step / op.window.strides[side])
            crop = op.window.pads[side][0]
            return finer.widened(op.window.extents[side] - 1 - crop, crop + op.window.strides[side] - 1)
        case ops.Conv() | ops.Pool() if after[reach.axis] > 1:
            stride, pad = op.window.strides[side], (op.window.explicit_pads(op.layout.split(before)[2]) or ())[side][0]
            return reach.widened(pad, op.window.extents[side] - pad - stride).scaled(Fraction(1, stride))
        case ops.DepthToSpace():
            return reach.scaled(op.block)
        case ops.SpaceToDepth():
            return reach.scaled(Fraction(1, op.block))
        case ops.SpaceToBatch():
            return reach.widened(op.pads[side][0], -op.pads[side][0]).scaled(Fraction(1, op.blocks[side]))
        case ops.BatchToSpace():
            return reach.scaled(op.blocks[side]).widened(-op.crops[side][0], op.crops[side][0])
        case ops.InstanceNorm():
            found.is_global = True
            return reach
    return None


def peak_bytes(graph: Graph) -> int:
    """The most memory that the tensors take at one time, with room for a copy of a node's operand."""

    def size(type: TensorType) -> int:
        return math.prod(type.static_shape) * 4 if type.is_static else 0

    uses_left = {value: len(value.uses) for value in graph.inputs}
    peak = live = sum(size(value.type) for value in graph.inputs)
    for node in graph.nodes():
        uses_left.update((value, len(value.uses)) for value in node.outputs)
        live += sum(size(value.type) for value in node.outputs)
        peak = max(peak, live + size(node.inputs[0].type))
        for value in node.inputs:
            if value in uses_left:
                uses_left[value] -= 1
                live -= 0 if uses_left[value] else size(value.type)
    return peak
