"""Operators that reshape, reorder, cut or join."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.exporters.onnx.steps import TABLE, Emitter, Tensor
from nnferry.exporters.reshaping import constant_sizes
from nnferry.exporters.table import has, layout, mirrors_once, unless
from nnferry.ir import Dim, DType, Layout, Node, ops
from nnferry.ir.queries import uniform_value

_FAR = 2**62  # past any axis, yet none of the limits that ONNX Runtime gives a meaning of their own


@TABLE.add(ops.ShapeOf, "Shape")
def _shape(w: Emitter, node: Node, x: Tensor) -> Tensor:
    return w.emit("Shape", x, result=DType.INT64)


@TABLE.add(ops.Reshape, "Reshape")
def _reshape(w: Emitter, node: Node, x: Tensor, shape: Tensor) -> Tensor:
    if (squeezed := _by_dropping_reduced_axes(w, node, x)) is not None:
        return squeezed
    sizes = shape.type.contents or (None,) * node.output.rank
    if (fixed := constant_sizes(x.type.shape, sizes)) is not None:
        return w.emit("Reshape", x, w.constant(fixed))
    if 0 in sizes:
        w.need(14, "a new size of 0")
    return w.emit("Reshape", x, shape, allowzero=1 if w.opset >= 14 else None)


def _by_dropping_reduced_axes(w: Emitter, node: Node, x: Tensor) -> Tensor | None:
    """If a Reshape only drops the axes that the step before it reduced, make that step drop them."""
    reduced, step = node.inputs[0].made_by(ops.Reduce), w.steps[-1] if w.steps else None
    if not (reduced and step and step.op.startswith("Reduce") and x in step.outputs and node.inputs[0].sole_user):
        return None
    op, (operand,) = reduced
    kept = tuple(size for axis, size in enumerate(operand.shape) if axis not in op.axes)
    # Without `keepdims`, older releases of ONNX Runtime refuse an operand that turns out empty.
    if node.output.shape != kept or not operand.type.is_static:
        return None
    result = Tensor(node.output.type)
    step.outputs, step.attributes["keepdims"] = [result], 0
    return result


@TABLE.add(ops.Squeeze, "Squeeze")
@TABLE.add(ops.Unsqueeze, "Unsqueeze")
def _unit_axes(w: Emitter, node: Node, x: Tensor) -> Tensor:
    assert isinstance(node.op, ops.Squeeze | ops.Unsqueeze)
    return w.with_axes(node.op.name, x, node.op.axes) if node.op.axes else x


@TABLE.add(ops.Range, "Range")
@TABLE.add(ops.Expand, "Expand")
@TABLE.add(ops.Tile, "Tile")
def _with_operands(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    return w.emit(node.op.name, *operands)


@TABLE.add(ops.Transpose, "Transpose")
def _transpose(w: Emitter, node: Node, x: Tensor) -> Tensor:
    return w.emit("Transpose", x, perm=list(node.op_as(ops.Transpose).perm)) if x.type.rank else x


@TABLE.add(ops.Concat, "Concat")
def _concat(w: Emitter, node: Node, *parts: Tensor) -> Tensor:
    return w.emit("Concat", *parts, axis=node.op_as(ops.Concat).axis)


@TABLE.add(ops.Split, "Split")
def _split(w: Emitter, node: Node, x: Tensor) -> list[Tensor]:
    op = node.op_as(ops.Split)
    results = [None] * len(op.sizes)
    if w.opset >= 13:
        return w.emit_all("Split", [x, w.constant(op.sizes)], results, {"axis": op.axis})
    return w.emit_all("Split", [x], results, {"axis": op.axis, "split": list(op.sizes)})


@TABLE.add(ops.Slice, "Slice")
def _slice(w: Emitter, node: Node, x: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
    op = node.op_as(ops.Slice)
    first, last = starts.type.integers, stops.type.integers
    if first is None or last is None:
        w.need(10, "a bound computed at run time")
        if min(op.steps) < 0:
            starts, stops = _backward_bounds(w, op, x, starts, stops)
        return w.emit("Slice", x, starts, stops, w.constant(op.axes), _steps(w, op.steps))
    sizes = [x.type.shape[axis] for axis in op.axes]
    if any(step < 0 and start < -1 and not isinstance(n, int) for n, start, step in zip(sizes, first, op.steps)):
        return w.emit("Slice", x, *_backward_bounds(w, op, x, starts, stops), w.constant(op.axes), _steps(w, op.steps))
    bounds = [_bounds(*bound) for bound in zip(sizes, first, last, op.steps)]
    return _constant_slice(w, x, op.axes, [start for start, _ in bounds], [stop for _, stop in bounds], op.steps)


def _bounds(size: Dim, start: int, stop: int, step: int) -> tuple[int, int]:
    """Going backwards from before the first element, Python takes nothing and ONNX the first element."""
    if step > 0:
        return start, stop
    if stop >= ops.END or (isinstance(size, int) and start < -size):
        return 0, 0
    return start, stop


def _backward_bounds(w: Emitter, op: ops.Slice, x: Tensor, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
    """`_bounds`, at run time."""
    sizes = w.emit("Gather", w.emit("Shape", x, result=DType.INT64), w.constant(op.axes))
    before = w.emit("Less", starts, w.emit("Neg", sizes), result=DType.BOOL)
    past = w.emit("Greater", stops, w.constant(ops.END - 1), result=DType.BOOL)
    empty = w.emit("And", w.emit("Or", before, past), w.constant([step < 0 for step in op.steps], DType.BOOL))
    return w.emit("Where", empty, w.constant(0), starts), w.emit("Where", empty, w.constant(0), stops)


def _steps(w: Emitter, steps: Sequence[int]) -> Tensor | None:
    return None if set(steps) == {1} else w.constant(steps)


def _constant_slice(
    w: Emitter, x: Tensor, axes: Sequence[int], starts: list[int], stops: list[int], steps: Sequence[int]
) -> Tensor:
    if w.opset < 10 and set(steps) == {1}:
        return w.emit("Slice", x, starts=starts, ends=stops, axes=list(axes))
    w.need(10, "a step other than 1")
    return w.emit("Slice", x, w.constant(starts), w.constant(stops), w.constant(axes), _steps(w, steps))


@TABLE.add(ops.Reverse, "Slice")
def _reverse(w: Emitter, node: Node, x: Tensor) -> Tensor:
    axes = node.op_as(ops.Reverse).axes
    return _constant_slice(w, x, axes, [-1] * len(axes), [-_FAR] * len(axes), [-1] * len(axes)) if axes else x


@TABLE.add(ops.Pad, "Pad", unless("symmetric mode", lambda op, _: op.mode is ops.PadMode.SYMMETRIC), mirrors_once)
def _pad(w: Emitter, node: Node, x: Tensor, before: Tensor, after: Tensor, fill: Tensor) -> Tensor:
    mode = node.op_as(ops.Pad).mode
    if not x.type.rank:
        return x
    if mode is ops.PadMode.WRAP:
        w.need(19, "wrap mode")
    known = [*before.type.integers, *after.type.integers] if before.type.integers and after.type.integers else None
    value = uniform_value(node.inputs[3]) if mode is ops.PadMode.CONSTANT else 0
    if w.opset < 11 and known and value is not None and (x.dtype is not DType.FLOAT64 or value == 0):
        return w.emit("Pad", x, mode=mode.value, pads=known, value=float(value) or None)
    w.need(11, "padding computed at run time")
    pads = w.constant(known) if known else w.emit("Concat", before, after, axis=0)
    return w.emit("Pad", x, pads, None if value == 0 else fill, mode=mode.value)


@TABLE.add(ops.DepthToSpace, "DepthToSpace", layout(Layout.CHANNELS_FIRST))
def _depth_to_space(w: Emitter, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.DepthToSpace)
    if op.order is ops.BlockOrder.DCR:
        return w.emit("DepthToSpace", x, blocksize=op.block)
    w.need(11, "CRD order")
    return w.emit("DepthToSpace", x, blocksize=op.block, mode="CRD")


@TABLE.add(ops.SpaceToDepth, "SpaceToDepth", layout(Layout.CHANNELS_FIRST), has("CRD order", order=ops.BlockOrder.DCR))
def _space_to_depth(w: Emitter, node: Node, x: Tensor) -> Tensor:
    return w.emit("SpaceToDepth", x, blocksize=node.op_as(ops.SpaceToDepth).block)
