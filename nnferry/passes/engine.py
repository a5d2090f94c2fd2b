"""Runs rules from a work list until none applies."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nnferry.errors import Error
from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Graph, Node, Source, Value
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog, Rule, RuleIndex

# A node that stands for more source nodes than this keeps only the first ones, so that long chains stay linear.
_MAX_SOURCES = 32
# A node may be the rewrite of a rewrite as often as the graph has nodes, and this many times more.
_SPARE_GENERATIONS = 200


class _Origin(NamedTuple):
    """The rule that made a node, and what made the node that it replaced."""

    rule: Rule
    parent: _Origin | None
    generation: int


def rewrite(
    graph: Graph,
    rules: Iterable[Rule],
    log: RewriteLog | None = None,
    refusal: Check | None = None,
) -> None:
    """Rewrite `graph` and its regions in place. With `refusal`, keep only rewrites whose nodes it all accepts."""
    log = log or RewriteLog()
    if rules := list(rules):
        _rewrite(graph, RuleIndex(rules, log.skipped), log, refusal)


def _rewrite(graph: Graph, rules: RuleIndex, log: RewriteLog, refusal: Check | None) -> None:
    pending = deque(graph.nodes())
    queued = set(pending)
    b = FoldingBuilder()
    limit = len(pending) + _SPARE_GENERATIONS
    origins: dict[Node, _Origin] = {}
    while pending:
        node = pending.popleft()
        queued.discard(node)
        if node.is_removed:
            continue
        for region in node.op.regions:
            _rewrite(region, rules, log, refusal)
        b.sources = node.sources
        for rule in rules[node.op]:
            results = rule(node, b)
            if results is None:
                if b.created:
                    b.discard_unused()
                continue
            held = Graph([], results)
            created = b.discard_unused()
            if refusal is not None and any(refusal(new) for new in created):
                remove_unused([held.sink])
                continue
            users = [user for value in node.outputs for user, _ in value.uses]
            removed = replace(node, held, created)
            log.record(rule, merged_sources(removed))
            parent = origins.pop(node, None)
            origin = _Origin(rule, parent, parent.generation + 1 if parent else 1)
            if origin.generation > limit:
                raise _loop_error(origin, node)
            origins.update(dict.fromkeys(created, origin))
            # An operand that lost a use may now have one only, which many rules ask for.
            freed = [value.sole_user for gone in removed for value in gone.inputs]
            pending.extendleft(reversed(created))
            queued.update(created)
            for affected in (*users, *freed):
                if affected is not None and affected not in queued:
                    queued.add(affected)
                    pending.append(affected)
            break


def _loop_error(last: _Origin, node: Node) -> Error:
    names: set[str] = set()
    origin: _Origin | None = last
    while origin and origin.generation > last.generation - _SPARE_GENERATIONS // 2:
        names.add(origin.rule.name)
        origin = origin.parent
    return Error(
        f'this is a bug in nnferry: rules rewrite "{node.label}" without end ({", ".join(sorted(names))})',
        f"please report it. To get past it, add --skip-pass {last.rule.name}",
    )


def replace(node: Node, held: Graph, created: Sequence[Node]) -> list[Node]:
    """Put the outputs of `held`, which kept them in use until now, in the place of `node`'s. Returns what went."""
    for old, new in zip(node.outputs, held.outputs, strict=True):
        _check_replacement(node, old, new)
    results = list(held.outputs)
    for index, new in enumerate(results):
        del new.uses[held.sink, index]
    for old, new in zip(node.outputs, results):
        replace_uses(old, new)
    removed = remove_unused([*(new.node for new in results if new.node), node])
    sources = merged_sources(removed)
    for new_node in created:
        new_node.sources = sources
    return removed


def merged_sources(nodes: Sequence[Node]) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(source for node in nodes for source in node.sources))[:_MAX_SOURCES]


def _check_replacement(node: Node, old: Value, new: Value) -> None:
    if not old.type.admits(new.type):
        raise AssertionError(f"a rule replaced {old.type} of {node} with {new.type}")
