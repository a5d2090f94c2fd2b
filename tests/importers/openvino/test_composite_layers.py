"""Layers that become many operators: our reading must compute what OpenVINO does, at fixed and at free sizes."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import nnferry
from nnferry.ir import ops
from tests.helpers.graphs import noise
from tests.helpers.openvino_files import assert_same, in_executor, in_openvino, layer, parameter, written
from tests.helpers.oracles import run_as

CASES = {}


@dataclass
class Case:
    opset: int
    inputs: list
    constants: tuple
    attributes: dict
    free: tuple  # axes of the first input


def case(name, opset, inputs, *constants, free=(0,), **attributes):
    CASES.setdefault(name, []).append(Case(opset, inputs, constants, attributes, free))


def uniform(*shape, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0, high, shape).astype(np.float32)


def boxes(*shape, size=60.0):
    low = uniform(*shape, 2, high=size / 2)
    return np.concatenate([low, low + size / 8 + uniform(*shape, 2, high=size / 2, seed=1)], -1)


for dtype in (np.uint8, np.float32):
    for order in ("RGB", "BGR"):
        whole, luma, planes = (
            uniform(2, *shape, high=255).astype(dtype) for shape in ((9, 8, 1), (6, 8, 1), (3, 4, 2))
        )
        case(f"NV12to{order}", 8, [whole], free=(0, 1, 2))
        case(f"NV12to{order}", 8, [luma, planes])
        case(f"I420to{order}", 8, [whole], free=(0, 1, 2))
        case(f"I420to{order}", 8, [luma, planes[..., :1].copy(), planes[..., 1:].copy()])

FEATURES, PICTURE = noise(1, 3, 4, 6), noise(1, 3, 16, 30)
for stride in (0.0, 8.0):
    grid = {"flatten": bool(stride), "h": 0, "w": 0, "stride_x": stride, "stride_y": stride / 2}
    case("ExperimentalDetectronPriorGridGenerator", 6, [boxes(3), FEATURES, PICTURE], **grid)
for room in (4, 9):
    case("ExperimentalDetectronTopKROIs", 6, [boxes(9), uniform(9)], max_rois=room)
REGIONS = np.concatenate([boxes(3, size=size) for size in (40, 300, 600)] + [np.zeros((1, 4), np.float32)])
for samples, is_aligned in ((2, False), (0, True)):
    pyramid = {"output_size": 3, "pyramid_scales": [16, 32, 64], "sampling_ratio": samples, "aligned": is_aligned}
    case("ExperimentalDetectronROIFeatureExtractor", 6, [REGIONS, *(noise(1, 2, n, n) for n in (32, 16, 8))], **pyramid)
for limit in (5, 40):
    proposals = {"min_size": 9.0 * (limit == 5), "nms_threshold": 0.5, "pre_nms_count": 30, "post_nms_count": limit}
    operands = [noise(12, 4, 5) / 2, uniform(3, 4, 5)]
    case(
        "ExperimentalDetectronGenerateProposalsSingleImage",
        6,
        [np.float32([50, 44, 1]), boxes(60), *operands],
        free=(),
        **proposals,
    )
    pictures = np.float32([[50, 44, 1, 2], [40, 60, 2, 1]])[:, : 3 + (limit > 5)].copy()
    operands = [pictures, boxes(4, 5, 3), noise(2, 12, 4, 5) / 2, uniform(2, 3, 4, 5)]
    case("GenerateProposals", 9, operands, **proposals, normalized=limit == 5, nms_eta=1.0, roi_num_type="i64")
    detections = {"score_threshold": 0.3, "nms_threshold": 0.4, "max_delta_log_wh": 0.1, "num_classes": 4}
    detections |= {"post_nms_count": 6, "max_detections_per_image": limit, "deltas_weights": [10.0, 10.0, 5.0, 5.0]}
    operands = [np.concatenate([boxes(11), REGIONS[-1:]]), noise(12, 16), uniform(12, 4), np.float32([[50, 44, 1]])]
    case("ExperimentalDetectronDetectionOutput", 6, operands, **detections, class_agnostic_box_regression=False)

for n, (kind, is_across) in enumerate((k, a) for k in ("score", "classid", "none") for a in (True, False)):
    listing = {"sort_result_type": kind, "sort_result_across_batch": is_across, "output_type": "i32" if n else "i64"}
    listing |= {"score_threshold": 0.3, "nms_top_k": 7 if n % 2 else -1, "keep_top_k": 8 if n % 3 else -1}
    listing |= {"background_class": n % 3 - 1, "normalized": n < 2}
    decay = {"decay_function": "gaussian" if n % 2 else "linear", "gaussian_sigma": 2.0, "post_threshold": 0.25}
    case("MatrixNms", 8, [boxes(2, 12), uniform(2, 3, 12)], **listing, **decay)
    case("MulticlassNms", 9, [boxes(2, 12), uniform(2, 3, 12)], **listing, iou_threshold=0.3, nms_eta=1.0)
    case(
        "MulticlassNms", 9, [boxes(3, 12), uniform(3, 12), np.int32([7, 5])], **listing, iou_threshold=0.3, nms_eta=1.0
    )
ROTATED = uniform(2, 14, 5) * np.float32([20, 20, 20, 20, 6]) + np.float32([0, 0, 2, 2, -3])
ROTATED[:, 1] = ROTATED[:, 0]
for is_clockwise in (True, False):
    ordering = {"sort_result_descending": is_clockwise, "output_type": "i64", "clockwise": is_clockwise}
    case("NMSRotated", 13, [ROTATED, uniform(2, 2, 14)], 4 if is_clockwise else 20, 0.2, 0.1, **ordering)
    pooling = {"pooled_h": 2, "pooled_w": 3, "sampling_ratio": 2 * is_clockwise, "spatial_scale": 0.5}
    operands = [noise(2, 3, 9, 8), ROTATED[0, :4], np.int32([0, 1, 1, 0])]
    case("ROIAlignRotated", 15, operands, free=(0, 2, 3), **pooling, clockwise_mode=is_clockwise)
deformable = {"output_dim": 4, "spatial_scale": 0.25, "group_size": 3, "mode": "bilinear_deformable", "part_size": 2}
deformable |= {"spatial_bins_x": 2, "spatial_bins_y": 3, "trans_std": 0.2}
operands = [noise(2, 36, 9, 8), np.concatenate([np.float32([[1], [0], [1]]), boxes(3, size=40)], 1)]
case("DeformablePSROIPooling", 1, operands, free=(), **deformable)
case("DeformablePSROIPooling", 1, [*operands, noise(3, 4, 2, 2)], free=(), **deformable)

LABELS = np.int32([[0, 0, 1, 0, 2, 0, 0], [2, 2, 2, 1, 1, 0, 0], [1] * 7])
for flag in ("ctc_merge_repeated", "unique", "preprocess_collapse_repeated", None):
    flags = {name: name == flag for name in ("ctc_merge_repeated", "unique", "preprocess_collapse_repeated")}
    case("CTCLoss", 4, [noise(3, 7, 4), np.int32([7, 6, 3]), LABELS, np.int32([4, 4, 1])], free=(0, 1), **flags)
beams = [noise(6, 2, 3, dtype="int32"), noise(6, 2, 3, dtype="int32", seed=1) % 3, np.int32([6, 4])]
case("GatherTree", 1, beams, np.int32(5))
case("GatherTree", 1, [np.float32(x) for x in beams], 9.0)

for fill in ("ZERO", "LOWEST"):
    case("SegmentMax", 16, [noise(5, 2), np.int32([0, 0, 2, 2, 5])], fill_mode=fill)
    case("SegmentMax", 16, [noise(5, dtype="int32") - 9, np.int32([1, 1, 1, 3, 5])], np.int32(5), fill_mode=fill)
for low, high, x in (
    (0.0, 0.0, noise(9, 7)),
    (-1.0, 1.5, noise(50)),
    (0.0, 8.0, noise(30, dtype="int32")),
    (0.0, 0.0, np.ones(3, "f4")),
):
    case("Histc", 17, [x], bins=4, min=low, max=high, preserve_input_type=high > 2)
case("SparseFillEmptyRows", 16, [noise(4), np.int32([6, 4]), np.int32([[3, 2], [0, 1], [3, 0], [4, 3]])], 7.0)

case("ErfInv", 17, [np.float32([*np.linspace(-1, 1, 41), 1e-6])])
for kind in ("f8e4m3", "f8e5m2"):
    numbers = np.concatenate([noise(600) * np.logspace(-6, 5, 600), np.arange(-40, 40) / 2], dtype=np.float32)
    case("FakeConvert", 13, [numbers], 2.0, destination_type=kind)
    case("FakeConvert", 13, [noise(2, 3, 4)], uniform(3, 1) + 4, noise(3, 1), destination_type=kind)
for is_adjoint in (False, True):
    case("Inverse", 14, [noise(2, 3, 3, 3)], adjoint=is_adjoint)
    case(
        "Inverse", 14, [np.roll(4 * np.eye(10, dtype="f4"), 1, 0) + noise(10, 10) / 2], free=(0, 1), adjoint=is_adjoint
    )
case("GroupedMatMul", 17, [noise(3, 2, 16)], noise(3, 16, 16))
case("GroupedMatMul", 17, [noise(7, 16), np.int32([2, 2, 7])], noise(3, 16, 16))
blocks = {"strides": [2, 1], "dilations": [1, 2], "pads_begin": [1, 0], "pads_end": [0, 1]}
case("Col2Im", 15, [noise(2, 12, 8)], [5, 5], [3, 2], **blocks)
case("Col2Im", 15, [noise(12, 8), np.int64([5, 5])], [3, 2], free=(1,), **blocks)
for n, length in enumerate([(), (), (21,), (50,)]):
    window = np.hanning(9 - n % 2)[1:].astype(np.float32) + 0.1
    case(
        "ISTFT",
        16,
        [noise(*[2][: n % 2], 5, 7, 2)],
        window,
        8,
        3,
        *length,
        free=(1 + n % 2,),
        center=n > 0,
        normalized=n == 1,
    )

ATTENDED = [noise(2, 4, 6, 16), noise(2, 2, 9, 16), noise(2, 2, 9, 16, seed=1)]
for n, extras in enumerate([(), (np.int32([9, 7]),), (np.int32([8]),)]):
    chosen = np.argsort(noise(2, 1 + n % 2, 6, 3), -1)[..., :2].astype(np.int32)
    counts = noise(*chosen.shape[:3], dtype="int32") % 3
    case(
        "SparseAttention", 17, [*ATTENDED, chosen, counts], *extras, key_block_size=2, query_block_size=1, causal=n != 1
    )


def source(folder, name, cases, is_free=False):
    """One model of these cases, and its inputs."""
    inputs = [x for each in cases for x in each.inputs]

    def build(*parameters):
        remaining = iter(parameters)
        for each in cases:
            operands = [*(next(remaining) for _ in each.inputs), *each.constants]
            if is_free:
                operands[0].set_partial_shape(parameter(each.inputs[0], each.free).partial_shape)
                operands[0].validate_and_infer_types()
            if name == "GroupedMatMul":
                operands.insert(1, operands.pop())
            yield from layer(name, each.opset, *operands, **each.attributes).outputs()

    return written(folder, build, *inputs), inputs


def assert_alike(actual, expected):
    """A color may round the other way."""
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype == np.uint8:
            np.testing.assert_allclose(got, wanted, atol=1, strict=True)
        else:
            assert_same([got], [wanted])


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_a_layer_computes_what_openvino_does(name, is_free, tmp_path):
    path, inputs = source(tmp_path, name, CASES[name], is_free)
    assert not [node.op.reason for node in nnferry.load(path).graph.walk() if isinstance(node.op, ops.Opaque)]
    assert_alike(in_executor(path, inputs), in_openvino(path, inputs))


@pytest.mark.filterwarnings("ignore::nnferry.ConversionWarning")
@pytest.mark.parametrize("name", CASES)
def test_every_format_takes_it(name, tmp_path):
    path, inputs = source(tmp_path, name, CASES[name][-1:])
    expected = in_openvino(path, inputs)
    for format in ("onnx", "tflite", "openvino"):
        assert_alike(run_as(nnferry.load(path), format, inputs), expected)


def test_the_tails_of_the_inverse_error_function(tmp_path):
    """OpenVINO's own are off in the third digit."""
    x = np.float32([0.995, 0.999, -0.9999, 0.999999])
    (y,) = in_executor(written(tmp_path, lambda x: layer("ErfInv", 17, x), x), [x])
    np.testing.assert_allclose([math.erfc(abs(number)) for number in y], 1 - np.abs(np.float64(x)), rtol=1e-4)


@pytest.mark.parametrize(
    "name", [name for name in CASES if any(word in name for word in ("Nms", "Proposals", "Output", "PSROI"))]
)
def test_boxes_that_are_inside_out_or_smaller_than_a_pixel(name, tmp_path):
    path, inputs = source(tmp_path, name, CASES[name][1:3])
    for place, x in enumerate(inputs):
        if x.shape[-1] in (4, 5) and x.max() > 10 and x.size > 8:
            inputs[place] = uniform(*x.shape, high=1.9) - 0.9
    assert_alike(in_executor(path, inputs), in_openvino(path, inputs))
