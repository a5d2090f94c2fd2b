"""Detection heads give the same rows in OpenVINO's own layer, in our kernel, and lowered for each target."""

import numpy as np
import pytest

import nnferry
from nnferry.ir import DType, ops
from tests.helpers.graphs import model_of, noise, op_counts, tensor
from tests.helpers.openvino_files import assert_same, in_executor, in_openvino, layer, written
from tests.helpers.oracles import READABLE, run_as
from tests.helpers.rewriting import legalize

COUNT, CLASSES = 12, 3
HEAD = {
    "background_label_id": 0,
    "top_k": 8,
    "keep_top_k": [6],
    "nms_threshold": 0.3,
    "confidence_threshold": 0.4,
    "code_type": "caffe.PriorBoxParameter.CENTER_SIZE",
    "normalized": True,
    "share_location": True,
}
VARIANTS = {
    "plain": {},
    "unlimited": {"top_k": -1, "keep_top_k": [-1], "background_label_id": -1, "clip_after_nms": True},
    "corners": {"code_type": "caffe.PriorBoxParameter.CORNER", "clip_before_nms": True, "keep_top_k": [40]},
    "own boxes": {"share_location": False, "variance_encoded_in_target": True, "background_label_id": 1},
    "nothing found": {"confidence_threshold": 2.0},
    "mxnet": {"decrease_label_id": True, "top_k": 5},
    "pixels": {"normalized": False, "input_height": 2, "input_width": 3, "variance_encoded_in_target": True},
    "refined": {"objectness_score": 0.3},
}


def head_file(folder, variant, batch, free=()):
    attributes, rng = HEAD | VARIANTS[variant], np.random.default_rng(1)
    low = rng.random((COUNT, 2)) * 0.6
    priors = np.concatenate([low, low + 0.4], 1)
    if not attributes["normalized"]:
        priors = np.concatenate([np.where(np.arange(COUNT) == 9, -1, 0)[:, None], priors], 1)
    rows = [priors.ravel()] + (
        [] if attributes.get("variance_encoded_in_target") else [np.tile([0.1, 0.1, 0.2, 0.2], COUNT)]
    )
    inputs = [noise(batch, COUNT * 4 * (1 if attributes["share_location"] else CLASSES))]
    inputs.append(rng.random((batch, COUNT * CLASSES), np.float32))
    more = [rng.random((batch, COUNT * 2)), noise(batch, COUNT * 4, seed=3)] if variant == "refined" else []

    def build(offsets, scores):
        return layer("DetectionOutput", 8, offsets, scores, np.array([rows]), *more, **attributes)

    return written(folder, build, *inputs, free=free), inputs


@pytest.mark.parametrize("variant", VARIANTS)
def test_detection_output(tmp_path, variant):
    path, inputs = head_file(tmp_path, variant, 1 if variant in ("mxnet", "pixels") else 2)
    expected = in_openvino(path, inputs)
    assert_same(in_executor(path, inputs), expected)
    for format in READABLE:
        assert_same(run_as(nnferry.load(path), format, inputs), expected)


@pytest.mark.parametrize("format", READABLE)
def test_detection_output_with_a_free_batch(tmp_path, format):
    path, inputs = head_file(tmp_path, "plain", 3, free=[0])
    assert_same(run_as(nnferry.load(path), format, inputs), in_openvino(path, inputs))


def test_detection_output_without_any_suppression_operator(tmp_path):
    path, inputs = head_file(tmp_path, "plain", 2)
    model, lacking = (
        nnferry.load(path),
        (ops.DetectionOutput, ops.NonMaxSuppression, ops.PaddedNonMaxSuppression, ops.NonZero),
    )
    assert not legalize(model.graph, lambda node: isinstance(node.op, lacking))
    assert "ArgReduce" in op_counts(model.graph)
    assert_same(nnferry.run(model, {"x0": inputs[0], "x1": inputs[1]}).values(), in_openvino(path, inputs))


@pytest.mark.parametrize(("limit", "overlap", "count"), [(3, 0.5, 10), (2**62, 0.0, "count"), (0, 0.5, 10)])
def test_suppression_with_ties_and_equal_overlaps(limit, overlap, count):
    def build(b, boxes, scores):
        thresholds = b.constant(overlap, DType.FLOAT32), b.constant(0.25, DType.FLOAT32)
        return b.emit(ops.NonMaxSuppression(), boxes, scores, b.constant(limit, DType.INT64), *thresholds)

    boxes_type = tensor(2, count, 4)
    model = model_of(build, boxes_type, boxes_type.with_shape((2, 3, boxes_type.shape[1])))
    inputs = np.float32(noise(2, 10, 4, dtype="int32") % 4), np.float32(noise(2, 3, 10, dtype="int32") / 8)
    expected = run_as(model, "onnx", inputs)
    assert len(expected[0]) > 6 or limit == 0
    assert_same(nnferry.run(model, {"x0": inputs[0], "x1": inputs[1]}).values(), expected)
    for format in ("tflite", "openvino"):
        assert_same(run_as(model, format, inputs), expected)
