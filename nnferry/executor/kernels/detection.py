"""Kernels for the last steps of object detectors."""

from __future__ import annotations

import numpy as np

from nnferry.executor.registry import kernel
from nnferry.ir import Array, ops


def _suppress(boxes: Array, order: Array, limit: int, overlap: float | Array) -> Array:
    """Those of the boxes in `order` that overlap no kept one before them. Boxes hold the low corner first."""
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = np.maximum(high - low, 0).prod(axis=1)
    kept: list[int] = []
    while order.size and len(kept) < limit:
        best, order = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[order]) - np.maximum(low[best], low[order])
        shared = np.maximum(sides, 0).prod(axis=1)
        ratios = np.where(shared > 0, shared / (areas[best] + areas[order] - shared), 0)
        order = order[~(ratios > overlap)]
    return np.array(kept, np.int64)


def _ranked(scores: Array, eligible: Array) -> Array:
    """The eligible positions by falling score, the first on ties."""
    positions = np.flatnonzero(eligible)
    return positions[np.argsort(-scores[positions], kind="stable")]


def _best_boxes(boxes: Array, scores: Array, limit: Array, overlap: Array, floor: Array) -> Array:
    first, second = boxes[:, :2], boxes[:, 2:]
    ordered = np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=1)
    return _suppress(ordered, _ranked(scores, scores > floor), int(limit), overlap)


@kernel(ops.NonMaxSuppression)
def non_max_suppression(op: ops.NonMaxSuppression, boxes: Array, scores: Array, *settings: Array) -> Array:
    rows = [
        (image, label, box)
        for image, label in np.ndindex(scores.shape[:2])
        for box in _best_boxes(boxes[image], scores[image, label], *settings)
    ]
    return np.array(rows, np.int64).reshape(-1, 3)


@kernel(ops.PaddedNonMaxSuppression)
def padded_non_max_suppression(
    op: ops.PaddedNonMaxSuppression, boxes: Array, scores: Array, limit: Array, *thresholds: Array
) -> tuple[Array, Array]:
    groups = scores.shape[:-1]
    indices, counts = np.zeros((*groups, int(limit)), np.int32), np.zeros(groups, np.int32)
    for group in np.ndindex(groups):
        kept = _best_boxes(boxes[group], scores[group], limit, *thresholds)
        indices[group][: kept.size], counts[group] = kept, kept.size
    return indices, counts


@kernel(ops.DetectionOutput)
def detection_output(op: ops.DetectionOutput, offsets: Array, scores: Array, priors: Array) -> Array:
    batch, count = len(scores), priors.shape[2] // 4
    scores = scores.reshape(batch, count, -1)
    boxes = _moved_priors(op, offsets.reshape(batch, count, -1, 4), priors.reshape(*priors.shape[:2], count, 1, 4))
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    result = np.zeros((batch * (op.limit or scores.shape[2] * (op.candidates or count)), 7), scores.dtype)
    filled = 0
    for image in range(batch):
        labels, kept = _detections(op, boxes[image], scores[image])
        rows = result[filled : filled + kept.size]
        rows[:, 0], rows[:, 1], rows[:, 2] = image, labels - op.best_class_only, scores[image, kept, labels]
        rows[:, 3:] = boxes[image, kept, labels].clip(0, 1) if op.clips_after else boxes[image, kept, labels]
        filled += kept.size
    result[filled : filled + 1, 0] = -1
    return result[None, None]


def _moved_priors(op: ops.DetectionOutput, offsets: Array, priors: Array) -> Array:
    corners = priors[:, 0]
    if priors.shape[1] == 2:
        offsets = offsets * priors[:, 1]
    if op.centered:
        low, high = corners[..., :2], corners[..., 2:]
        centre = offsets[..., :2] * (high - low) + (low + high) / 2
        half = np.exp(offsets[..., 2:]) * (high - low) / 2
        boxes = np.concatenate([centre - half, centre + half], axis=-1)
    else:
        boxes = corners + offsets
    return boxes.clip(0, 1) if op.clips_before else boxes


def _detections(op: ops.DetectionOutput, boxes: Array, scores: Array) -> tuple[Array, Array]:
    """The classes and priors that one image keeps."""
    count, classes = scores.shape
    eligible = scores > op.floor
    if op.best_class_only and classes > 1:
        best_labels = scores[:, 1:].argmax(axis=1) + 1
        best = scores[np.arange(count), best_labels]
        chosen = _ranked(best, best >= op.floor)[: op.candidates]
        eligible = np.zeros_like(eligible)
        eligible[chosen, best_labels[chosen]] = True
    found = [np.empty((0, 2), np.int64)]
    for label in range(classes):
        if label != op.background:
            order = _ranked(scores[:, label], eligible[:, label])[: op.candidates]
            kept = _suppress(boxes[:, label], order, op.limit or count, op.overlap)
            found.append(np.stack([np.full_like(kept, label), kept], axis=1))
    labels, kept = np.concatenate(found).T
    best_rows = np.sort(np.argsort(-scores[kept, labels], kind="stable")[: op.limit])
    return labels[best_rows], kept[best_rows]
