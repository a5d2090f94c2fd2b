"""The heads of object detectors."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.site import Site, float32, modern
from nnferry.importers.validation import exactly, static_sizes
from nnferry.ir import Layout, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import fixed, normalize_axis
from nnferry.passes.lowering.detection import moved_priors


@modern("DetectionOutput")
def detection_output(at: Site, offsets: Value, scores: Value, priors: Value, *refinement: Value) -> Value:
    b, background = at.b, at.integer("background_label_id", 0)
    candidates, limit = at.integer("top_k", -1), at.integers("keep_top_k", [-1])[0]
    op = ops.DetectionOutput(
        overlap=float32(at.real("nms_threshold")),
        floor=float32(at.real("confidence_threshold", 0)),
        background=background if background >= 0 else None,
        candidates=candidates if candidates > 0 else None,
        limit=limit if limit > 0 else None,
        centered=at.choice("code_type", {True: "center_size", False: "corner"}, "corner"),
        shares_boxes=at.flag("share_location", True),
        clips_before=at.flag("clip_before_nms") or at.flag("clip"),
        clips_after=at.flag("clip_after_nms"),
        best_class_only=at.flag("decrease_label_id"),
    )
    require(candidates and limit, "top_k or keep_top_k is 0")
    require(background == 0 or not op.best_class_only, "decrease_label_id needs the background to be class 0")
    offsets, scores = (b.reshape(x, [b.dim(x, 0), -1]) for x in (offsets, scores))
    priors = b.reshape(priors, [*b.dims(priors)[:2], -1])
    if at.flag("variance_encoded_in_target"):
        priors = b.slice(priors, [1], [0], [1])
    if not at.flag("normalized", at.context.is_legacy):
        priors, scores = _from_pixels(at, op, priors, scores)
    if refinement:
        priors, scores = _refined(at, op, priors, scores, *exactly(2, refinement, "operands that refine"))
    return b.emit(op, offsets, scores, priors)


def _from_pixels(at: Site, op: ops.DetectionOutput, priors: Value, scores: Value) -> tuple[Value, Value]:
    """Proposals have an image number before their corners, and end at the first that is -1."""
    b, batch, count = at.b, at.b.dim(priors, 0), priors.type.static_shape[2] // 5
    proposals, *factors = b.split(priors, 1, [1] * priors.type.static_shape[1])
    images, corners = b.split(b.reshape(proposals, [batch, count, 5]), 2, [1, 4])
    sides = [at.integer("input_width", 1), at.integer("input_height", 1)] * 2
    corners = b.reshape(b.div(corners, b.constant(sides, corners.dtype)), [batch, 1, -1])
    ended = b.emit(ops.Accumulate(1), b.cast(b.emit(ops.Equal(), images, -1), scores.dtype))
    by_prior = b.reshape(scores, [b.dim(scores, 0), count, -1])
    scores = b.reshape(b.where(b.emit(ops.Equal(), ended, 0), by_prior, op.floor - 1), b.shape(scores))
    return b.concat([corners, *(b.slice(part, [2], [0], [count * 4]) for part in factors)], 1), scores


def _refined(
    at: Site, op: ops.DetectionOutput, priors: Value, scores: Value, objectness: Value, offsets: Value
) -> tuple[Value, Value]:
    """RefineDet's first stage moves the priors, and rules out those that hold no object."""
    b, batch = at.b, at.b.dim(scores, 0)
    if not op.shares_boxes:
        raise UnsupportedError("refined priors for each class")
    _, rows, length = static_sizes(priors, 3, "the tensor of priors")
    corners, *factors = b.split(b.reshape(priors, [-1, rows, length // 4, 4]), 1, [1] * rows)
    offsets = b.reshape(offsets, [batch, 1, -1, 4])
    corners = moved_priors(b, b.mul(offsets, factors[0]) if factors else offsets, corners, centered=op.centered)
    corners = b.emit(ops.Clip(0, 1), corners) if op.clips_before else corners
    priors = b.concat([corners, *(b.expand(part, b.shape(corners)) for part in factors)], 1)
    chance = b.slice(b.reshape(objectness, [batch, -1, 2]), [2], [1], [2])
    is_empty = b.emit(ops.Less(), chance, at.real("objectness_score", 0))
    scores = b.where(is_empty, 0, b.reshape(scores, [batch, length // 4, -1]))
    return b.reshape(priors, [batch, rows, length]), b.reshape(scores, [batch, -1])


@modern("RegionYolo")
def region_yolo(at: Site, x: Value) -> Value:
    b, coordinates, classes = at.b, at.integer("coords"), at.integer("classes")
    softens, sizes = at.flag("do_softmax", True), at.b.dims(x)
    regions = at.integer("num") if softens else len(at.integers("mask"))
    entries = b.reshape(x, [sizes[0], regions, coordinates + 1 + classes, -1])
    centre, sides, objectness, labels = b.split(entries, 2, [2, coordinates - 2, 1, classes])
    labels = b.emit(ops.Softmax(2) if softens else ops.Sigmoid(), labels)
    entries = b.concat([b.emit(ops.Sigmoid(), centre), sides, b.emit(ops.Sigmoid(), objectness), labels], 2)
    if not softens:
        return b.reshape(entries, sizes)
    first, last = at.axis(x, 1), normalize_axis(at.integer("end_axis", -1), x.rank)
    return b.reshape(entries, [*sizes[:first], -1, *sizes[last + 1 :]])


@modern("ReorgYolo")
def reorg_yolo(at: Site, x: Value) -> Value:
    """Darknet reads the tensor as one with fewer channels and larger planes, and takes blocks from those."""
    b, stride = at.b, at.integers("stride")[0]
    channels, height, width = fixed(x.shape[1:])
    planes = b.reshape(x, [b.dim(x, 0), channels // stride**2, height * stride, width * stride])
    blocks = b.emit(ops.SpaceToDepth(Layout.CHANNELS_FIRST, stride, ops.BlockOrder.DCR), planes)
    return b.reshape(blocks, [b.dim(x, 0), channels * stride**2, height // stride, width // stride])
