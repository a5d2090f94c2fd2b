"""A rule is a plain function from a node to the values that replace its results."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TypeAlias

from nnferry.ir import Builder, Node, Op, Source, Value, ops
from nnferry.support.discovery import modules_in
from nnferry.support.records import frozen

# Returns None to leave the node alone; whatever it built until then is discarded.
RuleFunction: TypeAlias = Callable[[Node, Builder], Value | Sequence[Value] | None]


@frozen
class Rule:
    function: RuleFunction
    roots: tuple[type[Op], ...]
    description: str | None
    order: int
    is_final: bool

    @functools.cached_property
    def name(self) -> str:
        return self.function.__name__.strip("_").replace("_", "-")

    def __call__(self, node: Node, b: Builder) -> list[Value] | None:
        results = self.function(node, b)
        if results is None:
            return None
        values = [results] if isinstance(results, Value) else list(results)
        # A rule for any operator may take a random one on constant operands for a constant.
        is_frozen = isinstance(node.op, ops.Random) and values[0].is_constant and values[0].type.size != 0
        return None if is_frozen else values


def rule(
    *roots: type[Op], description: str | None = None, order: int = 0, is_final: bool = False
) -> Callable[[RuleFunction], Rule]:
    """Make a rule for nodes of these classes and their subclasses.

    `description` tells the user what happened, as in "Pow(x, 0.5) as sqrt"; mere tidying has none.
    Rules are tried by rising `order`, and then as they are written.
    A lowering that `is_final` is kept only if the target accepts the root's new form without a further one.
    """
    return lambda function: Rule(function, roots, description, order, is_final)


@functools.cache
def rules_in(package: ModuleType) -> tuple[Rule, ...]:
    """The rules that a module, or a package's modules, define."""
    return tuple(
        found
        for module in modules_in(package)
        for found in vars(module).values()
        if isinstance(found, Rule) and found.function.__module__ == module.__name__
    )


class RuleIndex:
    """Rules by the class of the operator that they start from."""

    def __init__(self, rules: Iterable[Rule], skipped: Container[str] = ()) -> None:
        self._rules = sorted((found for found in rules if found.name not in skipped), key=lambda found: found.order)
        self._by_class: dict[type[Op], list[Rule]] = {}

    def __getitem__(self, op: Op) -> list[Rule]:
        kind = type(op)
        if kind not in self._by_class:
            self._by_class[kind] = [found for found in self._rules if issubclass(kind, found.roots)]
        return self._by_class[kind]


@frozen
class Rewrite:
    description: str
    sources: tuple[Source, ...]


@dataclass
class RewriteLog:
    """What the passes did, for the summary and the gap report."""

    skipped: frozenset[str] = frozenset()  # the passes and rules that the user turned off
    applied: list[str] = field(default_factory=list)  # the name of each rule that was applied
    rewrites: list[Rewrite] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def record(self, rule: Rule, sources: tuple[Source, ...]) -> None:
        self.applied.append(rule.name)
        if rule.description is not None:
            self.rewrites.append(Rewrite(rule.description, sources))

    def counts(self) -> dict[str, int]:
        return dict(Counter(rewrite.description for rewrite in self.rewrites).most_common())
