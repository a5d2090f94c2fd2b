"""Matrix products and other linear algebra."""

from __future__ import annotations

from nnferry.importers import composites
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.operators.convolution import activated
from nnferry.ir import Builder, Value, ops
from nnferry.ir.op import check_rank
from nnferry.ir.queries import is_weight


def matrix_product(b: Builder, left: Value, right: Value) -> Value:
    """NumPy's matmul, in which either operand may be a vector."""
    if left.rank == 1:
        return b.squeeze(matrix_product(b, b.unsqueeze(left, [0]), right), [-1 if right.rank == 1 else -2])
    if right.rank == 1:
        return b.squeeze(matrix_product(b, left, b.unsqueeze(right, [1])), [-1])
    return b.emit(ops.MatMul(), left, right)


@converts("MatMul")
def matmul(call: Call) -> Value:
    return matrix_product(call.b, *call.inputs(2))


def _scaled(b: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.mul(x, factor)


def general_product(call: Call, left: Value, right: Value, addend: Value | None, alpha: float) -> Value:
    b, transpose_a, transpose_b = call.b, call.flag("transA"), call.flag("transB")
    if left.rank == 1:
        return b.squeeze(general_product(call, b.unsqueeze(left, [int(transpose_a)]), right, addend, alpha), [0])
    check_rank(right.type, 2, "the second operand")
    if is_weight(right) and not transpose_a and alpha == 1 and left.type.is_float:
        weights = right if transpose_b else b.transpose(right, (1, 0))
        if addend is not None and addend.shape in (weights.shape[:1], (1, weights.shape[0])):
            return b.emit(ops.Linear(), left, weights, b.reshape(addend, [-1]) if addend.rank == 2 else addend)
        result = b.emit(ops.Linear(), left, weights)
    else:
        result = _scaled(b, b.emit(ops.MatMul(transpose_a, transpose_b), left, right), alpha)
    return b.add(result, addend) if addend else result


@converts("Gemm")
def gemm(call: Call) -> Value:
    beta = call.number("beta", 1)
    addend = _scaled(call.b, call.input(2), beta) if call.optional(2) and beta else None
    return general_product(call, call.x, call.input(1), addend, call.number("alpha", 1))


@converts("FusedGemm", domain=MICROSOFT)
def fused_gemm(call: Call) -> Value:
    names = [name for name in ("activation_alpha", "activation_beta") if name in call.attributes]
    return activated(call.b, gemm(call), call.text("activation", ""), [call.number(name) for name in names])


@converts("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(call: Call) -> Value:
    b, operands = call.b, []
    for x, side in zip(call.inputs(2), "AB"):
        x = b.move_axis(x, 0, -2) if call.flag(f"transBatch{side}") else x
        operands.append(b.move_axis(x, -1, -2) if call.flag(f"trans{side}") and x.rank > 1 else x)
    return _scaled(b, matrix_product(b, *operands), call.number("alpha", 1))


@converts("Einsum")
def einsum(call: Call) -> Value:
    return composites.einsum(call.b, call.text("equation"), call.inputs())


@converts("Affine")
def affine(call: Call) -> Value:
    return call.b.add(_scaled(call.b, call.x, call.number("alpha", 1)), call.number("beta", 0))
