"""A Resize by a scale so near 1 that the size stays. The specifications resample then, and the runtimes copy."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.importers.session import ImportSession
from nnferry.ir import Value, ops
from nnferry.ir.ops.resampling import may_keep_size


def copied_if_unchanged(session: ImportSession, x: Value, y: Value, scales: Sequence[tuple[int, float]]) -> Value:
    """y, or x wherever y has its shape. `scales` pairs each resized axis with its scale."""
    b = session.b
    changes = [(x.shape[axis], y.shape[axis], scale) for axis, scale in scales if scale != 1]
    if not all(old == new or (not isinstance(old, int) and 1 < scale < 2) for old, new, scale in changes):
        return y
    if not any(old != 1 if old == new else may_keep_size(scale) for old, new, scale in changes):
        return y
    session.note("where its scale leaves the size as it is, the runtime copies the input, and so does nnferry")
    if x.shape == y.shape:
        return x
    flat_x, flat_y = b.reshape(x, [-1]), b.reshape(y, [-1])
    before, after = b.dim(flat_x, 0), b.dim(flat_y, 0)
    # No scale here is below 1, so equal counts mean equal shapes.
    start = b.where(b.emit(ops.Equal(), before, after), 0, before)
    return b.reshape(b.slice(b.concat([flat_x, flat_y], 0), [0], [start], [b.add(start, after)]), b.shape(y))
