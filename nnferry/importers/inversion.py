"""The inverse of a matrix, in operators that every format has."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_float, require
from nnferry.ir.types import differ

_MAX_UNROLLED = 8


def inverse_matrix(b: Builder, x: Value) -> Value:
    """Of the last two axes, by Gauss-Jordan elimination with partial pivoting."""
    check_float(x.type)
    require(x.rank >= 2 and not differ(*x.shape[-2:]), f"{x.type} does not hold square matrices")
    *batch, side, _ = b.sizes(x)
    matrices = b.reshaped(x, [b.product(batch), side, side])
    rows = b.positions(side, 1, 3, DType.INT64)
    identity = b.cast(b.emit(ops.Equal(), rows, b.arange(side)), x.dtype)

    def eliminated(table: Value, column: Value) -> Value:
        entries = b.unsqueeze(b.gather(table, column, 2), [2])
        sizes = b.where(b.emit(ops.Less(), rows, column), -1, b.emit(ops.Abs(), entries))
        is_pivot, is_here = (b.emit(ops.Equal(), rows, row) for row in (b.emit(ops.ArgReduce(1), sizes), column))
        pivot = b.reduce(ops.Reduction.SUM, b.where(is_pivot, table, 0), [1])
        pivot = b.div(pivot, b.unsqueeze(b.gather(pivot, column, 2), [2]))
        table = b.where(is_pivot, b.unsqueeze(b.gather(table, column, 1), [1]), table)
        return b.where(is_here, pivot, b.sub(table, b.mul(b.unsqueeze(b.gather(table, column, 2), [2]), pivot)))

    table = b.concat([matrices, b.expand(identity, b.shape(matrices))], 2)
    if isinstance(side, int) and side <= _MAX_UNROLLED:
        for column in range(side):
            table = eliminated(table, b.scalar(column))
    else:
        _, table = b.loop(
            [b.scalar(0), table],
            lambda carried: b.emit(ops.Less(), carried[0], b.scalar(side)),
            lambda carried: [b.add(carried[0], 1), eliminated(carried[1], carried[0])],
        )
    return b.reshape(b.cut(table, 2, side), b.shape(x))
