"""Replaces what a target refuses with what it accepts.

Lowerings know no target. Each is tried in turn, its nodes are legalized in their turn, and it is kept only if
they all end up accepted.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from functools import cached_property

from nnferry.errors import UnsupportedError
from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Graph, Node
from nnferry.ir.graph import remove_unused
from nnferry.ir.queries import situation_of
from nnferry.passes import lowering
from nnferry.passes.engine import merged_sources, replace
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog, Rule, RuleIndex, rules_in
from nnferry.passes.target import Gap

_MAX_DEPTH = 12
# How many lowerings one node may try in all, besides those that work: the search is exponential at worst.
_MAX_FAILURES = 2000
_LONG_SEARCH = 30


class Legalizer:
    """For several runs on one graph: it remembers what it cannot lower."""

    def __init__(self, refusal: Check, lowerings: Sequence[Rule], log: RewriteLog) -> None:
        """`lowerings` are the target's own."""
        self._refusal = refusal
        self._log = log
        self._own_rules = lowerings
        self._trying: list[Hashable] = []
        self._failures = 0
        self._hopeless: set[Hashable] = set()

    @cached_property
    def _rules(self) -> RuleIndex:
        """Many models need no lowering, and so need not wait for their modules."""
        return RuleIndex([*self._own_rules, *rules_in(lowering)], self._log.skipped)

    def run(self, graph: Graph, spared: Container[Node] = ()) -> list[Gap]:
        """Lower `graph` in place as far as possible, and list what remains, in order of execution."""
        # Last node first: a lowering that looks at its operands' producers finds them not yet lowered.
        found = [self._gaps_of(node) for node in reversed(graph.nodes()) if node not in spared]
        return [gap for gaps in reversed(found) for gap in gaps if gap.node and not gap.node.is_removed]

    def _gaps_of(self, node: Node) -> list[Gap]:
        if node.is_removed:
            return []
        refusal = self._refusal(node)
        if refusal is None:
            return [gap for region in node.op.regions for gap in self.run(region)]
        is_lowered = self._lower(node) if self._trying else self._search(node)
        return [] if is_lowered else [Gap(node, refusal)]

    def _search(self, node: Node) -> bool:
        """Lower a node of the model itself. A long search that failed is not made again for its like."""
        if self._hopeless and situation_of(node) in self._hopeless:
            return False
        self._failures = 0
        is_lowered = self._lower(node)
        if not is_lowered and self._failures >= _LONG_SEARCH:
            self._hopeless.add(situation_of(node))
        return is_lowered

    def _lower(self, node: Node) -> bool:
        situation = situation_of(node)
        if situation in self._trying or len(self._trying) >= _MAX_DEPTH:
            return False
        self._trying.append(situation)
        lowered = any(self._try(rule, node) for rule in self._rules[node.op] if self._failures < _MAX_FAILURES)
        self._trying.pop()
        return lowered

    def _try(self, rule: Rule, node: Node) -> bool:
        b = FoldingBuilder(node.sources)
        try:
            results = rule(node, b)
        except UnsupportedError:  # it asked for a size or an operand that is not known
            results = None
        if results is None:
            b.discard_unused()
            return False
        held = Graph([], results)
        created = b.discard_unused()
        recorded, applied = len(self._log.rewrites), len(self._log.applied)
        is_stuck = rule.is_final and any(type(n.op) is type(node.op) and self._refusal(n) for n in created)
        if is_stuck or not self._all_legal(created):
            remove_unused([held.sink])
            del self._log.rewrites[recorded:], self._log.applied[applied:]
            self._failures += 1
            return False
        removed = replace(node, held, [])
        # The user hears of the outermost step that has something to say.
        if rule.description is not None:
            del self._log.rewrites[recorded:]
        self._log.record(rule, merged_sources(removed))
        return True

    def _all_legal(self, nodes: Sequence[Node]) -> bool:
        return not any(self._gaps_of(node) for node in reversed(nodes))
