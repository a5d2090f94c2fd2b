"""One run of the compiler: what the passes work on, and what they leave."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from nnferry.ir import Model, Node, Source
from nnferry.options import ExportOptions
from nnferry.passes.int64 import may_be_removed
from nnferry.passes.legalize import Legalizer
from nnferry.passes.refusal import Cause, Check, Refusal
from nnferry.passes.rules import RewriteLog
from nnferry.passes.target import Gap, Target


@dataclass
class Compilation:
    """`convert` writes `model`, and `gaps` reports on `log` and `gaps`."""

    model: Model
    target: Target
    options: ExportOptions
    log: RewriteLog
    gaps: list[Gap] = field(default_factory=list)
    float16_casts: set[Node | Source] | None = None  # the source's own, if it computes in float16
    has_attention: bool = False  # before legalization

    @cached_property
    def refusal(self) -> Check:
        """The target's answer while the graph is still being rewritten."""
        target, base = self.target, self.target.base
        lacks_sizes = any(gap.refusal.cause is Cause.FREE_DIMENSION for gap in target.interface_gaps)

        def refusal(node: Node) -> Refusal | None:
            is_postponed = target.postpones(node) or may_be_removed(node)
            found = base.refusal(node) if base and is_postponed else target.refusal(node)
            # The inputs' free dimensions are refused already, and a search for a way around each is long and vain.
            return None if found and lacks_sizes and found.cause is Cause.FREE_DIMENSION else found

        return refusal if base or lacks_sizes else target.refusal

    @cached_property
    def legalizer(self) -> Legalizer:
        return Legalizer(self.refusal, self.target.lowerings, self.log)
