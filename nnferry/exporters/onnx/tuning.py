"""Forms that suit ONNX Runtime's optimizer, or that keep it from a mistake."""

from __future__ import annotations

from dataclasses import replace

from nnferry.ir import Builder, Node, Perm, Value, ops
from nnferry.passes.rules import rule

_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_MAX_SEARCHED = 64


@rule(ops.Resize)
def resize_out_of_reach_of_transposes(node: Node, b: Builder) -> Value | None:
    """The optimizer moves a change of layout across any 4-D Resize, even to axes that it cannot interpolate."""
    op, (x, *sizes) = node.op_as(ops.Resize), node.inputs
    if x.rank != 4 or op.interpolation is ops.Interpolation.NEAREST:
        return None
    is_cubic = op.interpolation is ops.Interpolation.CUBIC
    kernels = [{2, 3}] if is_cubic else [{2, 3}, {1, 2}]
    moved = [{perm[axis] for axis in op.axes} for perm in _layout_changes_before(x)]
    if all(any(axes <= kernel for kernel in kernels) for axes in moved):
        return None
    if is_cubic:
        planes = b.emit(ops.Reshape(), x, b.vector([-1, 1, *b.dims(x)[2:]]))
        resized = b.emit(op, planes, *sizes)
        return b.reshape(resized, [*b.dims(x)[:2], *b.dims(resized)[2:]])
    deeper = replace(op, axes=tuple(axis + 1 for axis in op.axes))
    return b.squeeze(b.emit(deeper, b.unsqueeze(x, [1]), *sizes), [1])


def _layout_changes_before(x: Value) -> set[Perm]:
    """Those that could sink to x, through operators that work in any order of axes."""
    found: set[Perm] = set()
    reached = [x]
    for value in reached:
        node = value.node
        if node is None or value.rank != 4 or len(reached) > _MAX_SEARCHED:
            continue
        if isinstance(node.op, ops.Transpose):
            found.add(node.op.perm)
        elif node.op.permuted((1, 0, 3, 2), node.input_types) is not None:
            reached += [operand for operand in node.inputs if operand not in reached]
    return found & {_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST}
