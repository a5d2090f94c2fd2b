"""The float32 model that quantization starts from."""

from __future__ import annotations

from dataclasses import replace

from nnferry.compiler.diagnostics import refuse_unreadable
from nnferry.compiler.pipeline import simplified
from nnferry.errors import ArgumentError
from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import DType, Graph, Model, Op, Value, ops
from nnferry.ir.copying import copy_model, inline
from nnferry.passes.legalize import Legalizer
from nnferry.passes.refusal import NO_SUCH_OPERATOR
from nnferry.passes.rules import RewriteLog


class _WideningBuilder(FoldingBuilder):
    """Computes in float32 what the model computes in float16."""

    def emit_all(self, op: Op, *inputs: Value) -> list[Value]:
        operands = [self.widened(value) for value in inputs]
        if op == ops.Cast(DType.FLOAT16):
            return [self.cast(operands[0], DType.FLOAT32)]
        return super().emit_all(op, *operands)

    def widened(self, value: Value) -> Value:
        return super().emit_all(ops.Cast(DType.FLOAT32), value)[0] if value.dtype is DType.FLOAT16 else value


def float_model(original: Model) -> Model:
    """Canonical, so that batch norms are folded before the weights are rounded."""
    name, nodes = original.label, list(original.graph.walk())
    refuse_unreadable(f"quantize {name}", original)
    if any(isinstance(node.op, ops.Quantize | ops.FakeQuantize | ops.Fused) for node in nodes):
        raise ArgumentError(f"{name} is quantized already", "`nnferry convert --dequantize` makes it a float model")
    if any(value.dtype is DType.FLOAT16 for node in nodes for value in node.outputs):
        original = replace(original, graph=_in_float32(original.graph))
    model = copy_model(simplified(original))
    if model.other_signatures:
        model.notices.append(f'only the signature "{model.signature}" is quantized and written')
    return replace(model, other_signatures=[])


def take_apart_attention(model: Model) -> None:
    """Integer kernels exist for the parts of these operators, and not for the whole."""
    whole = (*ops.ATTENTION_OPERATORS, ops.RmsNorm)
    Legalizer(lambda node: NO_SUCH_OPERATOR if isinstance(node.op, whole) else None, (), RewriteLog()).run(model.graph)


def _in_float32(graph: Graph) -> Graph:
    inputs = [Value(value.type, value.name) for value in graph.inputs]
    b = _WideningBuilder()
    results = inline(graph, b, [b.widened(value) for value in inputs])
    return Graph(inputs, [FoldingBuilder().cast(new, old.dtype) for new, old in zip(results, graph.outputs)])
