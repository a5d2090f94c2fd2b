"""Random numbers. A node has a generator of its own, so one with a seed gives the same sequence in every process."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops

_generators: WeakKeyDictionary[ops.Random, np.random.Generator] = WeakKeyDictionary()


def _generator(op: ops.Random) -> np.random.Generator:
    if op not in _generators:
        _generators[op] = np.random.default_rng(op.seed and [part % 2**64 for part in op.seed])
    return _generators[op]


@kernel(ops.RandomUniform)
def uniform(op: ops.RandomUniform, shape: Array) -> Array:
    return np.asarray(_generator(op).random(tuple(shape), op.dtype.numpy))


@kernel(ops.RandomNormal)
def normal(op: ops.RandomNormal, shape: Array) -> Array:
    return np.asarray(_generator(op).standard_normal(tuple(shape), op.dtype.numpy))


@kernel(ops.Multinomial)
def multinomial(op: ops.Multinomial, logits: Array, count: Array) -> Array:
    sums = np.cumsum(np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64), 1)
    marks = _generator(op).random((len(logits), int(count))) * sums[:, -1:]
    return np.reshape([np.searchsorted(row[:-1], mark, "right") for row, mark in zip(sums, marks)], marks.shape)
