"""What the classical models share: their operand, their labels, and the transforms of their scores."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import Call
from nnferry.ir import Array, Builder, DType, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import differ

LABELS = "class_labels"  # the key in the model's metadata
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")  # as ONNX Runtime numbers them


def rows(call: Call, dtype: DType = DType.FLOAT32) -> Value:
    """The operand as [rows, features]."""
    require(call.x.rank in (1, 2), f"the operand is {call.x.type}, but must have rank 1 or 2")
    return call.b.cast(call.b.with_rank(call.x, 2), dtype)


def matrix(call: Call, name: str, row_count: int, x: Value | None = None) -> Array:
    """An attribute as so many rows. With `x`, each has a number for each of its features."""
    numbers = np.array(call.numbers(name), np.float32)
    fits = row_count > 0 and numbers.size and numbers.size % row_count == 0
    fits = fits and not (x is not None and differ(x.shape[1], numbers.size // row_count))
    require(fits, f'the {numbers.size} values of "{name}" do not make {row_count} rows that fit the operand')
    return numbers.reshape(row_count, -1)


def keep_labels(call: Call, labels: Sequence[object]) -> str:
    """Put them in the metadata, and return their key there."""
    properties, text = call.reader.properties, json.dumps(list(labels), ensure_ascii=False)
    key = LABELS if properties.get(LABELS, text) == text else f"{LABELS}/{call.step.name}"
    properties[key] = text
    return key


def as_positions(call: Call, texts: Sequence[str], positions: Value) -> Value:
    """For labels that are text: the model gives their positions."""
    key = keep_labels(call, texts)
    call.reader.session.note(f'its labels are text, so it gives their positions in the metadata "{key}", as int64')
    call.reader.label_positions.add(positions)
    return positions


class Labels:
    """The classes of a classifier."""

    def __init__(self, call: Call, integer_attribute: str) -> None:
        self._call = call
        self._texts, self._numbers = call.texts("classlabels_strings"), call.integers(integer_attribute, ())
        self.count = len(self._texts or self._numbers)

    def at(self, positions: Value) -> Value:
        """`positions` is a column of integers or truth values."""
        b = self._call.b
        positions = b.cast(b.reshape(positions, [-1]), DType.INT64)
        if self._texts:
            return as_positions(self._call, self._texts, positions)
        is_in_order = self._numbers == list(range(self.count))
        return positions if is_in_order else b.gather(b.constant(self._numbers, DType.INT64), positions)

    def of_best(self, scores: Value) -> Value:
        return self.at(self._call.b.emit(ops.ArgReduce(1), scores))

    def zero_or_one(self, is_positive: Value) -> Value:
        """What ONNX Runtime gives where it does not know which label a score stands for."""
        if self._texts:
            raise UnsupportedError("labels of text, for which ONNX leaves open what the scores stand for")
        if self._numbers not in ([], [0, 1]):
            self._call.reader.session.note("ONNX Runtime gives the labels 0 and 1 here, and so does nnferry")
        return self._call.b.cast(self._call.b.reshape(is_positive, [-1]), DType.INT64)


def transform_of(call: Call) -> str:
    return str(call.choice("post_transform", dict(zip(TRANSFORMS, TRANSFORMS)), "NONE"))


def transformed(call: Call, scores: Value, transform: str) -> Value:
    """Scores as [rows, targets]."""
    b = call.b
    if transform == "PROBIT":
        call.reader.session.note("ONNX Runtime approximates the probit to three digits, and so does nnferry")
        return _probit(b, scores)
    if transform != "NONE" and scores.shape[1] == 1:
        call.reader.session.note(f"ONNX Runtime does not apply {transform} to a single score, and neither does nnferry")
        return scores
    if transform == "SOFTMAX_ZERO":
        weights = b.emit(ops.Exp(), b.sub(scores, b.reduce(ops.Reduction.MAX, scores, [1])))
        weights = b.where(b.emit(ops.Greater(), b.emit(ops.Abs(), scores), 1e-7), weights, 0)
        return b.div(weights, b.reduce(ops.Reduction.SUM, weights, [1]))
    op = {"LOGISTIC": ops.Sigmoid(), "SOFTMAX": ops.Softmax(1)}.get(transform)
    return scores if op is None else b.emit(op, scores)


def both_classes(call: Call, score: Value, *, is_probability: bool) -> Value:
    """The scores of two classes from the column of the second."""
    b, transform = call.b, transform_of(call)
    if transform.startswith("SOFTMAX"):
        call.reader.session.note(f"ONNX Runtime does not apply {transform} to a single score, and neither does nnferry")
    if transform == "PROBIT":
        raise UnsupportedError("PROBIT of one score for two classes, of which ONNX Runtime leaves one unset")
    is_complement = is_probability and transform != "LOGISTIC"
    pair = b.concat([b.sub(1, score) if is_complement else b.emit(ops.Neg(), score), score], 1)
    return b.emit(ops.Sigmoid(), pair) if transform == "LOGISTIC" else pair


def _probit(b: Builder, p: Value) -> Value:
    """By Winitzki's approximation of the inverse error function."""
    a, x = 0.147, b.sub(b.mul(p, 2), 1)
    logarithm = b.emit(ops.Log(), b.mul(b.sub(1, x), b.add(x, 1)))
    middle = b.add(b.mul(logarithm, 0.5), 2 / (math.pi * a))
    root = b.emit(ops.Sqrt(), b.sub(b.mul(middle, middle), b.div(logarithm, a)))
    return b.mul(b.emit(ops.Sign(), x), b.emit(ops.Sqrt(), b.mul(b.emit(ops.Abs(), b.sub(root, middle)), 2)))
