"""A model that is prepared once, and then turns pictures into pictures."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from nnferry.engines.registry import check_engine
from nnferry.engines.runner import latency
from nnferry.errors import ArgumentError
from nnferry.feeds.inputs import checked_arrays
from nnferry.feeds.matching import find_input
from nnferry.images import rendering
from nnferry.images.colours import bicubic, resampled, to_unit, with_channels
from nnferry.images.files import Picture, PictureSource, check_picture_path, read_picture, write_picture
from nnferry.images.ports import picture_input
from nnferry.images.preprocessing import PRESETS, PictureOptions, Preprocessing
from nnferry.images.quality import Quality, quality, symptom
from nnferry.images.sizing import SizedModel
from nnferry.images.tiling import Size
from nnferry.images.whole import describe_enlargement, describe_input, describe_output, open_picture_inputs
from nnferry.ir import Array, Model

MAX_RESULT_PIXELS = 400_000_000
_THUMBNAIL = 96


@dataclass(frozen=True)
class PictureResult:
    image: Image.Image
    tiles: int
    notices: list[str] = field(default_factory=list)  # what was assumed and done
    warnings: list[str] = field(default_factory=list)
    quality: Quality | None = None  # against the reference
    baseline: Quality | None = None  # that of the picture itself, resampled by bicubic
    latency: float | None = None  # in seconds, from pixels to pixels


class PictureRunner:
    """`name` is the input that takes the picture, if not the first or the smallest one that can.

    `inputs` holds arrays and pictures for other inputs by name, and `pictures` more for those left, in order.
    """

    def __init__(
        self,
        model: Model,
        options: PictureOptions,
        engine: str = "numpy",
        tile: int | None = None,
        name: str | None = None,
        inputs: Mapping[str, ArrayLike | PictureSource] | None = None,
        pictures: Sequence[PictureSource] = (),
    ) -> None:
        check_engine(engine)
        if tile is not None and tile < 0:
            raise ArgumentError("the tile size cannot be negative")
        inputs = inputs or {}
        named: dict[str, PictureSource] = {
            key: item for key, item in inputs.items() if isinstance(item, str | os.PathLike | Image.Image)
        }
        arrays = checked_arrays(model, model.inputs, {k: np.asarray(v) for k, v in inputs.items() if k not in named})
        given = {find_input(model.inputs, key): source for key, source in named.items()}
        first = {} if name is None else {(index := find_input(model.inputs, name)): picture_input(model, index)}
        left = open_picture_inputs(model, [*inputs, *filter(None, [name])], len(pictures) + (name is None))
        given.update(zip(list(left)[name is None :], pictures))
        ports = {**first, **left, **{index: picture_input(model, index) for index in given}}
        types = {index: model.graph.inputs[index].type.with_shape(array.shape) for index, array in arrays.items()}
        self._model, self._options = model, options
        self._sized = sized = SizedModel(model, ports, types, smallest_first=name is None and not given)
        self._preprocessing = self._resolved(options)
        self._plan = functools.lru_cache(2)(lambda size: rendering.plan(sized, size, engine, tile))
        self._tensors = {model.inputs[index].name: array for index, array in arrays.items()}
        self._overlays: dict[int, Array] = {}
        self.notices = [describe_input(sized.subject, self._preprocessing, options)]
        self._feed_others({index: read_picture(source).pixels for index, source in given.items()})
        self.notices.append(describe_output(sized.output, self._preprocessing, options))

    def _resolved(self, options: PictureOptions) -> Preprocessing:
        result = self._sized.subject.preprocessing(options)
        if options.preset is None and options.output_range is None:
            return replace(result, output_range=self._sized.output.natural_range())
        return result

    def _feed_others(self, given: Mapping[int, Array]) -> None:
        subject, *_ = self._sized.feeds
        for index, (port, value) in enumerate(zip(self._model.inputs, self._model.graph.inputs)):
            feed = self._sized.feeds.get(index)
            if index == subject or port.name in self._tensors:
                continue
            if feed is not None and index in given and feed.is_aligned:
                self._overlays[index] = given[index]
                self.notices.append(f'the input "{port.name}" takes its picture at {feed.ratios[0]} times the size')
            elif feed is not None and index in given:
                unit = bicubic(to_unit(given[index]), self._sized.size_of(index))
                self._tensors[port.name] = feed.port.encode(unit, feed.port.preprocessing(self._options))
            elif feed is not None and feed.is_aligned and min(feed.ratios) > 1:
                self.notices.append(describe_enlargement(feed.port))
            else:
                hint = f"give it with -i {port.name}=FILE"
                raise ArgumentError(f'no value is given for the input "{port.name}" ({value.type})', hint)

    def run(
        self,
        source: PictureSource,
        output: Path | None = None,
        side_by_side: Path | None = None,
        reference: PictureSource | None = None,
        repeat: int | None = None,
        progress: rendering.Progress | None = None,
    ) -> PictureResult:
        spared = [Path(each) for each in (source, reference) if isinstance(each, str | os.PathLike)] + self._model.files
        for path in filter(None, (output, side_by_side)):
            check_picture_path(path, spared)
        picture = read_picture(source)
        size = self._result_size(picture.size)
        truth = None if reference is None else _read_reference(reference, size)
        plan = self._plan(picture.size)
        pixels = self._render(picture.pixels, self._preprocessing, progress)
        result = PictureResult(
            replace(picture, pixels=pixels).image(),
            plan.count,
            _tiling_notices(plan),
            self._tiling_warnings(plan) + self._range_warnings(pixels, picture.pixels),
            latency=latency(lambda: self._render(picture.pixels, self._preprocessing), repeat) if repeat else None,
        )
        if truth is not None:
            baseline = quality(resampled(picture.pixels, size), truth)
            result = replace(result, quality=quality(pixels, truth), baseline=baseline)
        if side_by_side is not None:
            before = replace(picture, pixels=resampled(picture.pixels, size)).image()
            result.notices.extend(write_picture(_beside(before, result.image), side_by_side))
        if output is not None:
            result.notices.extend(write_picture(result.image, output))
        return result

    def _result_size(self, size: Size) -> Size:
        height, width = (side.result_length(length) for side, length in zip(self._sized.sides, size))
        if height * width > MAX_RESULT_PIXELS:
            limit = MAX_RESULT_PIXELS // 10**6
            raise ArgumentError(f"the result would be {width}x{height}: the limit is {limit} megapixels")
        return height, width

    def _render(self, pixels: Array, preprocessing: Preprocessing, progress: rendering.Progress | None = None) -> Array:
        plan = self._plan(pixels.shape[:2])
        return rendering.render(self._sized, plan, pixels, self._overlays, self._tensors, preprocessing, progress)

    def _tiling_warnings(self, plan: rendering.Plan) -> list[str]:
        if plan.count > 1 and self._sized.is_global:
            remedy = "" if plan.is_fixed else "; --tile 0 runs the picture whole, if memory allows"
            return [f"the model uses statistics of the whole picture, so its tiles may show seams{remedy}"]
        return [] if plan.is_exact else ["the model sees further than its tiles can overlap, so they may show seams"]

    def _range_warnings(self, result: Array, pixels: Array) -> list[str]:
        problem = symptom(result, pixels)
        if problem is None:
            return []
        preset = self._likeliest_preset(pixels)
        advice = f"try --preset {preset}" if preset else "check --range, --mean, --std and --output-range"
        return [f"the result is {problem}: {advice}"]

    def _likeliest_preset(self, pixels: Array) -> str | None:
        """The preset whose result on a thumbnail is most like the thumbnail."""
        thumbnail, distances = resampled(pixels, (_THUMBNAIL, _THUMBNAIL)), {}
        has_one_channel = self._sized.subject.channels == 1
        for name, preset in PRESETS.items():
            if name == ("unit" if has_one_channel else "luma") or (has_one_channel and len(preset.mean) > 1):
                continue
            result = self._render(thumbnail, preset)
            if symptom(result, thumbnail) is None:
                a, b = (with_channels(to_unit(x), 1) for x in (resampled(result, (_THUMBNAIL, _THUMBNAIL)), thumbnail))
                distances[name] = float(np.abs(a - b).mean())
        best = min(distances, key=distances.__getitem__, default=None)
        return None if best == self._options.preset else best


def _read_reference(source: PictureSource, size: Size) -> Array:
    reference: Picture = read_picture(source)
    if reference.size != size:
        sizes = f"{reference.size[1]}x{reference.size[0]}, but the result is {size[1]}x{size[0]}"
        raise ArgumentError(f"the reference is {sizes}")
    return reference.pixels


def _tiling_notices(plan: rendering.Plan) -> list[str]:
    tile = f"{plan.tile[1]}x{plan.tile[0]}"
    if plan.is_fixed:
        return [f"the graph takes no other size than {tile}, so it ran in {plan.count} tile{'s' * (plan.count > 1)}"]
    return [f"ran in {plan.count} overlapping tiles of {tile}"] if plan.count > 1 else []


def _beside(left: Image.Image, right: Image.Image) -> Image.Image:
    both = Image.new(max(left.mode, right.mode, key=len), (left.width + right.width, right.height))
    both.paste(left, (0, 0))
    both.paste(right, (left.width, 0))
    both.info.update(right.info)
    return both
