"""Decision trees as tensor operators. Every row goes down all trees at once, one level in each step.

So the tables have one entry a node, and the graph has a few operators a level.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import Array, Builder, DType, Value, ops
from nnferry.ir.op import require
from nnferry.support.records import frozen

MAX_DEPTH = 2048


class Test(enum.IntEnum):
    """What a node asks of a feature, numbered as TreeEnsemble has it."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@frozen
class Forest:
    """A place below `leaf_count` is a leaf. The others are nodes, whose arrays start at that place."""

    leaf_count: int
    roots: Array
    features: Array
    tests: Array
    thresholds: Array  # float64
    if_true: Array
    if_false: Array
    nan_is_true: Array

    def check(self, feature_count: int | None) -> None:
        places = np.concatenate([self.roots, self.if_true, self.if_false])
        require(self.roots.size, "it has no trees")
        require(places.min() >= 0 and places.max() < self.leaf_count + self.tests.size, "a tree leads to no node")
        require(np.isin(self.tests, list(Test)).all(), "a node has an unknown mode")
        is_inside = (self.features >= 0) & (self.features < (2**30 if feature_count is None else feature_count))
        require(is_inside.all(), "a node reads a feature that the operand does not have")

    def levels(self) -> list[Array]:
        """The nodes at each depth."""
        levels: list[Array] = []
        places = self.roots
        while (nodes := np.unique(places[places >= self.leaf_count]) - self.leaf_count).size:
            if len(levels) == MAX_DEPTH:
                raise UnsupportedError(f"a tree that has a cycle, or more than {MAX_DEPTH} levels")
            levels.append(nodes)
            places = np.concatenate([self.if_true[nodes], self.if_false[nodes]])
        return levels

    def range_over_leaves(self, numbers: Array) -> tuple[Array, Array]:
        """For each tree, the least and the greatest of `numbers`, which has a row for each leaf."""
        low = np.resize(numbers, (self.leaf_count + self.tests.size, *numbers.shape[1:]))
        high = low.copy()
        for nodes in reversed(self.levels()):
            for ends, choose in ((low, np.minimum), (high, np.maximum)):
                ends[self.leaf_count + nodes] = choose(ends[self.if_true[nodes]], ends[self.if_false[nodes]])
        return low[self.roots], high[self.roots]


def without_equality(forest: Forest, members: Mapping[int, Array]) -> Forest:
    """Each test for a value as a binary search. `members` has a node's sorted ranges, as rows of first and last."""
    added: list[tuple[int, int, float, int, int, bool]] = []
    first = forest.leaf_count + forest.tests.size

    def add(*node: Any) -> int:
        added.append(node)
        return first + len(added) - 1

    def search(feature: int, values: Array, found: int, missed: int, nan_is_found: bool) -> int:
        """A NaN takes the lower half each time."""
        if len(values) == 0:
            return add(feature, Test.LT, -np.inf, found, missed, nan_is_found)
        if len(values) == 1:
            not_below = add(feature, Test.LEQ, values[0, 1], found, missed, nan_is_found)
            return add(feature, Test.GTE, values[0, 0], not_below, missed, True)
        middle = len(values) // 2
        lower, upper = (search(feature, half, found, missed, nan_is_found) for half in np.split(values, [middle]))
        return add(feature, Test.GTE, values[middle, 0], upper, lower, False)

    moved = np.arange(first)
    for n in np.flatnonzero(forest.tests >= Test.EQ).tolist():
        values = members[n] if forest.tests[n] == Test.MEMBER else np.full((1, 2), forest.thresholds[n])
        ways = forest.if_true[n], forest.if_false[n], forest.nan_is_true[n]
        if forest.tests[n] == Test.NEQ:  # a NaN equals nothing
            ways = ways[1], ways[0], False
        moved[forest.leaf_count + n] = search(forest.features[n], values[~np.isnan(values[:, 0])], *ways)
    if not added:
        return forest
    old = (forest.features, forest.tests, forest.thresholds, forest.if_true, forest.if_false, forest.nan_is_true)
    features, tests, thresholds, if_true, if_false, nan_is_true = map(np.append, old, zip(*added))
    moved = np.append(moved, first + np.arange(len(added)))
    tests = np.where(tests >= Test.EQ, Test.LEQ, tests)  # nothing leads to these any more
    return Forest(
        forest.leaf_count,
        moved[forest.roots],
        features,
        tests,
        thresholds,
        moved[if_true],
        moved[if_false],
        nan_is_true,
    )


def reached_leaves(b: Builder, forest: Forest, x: Value) -> Value:
    """For each row of x and each tree, as int32. The forest has no test for equality.

    Every test becomes `v >= bound`, which a NaN fails. Where a NaN is to go the other way, v is -x and not x.
    """
    is_upward, is_strict = np.isin(forest.tests, (Test.GTE, Test.GT)), np.isin(forest.tests, (Test.LT, Test.GT))
    is_negated = is_upward == forest.nan_is_true
    thresholds = np.where(is_negated, -forest.thresholds, forest.thresholds)
    bounds, can_pass = _least_passing(thresholds, is_strict != forest.nan_is_true, x.dtype)
    passed, failed = np.where(forest.nan_is_true, [forest.if_false, forest.if_true], [forest.if_true, forest.if_false])
    # No number passes a test against NaN, whichever way a missing value goes.
    passed = np.where(can_pass | (np.isnan(thresholds) & forest.nan_is_true), passed, failed)
    bounds = np.where(np.isnan(thresholds), -np.inf, bounds)

    used, columns = np.unique(
        np.append(2 * forest.features + is_negated, [0][: not forest.tests.size]), return_inverse=True
    )
    signed = b.mul(b.gather(x, used // 2, 1), b.constant(np.where(used % 2, -1, 1), x.dtype))
    leaves = np.arange(forest.leaf_count)
    column_of = b.constant(np.append(0 * leaves, columns[: forest.tests.size]), DType.INT32)
    bound_of = b.constant(np.append(0 * leaves, bounds), x.dtype)
    # A leaf leads to itself, so that shallow trees wait for the deepest.
    following = b.constant(np.concatenate([leaves, failed, leaves, passed]), DType.INT32)
    places = b.expand(b.constant(forest.roots[None], DType.INT32), [b.size(x, 0), forest.roots.size])
    for _ in range(max(len(forest.levels()), 1)):
        values = b.emit(ops.GatherElements(1), signed, b.gather(column_of, places))
        passes = b.cast(b.emit(ops.GreaterEqual(), values, b.gather(bound_of, places)), DType.INT32)
        places = b.gather(following, b.add(places, b.mul(passes, forest.leaf_count + forest.tests.size)))
    return places


def _least_passing(thresholds: Array, is_strict: Array, dtype: DType) -> tuple[Array, Array]:
    """The least number of the type that is above each threshold, or not below it, and whether there is one."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = thresholds.astype(dtype.numpy)
        fails = (nearest < thresholds) | (is_strict & (nearest == thresholds))
        bounds = np.where(fails, np.nextafter(nearest, np.inf), nearest)
    # Some runtimes take a subnormal number for 0, which would then pass x > 0.
    tiny = np.finfo(dtype.numpy).tiny
    bounds = np.where(np.abs(bounds) < tiny, np.where(bounds > 0, tiny, 0), bounds)
    return bounds, ~np.isnan(thresholds) & ~(is_strict & (thresholds == np.inf))
