"""The layers of Mask R-CNN, as Detectron and PaddleDetection have them. A box has both of its edge pixels."""

from __future__ import annotations

import math
from functools import partial

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.layers.overlaps import kept_in_a_loop, upright_overlaps
from nnferry.importers.openvino.site import Site, float32, modern
from nnferry.importers.validation import at_least, exactly
from nnferry.ir import Builder, DType, Layout, Value, ops
from nnferry.ir.op import check_rank, require
from nnferry.passes.lowering.detection import moved_priors, pick_in_rows, suppress_sorted, top

_MAX_GROWTH = math.log(1000 / 16)
# A region of this side is pooled from this level of the pyramid, and one of twice the side from the next.
_CANONICAL_SIDE, _CANONICAL_LEVEL = 224, 2


@modern("ExperimentalDetectronPriorGridGenerator")
def prior_grid(at: Site, priors: Value, features: Value, picture: Value) -> Value:
    b, centres = at.b, []
    for x, rank in ((priors, 2), (features, 4), (picture, 4)):
        check_rank(x.type, rank, "an operand")
    for axis, size, stride, coordinates in ((2, "h", "stride_y", [0, 1, 0, 1]), (3, "w", "stride_x", [1, 0, 1, 0])):
        count = b.dim(features, axis)
        if at.integer(size, 0) not in (0, features.shape[axis]):
            raise UnsupportedError("a grid of another size than the feature map, whose other boxes are undefined")
        step = at.real(stride, 0) or b.div(b.cast(b.dim(picture, axis), priors.dtype), b.cast(count, priors.dtype))
        places = b.mul(b.add(b.positions(count, axis - 2, 4, priors.dtype), 0.5), step)
        centres.append(b.mul(places, b.constant(coordinates, priors.dtype)))
    boxes = b.add(b.add(priors, centres[1]), centres[0])
    return b.reshape(boxes, [-1, 4]) if at.flag("flatten", True) else boxes


@modern("ExperimentalDetectronTopKROIs")
def top_regions(at: Site, rois: Value, scores: Value) -> Value:
    b, room = at.b, at.integer("max_rois", 0)
    check_rank(scores.type, 1, "the score tensor")
    count = b.minimum(b.dim(scores, 0), room)
    return b.reshape(b.pad_axis(b.gather(rois, top(b, scores, count)[1]), 0, 0, b.sub(room, count)), [room, 4])


@modern("ExperimentalDetectronROIFeatureExtractor")
def pyramid_features(at: Site, rois: Value, *levels: Value) -> list[Value]:
    """Every level pools every region. For the levels that it does not belong to, a region shrinks to a point."""
    b, side, shift = at.b, at.integer("output_size"), 0.5 * at.flag("aligned")
    strides = at_least(len(at_least(1, levels, "feature maps")), at.integers("pyramid_scales"), "pyramid scales")
    require(min(strides) > 0, "the pyramid scales must be positive")
    check_rank(rois.type, 2, "the region tensor")
    low, high = b.split(rois, 1, [2, 2])
    area = b.mul(*b.split(b.sub(high, low), 1, [1, 1]))
    size = b.add(b.div(b.emit(ops.Sqrt(), b.emit(ops.Relu(), area)), _CANONICAL_SIDE), 1e-6)
    reached = [b.emit(ops.GreaterEqual(), size, 2.0 ** (n - _CANONICAL_LEVEL)) for n in range(1, len(levels))]
    shares = [b.cast(test, rois.dtype) for test in (b.emit(ops.Greater(), area, 0), *reached)]
    op = ops.RoiAlign(Layout.CHANNELS_FIRST, (side, side), at.integer("sampling_ratio", 0), 1.0, False, False)
    images, pooled = b.full([b.dim(rois, 0)], 0, DType.INT64), []
    for n, (x, stride) in enumerate(zip(levels, strides)):
        belongs = b.sub(shares[n], shares[n + 1]) if n + 1 < len(shares) else shares[n]
        boxes = b.sub(b.mul(b.mul(rois, belongs), 1 / stride), shift)
        pooled.append(b.mul(b.emit(op, x, boxes, images), b.unsqueeze(belongs, [2, 3])))
    return [b.sum(pooled), rois]


def _decoded(b: Builder, boxes: Value, offsets: Value, margin: float, most: float) -> Value:
    """`most` bounds the logarithm of a side's growth."""
    shift, growth = b.split(offsets, -1, [2, 2])
    offsets, edges = b.concat([shift, b.minimum(growth, most)], -1), b.constant([0, 0, margin, margin], boxes.dtype)
    return b.sub(moved_priors(b, offsets, b.add(boxes, edges), centered=True), edges)


def _proposed(b: Builder, anchors: Value, offsets: Value, sizes: Value, margin: float) -> tuple[Value, Value]:
    """From [images, 4 anchors, height, width]: the boxes within the pictures of these `sizes`, and their sides."""
    check_rank(offsets.type, 4, "the offset tensor")
    offsets = b.reshaped(b.transpose(offsets, [0, 2, 3, 1]), [b.size(offsets, 0), _count(b, offsets), 4])
    boxes = _decoded(b, b.reshape(anchors, [1, -1, 4]), offsets, margin, _MAX_GROWTH)
    limits = b.unsqueeze(b.sub(b.gather(sizes, [1, 0, 1, 0], 1), margin), [1])
    boxes = b.maximum(b.minimum(boxes, limits), 0)
    low, high = b.split(boxes, 2, [2, 2])
    return boxes, b.add(b.sub(high, low), margin)


def _count(b: Builder, offsets: Value) -> int | Value:
    count = b.div(b.scalar(b.product(b.sizes(offsets)[1:])), 4)
    return int(count.array()) if count.is_constant else count


def _by_anchor(b: Builder, scores: Value) -> Value:
    check_rank(scores.type, 4, "the score tensor")
    return b.reshaped(b.transpose(scores, [0, 2, 3, 1]), [b.size(scores, 0), b.product(b.sizes(scores)[1:])])


def _are_large(b: Builder, sides: Value, least: Value | float) -> Value:
    return b.squeeze(b.emit(ops.And(), *b.split(b.emit(ops.GreaterEqual(), sides, least), 2, [1, 1])), [2])


def _suppressed(at: Site, boxes: Value, scores: Value, eligible: Value, margin: int, count: Value) -> list[Value]:
    """Of the `count` best boxes of each group: the boxes and scores that are kept, and which rows hold one."""
    b, limit = at.b, at.integer("post_nms_count")
    require(limit > 0, "post_nms_count must be positive")
    scores, order = top(b, scores, count)
    boxes, eligible = pick_in_rows(b, boxes, order), pick_in_rows(b, b.cast(eligible, scores.dtype), order)
    settings = b.constant(limit, DType.INT64), b.constant(float32(at.real("nms_threshold")), scores.dtype)
    if margin:
        is_kept = kept_in_a_loop(b, boxes, eligible, *settings, partial(upright_overlaps, b, margin=margin))
        ones, kept = top(b, b.pad_axis(is_kept, 1, 0, b.maximum(b.sub(limit, count), 0)), limit)
        kept, valid = b.minimum(kept, b.sub(count, 1)), b.emit(ops.Greater(), ones, 0)
    else:
        # A box that is inside out overlaps nothing, as one with no area does.
        low, high = b.split(boxes, 2, [2, 2])
        kept, valid = suppress_sorted(b, b.concat([low, b.maximum(low, high)], 2), eligible, *settings)
    return [pick_in_rows(b, boxes, kept), pick_in_rows(b, scores, kept), valid]


def _candidates(at: Site, scores: Value) -> Value:
    return at.b.minimum(at.b.dim(scores, 1), at.integer("pre_nms_count"))


@modern("ExperimentalDetectronGenerateProposalsSingleImage")
def proposals_of_one_image(at: Site, picture: Value, anchors: Value, offsets: Value, scores: Value) -> list[Value]:
    """A box that is too small stays, with a score of 0. Overlaps are measured without the last pixels."""
    b = at.b
    boxes, sides = _proposed(b, anchors, b.unsqueeze(offsets, [0]), b.reshape(picture, [1, -1]), 1)
    is_large = b.cast(_are_large(b, sides, at.real("min_size")), scores.dtype)
    scores = b.mul(_by_anchor(b, b.unsqueeze(scores, [0])), is_large)
    every = b.full(b.shape(scores), True, DType.BOOL)
    boxes, scores, valid = _suppressed(at, boxes, scores, every, 0, _candidates(at, scores))
    used = b.reshape(b.cast(valid, scores.dtype), [-1])
    return [b.mul(b.squeeze(boxes, [0]), b.unsqueeze(used, [1])), b.mul(b.squeeze(scores, [0]), used)]


@modern("GenerateProposals")
def generate_proposals(at: Site, pictures: Value, anchors: Value, offsets: Value, scores: Value) -> list[Value]:
    """Each row of `pictures` is a height, a width, and one scale or two. OpenVINO ignores `nms_eta`."""
    b, margin = at.b, int(not at.flag("normalized", True))
    check_rank(pictures.type, 2, "the tensor of picture sizes")
    boxes, sides = _proposed(b, anchors, offsets, pictures, margin)
    least = b.mul(b.unsqueeze(b.gather(pictures, [-1, 2], 1), [1]), at.real("min_size"))
    scores = _by_anchor(b, scores)
    boxes, scores, valid = _suppressed(at, boxes, scores, _are_large(b, sides, least), margin, _candidates(at, scores))
    rows = b.reshape(b.emit(ops.NonZero(), b.reshape(valid, [-1])), [-1])
    counts = b.reduce(ops.Reduction.SUM, b.cast(valid, DType.INT32), [1], keep=False)
    listed = b.gather(b.reshape(boxes, [-1, 4]), rows), b.gather(b.reshape(scores, [-1]), rows)
    return [*listed, b.cast(counts, at.dtype("roi_num_type", "i64"))]


@modern("ExperimentalDetectronDetectionOutput")
def detections(at: Site, rois: Value, offsets: Value, scores: Value, picture: Value) -> list[Value]:
    """Class 0 is the background. Boxes are cut only at 0, so the picture's size plays no part."""
    b, classes, room = at.b, at.integer("num_classes"), at.integer("max_detections_per_image")
    require(classes > 1 and room > 0, "it needs a class beside the background, and room for a detection")
    check_rank(rois.type, 2, "the region tensor")
    check_rank(scores.type, 2, "the score tensor")
    weights = b.constant(exactly(4, at.reals("deltas_weights", [4]), "weights of offsets"), rois.dtype)
    offsets = b.div(b.cut(b.transpose(b.reshape(offsets, [-1, classes, 4]), [1, 0, 2]), 0, 1), weights)
    boxes = b.emit(ops.Relu(), _decoded(b, b.unsqueeze(rois, [0]), offsets, 1, at.real("max_delta_log_wh")))
    # A region without an area has a box of zeros, and a score of 0.
    low, high = b.split(rois, 1, [2, 2])
    has_area = b.cast(b.emit(ops.Greater(), b.minimum(*b.split(b.sub(high, low), 1, [1, 1])), 0), rois.dtype)
    boxes, scores = b.mul(boxes, has_area), b.cut(b.transpose(b.mul(scores, has_area), [1, 0]), 0, 1)
    eligible = b.emit(ops.Greater(), scores, at.real("score_threshold"))
    boxes, scores, valid = _suppressed(at, boxes, scores, eligible, 1, b.dim(rois, 0))

    # They stay in the order of their classes, unless there are too many.
    slots, used = (classes - 1) * at.integer("post_nms_count"), b.reshape(b.cast(valid, scores.dtype), [-1])
    scores, places = b.reshape(scores, [-1]), b.cast(b.arange(slots), scores.dtype)
    overflows = b.emit(ops.Greater(), b.reduce(ops.Reduction.SUM, used, [0]), room)
    standing = b.where(b.reshape(valid, [-1]), b.where(overflows, scores, b.emit(ops.Neg(), places)), -2.0 * slots)
    _, best = top(b, standing, min(room, slots))
    used = b.gather(used, best)
    labels = b.mul(b.cast(b.add(b.div(best, at.integer("post_nms_count")), 1), scores.dtype), used)
    boxes = b.mul(b.gather(b.reshape(boxes, [-1, 4]), best), b.unsqueeze(used, [1]))
    columns = boxes, b.cast(labels, DType.INT32), b.mul(b.gather(scores, best), used)
    return [b.pad_axis(column, 0, 0, max(room - slots, 0)) for column in columns]
