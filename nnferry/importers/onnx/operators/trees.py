"""The tree ensembles of ai.onnx.ml."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import ML, Call, converts
from nnferry.importers.onnx.classes import TRANSFORMS, Labels, both_classes, rows, transform_of, transformed
from nnferry.importers.onnx.forest import Forest, Test, reached_leaves, without_equality
from nnferry.importers.onnx.tensors import MAX_SPARSE_ELEMENTS
from nnferry.ir import Array, Builder, DType, Value, ops
from nnferry.ir.op import require
from nnferry.support.records import frozen

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # as TreeEnsemble numbers them
_LEAF, _SMALL_SET = -1, 31
_MODES = {"LEAF": _LEAF, **{f"BRANCH_{test.name}": test.value for test in Test if test is not Test.MEMBER}}


@frozen
class _Votes:
    """What the leaves give to the targets. A leaf may have several votes, or none."""

    leaves: Array
    targets: Array
    weights: Array


class _Ensemble:
    """The trees of a node, applied to its operand."""

    def __init__(self, call: Call, forest: Forest, votes: _Votes, target_count: int) -> None:
        self.dtype = DType.FLOAT64 if call.x.dtype is DType.FLOAT64 else DType.FLOAT32
        self._b: Builder = call.b
        self._forest, self.votes, self._count = forest, votes, target_count
        require(((votes.targets >= 0) & (votes.targets < target_count)).all(), "a leaf votes for no target")
        require(target_count > 0, f"it has {target_count} targets")
        if target_count * forest.leaf_count > MAX_SPARSE_ELEMENTS:
            raise UnsupportedError(f"{forest.leaf_count} leaves with {target_count} targets")
        self._leaves = reached_leaves(call.b, forest, rows(call, self.dtype))

    def scores(self, aggregate: str, count: int | None = None) -> Value:
        """As [rows, targets], for the first `count` targets."""
        b, count = self._b, count or self._count
        if aggregate in ("MIN", "MAX"):
            choose, sign = (np.minimum, 1) if aggregate == "MIN" else (np.maximum, -1)
            unset = sign * float(np.finfo(np.float32).max)
            best = self._reduced(ops.Reduction[aggregate], self._table(self.votes.weights, count, choose, unset))
            return b.where(b.emit(ops.Equal(), best, unset), 0, best)
        # A forest's pure leaves all have the same weight. As ones they add up exactly in any order, so ties stay ties.
        weights = self.votes.weights
        unit = float(weights.max()) if (weights >= 0).all() and 0 < weights.sum() < np.inf else 1.0
        total = self._sum(weights / unit, count)
        factor = unit / (self._forest.roots.size if aggregate == "AVERAGE" else 1)
        return total if factor == 1 else b.mul(total, factor)

    def has_votes(self) -> Value | None:
        """For each row and target, whether a leaf gave it anything. None if that always holds."""
        if self.is_always_voted().all():
            return None
        return self._b.emit(ops.Greater(), self._sum(np.ones(self.votes.leaves.size), self._count), 0)

    def is_always_voted(self) -> Array:
        """For each target, whether some tree votes for it in all its leaves."""
        is_voted = np.zeros((self._forest.leaf_count, self._count), bool)
        is_voted[self.votes.leaves, self.votes.targets] = True
        return np.asarray(self._forest.range_over_leaves(is_voted)[0].any(0))

    def _sum(self, weights: Array, count: int) -> Value:
        """A boosted tree votes for one target, so its leaves need one number and not a row."""
        b, votes, leaf_count = self._b, self.votes, self._forest.leaf_count
        target_of = np.zeros(leaf_count, int)
        target_of[votes.leaves] = votes.targets
        low, high = self._forest.range_over_leaves(target_of)
        if count == 1 or (low != high).any() or (target_of[votes.leaves] != votes.targets).any():
            return self._reduced(ops.Reduction.SUM, self._table(weights, count, np.add, 0))
        numbers = b.gather(b.constant(np.bincount(votes.leaves, weights, leaf_count), self.dtype), self._leaves)
        return b.emit(ops.Linear(), numbers, b.constant(np.arange(count)[:, None] == low, self.dtype))

    def _table(self, weights: Array, count: int, combine: np.ufunc, unset: float) -> Array:
        table = np.full((self._forest.leaf_count, count), unset, np.float64)
        combine.at(table, (self.votes.leaves, self.votes.targets), weights)
        return table

    def _reduced(self, kind: ops.Reduction, table: Array) -> Value:
        b, is_single = self._b, table.shape[1] == 1
        reached = b.gather(b.constant(table[:, 0] if is_single else table, self.dtype), self._leaves)
        return b.reduce(kind, reached, [1], keep=is_single)


def _integers(call: Call, name: str, count: int | None = None) -> Array:
    return _sized(np.array(call.integers(name), np.int64), name, count)


def _reals(call: Call, name: str, count: int | None = None) -> Array:
    """From opset 3, they may be a tensor of float64."""
    as_tensor = f"{name}_as_tensor"
    numbers = call.array(as_tensor) if as_tensor in call.attributes else call.numbers(name, ())
    return _sized(np.ravel(numbers).astype(np.float64), name, count)


def _sized(array: Array, name: str, count: int | None) -> Array:
    require(count in (None, array.size), f'the attribute "{name}" has {array.size} values, but must have {count}')
    return array


def _nan_is_true(call: Call, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return _sized(np.array(call.integers(name, ()) or [0] * count, bool), name, count)


def _checked(call: Call, forest: Forest) -> Forest:
    size = call.x.shape[-1] if call.x.rank else 0
    forest.check(size if isinstance(size, int) else None)
    return forest


def _old_ensemble(call: Call, prefix: str, target_count: int) -> _Ensemble:
    """Before opset 5, nodes and leaves are in one list, and go by the numbers of their tree and of themselves."""
    trees = _integers(call, "nodes_treeids")
    count = trees.size
    ids, features = _integers(call, "nodes_nodeids", count), _integers(call, "nodes_featureids", count)
    tests = _sized(np.array([_MODES.get(mode, len(Test)) for mode in call.texts("nodes_modes")]), "nodes_modes", count)
    is_node = tests != _LEAF
    place_of = np.argsort(np.argsort(is_node, kind="stable"))
    keys = (trees << 32) + ids
    order = np.argsort(keys, kind="stable")
    require(count and np.diff(keys[order]).all(), "it has no nodes, or two with the same numbers")

    def places(of_trees: Array, numbers: Array) -> Array:
        wanted = (of_trees << 32) + numbers
        found = order[np.searchsorted(keys[order], wanted).clip(max=count - 1)]
        require((keys[found] == wanted).all(), "it refers to a node that the tree does not have")
        return np.asarray(place_of[found])

    ways = [places(trees[is_node], _integers(call, f"nodes_{way}nodeids", count)[is_node]) for way in ("true", "false")]
    forest = Forest(
        leaf_count=count - int(is_node.sum()),
        roots=place_of[np.unique(trees, return_index=True)[1]],
        features=features[is_node],
        tests=tests[is_node],
        thresholds=_reals(call, "nodes_values", count)[is_node],
        if_true=ways[0],
        if_false=ways[1],
        nan_is_true=_nan_is_true(call, count)[is_node],
    )
    voting = _integers(call, f"{prefix}_treeids")
    leaves = places(voting, _integers(call, f"{prefix}_nodeids", voting.size))
    targets, weights = _integers(call, f"{prefix}_ids", voting.size), _reals(call, f"{prefix}_weights", voting.size)
    counts = leaves < forest.leaf_count  # old converters give weights to inner nodes too
    votes = _Votes(leaves[counts], targets[counts], weights[counts])
    return _Ensemble(call, without_equality(_checked(call, forest), {}), votes, target_count)


def _plus(b: Builder, scores: Value, base: Array) -> Value:
    return b.add(scores, b.constant(base, scores.dtype)) if base.any() else scores


@converts("TreeEnsembleRegressor", domain=ML)
def regressor(call: Call) -> Value:
    count, base = call.integer("n_targets"), _reals(call, "base_values")
    require(base.size in (0, count), f"it has {base.size} base values for {count} targets")
    aggregate = call.choice("aggregate_function", dict(zip(_AGGREGATES, _AGGREGATES)), "SUM")
    ensemble = _old_ensemble(call, "target", count)
    scores = _plus(call.b, ensemble.scores(aggregate), base)
    if count > 1 and base.any() and (has_votes := ensemble.has_votes()):
        call.reader.session.note("ONNX Runtime gives a target without a vote no base value, and neither does nnferry")
        scores = call.b.where(has_votes, scores, 0)
    return transformed(call, call.b.cast(scores, DType.FLOAT32), transform_of(call))


@converts("TreeEnsembleClassifier", domain=ML)
def classifier(call: Call) -> list[Value]:
    b, labels, base = call.b, Labels(call, "classlabels_int64s"), _reals(call, "base_values")
    require(labels.count, "it has no class labels")
    require(base.size in (0, labels.count) or labels.count == 2 > base.size, f"it has {base.size} base values")
    ensemble = _old_ensemble(call, "class", labels.count)
    if labels.count == 2:
        return _two_classes(call, ensemble, labels, base)
    scores = _plus(b, ensemble.scores("SUM"), base)
    # A class without a vote cannot win. That matters only where votes may add up to 0 or less.
    has_votes = None if base.size or (ensemble.votes.weights > 0).all() else ensemble.has_votes()
    contest = scores if has_votes is None else b.where(has_votes, scores, float(np.finfo(np.float32).min))
    label = labels.of_best(contest) if labels.count > 1 else labels.zero_or_one(b.emit(ops.Greater(), scores, 0))
    return [label, transformed(call, b.cast(scores, DType.FLOAT32), transform_of(call))]


def _two_classes(call: Call, ensemble: _Ensemble, labels: Labels, base: Array) -> list[Value]:
    """ONNX says little of this case, so it is ONNX Runtime's. Converters give the second class's score to the first."""
    b, transform, voted = call.b, transform_of(call), set(np.unique(ensemble.votes.targets).tolist())
    is_probability = bool((ensemble.votes.weights >= 0).all())

    def label_of(score: Value) -> Value:
        return labels.at(b.emit(ops.Greater(), score, 0.5 if is_probability else 0))

    if voted == {0}:
        score = _plus(b, ensemble.scores("SUM", 1), base[:1])
        column = b.cast(score, DType.FLOAT32)
        if base.size == 2:
            return [label_of(score), transformed(call, b.pad_axis(column, 1, 0, 1), transform)]
        return [label_of(score), both_classes(call, column, is_probability=is_probability)]
    if base.size == 2 or not ensemble.is_always_voted()[1]:
        raise UnsupportedError("this form of two classes, whose meaning ONNX leaves open")
    scores = _plus(b, ensemble.scores("SUM"), np.append(base, [0, 0])[:2] * (0 in voted))
    second = b.cut(scores, 1, 1)
    label = labels.zero_or_one(b.emit(ops.Greater(), second, 0)) if 0 in voted else label_of(second)
    return [label, transformed(call, b.cast(scores, DType.FLOAT32), transform)]


@converts("TreeEnsemble", domain=ML)
def tree_ensemble(call: Call) -> Value:
    tests, targets = call.array("nodes_modes").ravel().astype(np.int64), _integers(call, "leaf_targetids")
    count, leaf_count = tests.size, targets.size

    def way(name: str) -> Array:
        places, is_leaf = _integers(call, f"nodes_{name}nodeids", count), _integers(call, f"nodes_{name}leafs", count)
        require((places >= 0).all() and (places[is_leaf != 0] < leaf_count).all(), "a tree leads to no node")
        return np.asarray(places + leaf_count * (is_leaf == 0))

    roots = _integers(call, "tree_roots")
    require((roots >= 0).all(), "a tree leads to no node")
    forest = Forest(
        leaf_count=leaf_count,
        roots=roots + leaf_count,
        features=_integers(call, "nodes_featureids", count),
        tests=tests,
        thresholds=_sized(call.array("nodes_splits").ravel().astype(np.float64), "nodes_splits", count),
        if_true=way("true"),
        if_false=way("false"),
        nan_is_true=_nan_is_true(call, count),
    )
    weights = _sized(call.array("leaf_weights").ravel().astype(np.float64), "leaf_weights", leaf_count)
    forest = without_equality(_checked(call, forest), _members(call, tests))
    trees = _Ensemble(call, forest, _Votes(np.arange(leaf_count), targets, weights), call.integer("n_targets"))
    aggregate, transform = call.integer("aggregate_function", 1), call.integer("post_transform", 0)
    require(0 <= aggregate < len(_AGGREGATES), f"it has the aggregate function {aggregate}")
    require(0 <= transform < len(TRANSFORMS), f"it has the transform {transform}")
    if transform in (1, 2):
        call.reader.session.note("ONNX Runtime takes the transform 1 for LOGISTIC and 2 for SOFTMAX, as does nnferry")
    return call.b.cast(transformed(call, trees.scores(_AGGREGATES[aggregate]), TRANSFORMS[transform]), call.x.dtype)


def _members(call: Call, tests: Array) -> dict[int, Array]:
    """The sets are in one list, with a NaN after each."""
    nodes = np.flatnonzero(tests == Test.MEMBER).tolist()
    if not nodes:
        return {}
    values = call.array("membership_values").ravel().astype(np.float64)
    sets = np.split(values, np.flatnonzero(np.isnan(values)))
    require(len(sets) >= len(nodes), f"it has {len(sets)} sets for {len(nodes)} tests of membership")
    return {node: _ranges(call, np.unique(each[~np.isnan(each)])) for node, each in zip(nodes, sets)}


def _ranges(call: Call, members: Array) -> Array:
    is_small = members.size < _SMALL_SET and ((members >= 0) & (members < _SMALL_SET)).all()
    if is_small or (members != np.trunc(members)).any():
        return np.stack([members, members], 1)
    call.reader.session.note("ONNX Runtime looks the whole part of a feature up in a large set, and so does nnferry")
    first, last = np.nextafter(members - 1, np.inf), np.nextafter(members + 1, -np.inf)
    return np.stack([np.where(members > 0, members, first), np.where(members < 0, members, last)], 1)
