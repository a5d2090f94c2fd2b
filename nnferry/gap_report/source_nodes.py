"""A back end's verdicts on a model's nodes as its file has them, before any pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nnferry.backends.back_end import Verdict
from nnferry.backends.capabilities import CUSTOM_OPERATOR, Capabilities, worst
from nnferry.exporters.description import described
from nnferry.ir import Model, Node, Source, SourceTensor, Weights, ops
from nnferry.ir.queries import is_weight
from nnferry.passes.refusal import NO_SUCH_OPERATOR, Cause, Refusal

# What declares a tensor and computes nothing.
_DECLARATIONS = {"Constant", "Const", "Parameter", "Result", "Input"}
# What an importer puts around an operator to give it the IR's own operands and results.
_ADAPTERS = (ops.Reshape, ops.Squeeze, ops.Unsqueeze, ops.Cast, ops.ShapeOf, ops.Affine)


class SourceNodes:
    """Each source node, with the IR nodes that the importer made of it."""

    def __init__(self, model: Model) -> None:
        self.format = model.format
        self.parts: dict[Source, list[Node]] = {source: [] for source in model.sources}
        for node in model.graph.walk():
            if not node.sources:  # the model was built in code
                node.sources = (Source(node.outputs[0].name or node.op.name, node.op.name),)
            for source in node.sources:
                self.parts.setdefault(source, []).append(node)
        self.core = {source: _core(source, parts) for source, parts in self.parts.items()}
        self._loaded = _with_unpacked_weights(model.sources) if model.format == "tflite" else {}

    def verdict(self, source: Source, capabilities: Capabilities) -> Verdict:
        back_end, parts = capabilities.back_end, self.parts[source]
        key, loaded = f"{self.format}:{source.qualified_op}", self._loaded.get(source, source)
        if self.format is not None and back_end.reads == self.format and not _is_legacy(source, self.format):
            is_foreign = back_end.is_format and source.domain and any(isinstance(n.op, ops.Opaque) for n in parts)
            if not is_foreign:
                verdict = capabilities.of_source(loaded, self.format)
                is_custom = source.domain and verdict.refusal is NO_SUCH_OPERATOR
                return Verdict(refusal=CUSTOM_OPERATOR) if is_custom else verdict
        if self.format is not None and key in back_end.rows:
            verdict = capabilities.of_source(loaded, self.format)
            if verdict.status == "native":
                return verdict
        if not source.domain and source.op in _DECLARATIONS and not parts:
            return Verdict(("a constant" if source.op.startswith("Const") else "the interface",))
        return _by_parts(source, parts, capabilities)


def _is_legacy(source: Source, format: str) -> bool:
    """Today's OpenVINO reads no layer of the IR that came before opsets."""
    return format == "openvino" and source.version is None


def _core(source: Source, parts: Sequence[Node]) -> list[Node]:
    """The parts that are the operator itself, and not adapters, arithmetic on sizes or its fused activation."""
    core = [node for node in parts if not isinstance(node.op, _ADAPTERS) and not _is_about_sizes(node)]
    if source.attributes.get("fused_activation_function", "NONE") != "NONE" and len(core) == 2:
        return core[:1] if isinstance(core[1].op, ops.Unary) else core
    computed = [node for node in parts if not is_weight(node.outputs[0])]
    plain = [node for node in computed if not isinstance(node.op, ops.Affine)]
    return core or plain[-1:] or computed or list(parts[-1:])


def _is_about_sizes(node: Node) -> bool:
    return all(value.type.contents is not None and not value.type.is_float for value in node.outputs)


def _by_parts(source: Source, parts: Sequence[Node], capabilities: Capabilities) -> Verdict:
    """Native if one operator of the back end does what the source's does."""
    if not parts:
        return Verdict(refusal=Refusal(Cause.OPERATOR, "it is constant, or has no effect"))
    core = _core(source, parts)
    if len(core) == 1 and (verdict := _as_integer_kernel(source, core[0], capabilities)):
        return verdict
    verdicts = {node: capabilities.of_node(node) for node in (*core, *parts)}
    whole = worst(verdicts.values())
    if whole.status != "native":
        return whole
    is_emulated = any(isinstance(n.op, ops.Affine) and not is_weight(n.output) and n not in core for n in parts)
    names = verdicts[core[0]].names
    if len(core) > 1 or is_emulated or len([name for name in names if name.upper() != "CAST"]) > 1:
        return Verdict(refusal=Refusal(Cause.OPERATOR, "no single operator does it"))
    return verdicts[core[0]]


def _as_integer_kernel(source: Source, node: Node, capabilities: Capabilities) -> Verdict | None:
    """The verdict on an operator of quantized tensors, where the back end's own rows speak of their types."""
    quantized = next((x for x in source.inputs if x is not None and x.scales and x.weights is None), None)
    if quantized is None or capabilities.back_end.reads is not None or not node.inputs:
        return None
    subject = described(node)
    first = subject.inputs[0]
    assert first is not None
    integer = replace(quantized, type=first.type.with_dtype(quantized.type.dtype))
    verdict = capabilities.back_end.verdict(node.op.name, replace(subject, inputs=(integer, *subject.inputs[1:])))
    return verdict if verdict.status == "native" else None


def _with_unpacked_weights(sources: Sequence[Source]) -> dict[Source, Source]:
    """TFLite's nodes as a delegate sees them: what DEQUANTIZE or DENSIFY makes of a constant is constant too."""
    unpacked: dict[int, Weights] = {}
    loaded = {}

    def seen(tensor: SourceTensor | None) -> SourceTensor | None:
        return replace(tensor, weights=unpacked[id(tensor)]) if tensor and id(tensor) in unpacked else tensor

    for source in sources:
        inputs = tuple(map(seen, source.inputs))
        loaded[source] = replace(source, inputs=inputs)
        stored = inputs[0].weights if inputs and inputs[0] else None
        if source.qualified_op in ("DEQUANTIZE", "DENSIFY") and stored is not None:
            unpacked.update((id(tensor), stored) for tensor in source.outputs)
    return loaded
