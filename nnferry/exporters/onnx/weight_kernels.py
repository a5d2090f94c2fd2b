"""Products and look-ups on quantized weights, in the forms that ONNX Runtime runs without expanding them."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.onnx.contrib import contrib
from nnferry.formats.onnx import MICROSOFT
from nnferry.ir import Array, Builder, DType, Graph, Node, Value, Weights, ops
from nnferry.ir.packing import pack
from nnferry.ir.queries import is_filled_with
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization import dynamic
from nnferry.passes.quantization.matrices import BLOCK_SIZES, Matrix, matrix_of, rows_before_scales, table_of, with_sign
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog, rule

_QUANT_TYPES = {ops.Codebook.FP4: 0, ops.Codebook.NF4: 1}
_FUSED_BY_THE_RUNTIME = (
    "ONNX Runtime rounds the inputs of products with weights in blocks to int8, "
    "unless its setting session.qdq_matmulnbits_accuracy_level is 1"
)


def select_kernels(graph: Graph, log: RewriteLog, refusal: Check, *, has_contrib: bool, asked: bool | None) -> None:
    """`asked` says whether the kernels may round their inputs, if the user has chosen."""

    @rule(ops.Linear)
    def product_as_matmul_nbits(node: Node, b: Builder) -> Value | None:
        return _matmul_nbits(node, b, dynamic.is_dynamic(node, asked))

    @rule(ops.Gather)
    def gather_as_block_quantized(node: Node, b: Builder) -> Value | None:
        return _gather_block_quantized(node, b, any(dynamic.is_dynamic(user, asked) for user in node.inputs[0].users))

    own = [product_as_matmul_nbits, _product_as_matmul_bnb4, gather_as_block_quantized] if has_contrib else []
    rewrite(graph, [*own, _product_of_columns, rule(ops.Gather)(rows_before_scales)], log, refusal)
    dynamic.note_rounding(log, sum(map(_rounds_anew, graph.walk())), "ONNX Runtime")
    if _product_of_columns.name in log.applied:
        log.notices.append(_FUSED_BY_THE_RUNTIME)


def _rounds_anew(node: Node) -> bool:
    return node.op.rounds_its_input and not any(map(dynamic.was_rounding_nbits, node.sources))


def _in_blocks(matrix: Matrix | None, node: Node) -> Matrix | None:
    has_kernel = node.output.dtype in (DType.FLOAT32, DType.FLOAT16)
    return matrix if matrix and has_kernel and matrix.block in BLOCK_SIZES else None


def _is_worth_it(node: Node, bits: int, rounds: bool) -> bool:
    """The exact kernels for 2 and 8 bits are slower than float ones."""
    return bits == 4 or rounds or any(source.domain == MICROSOFT for source in node.sources)


def _packed(b: Builder, integers: Weights, length: int, shape: tuple[int, ...], name: str | None = None) -> Value:
    """As unsigned integers in bytes, with each row filled up to `length` elements."""
    unsigned = with_sign(integers, signed=False)

    def load() -> Array:
        return pack(np.pad(unsigned.array(), [(0, 0), (0, length - unsigned.shape[1])]), unsigned.dtype.bits)

    return b.constant(Weights(DType.UINT8, shape, load, key=(unsigned.key, "packed", length)), name=name)


def _zero_points(b: Builder, matrix: Matrix) -> Value | None:
    """The kernels assume the middle of the unsigned type."""
    (rows, blocks), bits = matrix.scales.shape, matrix.integers.dtype.bits
    if is_filled_with(b.constant(with_sign(matrix.zero_points, signed=True)), 0):
        return None
    return _packed(b, matrix.zero_points, blocks, (rows, -(-blocks * bits // 8)))


def _matmul_nbits(node: Node, b: Builder, rounds: bool) -> Value | None:
    (x, weights, *bias), made = node.inputs, node.inputs[1].made_by(ops.Dequantize)
    matrix = _in_blocks(matrix_of(weights), node) if made and made[0].block else None
    if matrix is None or matrix.codebook:
        return None
    (rows, columns), (_, blocks), bits = matrix.integers.shape, matrix.scales.shape, matrix.integers.dtype.bits
    if not _is_worth_it(node, bits, rounds):
        return None
    packed = _packed(b, matrix.integers, blocks * matrix.block, (rows, blocks, matrix.block * bits // 8), matrix.name)
    operands = [x, packed, b.constant(matrix.scales), _zero_points(b, matrix), None, *bias]
    attributes = {"K": columns, "N": rows, "bits": bits, "block_size": matrix.block}
    attributes |= {"accuracy_level": dynamic.INT8_ACCURACY} if rounds else {}
    return contrib(b, "MatMulNBits", operands, [node.output.type], MICROSOFT, **attributes)[0]


@rule(ops.Linear)
def _product_as_matmul_bnb4(node: Node, b: Builder) -> Value | None:
    x, weights, *bias = node.inputs
    matrix = _in_blocks(matrix_of(weights), node)
    if matrix is None or matrix.codebook is None or matrix.integers.shape[1] % matrix.block:
        return None
    codes, (rows, columns) = matrix.integers, matrix.integers.shape

    def load() -> Array:
        return pack(codes.array().reshape(-1, 2)[:, ::-1], 4)

    packed = b.constant(Weights(DType.UINT8, (rows * columns // 2,), load, key=(codes.key, "codes")), name=matrix.name)
    attributes = {"K": columns, "N": rows, "block_size": matrix.block, "quant_type": _QUANT_TYPES[matrix.codebook]}
    operands = [x, packed, b.reshape(b.constant(matrix.scales), [-1])]
    (product,) = contrib(b, "MatMulBnb4", operands, [node.output.type], MICROSOFT, **attributes)
    return b.add(product, *bias) if bias else product


def _gather_block_quantized(node: Node, b: Builder, rounds: bool) -> Value | None:
    matrix = _in_blocks(table_of(node), node)
    if matrix is None or not matrix.has_blocks or not _is_worth_it(node, matrix.integers.dtype.bits, rounds):
        return None
    (rows, columns), bits = matrix.integers.shape, matrix.integers.dtype.bits
    packed = _packed(b, matrix.integers, columns, (rows, columns * bits // 8), matrix.name)
    operands = [packed, node.inputs[1], b.constant(matrix.scales), _zero_points(b, matrix)]
    attributes = {"bits": bits, "block_size": matrix.block, "gather_axis": 0, "quantize_axis": 1}
    return contrib(b, "GatherBlockQuantized", operands, [node.output.type], MICROSOFT, **attributes)[0]


@rule(ops.Linear)
def _product_of_columns(node: Node, b: Builder) -> Value | None:
    """ONNX Runtime makes a MatMulNBits of this, and would expand a transposed Gemm's weights in every run."""
    x, weights, *bias = node.inputs
    matrix = matrix_of(weights)
    if matrix is None or not matrix.has_blocks or matrix.codebook:
        return None
    product = b.emit(ops.MatMul(), x, b.transpose(weights, (1, 0)))
    return b.add(product, *bias) if bias else product
