"""The Reshape of ONNX and OpenVINO, which can copy a size of its operand."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import Dim


def constant_sizes(before: Sequence[Dim], after: Sequence[Dim | None]) -> list[int] | None:
    """The new shape with 0 for a size that stays, which spares the arithmetic at run time."""
    sizes = []
    for axis, size in enumerate(after):
        if isinstance(size, int) and size != 0:
            sizes.append(size)
        elif axis < len(before) and size == before[axis]:
            sizes.append(0)
        else:
            return None
    return sizes
