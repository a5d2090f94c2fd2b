"""Pooling in regions whose samples do not lie on an upright grid."""

from __future__ import annotations

import numpy as np

from nnferry.importers.openvino.site import Site, half_away_from_zero, modern
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import fixed
from nnferry.passes.lowering.interpolation import inside
from nnferry.passes.lowering.sampling import Tap, weighted_pixels

_MAX_SAMPLES = 2**22  # of one region


def _taps(b: Builder, position: Value, size: int | Value, counts: Value) -> list[Tap]:
    """The two pixels around a position that is held within the picture, with weights that sum to `counts`."""
    position = inside(b, position, size)
    below = b.emit(ops.Floor(), position)
    share, index = b.mul(b.sub(position, below), counts), b.cast(below, DType.INT32)
    return [(inside(b, index, size), b.sub(counts, share)), (inside(b, b.add(index, 1), size), share)]


def _is_between(b: Builder, x: Value, low: float, high: Value | float) -> Value:
    return b.cast(b.emit(ops.Equal(), x, b.minimum(b.maximum(x, low), high)), x.dtype)


@modern("ROIAlignRotated")
def rotated_roi_align(at: Site, x: Value, rois: Value, images: Value) -> Value:
    """The samples have the axes region, row of bins, column of bins, and two for the samples in a bin."""
    b, bins, samples = at.b, (at.integer("pooled_h"), at.integer("pooled_w")), at.integer("sampling_ratio")
    require(min(bins) > 0 and samples >= 0, "it needs bins, and a sampling ratio that is not negative")
    check_rank(x.type, 4, "the input")
    check_rank(rois.type, 2, "the region tensor")
    *lengths, angle = b.split(b.reshape(rois, [-1, 1, 1, 1, 5]), 4, [1] * 5)
    across, down, width, height = (b.mul(length, at.real("spatial_scale")) for length in lengths)
    places, shares = [], []
    for axis, (side, count) in enumerate(zip((height, width), bins), 1):
        pitch = b.div(side, count)
        taken = b.constant(samples, x.dtype) if samples else b.emit(ops.Ceil(), pitch)
        # Every region gets as many samples as the largest one, and the spare ones have no weight.
        most = samples or b.cast(
            b.reduce(ops.Reduction.MAX, b.pad(b.reshape(taken, [-1]), [0], [1], fill=1), [0], keep=False), DType.INT64
        )
        sample, divisor = b.positions(most, axis + 2, 5, x.dtype), b.maximum(taken, 1)
        steps = b.add(b.sub(b.positions(count, axis, 5, x.dtype), count / 2), b.div(b.add(sample, 0.5), divisor))
        places.append(b.mul(steps, pitch))
        shares.append(b.div(b.cast(b.emit(ops.Less(), sample, taken), x.dtype), divisor))
    angle = b.emit(ops.Neg(), angle) if at.flag("clockwise_mode") else angle
    cos, sin = b.emit(ops.Cos(), angle), b.emit(ops.Sin(), angle)
    rows = b.add(b.sub(b.mul(places[0], cos), b.mul(places[1], sin)), b.sub(down, 0.5))
    columns = b.add(b.add(b.mul(places[0], sin), b.mul(places[1], cos)), b.sub(across, 0.5))
    taps = [
        _taps(b, position, size, b.mul(share, _is_between(b, position, -1, b.scalar(size, x.dtype))))
        for position, size, share in zip((rows, columns), b.sizes(x)[2:], shares)
    ]
    terms = weighted_pixels(b, b.transpose(x, [0, 2, 3, 1]), b.along(b.cast(images, DType.INT32), 0, 5), taps)
    return b.transpose(b.reduce(ops.Reduction.SUM, b.sum(terms), [3, 4], keep=False), [0, 3, 1, 2])


@modern("DeformablePSROIPooling")
def deformable_pooling(at: Site, x: Value, rois: Value, offsets: Value | None = None) -> Value:
    """Each bin has channels of its own, and each class moves it by an offset of its own.

    The samples have the axes region, class, bin, and two for the samples in a bin.
    """
    b, side, depth, parts = at.b, at.integer("group_size", 1), at.integer("output_dim"), at.integer("part_size", 1)
    samples, scale = (at.integer("spatial_bins_y", 1), at.integer("spatial_bins_x", 1)), at.real("spatial_scale")
    require(min(side, depth, parts, *samples) > 0, "the numbers of bins and channels must be positive")
    require(side**2 * samples[0] * samples[1] <= _MAX_SAMPLES, "a region has too many samples")
    check_rank(rois.type, 2, "the region tensor")
    check_rank(x.type, 4, "the input")
    (batch, _, *sizes), cells = b.sizes(x), np.mgrid[:side, :side].reshape(2, -1)
    classes, shifts = 1, [b.constant(0, x.dtype)] * 2
    if offsets is not None:
        check_rank(offsets.type, 4, "the offset tensor")
        classes = fixed(offsets.shape[1:2])[0] // 2
        require(classes > 0 and depth % classes == 0, f"{depth} channels do not divide into {classes} classes")
        rows, columns = cells * parts // side
        by_bin = b.gather(b.reshape(offsets, [-1, classes, 2, parts**2]), rows * parts + columns, 3)
        shifts = [b.unsqueeze(b.mul(b.gather(by_bin, n, 2), at.real("trans_std", 1)), [3, 4]) for n in (1, 0)]
    images, left, upper, right, lower = b.split(b.reshape(rois, [-1, 1, 1, 1, 5]), 4, [1] * 5)
    taps = []
    for axis, (first, last) in enumerate(((upper, lower), (left, right))):
        start = b.mul(half_away_from_zero(b, first), scale)
        length = b.maximum(b.sub(b.mul(b.add(half_away_from_zero(b, last), 1), scale), start), 0.1)
        within = np.expand_dims(np.arange(samples[axis]) / samples[axis], 1 - axis)
        steps = b.constant((cells[axis].reshape(-1, 1, 1) + within) / side, x.dtype)
        position = b.add(b.sub(start, 0.5), b.mul(b.add(steps, shifts[axis]), length))
        counts = _is_between(b, position, -0.5, b.sub(b.scalar(sizes[axis], x.dtype), 0.5))
        share = b.div(counts, b.maximum(b.reduce(ops.Reduction.SUM, counts, [3 + axis]), 1))
        taps.append(_taps(b, position, sizes[axis], b.where(b.emit(ops.LessEqual(), images, -1), 0, share)))
    # Each image, class and bin becomes a picture, whose channels are those of the class.
    planes = b.reshaped(x, [b.product([batch, classes]), depth // classes, side**2, b.product(sizes)])
    planes = b.reshaped(
        b.transpose(planes, [0, 2, 3, 1]), [b.product([batch, classes, side**2]), *sizes, depth // classes]
    )
    own = b.constant(np.arange(classes * side**2).reshape(classes, -1, 1, 1), DType.INT32)
    owners = b.add(b.mul(b.cast(b.maximum(images, 0), DType.INT32), classes * side**2), own)
    means = b.reduce(ops.Reduction.SUM, b.sum(weighted_pixels(b, planes, owners, taps)), [3, 4], keep=False)
    return b.reshape(b.transpose(means, [0, 1, 3, 2]), [-1, depth, side, side])
