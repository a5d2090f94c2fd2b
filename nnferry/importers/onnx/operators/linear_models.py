"""The linear models and support vector machines of ai.onnx.ml."""

from __future__ import annotations

import itertools

import numpy as np

from nnferry.importers.onnx.call import ML, Call, converts
from nnferry.importers.onnx.classes import Labels, both_classes, matrix, rows, transform_of, transformed
from nnferry.importers.validation import at_least, exactly
from nnferry.ir import Array, Builder, DType, Value, ops
from nnferry.ir.op import require

_SUM = ops.Reduction.SUM
# Up to this exponent of the RBF kernel, distances by a matrix product lose less than 1e-4 of it.
_MAX_EXPANDED_EXPONENT = 100
# As in LIBSVM, whose result depends on them.
_LEAST_PROBABILITY, _COUPLING_TOLERANCE, _COUPLING_ROUNDS = 1e-7, 0.005, 100


def _linear(b: Builder, x: Value, weights: Array, bias: Array | None = None) -> Value:
    constants = (b.constant(array, DType.FLOAT32) for array in (weights, bias) if array is not None)
    return b.emit(ops.Linear(), x, *constants)


@converts("LinearRegressor", domain=ML)
def linear_regressor(call: Call) -> Value:
    x, count = rows(call), call.integer("targets", 1)
    weights, bias = matrix(call, "coefficients", count, x), call.numbers("intercepts", ())
    scores = _linear(call.b, x, weights, np.array(exactly(count, bias, "intercepts")) if bias else None)
    return transformed(call, scores, transform_of(call))


@converts("LinearClassifier", domain=ML)
def linear_classifier(call: Call) -> list[Value]:
    b, x, labels = call.b, rows(call), Labels(call, "classlabels_ints")
    bias = np.array(call.numbers("intercepts", ()) or [0] * labels.count)
    scores = _linear(b, x, matrix(call, "coefficients", bias.size, x), bias)
    if bias.size > 1:
        require(labels.count >= bias.size, f"it has {labels.count} labels for {bias.size} classes")
        return [labels.of_best(scores), transformed(call, scores, transform_of(call))]
    is_positive = b.emit(ops.Greater(), scores, 0)
    if labels.count != 2:
        return [labels.zero_or_one(is_positive), transformed(call, scores, transform_of(call))]
    return [labels.at(is_positive), both_classes(call, scores, is_probability=True)]


def _kernel(call: Call, x: Value, vectors: Array) -> Value:
    """Between each row and each support vector."""
    b, kind = (
        call.b,
        call.choice("kernel_type", {name: name for name in ("LINEAR", "POLY", "RBF", "SIGMOID")}, "LINEAR"),
    )
    gamma, offset, degree = exactly(3, call.numbers("kernel_params", ()) or [0, 0, 0], "kernel parameters")
    if kind == "RBF":
        return b.emit(ops.Exp(), b.mul(_squared_distances(b, x, vectors, gamma), -gamma))
    products = _linear(b, x, vectors)
    if kind == "LINEAR":
        return products
    scaled = b.add(b.mul(products, gamma), offset)
    return b.emit(ops.Tanh(), scaled) if kind == "SIGMOID" else b.emit(ops.Pow(), scaled, degree)


def _squared_distances(b: Builder, x: Value, vectors: Array, gamma: float) -> Value:
    """A matrix product needs far less memory than the differences, but its terms cancel if they are large."""
    centre = vectors.mean(0)
    centred = vectors - centre
    lengths = np.square(centred, dtype=np.float64).sum(1)
    if not gamma * lengths.max() <= _MAX_EXPANDED_EXPONENT:
        squares = b.emit(ops.SquaredDifference(), b.unsqueeze(x, [1]), b.constant(vectors))
        return b.reduce(_SUM, squares, [2], keep=False)
    x = b.sub(x, b.constant(centre))
    return b.add(_linear(b, x, -2 * centred, lengths), b.reduce(_SUM, b.mul(x, x), [1]))


@converts("SVMRegressor", domain=ML)
def svm_regressor(call: Call) -> Value:
    b, x, count = call.b, rows(call), call.integer("n_supports", 0)
    features = _kernel(call, x, matrix(call, "support_vectors", count, x)) if count else x
    bias = np.array(at_least(1, call.numbers("rho"), "values of rho")[:1])
    score = _linear(b, features, matrix(call, "coefficients", 1, features), bias)
    if (transform := transform_of(call)) != "NONE":
        call.reader.session.note(f"ONNX Runtime does not apply {transform} to it, and neither does nnferry")
    if call.flag("one_class"):
        return b.where(b.emit(ops.Greater(), score, 0), b.constant(1, DType.FLOAT32), -1)
    return score


@converts("SVMClassifier", domain=ML)
def svm_classifier(call: Call) -> list[Value]:
    labels, sizes = Labels(call, "classlabels_ints"), call.integers("vectors_per_class", ())
    require(labels.count > 1, "it has fewer than two class labels")
    if not any(sizes):
        return _without_support_vectors(call, labels)
    require(
        len(sizes) == labels.count and min(sizes) >= 0, f"it has the vector counts {sizes} for {labels.count} classes"
    )
    b, first, second = call.b, *np.array(list(itertools.combinations(range(labels.count), 2))).T
    scores = _pairwise_scores(call, sizes)
    # Each pair gives a vote to its first class if the score is positive, and else to its second.
    classes = np.arange(labels.count)[:, None]
    wins = b.cast(b.emit(ops.Greater(), scores, 0), DType.FLOAT32)
    label = labels.of_best(_linear(b, wins, 1.0 * (classes == first) - (classes == second), classes[:, 0]))
    if slopes := call.numbers("prob_a", ()):
        slope, offset = (
            b.constant(at_least(first.size, numbers, "values for the probabilities")[: first.size], DType.FLOAT32)
            for numbers in (slopes, call.numbers("prob_b"))
        )
        odds = b.emit(ops.Sigmoid(), b.emit(ops.Neg(), b.add(b.mul(scores, slope), offset)))
        scores = _coupled(b, b.clip(odds, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), labels.count)
    elif labels.count == 2:
        return [label, both_classes(call, scores, is_probability=transform_of(call) != "NONE")]
    return [label, transformed(call, scores, transform_of(call))]


def _without_support_vectors(call: Call, labels: Labels) -> list[Value]:
    b, x, rho = call.b, rows(call), at_least(1, call.numbers("rho"), "values of rho")[0]
    weights = matrix(call, "coefficients", labels.count, x)
    scores = _linear(b, x, weights, np.full(labels.count, rho))
    position = b.emit(ops.ArgReduce(1), scores)
    if labels.count == 2 and not call.numbers("prob_a", ()):  # ONNX Runtime takes the best score for the second class's
        best = b.reduce(ops.Reduction.MAX, scores, [1])
        is_high = b.emit(ops.GreaterEqual(), best, 0.5) if (weights >= 0).all() else b.emit(ops.Greater(), best, 0)
        position = b.where(is_high, 1, position)
    return [labels.at(position), transformed(call, scores, transform_of(call))]


def _pairwise_scores(call: Call, sizes: list[int]) -> Value:
    """For each pair of classes. A support vector has a coefficient against each class but its own."""
    b, x, count = call.b, rows(call), len(sizes)
    vectors = matrix(call, "support_vectors", sum(sizes), x)
    coefficients, ends = matrix(call, "coefficients", count - 1), np.cumsum(sizes)
    require(coefficients.shape[1] == len(vectors), "it does not have coefficients for each support vector")
    pairs = list(itertools.combinations(range(count), 2))
    rho = at_least(len(pairs), call.numbers("rho"), "values of rho")[: len(pairs)]
    kernels = _kernel(call, x, vectors)
    by_class = [
        _linear(b, b.cut(kernels, 1, int(end - size), int(end)), coefficients[:, end - size : end])
        if size
        else b.full([b.size(x, 0), count - 1], 0, DType.FLOAT32)
        for size, end in zip(sizes, ends)
    ]
    sums = b.concat(by_class, 1)
    of_first = b.gather(sums, [i * (count - 1) + j - 1 for i, j in pairs], 1)
    of_second = b.gather(sums, [j * (count - 1) + i for i, j in pairs], 1)
    return b.add(b.add(of_first, of_second), b.constant(rho, DType.FLOAT32))


def _coupled(b: Builder, odds: Value, count: int) -> Value:
    """The classes' probabilities from those within each pair, by the second method of Wu, Lin and Weng (2004).

    It minimizes p'Qp by coordinate descent. A row stops as soon as its own gradient is level.
    """
    first, second = np.triu_indices(count, 1)
    places = np.full((count, count), 2 * first.size)
    places[first, second], places[second, first] = np.arange(2 * first.size).reshape(2, -1)
    both = b.pad_axis(b.concat([odds, b.sub(1, odds)], 1), 1, 0, 1)
    wins, losses = b.gather(both, places, 1), b.gather(both, places.T, 1)
    diagonal, identity = b.reduce(_SUM, b.mul(losses, losses), [2]), np.eye(count, dtype=np.float32)
    q = b.sub(b.mul(diagonal, b.constant(identity)), b.mul(wins, losses))

    def slopes(p: Value) -> Value:
        gradient = b.reduce(_SUM, b.mul(q, b.unsqueeze(p, [1])), [2], keep=False)
        return b.sub(b.reduce(_SUM, b.mul(p, gradient), [1]), gradient)

    def is_moving(p: Value) -> Value:
        steepest = b.reduce(ops.Reduction.MAX, b.emit(ops.Abs(), slopes(p)), [1])
        return b.cast(b.emit(ops.GreaterEqual(), steepest, _COUPLING_TOLERANCE / count), DType.FLOAT32)

    def goes_on(carried: list[Value]) -> Value:
        any_moves = b.emit(ops.Greater(), b.reduce(_SUM, is_moving(carried[1]), [0, 1], keep=False), 0)
        return b.emit(ops.And(), b.emit(ops.Less(), carried[0], _COUPLING_ROUNDS), any_moves)

    def sweep(carried: list[Value]) -> list[Value]:
        rounds, p = carried
        rates = b.div(is_moving(p), b.squeeze(diagonal, [2]))
        for n in range(count):
            step = b.cut(b.mul(slopes(p), rates), 1, n, n + 1)
            p = b.div(b.add(p, b.mul(step, b.constant(identity[n]))), b.add(step, 1))
        return [b.add(rounds, 1), p]

    even = b.full([b.size(odds, 0), count], 1 / count, DType.FLOAT32)
    return b.loop([b.constant(0, DType.INT32), even], goes_on, sweep)[1]
