"""A model from picture to picture with all its inputs, ready for pictures of any size."""

from __future__ import annotations

import functools

from nnferry.images import rendering
from nnferry.images.bands import BandRunner
from nnferry.images.colours import bicubic, to_unit
from nnferry.images.feeding import Feeding
from nnferry.images.preprocessing import Preprocessing
from nnferry.images.tiling import Size
from nnferry.images.trial import PictureTrial
from nnferry.images.whole import describe_enlargement
from nnferry.ir import Array
from nnferry.options import Progress

# The side of the picture for a trial, before or after the model, whichever is larger; and the least that it gets.
_TRIAL_SIDE, _MIN_TRIAL_SIDE = 128, 48


class Renderer:
    def __init__(self, fed: Feeding, engine: str, tile: int | None = None) -> None:
        self.sized = sized = fed.sized
        self.subject = sized.subject
        self._plan = functools.lru_cache(2)(lambda size: rendering.plan(sized, size, engine, tile))
        self.notices: list[str] = []
        self._engine, self._arrays = engine, fed.tensors
        self._overlays: dict[int, Array] = {}
        self._whole: dict[int, Array] = {}  # pictures that do not lie over the output, such as a style
        for index in range(len(fed.model.inputs)):
            feed = sized.feeds.get(index)
            if index in fed.arrays or (feed is not None and feed.port is sized.subject):
                continue
            if feed is not None and index in fed.pictures and feed.is_aligned:
                self._overlays[index] = fed.pictures[index]
                self.notices.append(
                    f'the input "{feed.port.name}" takes its picture at {feed.ratios[0]} times the size'
                )
            elif feed is not None and index in fed.pictures:
                self._whole[index] = bicubic(to_unit(fed.pictures[index]), sized.size_of(index))
            elif feed is not None and feed.is_aligned and min(feed.ratios) > 1:
                self.notices.append(describe_enlargement(feed.port))
            else:
                raise fed.missing(index)

    def result_size(self, size: Size) -> Size:
        height, width = (side.result_length(length) for side, length in zip(self.sized.sides, size))
        return height, width

    def render(self, pixels: Array, preprocessing: Preprocessing, progress: Progress | None = None) -> Array:
        plan, tensors = self._plan(pixels.shape[:2]), self._tensors(preprocessing)
        return rendering.render(self.sized, plan, pixels, self._overlays, tensors, preprocessing, progress)

    def report(self, size: Size) -> rendering.Report:
        plan, warnings = self._plan(size), []
        tile, count = f"{plan.tile[1]}x{plan.tile[0]}", plan.count
        if isinstance(plan.runner, BandRunner):
            stages = plan.runner.stages.stages
            notice = f"ran in {len(stages)} stages of overlapping bands, with statistics of the whole picture"
            return rendering.Report(max(len(stage.starts) for stage in stages), plan.runner.engine, [notice], [])
        notices = [f"ran in {count} overlapping tiles of {tile}"] if count > 1 else []
        if plan.is_fixed:
            notices = [f"the graph takes no other size than {tile}, so it ran in {count} tile{'s' * (count > 1)}"]
        if count > 1 and self.sized.is_global:
            remedy = "" if plan.is_fixed else "; --tile 0 runs the picture whole, if memory allows"
            warnings.append(f"the model sees the whole picture at once, so its tiles may show seams{remedy}")
        elif not plan.is_exact:
            warnings.append("the model sees further than its tiles can overlap, so they may show seams")
        return rendering.Report(count, plan.runner.engine, notices, warnings)

    def _tensors(self, preprocessing: Preprocessing) -> dict[str, Array]:
        tensors = dict(self._arrays)
        for index, unit in self._whole.items():
            port = self.sized.feeds[index].port
            tensors[port.name] = port.encode(unit, port.beside(self.sized.subject, preprocessing))
        return tensors

    def trial(self) -> PictureTrial:
        """On one tile, which is as small as the graph allows."""
        height, width = (max(int(_TRIAL_SIDE / side.scale), _MIN_TRIAL_SIDE) for side in self.sized.sides)
        size = min(height, 4 * _TRIAL_SIDE), min(width, 4 * _TRIAL_SIDE)
        plan = rendering.plan(self.sized, size, self._engine, 0)
        if plan.is_fixed:
            height, width = (max(length - 2 * side.margin, 1) for side, length in zip(plan.sides, plan.tile))
            size = height, width
            plan = rendering.plan(self.sized, size, self._engine, 0)
        (rows, *_), (columns, *_) = plan.spans

        def run(pixels: Array, preprocessing: Preprocessing) -> Array:
            feeder = rendering.Feeder(self.sized, plan, pixels, self._overlays, self._tensors(preprocessing))
            return next(rendering.outputs(self.sized, plan, feeder, preprocessing))[1]

        def decode(tensor: Array, preprocessing: Preprocessing) -> Array:
            return self.sized.output.decode(tensor, preprocessing)[rows.source, columns.source]

        return PictureTrial(run, decode, size, (rows.target.stop, columns.target.stop), self.sized.output)
