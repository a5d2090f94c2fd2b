"""Fits a copy of the model to a back end, and tells what became of each source node."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, replace

from nnferry.backends.back_end import Verdict
from nnferry.backends.judge import Judge, worst
from nnferry.compiler.pipeline import fit_canonical
from nnferry.gap_report.abridging import abridged
from nnferry.gap_report.likeness import likeness
from nnferry.gap_report.results import Status
from nnferry.ir import Layout, Model, Node, Source, ops
from nnferry.ir.copying import copy_model
from nnferry.ir.queries import is_weight
from nnferry.passes.legalize import Target, legalize
from nnferry.passes.rules import Rewrite, RewriteLog

QUANTIZATION = "quantization"
_MAX_NAMES = 4


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str
    reason: str | None = None
    names: tuple[str, ...] = ()


class DryRun:
    def __init__(self, canonical: Model, earlier: RewriteLog, judge: Judge, native: Set[Source] | None) -> None:
        """With `native`, only the other source nodes are legalized; without, the model goes the whole way."""
        self.model = copy_model(canonical)
        self.log = RewriteLog(list(earlier.rewrites), list(earlier.notices))
        self._became: dict[Node, Verdict] = {}

        def is_settled(node: Node) -> bool:
            return native is not None and bool(node.sources) and all(source in native for source in node.sources)

        kept: dict[Node, Verdict] = {}
        if native is None:
            fit_canonical(self.model, abridged(judge.target()), self.log)
        else:
            # What the back end may well have is left as it is: a rewrite would hide that we do not know.
            first = {n: Verdict("native") if is_settled(n) else judge.node(n) for n in self.model.graph.walk()}
            kept = {node: verdict for node, verdict in first.items() if verdict.status != "missing"}
            kept |= self._lower([node for node in first if node not in kept], first, judge)
        self.verdicts = {node: kept.get(node) or judge.node(node) for node in self.model.graph.walk()}
        self._is_own_format = judge.back_end.reads == canonical.format
        self._takes_any_layout = judge.back_end.reads == "webnn"  # its exporter picks one only for speed
        self._knows_little = judge.back_end.unlisted == "unknown"
        self._is_format = judge.back_end.is_format
        self._nodes: dict[Source, list[Node]] = defaultdict(list)
        self._rewrites: dict[Source, list[Rewrite]] = defaultdict(list)
        for node in self.verdicts:
            for source in node.sources:
                self._nodes[source].append(node)
        for rewrite in self.log.rewrites:
            for source in rewrite.sources:
                self._rewrites[source].append(rewrite)

    def _lower(self, nodes: list[Node], verdicts: dict[Node, Verdict], judge: Judge) -> dict[Node, Verdict]:
        """Legalize these nodes, and return those that stay. Where one of a kind fails, the rest are not tried."""
        target, sizes = _short_of_doubt(judge), {node: node.input_types for node in nodes}

        def legalize_only(chosen: Set[Node]) -> None:
            def refusal(node: Node) -> str | None:
                return target.refusal(node) if node in chosen or node not in verdicts else None

            if chosen:
                legalize(self.model.graph, replace(target, refusal=refusal), self.log)

        kinds: dict[Hashable, list[Node]] = defaultdict(list)
        for node in nodes:
            kinds[likeness(node, with_sizes=False), verdicts[node].reason].append(node)
        legalize_only({alike[-1] for alike in kinds.values()})
        pairs = [(node, last) for *others, last in kinds.values() if last.is_removed for node in others]
        # Unrolling is slow, and goes the same way for layers of the same sizes.
        twins = {n: last for n, last in pairs if isinstance(n.op, ops.Recurrent) and sizes[n] == sizes[last]}
        legalize_only({node for node, _ in pairs if node not in twins})
        stay = {node: verdicts[node] for node in nodes if not node.is_removed}
        return stay | {node: self._as_twin(node, lowered, judge) for node, lowered in twins.items()}

    def _as_twin(self, node: Node, lowered: Node, judge: Judge) -> Verdict:
        """Credit `node` with what became of `lowered`."""
        first = lowered.sources[:1]
        for rewrite in [rewrite for rewrite in self.log.rewrites if rewrite.sources[:1] == first]:
            self.log.record(rewrite.description, node.sources)
        if lowered not in self._became:
            self._became[lowered] = worst(judge.node(n) for n in self.model.graph.walk() if n.sources[:1] == first)
        return self._became[lowered]

    def outcome(self, source: Source, written: Verdict, cores: dict[Source, Sequence[Node]]) -> Outcome:
        """For a node that is not native. `cores` has what the importer made of every source node."""
        nodes = self._nodes[source]
        gaps = [node for node in nodes if self.verdicts[node].status != "native" and _is_to_blame(source, node, cores)]
        if gaps:
            left = worst(self.verdicts[node] for node in gaps)
            # Where both agree, the file's own words are the clearer.
            is_clearer = written.status == left.status and (self._is_own_format or written.reason == "custom operator")
            # A verdict on an operator that several nodes were joined into description nothing of one of them.
            is_joined = not any(_is_from(source, gap, cores) for gap in gaps) and len(gaps[0].sources) > 1
            is_about_others = is_joined or (self._knows_little and not any(_is_from(source, g, cores) for g in gaps))
            if is_clearer or (is_about_others and len(cores[source]) == 1 and not self._is_format):
                return Outcome(written.status, written.reason or "", written.reason)
            worst_gaps = (gap for gap in gaps if self.verdicts[gap].status == left.status)
            reasons = "; ".join(dict.fromkeys(self._reason(gap, cores[source]) for gap in worst_gaps))
            return Outcome(left.status, reasons, reasons)
        # The transposes around a node that changed its layout mostly cancel.
        alike = [node for node in nodes if _is_from(source, node, cores)]
        others = [n for n in nodes if not isinstance(n.op, ops.Transpose) and (len(n.sources) == 1 or not alike)]
        own = [*alike, *others]
        computed = [node for node in dict.fromkeys(own) if not is_weight(node.outputs[0])] or nodes
        names = tuple(dict.fromkeys(name for node in computed for name in self.verdicts[node].names))
        rewrites = self._rewrites[source]
        if not rewrites and self._is_still_itself(computed, cores[source], written) and len(names) == 1:
            return Outcome("native", names[0], names=names)
        return Outcome("rewritten", self._how(rewrites, nodes, names), written.reason, names)

    def _reason(self, gap: Node, core: Sequence[Node]) -> str:
        """Names what is lacking, where that is only a part of the source's operator."""
        reason = self.verdicts[gap].reason or ""
        if [node.op.name for node in core] == [gap.op.name] or isinstance(gap.op, ops.Opaque):
            return reason
        return f"{QUANTIZATION if isinstance(gap.op, ops.Affine) else gap.op.name}: {reason}"

    def _is_still_itself(self, nodes: Sequence[Node], core: Sequence[Node], written: Verdict) -> bool:
        """Whether it is still the one operator, which the IR merely holds in another form than the format."""
        if not (len(nodes) == len(core) == 1 and nodes[0].op.name == core[0].op.name) or self._is_own_format:
            return False
        if (written.reason or "").endswith(tuple(map(str, Layout))):
            return self._takes_any_layout
        return type(nodes[0].op) is not type(core[0].op) and len(nodes[0].sources) == 1

    def _how(self, rewrites: Sequence[Rewrite], nodes: Sequence[Node], names: Sequence[str]) -> str:
        if not rewrites:
            listed = ", ".join([*names[:_MAX_NAMES], *(["..."] if len(names) > _MAX_NAMES else [])])
            return f"as {listed}" if names else "folded away"
        # A rewrite that ends in an operator that the back end has calls it by the back end's name.
        own_names = {node.op.name: found[0] for node in nodes if len(found := self.verdicts[node].names) == 1}
        # What is done to a group after the node itself was mended is no news.
        own = [rewrite for rewrite in rewrites if len(rewrite.sources) == 1]
        steps = dict.fromkeys(rewrite.description for rewrite in (own if rewrites[0] in own else rewrites))
        return "; ".join(
            re.sub(r"(?<= as )\w+$", lambda word: own_names.get(word[0], word[0]), description) for description in steps
        )


def _short_of_doubt(judge: Judge) -> Target:
    """Where nearly everything is unknown, a search for known operators is long and vain: it ends at an unknown one."""
    target = judge.target()
    if judge.back_end.unlisted != "unknown" or judge.base is not None:
        return abridged(target)
    return replace(target, refusal=lambda node: None if judge.node(node).status == "unknown" else target.refusal(node))


def _is_to_blame(source: Source, gap: Node, cores: dict[Source, Sequence[Node]]) -> bool:
    """A Pad that was folded into a missing convolution is not missing itself."""
    culprits = [other for other in gap.sources if _is_from(other, gap, cores)]
    return not culprits or source in culprits


def _is_from(source: Source, node: Node, cores: dict[Source, Sequence[Node]]) -> bool:
    op = node.op.op if isinstance(node.op, ops.Fused) else node.op
    return any(part.op.name == op.name for part in cores.get(source, ()))
