"""Matrices of quantized weights, as the kernels for products and for embedding tables take them."""

from __future__ import annotations

from nnferry.ir import Builder, DType, Node, Value, Weights, ops
from nnferry.ir.queries import is_filled_with, is_weight
from nnferry.support.records import frozen

BLOCK_SIZES = (16, 32, 64, 128, 256)  # those that ONNX Runtime has kernels for


@frozen
class Matrix:
    """Constant integers, with a scale and a zero point for each block of each row: both are [rows, blocks]."""

    integers: Weights
    scales: Weights
    zero_points: Weights
    block: int
    codebook: ops.Codebook | None
    name: str | None

    @property
    def has_blocks(self) -> bool:
        return self.scales.shape[1] > 1

    @property
    def is_ragged(self) -> bool:
        return self.has_blocks and self.integers.shape[1] % self.block != 0


def matrix_of(real: Value) -> Matrix | None:
    """If `real` is a matrix of at most 8 bits whose parameters are one in all, by row, or by blocks of a row."""
    made = real.made_by(ops.Dequantize)
    if made is None or real.rank != 2 or real.type.size == 0:
        return None
    op, (x, scale, zero_point) = made
    if not (x.weights and scale.weights and zero_point.weights) or x.dtype.bits > 8:
        return None
    rows, columns = x.weights.shape
    if op.block and op.axis == 1:
        return Matrix(x.weights, scale.weights, zero_point.weights, op.block, op.codebook, x.name)
    if op.block or op.axis == 1:
        return None
    scales, zero_points = (
        each.reshaped((rows, 1)) if op.axis == 0 else each.broadcast((rows, 1))
        for each in (scale.weights, zero_point.weights)
    )
    return Matrix(x.weights, scales, zero_points, columns, None, x.name)


def table_of(node: Node) -> Matrix | None:
    """The quantized embedding table that a Gather picks rows from, unless it has one scale in all."""
    table, indices = node.inputs
    made = table.made_by(ops.Dequantize)
    if made is None or made[0].axis is None or node.op_as(ops.Gather).axis != 0 or 0 in indices.shape:
        return None
    matrix = matrix_of(table)
    return matrix if matrix and not matrix.is_ragged and not matrix.codebook else None


def with_sign(integers: Weights, *, signed: bool) -> Weights:
    """The integers in the signed or unsigned type of their width, with the least value of one onto the other's."""
    dtype = DType(f"{'' if signed else 'u'}int{integers.dtype.bits}")
    return integers.shifted(dtype, dtype.limits[0] - integers.dtype.limits[0])


def with_other_sign(b: Builder, dequantize: Node) -> Value | None:
    """The same real weights, from unsigned integers if they are signed, and the reverse."""
    x, scale, zero_point = dequantize.inputs
    if x.weights is None or zero_point.weights is None or dequantize.op_as(ops.Dequantize).codebook:
        return None
    integers, zero_points = (with_sign(each, signed=x.dtype.is_unsigned) for each in (x.weights, zero_point.weights))
    return b.emit(dequantize.op, b.constant(integers, name=x.name), scale, b.constant(zero_points))


def has_float_input(node: Node) -> bool:
    """Whether a layer's input is not rounded, as it is in a model for integer kernels."""
    return not node.inputs[0].made_by(ops.Dequantize) or is_weight(node.inputs[0])


def scaled_rows(b: Builder, matrix: Matrix, steps: Value, indices: Value, zero_points: Value | None) -> Value:
    """The real values of some rows, from their integers and zero points as floats. `indices` are in range."""
    scales = b.cast(b.gather(b.constant(matrix.scales), indices), steps.dtype)
    if not matrix.has_blocks:
        return b.mul(b.sub(steps, zero_points) if zero_points else steps, scales)
    leading, (_, columns) = b.sizes(indices), matrix.integers.shape
    blocks = b.reshape(steps, [-1, columns // matrix.block, matrix.block])
    if zero_points:
        blocks = b.sub(blocks, b.reshape(zero_points, [-1, columns // matrix.block, 1]))
    return b.reshaped(b.mul(blocks, b.reshape(scales, [-1, columns // matrix.block, 1])), [*leading, columns])


def row_numbers(b: Builder, node: Node) -> Value:
    """The indices of a Gather from a table, of which none is negative."""
    table, indices = node.inputs
    if not node.op_as(ops.Gather).wraps:
        return indices
    return b.where(b.emit(ops.Less(), indices, 0), b.add(indices, table.type.static_shape[0]), indices)


def rows_before_scales(node: Node, b: Builder) -> Value | None:
    """Pick the integers of a table's rows, and dequantize only those."""
    matrix = table_of(node)
    if matrix is None:
        return None
    indices, dtype = row_numbers(b, node), node.output.dtype

    def picked(integers: Value) -> Value:
        whole_bytes = b.cast(integers, DType.of(integers.dtype.numpy))
        return b.cast(b.gather(whole_bytes, indices), dtype)

    zero_points = b.constant(matrix.zero_points)
    offsets = None if is_filled_with(zero_points, 0) else picked(zero_points)
    return scaled_rows(b, matrix, picked(b.constant(matrix.integers, name=matrix.name)), indices, offsets)
