"""The padding and rounding of convolutions and pools, in the forms that back ends differ on."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnferry.ir import Array, Builder, Layout, Node, Value, ops
from nnferry.ir.builder import Size
from nnferry.ir.types import fixed
from nnferry.passes.rules import rule


def windowed(node: Node) -> ops.Filtering | ops.Pool:
    assert isinstance(node.op, ops.Filtering | ops.Pool)
    return node.op


def is_padded(window: ops.Window) -> bool:
    """Whether a window may reach past the input."""
    return window != unpadded(window)


def unpadded(window: ops.Window) -> ops.Window:
    return ops.Window.of(window.kernel, window.strides, window.dilations)


def padded_by_hand(b: Builder, x: Value, layout: Layout, window: ops.Window, fill: float) -> Value:
    """x with all that the windows reach past it, so that `unpadded(window)` finds the same windows."""
    floored = window.floored(layout.split(x.shape)[2])
    pads: list[tuple[Size, Size]] = list(floored.pads) if floored else _same_pads(b, x, layout, window)
    before, after = ([*layout.join(0, 0, side)] for side in zip(*pads))
    return b.pad(x, before, after, fill=fill)


def _same_pads(b: Builder, x: Value, layout: Layout, window: ops.Window) -> list[tuple[Size, Size]]:
    pads: list[tuple[Size, Size]] = []
    for axis, extent, stride in zip(layout.spatial_axes(x.rank), window.extents, window.strides):
        size = b.dim(x, axis)
        last_start = b.mul(b.emit(ops.FloorDiv(), b.sub(size, 1), stride), stride)
        needed = b.maximum(b.sub(b.add(last_start, extent), size), 0)
        less = b.emit(ops.FloorDiv(), needed, 2)
        more = b.sub(needed, less)
        pads.append((less, more) if window.padding is ops.Padding.SAME_UPPER else (more, less))
    return pads


def _counts_padding(op: ops.Filtering | ops.Pool) -> bool:
    return isinstance(op, ops.AveragePool) and op.counts_padding


def _with_window(node: Node, b: Builder, window: ops.Window | None) -> Value | None:
    op = windowed(node)
    return None if window is None or window == op.window else b.emit(replace(op, window=window), *node.inputs)


@rule(ops.Conv, ops.Pool, order=-3)
def equal_implicit_padding(node: Node, b: Builder) -> Value | None:
    """No padding, or SAME, where that starts at the same place and gives as many windows."""
    op = windowed(node)
    sizes = op.layout.split(node.inputs[0].shape)[2]
    pads, counts = op.window.explicit_pads(sizes), op.window.output_sizes(sizes)
    if pads is None or (_counts_padding(op) and is_padded(op.window)):
        return None
    plain = unpadded(op.window)
    is_large_enough = all(not isinstance(size, int) or size >= extent for size, extent in zip(sizes, plain.extents))
    for window in [plain] * is_large_enough + [replace(plain, padding=ops.Padding.SAME_UPPER)]:
        starts = [before for before, _ in window.explicit_pads(sizes) or ()]
        if starts == [before for before, _ in pads] and window.output_sizes(sizes) == counts:
            return _with_window(node, b, window)
    return None


@rule(ops.Conv, ops.Pool, order=-3)
def explicit_padding(node: Node, b: Builder) -> Value | None:
    op = windowed(node)
    if op.window.padding is ops.Padding.EXPLICIT:
        return None
    return _with_window(node, b, op.window.floored(op.layout.split(node.inputs[0].shape)[2]))


@rule(ops.Conv, ops.Pool, description="ceil rounding as padding", order=-3)
def ceil_as_padding(node: Node, b: Builder) -> Value | None:
    op = windowed(node)
    if op.window.rounding is ops.Rounding.FLOOR or _counts_padding(op):
        return None
    return _with_window(node, b, op.window.floored(op.layout.split(node.inputs[0].shape)[2]))


@rule(ops.AveragePool, order=-2)
def nothing_to_count(node: Node, b: Builder) -> Value | None:
    op = node.op_as(ops.AveragePool)
    pads = op.window.explicit_pads(op.layout.split(node.inputs[0].shape)[2])
    if pads is None or any(map(any, pads)):
        return None
    return b.emit(replace(op, counts_padding=not op.counts_padding), *node.inputs)


@rule(ops.Conv, ops.MaxPool, description="a window's padding as a Pad", order=-1)
def separate_padding(node: Node, b: Builder) -> Value | None:
    op, (x, *others) = windowed(node), node.inputs
    if not is_padded(op.window):
        return None
    fill = 0 if isinstance(op, ops.Conv) or _is_rectified(x) else x.dtype.extremes[0]
    return b.emit(replace(op, window=unpadded(op.window)), padded_by_hand(b, x, op.layout, op.window, fill), *others)


def _is_rectified(x: Value) -> bool:
    """Zero then never beats an element, and more back ends can pad with it than with minus infinity."""
    op = x.node.op if x.node else None
    return isinstance(op, ops.Relu | ops.Clip) and op.low >= 0


@rule(ops.AveragePool, description="an average's padding as a Pad", order=-1)
def counted_padding(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.AveragePool), node.inputs
    if not op.counts_padding or not is_padded(op.window):
        return None
    window = unpadded(op.window)
    floored = op.window.floored(op.layout.split(x.shape)[2])
    if op.window.rounding is ops.Rounding.CEIL and floored is not None:
        overhang = tuple((0, reach - after) for (_, reach), (_, after) in zip(floored.pads, op.window.pads))
        window = replace(window, pads=overhang)
    padded = padded_by_hand(b, x, op.layout, replace(op.window, rounding=ops.Rounding.FLOOR), 0)
    return b.emit(ops.AveragePool(op.layout, window), padded)


@rule(ops.AveragePool, description="an average that skips padding as a Pad, a pool and a correction", order=-1)
def uncounted_padding(node: Node, b: Builder) -> Value | None:
    op, (x,) = node.op_as(ops.AveragePool), node.inputs
    if op.counts_padding or not is_padded(op.window):
        return None

    def average(values: Value) -> Value:
        padded = padded_by_hand(b, values, op.layout, op.window, 0)
        return b.emit(ops.AveragePool(op.layout, unpadded(op.window)), padded)

    sizes = [b.size(x, axis) for axis in op.layout.spatial_axes(x.rank)]
    if not all(isinstance(size, int) for size in sizes):
        return b.div(average(x), average(b.full(op.layout.join(1, 1, sizes), 1, x.dtype)))
    return b.mul(average(x), b.constant(_inverse_coverage(op, x), x.dtype))


def _inverse_coverage(op: ops.AveragePool, x: Value) -> Array:
    """For each window, its area over the part of it that lies in the input."""
    spatial = fixed(op.layout.split(x.shape)[2])
    window, counts = op.window, fixed(op.window.output_sizes(spatial))
    factors = np.ones(())
    for n, (before, _) in enumerate(window.explicit_pads(spatial) or ()):
        starts = np.arange(counts[n])[:, None] * window.strides[n] - before
        taps = starts + np.arange(window.kernel[n]) * window.dilations[n]
        inside = ((taps >= 0) & (taps < spatial[n])).sum(axis=1)
        factors = np.multiply.outer(factors, window.kernel[n] / np.maximum(inside, 1))
    return factors.reshape(op.layout.join(1, 1, counts))
