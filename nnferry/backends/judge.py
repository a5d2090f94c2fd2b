"""A back end's verdicts on the nodes of one model, and the Target that fits the model to it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnferry.backends.back_end import BackEnd, Verdict
from nnferry.backends.facts import described
from nnferry.backends.rehearsal import as_onnx, as_tflite, openvino_name
from nnferry.exporters.interface import exporter_for
from nnferry.ir import Graph, Node, Source, SourceTensor, Weights, ops
from nnferry.ir.queries import is_weight
from nnferry.passes.layout.selection import settle_layout
from nnferry.passes.legalize import Target, legalize
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog

_WIDENERS = {"onnx": "Cast", "tflite": "DEQUANTIZE"}


@dataclass
class Judge:
    back_end: BackEnd
    base: Target | None  # the exporter's, for a back end that reads one of our formats
    opset: int  # at which ONNX would be written

    def written(self, source: Source, format: str) -> Verdict:
        """On a node of a file, by the name that the format has for it."""
        key = f"{format}:{source.qualified_op}"
        if format == "onnx" and key in self.back_end.rows:
            source = _with_defaults(source, self._attributes_asked(key))
        return self.back_end.verdict(key, source)

    def _attributes_asked(self, key: str) -> list[str]:
        facts = (condition.fact for row in self.back_end.rows[key] for condition in row.conditions)
        return [fact.removeprefix("attr.") for fact in facts if fact.startswith("attr.")]

    def node(self, node: Node) -> Verdict:
        """On an IR node."""
        op, back_end = node.op, self.back_end
        reason = self.base.refusal(node) if self.base else None
        if isinstance(op, ops.Opaque) and (self.base is None or reason is not None):
            return self._opaque(node, op)
        if self.base is None:
            return back_end.verdict(op.name, described(node))
        if reason is not None:
            return Verdict("missing", reason=reason)
        steps = self.rehearsed(node)
        verdicts = [self.written(step, back_end.reads or "") for step in steps]
        for step, verdict in zip(steps, verdicts):
            if verdict.status != "native" and verdict.reason == "no such operator":
                return Verdict(verdict.status, reason=f"no {step.qualified_op}")
        return worst(verdicts)

    def in_place(self, node: Node) -> Verdict:
        """As `node`, but minding that TFLite's writer makes an activation part of the operator before it."""
        verdict = self.node(node)
        if (
            self.back_end.reads != "tflite"
            or verdict.status != "native"
            or not isinstance(node.op, ops.Relu | ops.Clip)
        ):
            return verdict
        (x,) = node.inputs
        if x.node is None or x.sole_user is None or len(x.node.outputs) > 1 or self.node(x.node).status != "native":
            return verdict
        together = worst(self.written(step, "tflite") for step in as_tflite(x.node, node.op))
        return verdict if together.status == "native" else together

    def _widen_halves(self, graph: Graph, log: RewriteLog) -> None:
        """Store float16 weights as float32, unless the back end has the operator that widens them."""
        halves = {value: value.weights for value in graph.constants() if value.weights and value.weights.half}
        if not halves or self.back_end.reads not in _WIDENERS:
            return
        stored = Weights.of(np.zeros(1, np.float16))
        tensors = (SourceTensor("", stored.type(), stored),), (SourceTensor("", stored.widened().type()),)
        widener = Source("", _WIDENERS[self.back_end.reads], "", self.opset or 2, {}, *tensors)
        if self.written(widener, self.back_end.reads).status != "native":
            for value, half in halves.items():
                value.weights = Weights(half.dtype, half.shape, half.array)
            log.notices.append(f"stored the weights as float32, as {self.back_end.name} may not read float16")

    def rehearsed(self, node: Node) -> list[Source]:
        """The nodes of the back end's format that this one, which fits the format, is written as."""
        format = self.back_end.reads or ""
        if format in ("onnx", "tflite"):
            return as_onnx(node, self.opset) if format == "onnx" else as_tflite(node)
        exporter: Any = exporter_for(format)
        entry = exporter.TABLE.find(node)
        name = entry.name if entry else node.op.name
        return [replace(described(node), op=openvino_name(node, name) if format == "openvino" else name)]

    def _opaque(self, node: Node, op: ops.Opaque) -> Verdict:
        is_custom = any(source.domain for source in node.sources)
        if self.back_end.is_format and not op.is_consequence:
            return Verdict("missing", reason=op.reason)
        if is_custom and self.back_end.unlisted == "missing":
            return Verdict("missing", reason="custom operator")
        return Verdict("unknown", reason=op.reason if op.is_consequence else f"nnferry cannot read it: {op.reason}")

    def target(self) -> Target:
        """Lowers all that the back end lacks or is not known to have."""
        base = self.base
        if base is None:
            return Target(self.back_end.name, lambda node: self.node(node).reason)
        if self.back_end.is_format and not self._limits_format():
            return base

        def refusal(node: Node) -> str | None:
            # Quantization is judged once it has been fused. Where the CPU steps in, it beats float arithmetic.
            is_awaited = self.back_end.falls_back or (self.back_end.reads == "tflite" and is_weight(node.outputs[0]))
            return base.refusal(node) if isinstance(node.op, ops.Affine) and is_awaited else self.in_place(node).reason

        def finish(graph: Graph, log: RewriteLog) -> None:
            _fit_the_rest(graph, log, base, refusal)
            if base.fuse is not None:
                base.fuse(graph, log)
            self._widen_halves(graph, log)

        return Target(self.back_end.name, refusal, base.lowerings, base.tuning, finish)

    def _limits_format(self) -> bool:
        return any(key.startswith(f"{self.back_end.reads}:") for key in self.back_end.rows)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The first missing one, else the first unknown one, else all the names together."""
    every = list(verdicts)
    for status in ("missing", "unknown"):
        if found := next((verdict for verdict in every if verdict.status == status), None):
            return found
    return Verdict("native", tuple(dict.fromkeys(name for verdict in every for name in verdict.names)))


def _fit_the_rest(graph: Graph, log: RewriteLog, base: Target, refusal: Check) -> None:
    """What the back end will not take must still fit the format."""
    if all(base.refusal(node) is None for node in graph.walk()):
        return
    legalize(graph, base, log)
    tolerated = {type(node.op) for node in graph.walk() if refusal(node) is not None}
    settle_layout(graph, lambda node: (base.refusal if type(node.op) in tolerated else refusal)(node), log)
    legalize(graph, base, log)


def _with_defaults(source: Source, names: list[str]) -> Source:
    """An ONNX node, with those of the attributes that it leaves to its schema."""
    absent = [name for name in names if name not in source.attributes]
    if not absent or source.version is None:
        return source
    import onnx

    if not onnx.defs.has(source.op, source.version, source.domain):
        return source
    declared = onnx.defs.get_schema(source.op, source.version, source.domain).attributes
    attributes = dict(source.attributes)
    for name in absent:
        if name in declared and declared[name].default_value.type:
            value = onnx.helper.get_attribute_value(declared[name].default_value)
            attributes[name] = value.decode() if isinstance(value, bytes) else value
    return replace(source, attributes=attributes)
