"""Products and look-ups on quantized weights, in the forms that LiteRT runs fastest."""

from __future__ import annotations

import functools

import numpy as np

from nnferry.exporters.tflite.centring import Centred, centred
from nnferry.exporters.tflite.own_ops import BlockLinear, Lookup
from nnferry.ir import Array, Builder, DType, Graph, Node, Value, Weights, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.common import merge_common
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization import dynamic
from nnferry.passes.quantization.matrices import (
    Matrix,
    has_float_input,
    matrix_of,
    row_numbers,
    scaled_rows,
    table_of,
    with_sign,
)
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog, rule

_EXPANDED = (
    "LiteRT expands weights in blocks to float as it runs, which is exact. "
    "With --dynamic-kernels it rounds the inputs of the products to int8, and needs less time and memory"
)


def select_kernels(graph: Graph, log: RewriteLog, refusal: Check, *, asked: bool | None) -> None:
    """`asked` says whether the kernels may round their inputs, if the user has chosen."""

    @functools.cache
    def dynamic_weights(node: Node) -> Centred | None:
        # Only a TFLite source decides: MatMulNBits rounds each block of its input, and LiteRT, coarser, each row.
        was_hybrid = any(map(dynamic.was_hybrid, node.sources))
        is_wanted = was_hybrid if asked is None else asked
        if not isinstance(node.op, ops.Linear) or not has_float_input(node) or not is_wanted:
            return None
        matrix = matrix_of(node.inputs[1])
        is_left_to_fusion = matrix and not matrix.has_blocks and was_hybrid
        return centred(matrix) if matrix and not is_left_to_fusion else None

    @rule(ops.Linear)
    def product_with_dynamic_kernel(node: Node, b: Builder) -> Value | None:
        weights = dynamic_weights(node)
        return _dynamic_product(node, b, weights) if weights else None

    @rule(ops.Gather)
    def embedding_lookup(node: Node, b: Builder) -> Value | None:
        """A table that is tied to a dynamic product takes that one's integers, so that they are stored once."""
        table, matrix = node.inputs[0], table_of(node)
        tied = (dynamic_weights(user) for user in table.users if table in user.inputs[1:2])
        return _looked_up(node, b, matrix, next(filter(None, tied), None)) if matrix else None

    dynamic.replace_spelled_out_rounding(graph, log, asked)
    new = [node for node in graph.walk() if not any(map(dynamic.was_hybrid, node.sources)) and dynamic_weights(node)]
    rewrite(graph, [embedding_lookup], log, refusal)
    rewrite(graph, [product_with_dynamic_kernel, _product_of_expanded_weights], log, refusal)
    dynamic.note_rounding(log, sum(node.is_removed for node in new), "LiteRT")
    if product_with_dynamic_kernel.name in log.applied:
        merge_common(graph)  # layers with one input share its sums
    if asked is None and _product_of_expanded_weights.name in log.applied:
        log.notices.append(_EXPANDED)


def _dynamic_product(node: Node, b: Builder, weights: Centred) -> Value:
    """The kernels take no zero point. What it adds to a result is the sums of the input's blocks times the offsets."""
    x, *bias = (b.cast(value, DType.FLOAT32) for value in (node.inputs[0], *node.inputs[2:]))
    integers = b.constant(weights.integers, name=weights.name)
    if weights.block is None:
        y = _hybrid(b, x, integers, weights.scales.array(), *bias)
    else:
        y = b.emit(BlockLinear(weights.block), x, integers, b.constant(weights.scales), *bias)
    if weights.offsets is not None:
        y = b.add(y, b.emit(ops.Linear(), _block_sums(b, x, weights), b.constant(weights.offsets)))
    return b.cast(y, node.output.dtype)


def _block_sums(b: Builder, x: Value, weights: Centred) -> Value:
    """By a dynamic product too: sums of the unrounded input would leave its rounding times the offsets."""
    shape = blocks, columns = weights.scales.shape[1], weights.integers.shape[1]
    ones = Weights(DType.INT8, shape, lambda: np.eye(blocks).repeat(columns // blocks, 1), key=("ones", shape))
    return _hybrid(b, x, b.constant(ones), np.ones(blocks))


def _hybrid(b: Builder, x: Value, integers: Value, scales: Array, *bias: Value) -> Value:
    q = ops.Quantization.of(integers.dtype, scales, 0, 0 if scales.size > 1 else None)
    return b.emit(ops.Fused(ops.Linear(), (None, q, *[None] * len(bias)), (None,)), x, integers, *bias)


@rule(ops.Linear)
def _product_of_expanded_weights(node: Node, b: Builder) -> Value | None:
    """XNNPACK takes weights that are computed as the model runs in a BATCH_MATMUL, but not in a FULLY_CONNECTED."""
    x, weights, *bias = node.inputs
    matrix = matrix_of(weights)
    if matrix is None or not matrix.has_blocks:
        return None
    product = b.emit(ops.MatMul(transpose_b=True), x, weights)
    return b.add(product, *bias) if bias else product


def _looked_up(node: Node, b: Builder, matrix: Matrix, tied: Centred | None) -> Value:
    picks = b.reshape(b.cast(row_numbers(b, node), DType.INT32), [-1])
    if tied is not None and _has_whole_rows(tied.integers):
        rows = b.emit(Lookup(tied.block), picks, b.constant(tied.integers, name=tied.name), b.constant(tied.scales))
        rows = _with_offsets(b, rows, picks, tied)
    else:
        rows = _exact_rows(b, matrix, picks)
    return b.cast(b.reshaped(rows, [*b.sizes(node.inputs[1]), matrix.integers.shape[1]]), node.output.dtype)


def _with_offsets(b: Builder, rows: Value, picks: Value, weights: Centred) -> Value:
    if weights.offsets is None:
        return rows
    offsets = b.gather(b.constant(weights.offsets), picks)
    if weights.block is None:
        return b.add(rows, offsets)
    blocks = weights.offsets.shape[1]
    by_block = b.add(b.reshape(rows, [-1, blocks, weights.block]), b.reshape(offsets, [-1, blocks, 1]))
    return b.reshape(by_block, [-1, blocks * weights.block])


def _has_whole_rows(integers: Weights) -> bool:
    """The kernel starts each row at a byte."""
    return integers.shape[1] * integers.dtype.bits % 8 == 0


def _exact_rows(b: Builder, matrix: Matrix, picks: Value) -> Value:
    def signed(integers: Weights, name: str | None = None) -> Value:
        integers = with_sign(integers, signed=True)
        return b.constant(integers if _has_whole_rows(integers) else integers.shifted(DType.INT8, 0), name=name)

    table, zero_points = signed(matrix.integers, matrix.name), signed(matrix.zero_points)
    scales = b.cast(b.constant(matrix.scales), DType.FLOAT32)
    is_symmetric = is_filled_with(zero_points, 0)
    if is_symmetric and scales.weights and (scales.array() > 0).all():
        if not matrix.has_blocks:
            return b.emit(Lookup(None), picks, table, scales)
        if scales.weights.half and table.dtype is DType.INT4 and matrix.block % 2 == 0:
            return b.emit(Lookup(matrix.block), picks, table, scales)
    one = b.constant(1, DType.FLOAT32)
    steps, offsets = (b.emit(Lookup(None), picks, integers, one) for integers in (table, zero_points))
    return scaled_rows(b, matrix, steps, picks, None if is_symmetric else offsets)
