"""A Squeeze that names no axes, whose result has a rank only once the sizes are known."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.importers.session import ImportSession
from nnferry.ir import Value, ops
from nnferry.ir.graph import dependencies

_COUNTING = (ops.NonZero, ops.Unique, ops.NonMaxSuppression)


def without_unit_axes(session: ImportSession, x: Value) -> Value:
    """x without its axes of size 1. A size that depends on the data stays, as no option could fix it."""
    if not x.type.is_static:
        if not _is_sized_by_data(x):
            raise UnsupportedError("no axes, so that its rank depends on free sizes; fix them with --dim or --shape")
        axes = ", ".join(str(axis) for axis, size in enumerate(x.shape) if not isinstance(size, int))
        session.note(f"axis {axes}, whose size depends on the data, is kept; the source drops it when that size is 1")
    return session.b.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1])


def _is_sized_by_data(x: Value) -> bool:
    nodes = dependencies([x])
    inputs = [value for value in (x, *(value for node in nodes for value in node.inputs)) if value.node is None]
    if all(value.type.is_static for value in inputs):
        return True
    counting = [node for node in nodes if isinstance(node.op, _COUNTING)]
    counts = {size for node in counting for size in node.outputs[0].shape if size not in node.inputs[0].shape}
    return all(isinstance(size, int) or size in counts for size in x.shape)
