"""The float32 model that quantization starts from."""

from __future__ import annotations

from dataclasses import replace

from nnferry.compiler.diagnostics import refuse_unreadable
from nnferry.compiler.pipeline import simplified
from nnferry.errors import ArgumentError
from nnferry.ir import DType, Model, ops
from nnferry.ir.copying import copy_model
from nnferry.passes.legalize import Legalizer
from nnferry.passes.lowering.precision import in_float32
from nnferry.passes.refusal import NO_SUCH_OPERATOR
from nnferry.passes.rules import RewriteLog


def float_model(original: Model) -> Model:
    """Canonical, so that batch norms are folded before the weights are rounded."""
    name, nodes = original.label, list(original.graph.walk())
    refuse_unreadable(f"quantize {name}", original)
    if any(isinstance(node.op, ops.Quantize | ops.FakeQuantize | ops.Fused) for node in nodes):
        raise ArgumentError(f"{name} is quantized already", "`nnferry convert --dequantize` makes it a float model")
    if any(value.dtype is DType.FLOAT16 for node in nodes for value in node.outputs):
        original = replace(original, graph=in_float32(original.graph))
    model = copy_model(simplified(original))
    if model.other_signatures:
        model.notices.append(f'only the signature "{model.signature}" is quantized and written')
    return replace(model, other_signatures=[])


def take_apart_attention(model: Model) -> None:
    """Integer kernels exist for the parts of these operators, and not for the whole."""
    whole = (*ops.ATTENTION_OPERATORS, ops.RmsNorm)
    Legalizer(lambda node: NO_SUCH_OPERATOR if isinstance(node.op, whole) else None, (), RewriteLog()).run(model.graph)
