"""What a back end takes of one model: its verdict on each node, and the Target that the compiler sees."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from nnferry.backends.back_end import BackEnd, Verdict
from nnferry.backends.own_rules import own_rules
from nnferry.exporters.description import described
from nnferry.exporters.interface import exporter_for
from nnferry.ir import Graph, Model, Node, Source, SourceTensor, Weights, ops
from nnferry.ir.queries import is_weight
from nnferry.options import ExportOptions
from nnferry.passes.common import computation_of
from nnferry.passes.quantization.fusion import fuse_integer_kernels
from nnferry.passes.refusal import NO_SUCH_OPERATOR, Cause, Refusal, unreadable
from nnferry.passes.rules import RewriteLog
from nnferry.passes.target import Gap, Target

CUSTOM_OPERATOR = Refusal(Cause.OPERATOR, "custom operator")
_FLOAT16_READERS = {"onnx": "Cast", "tflite": "DEQUANTIZE"}
_STATE_OPERATORS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


class Capabilities:
    def __init__(self, back_end: BackEnd, model: Model, options: ExportOptions) -> None:
        self.back_end = back_end
        self.options = replace(options, target=back_end.name, opset=options.opset or back_end.preferred_opset())
        self._rules = own_rules(back_end.rules)
        self._base = exporter_for(back_end.reads).target(model, self.options) if back_end.reads else None
        self._verdicts: dict[Hashable, Verdict] = {}
        self.target = self._target(model)

    def of_source(self, source: Source, format: str) -> Verdict:
        """The verdict on a node of a file, by the name that the format has for it."""
        key = f"{format}:{source.qualified_op}"
        if format == "onnx" and key in self.back_end.rows:
            from nnferry.formats.onnx import with_defaults

            source = with_defaults(source)
        return self.back_end.verdict(key, source)

    def of_node(self, node: Node) -> Verdict:
        """The verdict on an IR node, by what it would be written as."""
        if self._base is None and isinstance(node.op, ops.Opaque):
            return self._of_opaque(node)
        if self._base is not None and (refusal := self._base.refusal(node)):
            return Verdict(refusal=refusal)
        # The passes ask again and again, and unrolled loops repeat themselves.
        key = computation_of(node)
        if (verdict := self._verdicts.get(key)) is None:
            verdict = self._verdicts[key] = self._of_legal(node)
        if verdict.refusal is None and self._base and (joined := self._base.joined_as(node)):
            together, before = self._of_operators(joined), node.inputs[0].node
            if together.refusal and before and self.of_node(before).refusal is None:
                return together
        if verdict.status != "missing" and (refusal := self._rules.refusal(node)):
            return Verdict(refusal=refusal)
        return verdict

    def _of_legal(self, node: Node) -> Verdict:
        if self._base is None:
            return self.back_end.verdict(node.op.name, described(node))
        return self._of_operators(self._base.written_as(node))

    def _of_operators(self, operators: Iterable[Source]) -> Verdict:
        def named(operator: Source) -> Verdict:
            verdict = self.of_source(operator, self.back_end.reads or "")
            is_absent = verdict.refusal is NO_SUCH_OPERATOR
            return Verdict(refusal=Refusal(Cause.OPERATOR, f"no {operator.qualified_op}")) if is_absent else verdict

        return worst(map(named, operators))

    def _of_opaque(self, node: Node) -> Verdict:
        op = node.op_as(ops.Opaque)
        if any(source.domain for source in node.sources) and self.back_end.unlisted == "missing":
            return Verdict(refusal=CUSTOM_OPERATOR)
        if op.is_consequence:
            return Verdict(refusal=unreadable(op))
        return Verdict(refusal=Refusal(Cause.UNREADABLE, f"nnferry cannot read it: {op.reason}", is_certain=False))

    def _target(self, model: Model) -> Target:
        back_end, base, rules = self.back_end, self._base, self._rules
        if base is None:
            return Target(back_end.name, self._certain_refusal if back_end.unlisted == "unknown" else self._refusal)
        if back_end.is_format and not any(key.startswith(f"{back_end.reads}:") for key in back_end.rows):
            return base
        return replace(
            base,
            name=back_end.name,
            refusal=self._refusal,
            lowerings=(*rules.lowerings, *base.lowerings),
            tuning=(*(base.tuning if back_end.is_format else ()), *rules.tuning),
            workarounds=(*base.workarounds, *rules.workarounds),
            prepare=rules.prepare,
            finish=rules.finish,
            fuse=self._fuse(),
            interface_gaps=(*base.interface_gaps, *self._interface_gaps(model)),
            base=base,
            falls_back=back_end.falls_back,
            postpones=self._awaits_fusion,
            reads_bfloat16=False,
            lowers_postponed=self._picks_kernels,
            has_signatures=rules.has_signatures,
            holds_state=self._holds_state(),
            reads_float16=self._reads_float16(),
        )

    def _refusal(self, node: Node) -> Refusal | None:
        return self.of_node(node).refusal

    def _certain_refusal(self, node: Node) -> Refusal | None:
        """Where nearly everything is unknown, a search for known operators is long and vain."""
        refusal = self._refusal(node)
        return refusal if refusal and refusal.is_certain else None

    def _awaits_fusion(self, node: Node) -> bool:
        """Where the CPU steps in, its integer kernels beat float arithmetic."""
        if not isinstance(node.op, ops.Affine) or not self._rules.has_integer_kernels:
            return False
        return self.back_end.falls_back or (self.back_end.reads == "tflite" and is_weight(node.output))

    def _interface_gaps(self, model: Model) -> list[Gap]:
        return [Gap(None, refusal, is_fatal=refusal.is_certain) for refusal in self._rules.interface(model)]

    def _fuse(self) -> Callable[[Graph, RewriteLog], None] | None:
        if self._base is None or not self._rules.has_integer_kernels:
            return None
        return partial(fuse_integer_kernels, refusal=self._refusal) if self._picks_kernels else self._base.fuse

    @property
    def _picks_kernels(self) -> bool:
        """Whether only those of TFLite's integer kernels are formed that the back end has."""
        return self.back_end.reads == "tflite" and (self._rules.prefers_float or not self.back_end.falls_back)

    def _holds_state(self) -> bool:
        """CALL_ONCE gives the first values, and that the CPU may do."""
        back_end = self.back_end
        if back_end.reads != "tflite" or back_end.is_format:
            return True
        needed = _STATE_OPERATORS if back_end.falls_back else (*_STATE_OPERATORS, "CALL_ONCE")
        return all(f"tflite:{name}" in back_end.rows for name in needed)

    def _reads_float16(self) -> bool:
        format = self.back_end.reads or ""
        if format not in _FLOAT16_READERS:
            return True
        stored = Weights.of(np.zeros(1, np.float16))
        tensors = (SourceTensor("", stored.type(), stored),), (SourceTensor("", stored.widened().type()),)
        reader = Source("", _FLOAT16_READERS[format], "", self.options.opset or 2, {}, *tensors)
        return self.of_source(reader, format).refusal is None


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The first missing one, else the first unknown one, else all the names together."""
    every = list(verdicts)
    if refused := [verdict for verdict in every if verdict.refusal]:
        return next((verdict for verdict in refused if verdict.status == "missing"), refused[0])
    return Verdict(tuple(dict.fromkeys(name for verdict in every for name in verdict.names)))
