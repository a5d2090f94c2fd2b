"""The last steps of object detectors."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.conditions import floats
from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.table import unless
from nnferry.formats.openvino import BOX_CODE_PREFIX
from nnferry.ir import DType, Node, ops


@TABLE.add(ops.NonMaxSuppression, "NonMaxSuppression", floats)
def non_max_suppression(net: Net, node: Node, boxes: Tensor, scores: Tensor, *settings: Tensor) -> Tensor:
    limit, overlap, floor = settings
    overlap = workarounds.next_threshold(net, overlap) or overlap
    if limit.weights is not None:
        limit = net.constant(np.clip(limit.weights.array(), 0, ops.END))
    rows = node.output.type
    results = [rows, rows.with_dtype(DType.FLOAT32), rows.with_shape([1])]
    form = {"box_encoding": "corner", "sort_result_descending": False, "output_type": "i64"}
    return net.add_all("NonMaxSuppression", 9, [boxes, scores, limit, overlap, floor], results, **form).outputs[0]


@TABLE.add(
    ops.DetectionOutput,
    "DetectionOutput",
    unless("best classes without a background", lambda op, node: op.best_class_only and op.background != 0),
)
def detection_output(net: Net, node: Node, offsets: Tensor, scores: Tensor, priors: Tensor) -> Tensor:
    op = node.op_as(ops.DetectionOutput)
    return net.add(
        "DetectionOutput",
        8,
        [offsets, scores, priors],
        node.output.type,
        background_label_id=-1 if op.background is None else op.background,
        top_k=op.candidates or -1,
        variance_encoded_in_target=priors.type.shape[1] == 1,
        keep_top_k=op.limit or -1,
        code_type=BOX_CODE_PREFIX + ("CENTER_SIZE" if op.centered else "CORNER"),
        share_location=op.shares_boxes,
        nms_threshold=op.overlap,
        confidence_threshold=op.floor,
        clip_after_nms=op.clips_after,
        clip_before_nms=op.clips_before,
        decrease_label_id=op.best_class_only,
        normalized=True,
        input_height=1,
        input_width=1,
        objectness_score=0,
    )
