"""Which inner tensor of the second model stands for which of the first, and how arrays cross between the two.

A wrong guess cannot hide a fault, since each tensor is then held against its match.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnferry.engines.base import EngineError
from nnferry.feeds.matching import stem
from nnferry.ir import Array, Layout, Perm
from nnferry.ir.types import inverse, permute
from nnferry.verify.comparator import as_floats
from nnferry.verify.scales import sampled_places
from nnferry.verify.tensors import Line, Tensor

_SAMPLE_SIZE, _FEW_ELEMENTS = 1024, 16
_NEIGHBOURS = 128  # tensors of one size that each of ours is compared with, besides its namesakes
_MIN_DISTINCT = 3  # values, for a tensor to be known by them
_NAME_BONUS = 4
_SAME_STEP_REACH = 0.9
_AS_NEAR, _ROUNDING = 1.2, 1e-6
_MAX_PERMUTED_RANK = 4
_AS_STORED = Line.of(0, 1)
_KINDS = ("levels", "reals", "stored")


@dataclass(frozen=True, eq=False)
class Match:
    """n is the same in both: a level, or a real number. Arrays have the extra first axis."""

    ours: Tensor
    theirs: Tensor
    kind: str
    perm: Perm  # of our array, which then has their elements in their order
    shape: tuple[int, ...] | None  # theirs, if it is not what `perm` gives
    dtype: np.dtype[np.generic]  # theirs
    is_named: bool
    distance: float  # when each model ran by itself

    def to_theirs(self, array: Array) -> Array:
        ours, theirs = _line(self.ours, self.kind), _line(self.theirs, self.kind)
        moved = _decoded(array, ours).transpose(self.perm)
        if self.shape is not None and moved.size != math.prod(self.shape):
            raise EngineError(f'the size of "{self.ours.name}" depends on the values of the inputs')
        stored = _encoded(moved.reshape(self.shape or moved.shape), theirs)
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype.name)
            stored = np.clip(np.rint(stored), limits.min, limits.max)
        return np.asarray(stored, self.dtype, order="C")

    def to_ours(self, array: Array, like: Array) -> Array:
        """In our stored numbers, but not rounded to them."""
        if array.size != like.size:
            return array
        numbers = _decoded(array, _line(self.theirs, self.kind)).reshape(permute(like.shape, self.perm))
        return _encoded(numbers.transpose(inverse(self.perm)), _line(self.ours, self.kind))

    def step(self) -> float | Array:
        """The coarser of both steps, in our stored numbers."""
        step: float | Array = np.abs(self.ours.grid.stored.step) if self.ours.grid else 0.0
        if self.kind == "levels" or (grid := self.theirs.grid) is None:
            return step
        theirs = np.abs(grid.stored.step / _line(self.theirs, self.kind).step).max()
        return np.asarray(np.maximum(step, theirs * np.abs(_line(self.ours, self.kind).step)))


def find_matches(ours: Mapping[Tensor, Array], theirs: Mapping[Tensor, Array], reach: float) -> list[Match]:
    """By name, or by numbers that are within `reach` as a ratio of L2 norms. In our order."""
    by_shape, by_size = defaultdict(list), defaultdict(list)
    for tensor, array in ours.items():
        by_shape[array.shape].append(tensor)
    for tensor, array in theirs.items():
        by_size[array.size].append(tensor)
    ranked = [
        match
        for shape, tensors in by_shape.items()
        if math.prod(shape)
        for match in _candidates(
            {t: ours[t] for t in tensors}, {t: theirs[t] for t in by_size[math.prod(shape)]}, reach
        )
    ]
    ranked.sort(key=_rank)
    chosen, taken = {}, set()
    least: dict[Tensor, float] = {}
    for match in ranked:
        # Where the nearest tensor has a match already, the next is a neighbour, such as the same without a bias.
        nearest = min(least.setdefault(tensor, match.distance) for tensor in (match.ours, match.theirs))
        is_nearest = match.is_named or match.distance <= _AS_NEAR * nearest + _ROUNDING
        if is_nearest and match.ours not in chosen and match.theirs not in taken:
            chosen[match.ours] = match
            taken.add(match.theirs)
    return [chosen[tensor] for tensor in ours if tensor in chosen]


def _rank(match: Match) -> float:
    return match.distance / _NAME_BONUS - _ROUNDING if match.is_named else match.distance


def _candidates(ours: Mapping[Tensor, Array], theirs: Mapping[Tensor, Array], reach: float) -> Iterator[Match]:
    """Our tensors have one shape, and theirs as many elements."""
    shape = next(iter(ours.values())).shape
    places = sampled_places(shape, _SAMPLE_SIZE)

    @functools.cache
    def places_in(other: tuple[int, ...]) -> list[tuple[Perm, tuple[Array, ...]]]:
        moved = ((p, np.ravel_multi_index(permute(places, p), permute(shape, p))) for p in _perms(shape, other))
        return [(perm, np.unravel_index(positions, other)) for perm, positions in moved]

    options: list[tuple[Tensor, Perm, str, bool]] = []
    samples, starts, by_stem = [], [], defaultdict(list)
    for tensor, array in theirs.items():
        starts.append(len(options))
        for number, (perm, at) in enumerate(places_in(array.shape)):
            for kind in _KINDS if tensor.grid else _KINDS[1:]:
                options.append((tensor, perm, kind, number == 0))
                samples.append(_sample(array, _line(tensor, kind), at))
        for name in set(map(stem, tensor.names)):
            by_stem[name].append(np.arange(starts[-1], len(options)))
    if not options:
        return
    starts.append(len(options))
    all_kinds, matrix = np.array([_KINDS.index(kind) for _, _, kind, _ in options]), np.array(samples)
    step = max(matrix.shape[1] // _FEW_ELEMENTS, 1)
    few = matrix[:, ::step].copy()
    for position, (tensor, array) in enumerate(ours.items()):
        # Both models have their layers in about the same order. Trying all pairs would take quadratic time.
        first = max(min(position * len(theirs) // len(ours) - _NEIGHBOURS // 2, len(theirs) - _NEIGHBOURS), 0)
        near = np.arange(starts[first], starts[min(first + _NEIGHBOURS, len(theirs))])
        named = [rows for name in map(stem, tensor.names) for rows in by_stem.get(name, ())[:_NEIGHBOURS]]
        rows = np.unique(np.concatenate([near, *named]))
        kinds, is_namesake = all_kinds[rows], np.isin(rows, np.concatenate([near[:0], *named]))
        own = np.array([_sample(array, _line(tensor, kind), places) for kind in _KINDS])
        spreads = np.linalg.norm(own - np.median(own, axis=1, keepdims=True), axis=1)
        spreads = np.where(spreads > 0, spreads, np.maximum(np.linalg.norm(own, axis=1), 1e-30))
        # A few elements already rule out most tensors, since the distance only grows with the others.
        limit = max(reach, _SAME_STEP_REACH) if tensor.grid else reach
        is_possible = is_namesake | (np.linalg.norm(few[rows] - own[kinds, ::step], axis=1) <= limit * spreads[kinds])
        rows, kinds, is_namesake = rows[is_possible], kinds[is_possible], is_namesake[is_possible]
        # Among equals, the first kind and the first layout.
        distances = np.linalg.norm(matrix[rows] - own[kinds], axis=1) / spreads[kinds]
        distances = distances * (1 + 0.1 * kinds) + 1e-7 * kinds
        distances[np.isnan(distances) | ((kinds == 0) & (tensor.grid is None))] = np.inf
        is_telling = len(np.unique(own[-1])) >= min(_MIN_DISTINCT, tensor.grid.levels if tensor.grid else _MIN_DISTINCT)
        for n in np.flatnonzero(is_namesake | (distances <= limit)):
            (other, perm, kind, is_likeliest), distance = options[rows[n]], float(distances[n])
            # A converter may name a quantizer after the layer that reads it. Its step says more.
            has_step = _has_same_step(tensor, other)
            is_named = bool(is_namesake[n]) and has_step is not False
            if distance < np.inf and (
                (is_named and is_likeliest) or (is_telling and distance <= (_SAME_STEP_REACH if has_step else reach))
            ):
                found = theirs[other]
                other_shape = None if permute(shape, perm) == found.shape else found.shape
                yield Match(tensor, other, kind, perm, other_shape, found.dtype, is_named, distance)


def _has_same_step(one: Tensor, other: Tensor) -> bool | None:
    """None unless each has one step."""
    if not (one.grid and other.grid and one.grid.real.is_uniform and other.grid.real.is_uniform):
        return None
    return math.isclose(one.grid.real.step.item(), other.grid.real.step.item(), rel_tol=1e-4)


def _perms(shape: Sequence[int], other: Sequence[int]) -> list[Perm]:
    """Orders of the axes that may give the other array, but for a reshape. The first axis stays."""
    rank = len(shape) - 1
    usual = [tuple(range(rank)), *(layout.perm_to(layout.other, rank) for layout in Layout if rank > 2)]
    rare = itertools.permutations(range(rank)) if rank <= _MAX_PERMUTED_RANK else ()
    found: dict[Perm, Perm] = {}
    for axes in (*usual, *rare):
        perm = (0, *(axis + 1 for axis in axes))
        if axes in usual or [n for n in permute(shape, perm) if n != 1] == [n for n in other if n != 1]:
            order = tuple(axis for axis in perm if shape[axis] != 1)
            if order not in found or (permute(shape, perm) == other and permute(shape, found[order]) != other):
                found[order] = perm
    return sorted(found.values(), key=lambda perm: permute(shape, perm) != other)


def _line(tensor: Tensor, kind: str) -> Line:
    """The stored numbers as a function of n."""
    grid = tensor.grid
    if grid is None or kind == "stored":
        return _AS_STORED
    if kind == "levels":
        return grid.stored
    step = grid.stored.step.astype(np.float64) / grid.real.step
    return Line.of(grid.stored.start - grid.real.start * step, step)


def _decoded(stored: Array, line: Line) -> Array:
    return as_floats(stored) if line is _AS_STORED else (as_floats(stored) - line.start) / line.step


def _encoded(numbers: Array, line: Line) -> Array:
    return numbers if line is _AS_STORED else numbers * line.step + line.start


def _sample(array: Array, line: Line, places: tuple[Array, ...]) -> Array:
    start, step = (
        x.item() if x.size == 1 else np.broadcast_to(x, array.shape)[places] for x in (line.start, line.step)
    )
    return np.asarray(np.clip((array[places].astype(np.float64) - start) / step, -1e30, 1e30))
