"""The layers of two-stage detectors: proposing regions, and pooling features in them."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.site import Site, float32, half_away_from_zero, legacy, modern
from nnferry.importers.validation import static_sizes
from nnferry.ir import Array, Builder, DType, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.passes.lowering.detection import moved_priors, pick_in_rows, suppress_sorted, top
from nnferry.support.records import frozen

_MAX_ANCHORS = 2**22
_MAX_BINS = 1024


def _anchors(at: Site, height: int, width: int, *, is_tensorflow: bool) -> Array:
    """The corners of the boxes of every cell."""
    base, ratios, scales = at.integer("base_size"), at.reals("ratio"), at.reals("scale")
    require(ratios and scales and min(ratios) > 0, "it needs positive ratios and scales")
    if height * width * len(ratios) * len(scales) > _MAX_ANCHORS:
        raise UnsupportedError(f"more than {_MAX_ANCHORS} anchors")
    margin, shapes = int(not is_tensorflow), []
    for ratio in ratios:
        side = math.sqrt(base * base / ratio)
        side = side if is_tensorflow else math.floor(side + 0.5)
        shapes.append((side, side * ratio if is_tensorflow else math.floor(side * ratio + 0.5)))
    halves = (np.reshape(shapes, (-1, 1, 2)) * np.reshape(scales, (-1, 1)) - margin).reshape(-1, 2) / 2
    rows, columns = np.mgrid[:height, :width] * at.integer("feat_stride")
    centres = np.stack([rows, columns] if is_tensorflow else [columns, rows], -1).reshape(-1, 1, 2)
    centres = centres + (0 if is_tensorflow else (base - 1) / 2)
    return np.concatenate([centres - halves, centres + halves], -1).reshape(-1, 4)


@modern("Proposal")
@legacy("Proposal")
def proposal(at: Site, scores: Value, offsets: Value, picture: Value) -> list[Value]:
    """Caffe counts both edge pixels of a box, and TensorFlow has rows before columns."""
    b, is_tensorflow = at.b, at.word("framework", "caffe") == "tensorflow"
    batch, channels, height, width = static_sizes(scores, 4, "the tensor of scores")
    margin, info = int(not is_tensorflow), b.reshape(picture, [-1])
    sides = b.gather(info, [0, 1, 0, 1] if is_tensorflow else [1, 0, 1, 0])
    zoom = b.gather(info, [3 if picture.shape[-1] == 4 else 2, 2])

    def by_anchor(x: Value) -> Value:
        return b.reshape(b.transpose(x, [0, 2, 3, 1]), [batch, height * width * (channels // 2), -1])

    def within(boxes: Value, limits: Value) -> Value:
        return b.maximum(b.minimum(boxes, limits), 0)

    edges = b.constant([0, 0, margin, margin], scores.dtype)
    anchors = b.constant(_anchors(at, height, width, is_tensorflow=is_tensorflow), scores.dtype)
    divisors = np.repeat([at.real("box_coordinate_scale", 1), at.real("box_size_scale", 1)], 2)
    offsets = b.div(by_anchor(offsets), b.constant(divisors, scores.dtype))
    boxes = moved_priors(b, offsets, within(anchors, sides) if is_tensorflow else b.add(anchors, edges), centered=True)
    if at.flag("clip_before_nms", True):
        boxes = within(boxes, b.sub(sides, margin))
    low, high = b.split(b.add(boxes, edges), 2, [2, 2])
    is_large = b.cast(b.emit(ops.GreaterEqual(), b.sub(high, low), b.mul(zoom, at.integer("min_size"))), scores.dtype)
    scores = b.mul(
        by_anchor(b.slice(scores, [1], [channels // 2], [channels])), b.reduce(ops.Reduction.MIN, is_large, [2])
    )

    count, limit = min(at.integer("pre_nms_topn"), boxes.type.static_shape[1]), at.integer("post_nms_topn")
    scores, best = top(b, b.squeeze(scores, [2]), count)
    boxes = pick_in_rows(b, boxes, best)
    settings = b.constant(limit, DType.INT64), b.constant(float32(at.real("nms_thresh")), scores.dtype)
    kept, valid = suppress_sorted(b, b.add(boxes, edges), b.full([batch, count], 1, DType.BOOL), *settings)
    boxes = pick_in_rows(b, boxes, kept)
    boxes = within(boxes, sides) if at.flag("clip_after_nms") else boxes
    boxes = b.div(boxes, sides) if at.flag("normalize") else boxes
    # The first spare row has the image -1.
    used = b.cast(valid, scores.dtype)
    ends = b.sub(used, b.slice(b.pad(used, [0, 1], [0, 0], fill=1), [1], [0], [limit]))
    images = b.add(b.mul(b.reshape(b.cast(b.arange(batch), scores.dtype), [-1, 1]), used), ends)
    rows = b.concat([b.unsqueeze(images, [2]), b.mul(boxes, b.unsqueeze(used, [2]))], 2)
    return [b.reshape(rows, [-1, 5]), b.reshape(b.mul(pick_in_rows(b, scores, kept), used), [-1])]


@frozen
class _Regions:
    """Each part is a column, [regions, 1]. The pairs are for rows and for columns."""

    images: Value
    is_listed: Value  # 1 before the first region whose image is -1, and 0 from there on
    starts: tuple[Value, Value]
    ends: tuple[Value, Value]

    @staticmethod
    def of(b: Builder, rois: Value) -> _Regions:
        check_rank(rois.type, 2, "the region tensor")
        images, left, upper, right, lower = b.split(rois, 1, [1] * 5)
        ended = b.emit(ops.Accumulate(0), b.cast(b.emit(ops.Equal(), images, -1), rois.dtype))
        return _Regions(
            b.maximum(images, 0), b.cast(b.emit(ops.Equal(), ended, 0), rois.dtype), (upper, left), (lower, right)
        )

    def finished(self, b: Builder, pooled: Value) -> Value:
        """From [regions, rows, columns, channels]."""
        return b.mul(b.transpose(pooled, [0, 3, 1, 2]), b.along(self.is_listed, 0, 4))


def _steps(b: Builder, count: int, like: Value) -> Value:
    require(0 < count <= _MAX_BINS, f"there are {count} bins along an axis")
    return b.constant(np.arange(count), like.dtype)


def _crossed(b: Builder, op: ops.Binary, rows: Value, columns: Value) -> Value:
    """[regions, rows] with [regions, columns], as [regions, rows, columns]."""
    return b.emit(op, b.unsqueeze(rows, [2]), b.unsqueeze(columns, [1]))


def _pixels(b: Builder, x: Value, images: Value, rows: Value, columns: Value) -> Value:
    """x is [images, height, width, channels], and the positions are whole floats."""
    _, height, width, channels = static_sizes(x, 4, "the input")
    rows = b.add(b.mul(b.cast(images, DType.INT32), height), b.cast(rows, DType.INT32))
    places = _crossed(b, ops.Add(), b.mul(rows, width), b.cast(columns, DType.INT32))
    return b.gather(b.reshape(x, [-1, channels]), places)


def _sampled(b: Builder, x: Value, images: Value, spans: list[tuple[Value, Value]], counts: list[int]) -> Value:
    """Bilinear samples, evenly spread over spans in 0..1, and zero outside the picture."""
    taps = []
    for (start, end), count, size in zip(spans, counts, x.type.static_shape[1:3]):
        parts = b.div(_steps(b, count, x), count - 1) if count > 1 else b.constant([0.5], x.dtype)
        place = b.mul(
            b.where(b.emit(ops.Equal(), parts, 1), end, b.add(start, b.mul(parts, b.sub(end, start)))), size - 1
        )
        held = b.emit(ops.Clip(0, size - 1), place)
        inside, below = b.cast(b.emit(ops.Equal(), held, place), x.dtype), b.emit(ops.Floor(), held)
        above = b.mul(b.sub(held, below), inside)
        taps.append([(below, b.sub(inside, above)), (b.emit(ops.Ceil(), held), above)])
    return b.sum(
        b.mul(_pixels(b, x, images, row, column), b.unsqueeze(_crossed(b, ops.Mul(), down, across), [3]))
        for row, down in taps[0]
        for column, across in taps[1]
    )


def _bins(b: Builder, start: Value, length: Value, count: int, shift: Value | float, size: int) -> list[Value]:
    """The first pixel of each bin and the one after its last."""
    pitch, steps = b.div(length, count), _steps(b, count, start)
    edges = ((ops.Floor(), steps), (ops.Ceil(), b.add(steps, 1)))
    return [b.emit(ops.Clip(0, size), b.add(b.emit(op, b.add(start, b.mul(n, pitch))), shift)) for op, n in edges]


def _running_maxima(b: Builder, x: Value, axis: int) -> tuple[Value, list[int]]:
    """Along the axis, one after another: the maxima of the 1, 2, 4 ... pixels from each on."""
    size, levels = x.type.static_shape[axis], [x]
    reaches = [2**level for level in range(size.bit_length())]
    for reach in reaches[:-1]:
        levels.append(b.maximum(levels[-1], b.gather(levels[-1], np.minimum(np.arange(size) + reach, size - 1), axis)))
    return b.concat(levels, axis), reaches


@modern("ROIPooling")
@legacy("ROIPooling")
def roi_pooling(at: Site, x: Value, rois: Value) -> Value:
    """Any span of pixels is two runs of a power of two, so a bin's maximum takes four look-ups."""
    b, regions, x = at.b, _Regions.of(at.b, rois), at.b.transpose(x, [0, 2, 3, 1])
    counts = at.integers("output_size") if not at.has("pooled_h") else [at.integer("pooled_h"), at.integer("pooled_w")]
    if at.choice("method", {True: "bilinear", False: "max"}, "max"):
        return regions.finished(b, _sampled(b, x, regions.images, list(zip(regions.starts, regions.ends)), counts))
    sizes, places, filled = x.type.static_shape[1:3], [], []
    require(max(sizes) <= 2**16, f"the feature map {x.type} is too large")
    for axis, (size, count, *span) in enumerate(zip(sizes, counts, regions.starts, regions.ends), 1):
        start, end = (half_away_from_zero(b, b.mul(edge, at.real("spatial_scale"))) for edge in span)
        first, after = _bins(b, b.constant(0, x.dtype), b.maximum(b.add(b.sub(end, start), 1), 1), count, start, size)
        x, reaches = _running_maxima(b, x, axis)
        length = b.sub(after, first)
        fits = b.cast(b.emit(ops.GreaterEqual(), b.unsqueeze(length, [2]), b.constant(reaches, x.dtype)), x.dtype)
        level = b.maximum(b.sub(b.reduce(ops.Reduction.SUM, fits, [2], keep=False), 1), 0)
        reach = b.gather(b.constant(reaches, x.dtype), b.cast(level, DType.INT32))
        runs = first, b.sub(after, reach)
        places.append([b.add(b.emit(ops.Clip(0, size - 1), run), b.mul(level, size)) for run in runs])
        filled.append(b.cast(b.emit(ops.Greater(), length, 0), x.dtype))
    corners = [_pixels(b, x, regions.images, row, column) for row in places[0] for column in places[1]]
    best = b.maximum(b.maximum(*corners[:2]), b.maximum(*corners[2:]))
    return regions.finished(b, b.mul(best, b.unsqueeze(_crossed(b, ops.Mul(), *filled), [3])))


@modern("PSROIPooling")
@legacy("PSROIPooling")
def position_sensitive_pooling(at: Site, x: Value, rois: Value) -> Value:
    """Each bin has channels of its own, and its mean is a product with a mask."""
    b, regions = at.b, _Regions.of(at.b, rois)
    count, depth, scale = at.integer("group_size", 1), at.integer("output_dim"), at.real("spatial_scale")
    if at.choice("mode", {True: "bilinear", False: "average"}, "average"):
        return regions.finished(b, _mean_of_samples(at, b.transpose(x, [0, 2, 3, 1]), regions, count, scale))
    batch, _, *sizes = static_sizes(x, 4, "the input")
    masks = []
    for size, first, last in zip(sizes, regions.starts, regions.ends):
        start, end = b.mul(half_away_from_zero(b, first), scale), b.mul(b.add(half_away_from_zero(b, last), 1), scale)
        bounds = _bins(b, start, b.maximum(b.sub(end, start), 0.1), count, 0, size)
        low, high = (b.unsqueeze(b.transpose(bound, [1, 0]), [2]) for bound in bounds)
        pixels = b.cast(b.arange(size), x.dtype)
        inside = b.emit(ops.And(), b.emit(ops.GreaterEqual(), pixels, low), b.emit(ops.Less(), pixels, high))
        masks.append(b.div(b.cast(inside, x.dtype), b.maximum(b.sub(high, low), 1)))
    owners = b.cast(b.emit(ops.Equal(), regions.images, b.cast(b.arange(batch), x.dtype)), x.dtype)
    rows = b.mul(b.unsqueeze(masks[0], [2]), b.unsqueeze(owners, [2]))
    mask = b.mul(b.reshape(rows, [count, 1, -1, batch * sizes[0], 1]), b.reshape(masks[1], [1, count, -1, 1, sizes[1]]))
    area = batch * math.prod(sizes)
    features = b.reshape(b.transpose(b.reshape(x, [batch, depth, count**2, -1]), [2, 0, 3, 1]), [count**2, area, depth])
    means = b.emit(ops.MatMul(), b.reshape(mask, [count**2, -1, area]), features)
    return regions.finished(b, b.reshape(b.transpose(means, [1, 0, 2]), [-1, count, count, depth]))


def _mean_of_samples(at: Site, x: Value, regions: _Regions, count: int, scale: float) -> Value:
    b, grid = at.b, (at.integer("spatial_bins_y", 1), at.integer("spatial_bins_x", 1))
    require(min(grid) > 0 and math.prod(grid) <= _MAX_BINS, f"there are {grid[0]} by {grid[1]} bins")
    total = b.constant(0, x.dtype)
    for cell, features in zip(np.ndindex(grid), b.split(x, 3, [at.integer("output_dim")] * math.prod(grid))):
        spans = []
        for index, bins, start, end in zip(cell, grid, regions.starts, regions.ends):
            origin, pitch = b.mul(start, scale), b.mul(b.sub(end, start), scale / bins)
            spans.append((b.add(origin, b.mul(pitch, index)), b.add(origin, b.mul(pitch, index + 1))))
        total = b.add(total, _sampled(b, features, regions.images, spans, [count, count]))
    return b.div(total, math.prod(grid))
