"""The compilation that `convert --target` would write, in terms of the source's nodes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace

from nnferry.backends.back_end import BackEnd
from nnferry.backends.capabilities import Capabilities
from nnferry.compiler.pipeline import compile_model
from nnferry.engines.passthrough import passthrough
from nnferry.gap_report.outcomes import Outcome, Outcomes
from nnferry.gap_report.results import Status
from nnferry.gap_report.source_nodes import SourceNodes
from nnferry.ir import Model, Node
from nnferry.options import ExportOptions
from nnferry.passes.refusal import Cause, Refusal
from nnferry.support.records import frozen

# These are one cause, whichever operators they hold back.
_COMMON_CAUSES = (Cause.FREE_DIMENSION, Cause.QUANTIZATION, Cause.RANK, Cause.STATE, Cause.TYPE)


@frozen
class Finding:
    """One reason why a node does not run, or may not. Without `op` and `node`, it is about the whole model."""

    status: Status
    refusal: Refusal
    op: str | None = None
    node: str | None = None

    @property
    def group(self) -> Hashable:
        """Equal for the findings of one cause."""
        return self.status, self.refusal.cause, None if self.refusal.cause in _COMMON_CAUSES else self.op


class DryRun:
    def __init__(self, model: Model, back_end: BackEnd, options: ExportOptions, sources: SourceNodes | None = None):
        sources = sources or SourceNodes(model)
        self.model, self.back_end = model, back_end
        self._capabilities = capabilities = Capabilities(back_end, model, options)
        self.compilation = compile_model(model, capabilities.target, capabilities.options)
        is_refused = any(gap.is_fatal for gap in self.compilation.gaps)
        kept = passthrough(model, back_end.reads, replace(options, target=back_end.spec)) if is_refused else None
        if kept:
            self.compilation = kept.compilation
            self.compilation.log.notices += kept.notices
        self.as_written = {source: sources.verdict(source, capabilities) for source in sources.parts}
        if kept and kept.is_copy:
            self.outcomes = {source: Outcome("native", source.op, names=(source.op,)) for source in sources.parts}
        else:
            found = Outcomes(sources, self.compilation, capabilities)
            self.outcomes = {source: found.of(source, verdict) for source, verdict in self.as_written.items()}
        # Without a file to write, the back end's own operators may do what the IR has only in parts.
        self._gaps = self.compilation.gaps if back_end.reads else []
        self._refused = {gap.node for gap in self._gaps}
        self.findings = list(self._findings())
        self.falls_back = back_end.falls_back and not any(gap.is_fatal for gap in self._gaps)

    def _findings(self) -> Iterator[Finding]:
        """`convert` refuses or warns exactly where one is "missing"."""
        for source, outcome in self.outcomes.items():
            yield from (Finding(outcome.status, each, source.qualified_op, source.name) for each in outcome.refusals)
        for gap in self._gaps:
            status: Status = "missing" if gap.is_fatal or gap.refusal.is_certain else "unknown"
            if gap.node is None:
                yield Finding(status, gap.refusal)
            elif not {status, "missing"} & self._statuses(gap.node):  # such as a Transpose that we added
                yield Finding(status, gap.refusal, gap.op, gap.node.label)

    def _statuses(self, node: Node) -> set[Status]:
        return {self.outcomes[source].status for source in node.sources if source in self.outcomes}

    def runs_as_written(self, node: Node) -> bool:
        """For a node of the imported model."""
        return all(self.outcomes[source].reason is None for source in node.sources if source in self.outcomes)

    def runs_rewritten(self, node: Node) -> bool:
        return self._statuses(node) <= {"native", "rewritten"}

    def runs_compiled(self, node: Node) -> bool:
        """For a node of the compiled model."""
        if self.back_end.reads:
            return node not in self._refused
        return self.runs_rewritten(node) or self._capabilities.of_node(node).refusal is None
