"""Dynamic quantization, which the IR spells out, in the two operators that ONNX Runtime fuses to an integer kernel."""

from __future__ import annotations

from nnferry.exporters.onnx.steps import TABLE, Emitter, Tensor
from nnferry.exporters.table import Condition, dtypes
from nnferry.ir import Builder, DType, Graph, Node, Op, TensorType, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.ir.queries import is_filled_with
from nnferry.passes.quantization.dynamic import spans_its_input
from nnferry.passes.rules import rule

# So many products of two bytes fit int32.
_MAX_TERMS = 2**31 // 255**2


class DynamicQuantize(Op):
    """Results: x in uint8 over its own range and zero, the scale, and the zero point."""

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return x.with_dtype(DType.UINT8), x.with_shape(()), TensorType(DType.UINT8, ())


class IntegerMatMul(Op):
    """The int32 product of two matrices of bytes, each less its zero point. Operands: a, b and their zero points."""

    def infer(self, a: TensorType, b: TensorType, *zero_points: TensorType) -> TensorType:
        return ops.MatMul().infer(a.with_dtype(DType.INT32), b.with_dtype(DType.INT32))


@TABLE.add(DynamicQuantize, "DynamicQuantizeLinear", dtypes(DType.FLOAT32))
def _dynamic_quantize(w: Emitter, node: Node, x: Tensor) -> list[Tensor]:
    return w.emit_all("DynamicQuantizeLinear", [x], [value.dtype for value in node.outputs], {})


@TABLE.add(IntegerMatMul, "MatMulInteger", dtypes(DType.INT8, DType.UINT8, operand=1))
def _integer_mat_mul(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    return w.emit("MatMulInteger", *operands, result=DType.INT32)


@rule(ops.MatMul, ops.Linear)
def product_of_integers(node: Node, b: Builder) -> Value | None:
    """A product of two Dequantize with a scale of 1 sums whole numbers."""
    left, right = (value.made_by(ops.Dequantize) for value in node.inputs[:2])
    if left is None or right is None or node.op not in (ops.MatMul(), ops.Linear()):
        return None
    (x_op, (x, x_scale, x_zero)), (y_op, (y, y_scale, y_zero)) = left, right
    is_linear, terms = isinstance(node.op, ops.Linear), x.shape[-1]
    by_column = y.rank == 2 and y_op.axis == (0 if is_linear else 1) and y_op.block is None
    if not (is_filled_with(x_scale, 1) and is_filled_with(y_scale, 1)) or x_op.axis is not None:
        return None
    if not (y_op.axis is None or by_column) or not isinstance(terms, int) or terms > _MAX_TERMS:
        return None
    sums = b.emit(IntegerMatMul(), x, b.transpose(y, (1, 0)) if is_linear else y, x_zero, y_zero)
    real = b.cast(sums, node.output.dtype)
    return b.add(real, node.inputs[2]) if len(node.inputs) > 2 else real


def join_dynamic_quantization(graph: Graph, refusal: Condition) -> None:
    """One node has three results, which no rule could replace together."""
    for node in list(graph.walk()):
        if not node.is_removed and node.op == ops.Quantize() and spans_its_input(*node.inputs):
            x, scale, zero_point = node.inputs
            joined = Node(DynamicQuantize(), [x], node.sources)
            if refusal(joined) is None:
                for old, new in zip((node.output, scale, zero_point), joined.outputs):
                    replace_uses(old, new)
            remove_unused([joined, node, *(value.node for value in (scale, zero_point) if value.node)])
