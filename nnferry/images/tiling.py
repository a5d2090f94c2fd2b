"""Cuts one side of a picture into overlapping spans. Lengths are in the picture's pixels unless said."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import TypeAlias

from nnferry.support.records import frozen

Size: TypeAlias = tuple[int, int]  # height and width


@frozen
class Side:
    """What a model does along the height or the width."""

    scale: Fraction
    stride: int
    trim: int  # how many of the result's pixels are missing from length times scale
    lead: int  # how many of those are missing at the start
    before: Fraction  # the receptive field's reach
    after: Fraction
    smallest: int = 1

    def rounded_up(self, length: Fraction | int) -> int:
        return math.ceil(Fraction(length) / self.stride) * self.stride

    @property
    def margin(self) -> int:
        """The padding at each end that makes up for what the model trims."""
        unit = self.scale.denominator
        return math.ceil(max(self.lead, self.trim - self.lead, 0) / self.scale / unit) * unit

    @property
    def overlap(self) -> int:
        """How far inside a tile its results are those of the whole picture."""
        shift = self.lead / self.scale
        return self.rounded_up(max(self.before + shift, self.after - shift, Fraction(self.margin)))

    def with_trim(self, trim: int) -> Side:
        """At another length, where rounding makes the graph trim more or less."""
        # A crop that only undid the rounding at the old length now trims, at the far end alone. The reach tells.
        leads = (trim // 2, min(max(self.lead, 0), trim // 2))
        centre = (self.after - self.before) / 2 * self.scale
        return replace(self, trim=trim, lead=min(leads, key=lambda lead: abs(lead - centre)))

    def padded(self, length: int) -> int:
        return self.rounded_up(max(length + 2 * self.margin, self.smallest))

    def result_length(self, length: int) -> int:
        return max(round(length * self.scale), 1)


@frozen
class Span:
    start: int  # of the tile, in the padded picture
    source: slice  # the part of the tile's result to keep
    target: slice  # where that goes in the whole result


def spans(side: Side, length: int, tile: int, overlap: int) -> list[Span]:
    """Tiles that start at multiples of the stride. The last ends at the padded picture's edge, as the whole does."""
    last = side.rounded_up(max(length + 2 * side.margin - tile, 0))
    step = max((tile - 2 * overlap) // side.stride, 1) * side.stride
    result, done, total = [], 0, side.result_length(length)
    for start in [*range(0, last, step), last]:
        # Where the tile's first result lies in the whole result.
        origin = int((start - side.margin) * side.scale) + side.lead
        end = start + max(tile - overlap, step) - side.margin
        stop = total if start == last else min(int(end * side.scale), total)
        if stop > done:
            result.append(Span(start, slice(done - origin, stop - origin), slice(done, stop)))
            done = stop
    return result


def even_tile(side: Side, length: int, core: int, overlap: int) -> int:
    """The size of the fewest equal tiles that each add at most about `core` pixels."""
    whole = side.padded(length)
    inner = max(whole - 2 * overlap, 1)
    count = math.ceil(inner / core)
    return min(whole, side.rounded_up(max(math.ceil(inner / count) + 2 * overlap, side.smallest)))
