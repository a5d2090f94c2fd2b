"""Whether two models draw from the same distributions, by the two-sample Kolmogorov-Smirnov test."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnferry.ir import Array, ops
from nnferry.verify.draws import Draw

_FALSE_ALARM = 1e-10  # for each test
_SINGLE_ELEMENTS, _MAX_PAIRS, _MIN_CALLS = 32, 64, 64
# In standard deviations: how far rounding may move a number, and one that is computed from the node's operands.
_SLACK, _OPERAND_SLACK = 0.002, 0.05

Samples = Mapping[str, Array]  # by a result's name, with one entry a call


def difference(draws: Sequence[Draw], expected: Samples, actual: Samples) -> str | None:
    """What tells the two apart, if anything does."""
    owners = {name: draw for draw in draws for name in draw.results}
    for (names, what, ours), (_, _, theirs) in zip(_views(owners, expected), _views(owners, actual)):
        if ours.size:
            share = _OPERAND_SLACK if any(owners[name].operands for name in names) else _SLACK
            spreads = (expected[name].std(dtype=np.float64) for name in names if expected[name].dtype.kind == "f")
            slack = share * float(np.nan_to_num(max(spreads, default=0)))
            distance, limit = _distance(ours, theirs, slack), math.sqrt(-math.log(_FALSE_ALARM / 2) / ours.size)
            if distance > limit:
                figures = f"the distance is {distance:.2g} in {ours.size} samples, above {limit:.2g}"
                return f"{what.format(*names)} has another distribution: {figures}"
    return None


def is_frozen(expected: Array, actual: Array) -> bool:
    """Whether an output never changes between calls, where it should change plainly, and most of the time."""
    if min(len(expected), len(actual)) < _MIN_CALLS or not expected.size or (actual != actual[0]).any():
        return False
    changes = np.abs(np.diff(expected.astype(np.float64), axis=0)).reshape(len(expected) - 1, -1).max(1)
    return bool(np.median(changes) > _OPERAND_SLACK * np.abs(expected.astype(np.float64)).max())


def _views(owners: Mapping[str, Draw], samples: Samples) -> Iterator[tuple[tuple[str, ...], str, Array]]:
    """Differences show numbers that repeat, from call to call or from node to node."""
    arrays = {name: samples[name].astype(np.float64).reshape(len(samples[name]), -1) for name in owners}
    for name, array in arrays.items():
        yield (name,), 'the noise "{}"', array
        yield (name,), 'the change of the noise "{}" between calls', array[1::2] - array[:-1:2]
        for column in array.T[:: 1 + array.shape[1] // _SINGLE_ELEMENTS]:
            yield (name,), 'an element of the noise "{}"', column
    pairs = ((a, b) for a, b in itertools.combinations(arrays, 2) if arrays[a].shape == arrays[b].shape)
    for a, b in itertools.islice(pairs, _MAX_PAIRS):
        seed, other = (owners[name].node.op_as(ops.Random).seed for name in (a, b))
        if seed is None or other is None:
            yield (a, b), 'the noise "{}" less the noise "{}"', arrays[a] - arrays[b]
        elif seed != other:  # how else two seeds' sequences are related depends on the runtime
            yield (a, b), 'the equality of the noise "{}" and the noise "{}"', 1.0 * (arrays[a] == arrays[b])


def _distance(first: Array, second: Array, slack: float) -> float:
    """By how much the share of one's numbers up to some bound exceeds the other's."""
    a, b = np.sort(first, None), np.sort(second, None)
    leads = (np.searchsorted(x, x, "right") - np.searchsorted(y, x + slack, "right") for x, y in ((a, b), (b, a)))
    return max(int(lead.max()) for lead in leads) / a.size
