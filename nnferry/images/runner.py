"""A model that is prepared once, and then turns pictures into pictures."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from numpy.typing import ArrayLike
from PIL import Image

from nnferry.engines.registry import check_engine
from nnferry.engines.runner import latency
from nnferry.errors import ArgumentError
from nnferry.images import rendering
from nnferry.images.colours import resampled
from nnferry.images.detection import choose
from nnferry.images.feeding import feeding
from nnferry.images.files import Picture, PictureSource, check_picture_path, read_picture, write_picture
from nnferry.images.preprocessing import PictureOptions
from nnferry.images.quality import Quality, quality, symptom
from nnferry.images.renderer import Renderer
from nnferry.images.tiling import Size
from nnferry.images.whole import describe_input, describe_output
from nnferry.ir import Array, Model

MAX_RESULT_PIXELS = 400_000_000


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
        self._model, fed = model, feeding(model, name, inputs, pictures)
        self._renderer = renderer = Renderer(fed, engine, tile)
        self._sized = sized = renderer.sized
        found = choose(model, sized.subject, sized.output, options, renderer.trial, list(fed.ports.values()))
        self._preprocessing, self.warnings = found.preprocessing, found.warnings
        self.notices = [
            describe_input(sized.subject, found.preprocessing, found.is_stated),
            *renderer.notices,
            describe_output(sized.output, found.preprocessing),
            *found.notices,
        ]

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
        plan = self._renderer.plan(picture.size)
        pixels = self._renderer.render(picture.pixels, self._preprocessing, progress)
        result = PictureResult(
            replace(picture, pixels=pixels).image(),
            plan.count,
            _tiling_notices(plan),
            self._tiling_warnings(plan) + self._range_warnings(pixels, picture.pixels),
            latency=latency(lambda: self._renderer.render(picture.pixels, self._preprocessing), repeat)
            if repeat
            else None,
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
        height, width = self._renderer.result_size(size)
        if height * width > MAX_RESULT_PIXELS:
            limit = MAX_RESULT_PIXELS // 10**6
            raise ArgumentError(f"the result would be {width}x{height}: the limit is {limit} megapixels")
        return height, width

    def _tiling_warnings(self, plan: rendering.Plan) -> list[str]:
        if plan.count > 1 and self._sized.is_global:
            remedy = "" if plan.is_fixed else "; --tile 0 runs the picture whole, if memory allows"
            return [f"the model uses statistics of the whole picture, so its tiles may show seams{remedy}"]
        return [] if plan.is_exact else ["the model sees further than its tiles can overlap, so they may show seams"]

    def _range_warnings(self, result: Array, pixels: Array) -> list[str]:
        problem = symptom(result, pixels)
        if problem is None:
            return []
        found = choose(self._model, self._sized.subject, self._sized.output, PictureOptions(), self._renderer.trial)
        flags = [each.flags(self._sized.subject.channels) for each in (found.preprocessing, self._preprocessing)]
        advice = f"try {flags[0]}" if flags[0] != flags[1] else "check --range, --mean, --std and --output-range"
        return [f"the result is {problem}: {advice}"]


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
