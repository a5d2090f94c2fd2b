"""What became of each source node in a compilation."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nnferry.backends.back_end import Verdict
from nnferry.backends.capabilities import CUSTOM_OPERATOR, Capabilities, worst
from nnferry.compiler.compilation import Compilation
from nnferry.gap_report.results import Status
from nnferry.gap_report.source_nodes import SourceNodes
from nnferry.ir import Node, Source, ops
from nnferry.ir.queries import is_weight
from nnferry.passes.refusal import Cause, Refusal
from nnferry.passes.rules import Rewrite
from nnferry.support.records import frozen

_MAX_NAMES = 4


@frozen
class Outcome:
    status: Status
    detail: str
    reason: str | None = None  # why the back end does not take the source's node as it is
    names: tuple[str, ...] = ()  # the back end's operators that run it
    refusals: tuple[Refusal, ...] = ()  # why it is missing or unknown


class Outcomes:
    def __init__(self, sources: SourceNodes, compilation: Compilation, capabilities: Capabilities) -> None:
        self._sources, self._capabilities, self._back_end = sources, capabilities, capabilities.back_end
        self._is_own_format = self._back_end.reads == sources.format
        self._gaps = {gap.node: Verdict(refusal=gap.refusal) for gap in compilation.gaps if gap.node}
        self._nodes: dict[Source, list[Node]] = defaultdict(list)
        self._rewrites: dict[Source, list[Rewrite]] = defaultdict(list)
        for node in compilation.model.graph.walk():
            for source in node.sources:
                self._nodes[source].append(node)
        for rewrite in compilation.log.rewrites:
            for source in rewrite.sources:
                self._rewrites[source].append(rewrite)

    def of(self, source: Source, as_written: Verdict) -> Outcome:
        """Where `convert` writes for the back end, its gaps count even against a node that is native as written."""
        nodes, is_native = self._nodes[source], as_written.refusal is None
        if is_native and (self._back_end.reads is None or self._gaps.keys().isdisjoint(nodes)):
            return Outcome("native", ", ".join(as_written.names), None, as_written.names)
        verdicts = {node: self._gaps.get(node) or self._capabilities.of_node(node) for node in nodes}
        if gaps := {node: v for node, v in verdicts.items() if v.refusal and self._is_to_blame(source, node)}:
            return self._refused(source, as_written, gaps)
        if is_native:
            return Outcome("native", ", ".join(as_written.names), None, as_written.names)
        return self._rewritten(source, as_written, verdicts)

    def _refused(self, source: Source, as_written: Verdict, gaps: dict[Node, Verdict]) -> Outcome:
        status, core = worst(gaps.values()).status, self._sources.core[source]
        if refusal := as_written.refusal:
            is_own_words = as_written.status == status and (self._is_own_format or refusal is CUSTOM_OPERATOR)
            # A verdict on an operator that several nodes were joined into says nothing of one of them.
            is_about_others = not any(self._is_from(source, gap) for gap in gaps) and (
                len(next(iter(gaps)).sources) > 1 or self._back_end.unlisted == "unknown"
            )
            if is_own_words or (is_about_others and len(core) == 1 and self._back_end.reads is None):
                return Outcome(as_written.status, refusal.detail, refusal.detail, refusals=(refusal,))
        found = (_in_terms_of(core, gap, v.refusal) for gap, v in gaps.items() if v.refusal and v.status == status)
        refusals = tuple(dict.fromkeys(found))
        detail = "; ".join(dict.fromkeys(map(str, refusals)))
        if as_written.refusal is None:
            return Outcome(status, f"native in the source, but not as nnferry writes it: {detail}", refusals=refusals)
        return Outcome(status, detail, detail, refusals=refusals)

    def _rewritten(self, source: Source, as_written: Verdict, verdicts: dict[Node, Verdict]) -> Outcome:
        # The transposes around a node that changed its layout mostly cancel.
        alike = [node for node in verdicts if self._is_from(source, node)]
        others = [n for n in verdicts if not isinstance(n.op, ops.Transpose) and (len(n.sources) == 1 or not alike)]
        computed = [node for node in dict.fromkeys([*alike, *others]) if not is_weight(node.outputs[0])] or [*verdicts]
        names = tuple(dict.fromkeys(name for node in computed for name in verdicts[node].names))
        rewrites = self._rewrites[source]
        if rewrites:
            return Outcome("rewritten", _steps(rewrites, verdicts), str(as_written.refusal), names)
        if len(names) == 1 and self._is_still_itself(computed, self._sources.core[source], as_written):
            return Outcome("native", names[0], names=names)
        listed = ", ".join([*names[:_MAX_NAMES], *(["..."] if len(names) > _MAX_NAMES else [])])
        return Outcome("rewritten", f"as {listed}" if names else "folded away", str(as_written.refusal), names)

    def _is_still_itself(self, nodes: Sequence[Node], core: Sequence[Node], as_written: Verdict) -> bool:
        """Whether it is still the one operator, which the IR merely holds in another form than the format."""
        if not (len(nodes) == len(core) == 1 and nodes[0].op.name == core[0].op.name) or self._is_own_format:
            return False
        if as_written.refusal and as_written.refusal.cause is Cause.LAYOUT:
            return self._back_end.reads == "webnn"  # it takes either layout, and its exporter picks one for speed
        return type(nodes[0].op) is not type(core[0].op) and len(nodes[0].sources) == 1

    def _is_to_blame(self, source: Source, gap: Node) -> bool:
        """A Pad that was folded into a missing convolution is not missing itself."""
        culprits = [other for other in gap.sources if self._is_from(other, gap)]
        return not culprits or source in culprits

    def _is_from(self, source: Source, node: Node) -> bool:
        op = node.op.op if isinstance(node.op, ops.Fused) else node.op
        name = ops.Quantize().name if isinstance(op, ops.Identity) else op.name  # a requantization
        return any(part.op.name == name for part in self._sources.core.get(source, ()))


def _in_terms_of(core: Sequence[Node], gap: Node, refusal: Refusal) -> Refusal:
    """Where only a part of the source's operator is lacking, name that part."""
    if isinstance(gap.op, ops.Affine | ops.FakeQuantize) and refusal.cause is not Cause.FREE_DIMENSION:
        refusal = replace(refusal, cause=Cause.QUANTIZATION)
    if [node.op.name for node in core] == [gap.op.name] or isinstance(gap.op, ops.Opaque):
        return refusal
    return replace(refusal, detail=f"{'quantization' if isinstance(gap.op, ops.Affine) else gap.op.name}: {refusal}")


def _steps(rewrites: Sequence[Rewrite], verdicts: dict[Node, Verdict]) -> str:
    # What is done to a group after the node itself was mended is no news.
    own = [rewrite for rewrite in rewrites if len(rewrite.sources) == 1]
    steps = dict.fromkeys(rewrite.description for rewrite in (own if rewrites[0] in own else rewrites))
    # A rewrite that ends in an operator that the back end has calls it by the back end's name.
    names = {node.op.name: verdict.names[0] for node, verdict in verdicts.items() if len(verdict.names) == 1}
    return "; ".join(re.sub(r"(?<= as )\w+$", lambda word: names.get(word[0], word[0]), step) for step in steps)
