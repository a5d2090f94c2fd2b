"""DepthToSpace and SpaceToDepth as Reshape, Transpose, Reshape: said once, for raising, lowering and running."""

from __future__ import annotations

from nnferry.ir import ops
from nnferry.ir.dims import Dim, product
from nnferry.ir.types import Perm, Shape


def shuffle_axes(op: ops.DepthToSpace | ops.SpaceToDepth) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The factors of each axis of the operand and of the result. `i` and `j` are a block's row and column."""
    deep = op.layout.join("n", "ijc" if op.order is ops.BlockOrder.DCR else "cij", ("h", "w"))
    wide = op.layout.join("n", "c", ("hi", "wj"))
    return (deep, wide) if isinstance(op, ops.DepthToSpace) else (wide, deep)


def shuffle_of(op: ops.DepthToSpace | ops.SpaceToDepth, shape: Shape) -> tuple[Shape, Perm, Shape]:
    """The shape to split an operand of `shape` into, the transposition, and the result's shape."""
    before, after = shuffle_axes(op)
    sizes: dict[str, Dim] = {"i": op.block, "j": op.block}
    for factors, size in zip(before, shape):
        sizes[factors.strip("ij")] = size // op.block ** (len(factors) - 1)
    split = "".join(before)
    result = tuple(product(sizes[factor] for factor in factors) for factors in after)
    return tuple(sizes[factor] for factor in split), tuple(map(split.index, "".join(after))), result
