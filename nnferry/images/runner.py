"""A model that is prepared once, and then turns pictures into pictures."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import field, replace
from pathlib import Path

from numpy.typing import ArrayLike
from PIL import Image

from nnferry.engines.choice import describe_engine
from nnferry.engines.registry import AUTO, check_engine
from nnferry.engines.runner import latency
from nnferry.errors import ArgumentError
from nnferry.images.colours import resampled
from nnferry.images.detection import Finding, choose, choose_for_network
from nnferry.images.feeding import feeding
from nnferry.images.files import Picture, PictureSource, holds_frames, read_frames, read_picture
from nnferry.images.masks import MaskRenderer, find_mask
from nnferry.images.preprocessing import PRESETS, PictureOptions, Range
from nnferry.images.quality import Quality, quality, symptom
from nnferry.images.renderer import Renderer
from nnferry.images.tiling import Size
from nnferry.images.whole import describe_input, describe_output
from nnferry.images.writing import check_picture_path, write_picture
from nnferry.ir import Array, Model
from nnferry.options import Progress
from nnferry.support.records import frozen

MAX_RESULT_PIXELS = 400_000_000


@frozen
class PictureResult:
    image: Image.Image
    tiles: int
    notices: list[str] = field(default_factory=list)  # what was assumed and done
    warnings: list[str] = field(default_factory=list)
    quality: Quality | None = None  # against the reference
    baseline: Quality | None = None  # that of the picture itself, resampled by bicubic
    latency: float | None = None  # in seconds, from pixels to pixels
    frames: list[Image.Image] = field(default_factory=list)  # `image`, and for an animation those after it
    engine: str = "numpy"  # the one that ran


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
        overlay: bool = False,
    ) -> None:
        check_engine(engine)
        if tile is not None and tile < 0:
            raise ArgumentError("the tile size cannot be negative")
        self._is_auto, fed = engine == AUTO, feeding(model, name, inputs, pictures)
        self._spared = [*model.files, *_files_among([*(inputs or {}).values(), *pictures])]
        self._renderer: Renderer | MaskRenderer
        if mask := find_mask(fed, is_asked=overlay):
            found = choose_for_network(fed, options, is_mask=True)
            self._renderer = MaskRenderer(fed, mask, engine, _own_output_range(found), overlay)
            told = ["--tile has no effect on a mask"] if tile else []
        elif overlay:
            raise ArgumentError(f"no output of {model.label} is a mask", "leave out --overlay")
        else:
            self._renderer = renderer = Renderer(fed, engine, tile)
            output, ports = renderer.sized.output, list(fed.ports.values())
            self._choose = functools.partial(choose, model, renderer.subject, output, renderer.trial, ports)
            found = self._choose(options)
            told = [*renderer.notices, describe_output(output, found.preprocessing)]
        self._preprocessing, self.warnings = found.preprocessing, found.warnings
        described = describe_input(self._renderer.subject, found.preprocessing, found.is_stated)
        self.notices = [described, *told, *found.notices]

    def run(
        self,
        source: PictureSource,
        output: Path | None = None,
        side_by_side: Path | None = None,
        reference: PictureSource | None = None,
        repeat: int | None = None,
        progress: Progress | None = None,
    ) -> PictureResult:
        if output and side_by_side and os.path.realpath(output) == os.path.realpath(side_by_side):
            raise ArgumentError(f"the result and the side-by-side picture would both be {output}", "choose two names")
        for each in filter(None, (output, side_by_side)):
            check_picture_path(each, [*self._spared, *_files_among([source, reference])])
        frames, beside = [], []
        with closing(read_frames(source)) as pictures:
            first = next(pictures)
            count = first.frames if output is None or holds_frames(output) else 1
            size = self._result_size(first.size, count)
            truth = None if reference is None else _read_reference(reference, size)
            for number, picture in enumerate(itertools.chain([first], itertools.islice(pictures, count - 1))):
                advance = progress and functools.partial(_advance, progress, number, count)
                pixels = self._renderer.render(picture.pixels, self._preprocessing, advance)
                if number == 0:
                    result = self._first_result(first, pixels, truth, repeat)
                frames.append(replace(picture, pixels=pixels).image() if number else result.image)
                if side_by_side is not None and (number == 0 or holds_frames(side_by_side)):
                    before = replace(picture, pixels=resampled(picture.pixels, pixels.shape[:2])).image()
                    beside.append(_beside(before, frames[-1]))
        for path, images in ((side_by_side, beside), (output, frames)):
            if path is not None:
                result.notices.extend(write_picture(images[0], path, images[1:]))
                if len(images) < first.frames:
                    remedy = "" if holds_frames(path) else "; a .gif, .webp, .png or .tif file can hold them all"
                    result.warnings.append(f"{path} has only the first of {first.frames} frames{remedy}")
        return replace(result, frames=frames)

    def _first_result(self, picture: Picture, pixels: Array, truth: Array | None, repeat: int | None) -> PictureResult:
        report = self._renderer.report(picture.size)
        again = functools.partial(self._renderer.render, picture.pixels, self._preprocessing)
        return PictureResult(
            replace(picture, pixels=pixels).image(),
            report.tiles,
            [*picture.notices, *[describe_engine(report.engine)] * self._is_auto, *report.notices],
            report.warnings + self._range_warnings(pixels, picture.pixels),
            quality=None if truth is None else quality(pixels, truth),
            baseline=None if truth is None else quality(resampled(picture.pixels, pixels.shape[:2]), truth),
            latency=latency(again, repeat) if repeat else None,
            engine=report.engine,
        )

    def _result_size(self, size: Size, frames: int) -> Size:
        height, width = self._renderer.result_size(size)
        if height * width * frames > MAX_RESULT_PIXELS:
            limit = MAX_RESULT_PIXELS // 10**6
            result = f"{frames} frames of " * (frames > 1) + f"{width}x{height}"
            raise ArgumentError(f"the result would be {result}: the limit is {limit} megapixels")
        return height, width

    def _range_warnings(self, result: Array, pixels: Array) -> list[str]:
        problem = symptom(result, pixels) if isinstance(self._renderer, Renderer) else None
        if problem is None:
            return []
        found = self._choose(PictureOptions())
        flags = [each.flags(self._renderer.subject.channels) for each in (found.preprocessing, self._preprocessing)]
        advice = f"try {flags[0]}" if flags[0] != flags[1] else "check --range, --mean, --std and --output-range"
        return [f"the result is {problem}: {advice}"]


def _files_among(given: Sequence[object]) -> list[Path]:
    return [Path(each) for each in given if isinstance(each, str | os.PathLike)]


def _own_output_range(found: Finding) -> Range | None:
    """A preset's output range is that of a picture, and says nothing of a mask."""
    bounds, preset = found.preprocessing.output_range, found.options.preset
    return None if preset and bounds == PRESETS[preset].output_range else bounds


def _advance(progress: Progress, frame: int, frames: int, stage: str, done: int, total: int) -> None:
    progress(stage, frame * total + done, frames * total)


def _read_reference(source: PictureSource, size: Size) -> Array:
    reference: Picture = read_picture(source)
    if reference.size != size:
        sizes = f"{reference.size[1]}x{reference.size[0]}, but the result is {size[1]}x{size[0]}"
        raise ArgumentError(f"the reference is {sizes}")
    return reference.pixels


def _beside(left: Image.Image, right: Image.Image) -> Image.Image:
    both = Image.new(max(left.mode, right.mode, key=len), (left.width + right.width, right.height))
    both.paste(left, (0, 0))
    both.paste(right, (left.width, 0))
    both.info.update(right.info)
    return both
