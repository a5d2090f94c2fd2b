"""Runs a sized model over a picture, whole where that fits in memory and otherwise in tiles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np

from nnferry.engines.runner import Runner
from nnferry.images.bands import BandRunner
from nnferry.images.colours import bicubic, resampled, to_bytes, to_unit, with_luma
from nnferry.images.preprocessing import Preprocessing
from nnferry.images.sizing import SizedModel
from nnferry.images.tiling import Side, Size, Span, even_tile, spans
from nnferry.ir import Array, Model
from nnferry.options import Progress, no_progress
from nnferry.support.records import frozen

# In bytes of tensors. A model that sees the whole picture, and cannot be cut into stages, gets more for its seams.
_WHOLE_MEMORY, _GLOBAL_MEMORY, _TILE_MEMORY = 2**29, 3 * 2**30, 2**27
_BAND_MEMORY = 2**25
# Multiples to try for a graph that needs more than its stride shows.
_ALIGNMENTS = (1, 8, 32, 128)
_BICUBIC_REACH = 2


@frozen
class Plan:
    """How to cover a picture of one size."""

    runner: Runner | BandRunner
    sides: Sequence[Side]
    tile: Size
    spans: Sequence[Sequence[Span]]  # along the height, and along the width
    is_fixed: bool  # the graph takes no other size
    is_exact: bool  # the tiles overlap by the whole receptive field

    @property
    def count(self) -> int:
        return len(self.spans[0]) * len(self.spans[1])


@frozen
class Report:
    """How a picture was run."""

    tiles: int
    engine: str
    notices: list[str]
    warnings: list[str]


def plan(sized: SizedModel, size: Size, engine: str, tile: int | None) -> Plan:
    """`tile` is the side of a tile without its overlap: 0 for no tiles, and None to go by memory."""
    if sized.is_global and tile != 0 and (staged := _plan_in_stages(sized, size, engine, tile)):
        return staged
    sides: Sequence[Side] = sized.sides
    overlaps = [sized.overlap(side) for side in sides]
    if tile is None:
        tile = _affordable_core(sized, math.prod(s.padded(n) for s, n in zip(sides, size)), max(overlaps))
    wanted = [even_tile(s, n, tile, o) if tile else s.padded(n) for s, n, o in zip(sides, size, overlaps)]
    found = _model_near(sized, wanted)
    if found is None:
        (model, sides, overlaps), shape = sized.at_own_size(), sized.own_size
    else:
        model, shape = found
    cuts = [spans(*each) for each in zip(sides, size, shape, overlaps)]
    is_exact = all(len(cut) == 1 or overlap >= side.overlap for cut, overlap, side in zip(cuts, overlaps, sides))
    return Plan(Runner(model, engine), sides, shape, cuts, found is None, is_exact)


def _plan_in_stages(sized: SizedModel, size: Size, engine: str, tile: int | None) -> Plan | None:
    """Its tiles are the bands in which the finished output becomes pixels."""
    height, width = (side.padded(length) for side, length in zip(sized.sides, size))
    if height * width <= (_WHOLE_MEMORY / sized.bytes_per_pixel if tile is None else tile**2):
        return None
    memory = _BAND_MEMORY if tile is None else min(tile**2 * sized.bytes_per_pixel, _TILE_MEMORY)
    stages = sized.in_stages((height, width), memory)
    if stages is None:
        return None
    side = sized.sides[0]
    overlap = side.rounded_up(side.margin)
    band = min(max(stages.stages[-1].height, 2 * overlap + side.stride), height)
    cuts = [spans(side, size[0], band, overlap), spans(sized.sides[1], size[1], width, 0)]
    return Plan(BandRunner(stages, engine), sized.sides, (band, width), cuts, is_fixed=False, is_exact=True)


def _affordable_core(sized: SizedModel, pixels: int, overlap: int) -> int:
    whole, tiled = (_GLOBAL_MEMORY, _GLOBAL_MEMORY) if sized.is_global else (_WHOLE_MEMORY, _TILE_MEMORY)
    if pixels * sized.bytes_per_pixel <= whole:
        return 0
    least, most = (math.isqrt(int(memory / sized.bytes_per_pixel)) - 2 * overlap for memory in (tiled, whole))
    # Tiles grow with the overlap, which is work done twice.
    return max(least, min(16 * overlap, most), overlap, 1)


def _model_near(sized: SizedModel, wanted: Sequence[int]) -> tuple[Model, Size] | None:
    for alignment in _ALIGNMENTS:
        multiples = [math.lcm(alignment, side.stride) for side in sized.sides]
        height, width = (math.ceil(length / multiple) * multiple for length, multiple in zip(wanted, multiples))
        if (model := sized.at((height, width))) is not None:
            return model, (height, width)
    return None


def render(
    sized: SizedModel,
    plan: Plan,
    pixels: Array,
    overlays: Mapping[int, Array],
    tensors: Mapping[str, Array],
    preprocessing: Preprocessing,
    progress: Progress | None = None,
) -> Array:
    """The result's bytes. `overlays` are the pixels of other aligned inputs; one that has none gets the picture's."""
    size, feeder = pixels.shape[:2], Feeder(sized, plan, pixels, overlays, tensors)
    keeps_colour = (
        preprocessing.one_channel == "luma" and sized.subject.channels == sized.output.channels == 1 < pixels.shape[-1]
    )
    height, width = (side.result_length(length) for side, length in zip(plan.sides, size))
    result = np.empty((height, width, 3 if keeps_colour else sized.output.channels), np.uint8)
    for (rows, columns), output in outputs(sized, plan, feeder, preprocessing, progress):
        corner = rows.start, columns.start
        unit = sized.output.decode(output, preprocessing)[rows.source, columns.source]
        if keeps_colour:
            height, width = (int(length * side.scale) for side, length in zip(plan.sides, plan.tile))
            kept = [_shifted(span.source, side.lead) for span, side in zip((rows, columns), plan.sides)]
            unit = with_luma(feeder.canvas.tile(corner, plan.tile, (height, width))[kept[0], kept[1]], unit)
        result[rows.target, columns.target] = to_bytes(unit)
    return result


def outputs(
    sized: SizedModel, plan: Plan, feeder: Feeder, preprocessing: Preprocessing, progress: Progress | None = None
) -> Iterator[tuple[tuple[Span, ...], Array]]:
    """The model's output for each tile."""
    tiles = list(itertools.product(*plan.spans))
    advance = functools.partial(progress or no_progress, "running the model")
    if isinstance(plan.runner, Runner):
        for done, (rows, columns) in enumerate(tiles):
            advance(done, len(tiles))
            results = plan.runner.run(feeder.inputs((rows.start, columns.start), plan.tile, preprocessing))
            yield (rows, columns), list(results.values())[sized.output_index]
        return

    def feed(start: int, height: int) -> list[Array]:
        inputs = feeder.inputs((start, 0), (height, plan.tile[1]), preprocessing)
        return [inputs[name] for name in sized.input_names]

    with plan.runner.running(feed, advance) as output:
        yield from ((tile, output(tile[0].start, plan.tile[0])) for tile in tiles)


def _shifted(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)


class Feeder:
    """Gives the model's inputs for any tile of one picture."""

    def __init__(
        self, sized: SizedModel, plan: Plan, pixels: Array, overlays: Mapping[int, Array], tensors: Mapping[str, Array]
    ) -> None:
        size = pixels.shape[0], pixels.shape[1]
        self.canvas = _Canvas(pixels, size, plan, (Fraction(1), Fraction(1)))
        self._tensors, self._subject = tensors, sized.subject
        self._sources = [
            (feed, _Canvas(overlays[index], size, plan, feed.ratios) if index in overlays else self.canvas)
            for index, feed in sized.feeds.items()
            if feed.port.name not in tensors
        ]

    def inputs(self, corner: Size, tile: Size, preprocessing: Preprocessing) -> dict[str, Array]:
        found = dict(self._tensors)
        for feed, canvas in self._sources:
            unit = canvas.tile(corner, tile, feed.size_for(tile))
            found[feed.port.name] = feed.port.encode(unit, feed.port.beside(self._subject, preprocessing))
        return found


class _Canvas:
    """A picture at `ratios` times `size`, mirrored at its edges as far as the tiles go."""

    def __init__(self, pixels: Array, size: Size, plan: Plan, ratios: Sequence[Fraction]) -> None:
        self._ratios = ratios
        height, width = (math.ceil(length * ratio) for length, ratio in zip(size, ratios))
        if pixels.shape[:2] != (height, width):
            pixels = resampled(pixels, (height, width))
        pads = []
        for side, cut, tile, length, ratio in zip(plan.sides, plan.spans, plan.tile, (height, width), ratios):
            before = int(side.margin * ratio)
            pads.append((before, max(math.ceil((cut[-1].start + tile) * ratio) - before - length, 0)))
        self._pixels = np.pad(pixels, [*pads, (0, 0)], "symmetric") if any(map(any, pads)) else pixels

    def tile(self, corner: Size, tile: Size, size: Size) -> Array:
        """The tile at `corner` in 0..1, resampled to `size` as the whole picture would be."""
        top, left = (int(start * ratio) for start, ratio in zip(corner, self._ratios))
        height, width = (int(length * ratio) for length, ratio in zip(tile, self._ratios))
        if size == (height, width):
            return to_unit(self._pixels[top : top + height, left : left + width])
        reach = _BICUBIC_REACH * math.ceil(max(height / size[0], width / size[1]))
        above, beside = min(top, reach), min(left, reach)
        part = self._pixels[top - above : top + height + reach, left - beside : left + width + reach]
        return bicubic(to_unit(part), size, (beside, above, beside + width, above + height))
