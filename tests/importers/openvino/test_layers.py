"""Each layer as OpenVINO writes it: our reading of the file must compute what OpenVINO's does."""

import numpy as np
import pytest

import nnferry
from nnferry.formats.openvino import BINARY, REDUCTIONS, UNARY
from nnferry.ir import ops
from tests.helpers.graphs import noise, op_counts
from tests.helpers.openvino_files import assert_same, in_executor, in_openvino, layer, ov, written

X = noise(2, 4, 7, 6)
ROWS = noise(3, 5)
WHOLE = np.array([[-7, 7, -6, 9], [5, -1, 0, 3]], np.int32)
NO_PADS = {"pads_begin": [0, 0], "pads_end": [0, 0]}
WINDOW = {"strides": [2, 1], "pads_begin": [1, 0], "pads_end": [0, 2], "dilations": [1, 2]}
POOL = {"kernel": [3, 3], "strides": [2, 2], "pads_begin": [1, 1], "pads_end": [1, 1]}
MASKS = dict.fromkeys(["begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask"], (0, 0, 0, 0))
CASES = {}


def case(name, opset, x, *constants, **attributes):
    """Adds one layer on the input `x` to those that are tried together under its name."""
    CASES.setdefault(name, []).append((opset, x, constants, attributes))


for kind, (name, opset) in UNARY.items():
    if kind not in (ops.BitNot, ops.Not):
        case(name.replace("ReLU", "Relu"), opset, np.abs(np.tanh(ROWS)) * 0.9 + (1.1 if kind is ops.Acosh else 0.05))
for kind, (name, opset) in BINARY.items():
    if not issubclass(kind, ops.Logical):
        case(name, opset, np.abs(WHOLE) if kind in (ops.Pow, ops.ShiftLeft) else WHOLE, np.int32([2, 3, 1, 4]))
for name in [*REDUCTIONS.values(), "ReduceL1"]:
    case(name, 4, X, [1, -1], keep_dims=False)
for floors in (True, False):
    case("Divide", 1, WHOLE, np.int32([2, -2, 4, -5]), m_pythondiv=floors)
for mode in ("half_to_even", "half_away_from_zero"):
    case("Round", 5, np.float32([-2.5, -0.5, 0.4, 0.5, 1.5, 2.5]), mode=mode)
case("Clamp", 1, WHOLE, min=-2.5, max=4.5)
case("Elu", 1, X, alpha=0.3)
case("Selu", 1, X, [1.6], [1.05])
case("Gelu", 7, X, approximation_mode="tanh")
case("Swish", 4, X, 0.5)
case("HSigmoid", 5, X * 3)
case("HardSigmoid", 1, X * 3, 0.3, 0.4)
case("PRelu", 1, X, noise(4))
case("PRelu", 1, X, noise(6))
case("PRelu", 1, noise(1, 4, 4, 4), noise(4))
case("IsInf", 10, np.float32([np.inf, -np.inf, 1]), detect_negative=False)
case("IsFinite", 10, np.float32([np.inf, np.nan, 1]))
case("FakeQuantize", 1, X, -1.0, 2.0, noise(1, 4, 1, 1), noise(1, 4, 1, 1) + 2, levels=16)

case("Convolution", 1, X, noise(3, 4, 3, 2), **WINDOW)
case("Convolution", 1, X, noise(3, 4, 2, 2), **WINDOW, auto_pad="same_lower")
case("GroupConvolution", 1, X, noise(2, 3, 2, 3, 2), **WINDOW)
case("ConvolutionBackpropData", 1, X, noise(4, 3, 3, 2), **WINDOW, output_padding=[1, 0])
case("GroupConvolutionBackpropData", 1, X, noise(2, 2, 3, 3, 2), **WINDOW, output_padding=[1, 0])
for pads_samples in (True, False):
    operands = noise(2, 24, 3, 6), noise(6 if pads_samples else 4, 2, 3, 2), noise(2, 12, 3, 6)
    groups = {"group": 2, "deformable_group": 2, "bilinear_interpolation_pad": pads_samples}
    case("DeformableConvolution", 8, X, *operands, **WINDOW, **groups)
for auto_pad in ("same_upper", "same_lower", "valid", "explicit"):
    plain = {"strides": [2, 2], "dilations": [1, 1], "auto_pad": auto_pad, **NO_PADS}
    case("ConvolutionBackpropData", 1, X, noise(4, 3, 3, 3), **plain)
    case("ConvolutionBackpropData", 1, X, noise(4, 3, 3, 3), [14, 12] if "same" in auto_pad else [15, 13], **plain)
for rounding in ("floor", "ceil"):
    case("MaxPool", 1, X, **POOL, rounding_type=rounding)
    case("AvgPool", 1, X, **POOL, rounding_type=rounding, **{"exclude-pad": True})
    case("AvgPool", 1, X, **POOL, rounding_type=rounding, **{"exclude-pad": False})
    case("AvgPool", 1, X, **POOL | NO_PADS, rounding_type=rounding, **{"exclude-pad": False})
case("MaxPool", 14, X, **POOL | {"kernel": [2, 2]}, dilations=[1, 1], rounding_type="ceil_torch")
for axis in (0, 1, 2):
    case("MaxPool", 8, X, **POOL, dilations=[2, 1], axis=axis)
for sizes in ([1, 1], [7, 2], [3, 4]):
    case("AdaptiveAvgPool", 8, X, sizes)
case("AdaptiveMaxPool", 8, X, [7, 2], index_element_type="i32")
case("ExtractImagePatches", 3, X, sizes=[3, 2], strides=[2, 2], rates=[1, 2], auto_pad="same_upper")

case("Reshape", 1, X, [0, -1, 0], special_zero=True)
case("Squeeze", 1, noise(1, 3, 1), [-1])
case("Squeeze", 1, noise(1, 3, 1))
case("Unsqueeze", 1, ROWS, [-1, 1])
case("Transpose", 1, X, np.int64([]))
case("Split", 1, X, -1, num_splits=3)
case("VariadicSplit", 1, X, 2, [2, -1, 1])
case("Tile", 1, ROWS, [2, 1, 2])
case("Tile", 1, X, [2])
case("Broadcast", 3, noise(3), [2, 3, 4], [1], mode="explicit")
case("Broadcast", 3, ROWS, [2, 1, 1], mode="bidirectional")
case("Slice", 8, X, [-1, 1], [-100, 2**40], [-2, 2], [3, 1])
for start in (-2, -9):  # before the first element, where Python's slice would be empty
    case("Slice", 8, ROWS, [start], [-100], [-1], [0])
    case("StridedSlice", 1, ROWS, [start], [-100], [-1], **MASKS)
case("SliceScatter", 15, ROWS, noise(3, 2), [1], [5], [2], [1])
case("StridedSlice", 1, X, [0, 3], [0, 0], [1, -1], **MASKS | {"begin_mask": [1, 0, 0, 0], "end_mask": [1, 1, 0, 0]})
case(
    "StridedSlice",
    1,
    X,
    [-1, 0, 0, 1],
    [0, 0, 0, 4],
    [1, 1, 1, 2],
    **MASKS | {"shrink_axis_mask": [1, 0, 0, 0], "ellipsis_mask": [0, 1, 0, 0], "new_axis_mask": [0, 0, 1, 0]},
)
for mode in ("edge", "reflect", "symmetric"):
    case("Pad", 1, X, [0, 0, 1, 2], [0, 1, 2, 0], pad_mode=mode)
case("Pad", 12, X, [0, 0, -1, 2], [0, 1, 2, -3], 1.5, pad_mode="constant")
case("Reverse", 1, X, [1, 3], mode="index")
case("ReverseSequence", 1, X, np.int32([3, 7]), batch_axis=0, seq_axis=2)
case("Roll", 7, X, [2, -8], [1, 3])
case("ShuffleChannels", 3, X, axis=3, group=2)
for mode in ("blocks_first", "depth_first"):
    case("DepthToSpace", 1, noise(1, 8, 2, 3), block_size=2, mode=mode)
    case("DepthToSpace", 1, noise(1, 16, 2, 1, 3), block_size=2, mode=mode)
    case("SpaceToDepth", 1, noise(1, 3, 4), block_size=2, mode=mode)
case("SpaceToBatch", 2, X, [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 0])
case("SpaceToBatch", 2, X, [1, 2, 2, 3], [0, 0, 1, 0], [0, 0, 0, 0])
case("BatchToSpace", 2, noise(4, 2, 3, 2), [1, 2, 2, 1], [0, 1, 0, 0], [0, 0, 1, 0])

case("Gather", 8, X, [[-1, 2]], 2)
case("Gather", 8, X, [[[0, 2]], [[5, 1]]], 3, batch_dims=1)
case("GatherElements", 6, ROWS, [[0, 4], [1, 1], [3, 2]], axis=1)
for opset in (5, 8):
    case("GatherND", opset, X, noise(2, 4, 3, 1, dtype="int64") % 7, batch_dims=2)
case("ScatterUpdate", 3, ROWS, [[4, 1]], noise(3, 1, 2), 1)
case("ScatterNDUpdate", 15, ROWS, [[2], [0]], noise(2, 5), reduction="sub")
for reduction in ("sum", "max", "mean", "prod"):
    for keeps in (True, False):
        case(
            "ScatterElementsUpdate",
            12,
            ROWS,
            [[1, 1], [0, 2], [4, 4]],
            noise(3, 2),
            1,
            reduction=reduction,
            use_init_val=keeps,
        )
case("OneHot", 1, WHOLE, 6, 2.0, -1.0, axis=1)
for k, sort in ((1, "value"), (3, "value"), (3, "index")):
    case("TopK", 11, X, k, axis=2, mode="min", sort=sort)
case("NonZero", 3, WHOLE)
case("Unique", 10, WHOLE % 3)
case("Bucketize", 3, WHOLE, [-1.0, 3.0, 7.0], with_right_bound=False, output_type="i64")
case("SearchSorted", 15, np.sort(ROWS), noise(3, 2), right_mode=True)
case("CumSum", 3, X, -2, exclusive=True, reverse=True)
case("EmbeddingBagPackedSum", 3, ROWS, [[0, 2], [1, 1]], noise(2, 2))
case("EmbeddingBagOffsetsSum", 3, ROWS, [0, 2, 1, 1], [0, 2, 2], 1, noise(4))
case("EmbeddingSegmentsSum", 3, ROWS, [0, 2, 1, 1], [0, 0, 2, 2], 4)
for merges in (True, False):
    case("CTCGreedyDecoder", 1, noise(9, 2, 3), np.float32(np.arange(9)[:, None] < [9, 5]), ctc_merge_repeated=merges)
    case("CTCGreedyDecoderSeqLen", 6, noise(2, 9, 3), np.int32([9, 5]), np.int32([0]), merge_repeated=merges)

case("Softmax", 8, X, axis=-2)
case("LogSoftmax", 5, X, axis=1)
case("BatchNormInference", 5, X, noise(4), noise(4, seed=1), noise(4, seed=2), np.exp(noise(4)), epsilon=0.01)
for across in (True, False):
    case("MVN", 2, X, across_channels=across, normalize_variance=True, eps=0.1)
for eps_mode in ("inside_sqrt", "outside_sqrt"):
    case("MVN", 6, X, [2, 3], normalize_variance=True, eps=0.1, eps_mode=eps_mode)
case("GroupNormalization", 12, X, noise(4), noise(4, seed=1), num_groups=2, epsilon=0.1)
for eps_mode in ("add", "max"):
    case("NormalizeL2", 1, X, [1], eps=2.0, eps_mode=eps_mode)
case("GRN", 1, X, bias=0.5)
for axes in ([1], [2, 3]):
    case("LRN", 1, X, axes, alpha=0.5, beta=0.75, bias=2.0, size=3)
case("MatMul", 1, X, noise(5, 6), transpose_b=True)
case("MatMul", 1, X, noise(7), transpose_a=True)
case("MatMul", 1, noise(7), X)
case("Einsum", 7, X, noise(6, 3), equation="...ij,jk")
for causal in (True, False):
    case("ScaledDotProductAttention", 13, X, noise(2, 4, 7, 6, seed=1), noise(2, 4, 7, 6, seed=2), causal=causal)
case("DFT", 7, noise(3, 5, 2), [0, 1], [4, 3])
case("IDFT", 7, noise(3, 5, 2), [-1])
case("RDFT", 9, X, [1, 2])
case("IRDFT", 9, noise(3, 5, 2), [0, 1])
case("IRDFT", 9, noise(3, 5, 2), [1], [7])
case("STFT", 15, noise(2, 40), noise(5), 8, 3, transpose_frames=True)

for mode in ("nearest", "linear", "cubic"):
    for aligns in (True, False):
        for sizes in ([10, 13], [5, 4]):
            case("Interpolate", 1, X, sizes, axes=[2, 3], mode=mode, align_corners=aligns)
for mode in ("nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow"):
    case("Interpolate", 11, X, [4, 9], [2, 3], mode=mode, shape_calculation_mode="sizes", cube_coeff=-0.5)
    case("Interpolate", 11, X, [0.6, 1.7], [2, 3], mode=mode, shape_calculation_mode="scales", cube_coeff=-0.5)
case("Interpolate", 11, X, [8, 9], [2, 3], mode="linear", shape_calculation_mode="sizes", antialias=True)
for rounding in ("simple", "ceil", "round_prefer_ceil"):
    case(
        "Interpolate",
        4,
        X,
        [2, 4, 5, 4],
        [1.0] * 4,
        mode="nearest",
        shape_calculation_mode="sizes",
        nearest_mode=rounding,
    )
case(
    "Interpolate",
    11,
    X,
    [1.5, 1.7],
    [2, 3],
    mode="linear_onnx",
    shape_calculation_mode="scales",
    coordinate_transformation_mode="align_corners",
)
case("GridSample", 9, X, noise(2, 3, 3, 2), mode="bicubic", padding_mode="reflection", align_corners=True)
for alignment in ("asymmetric", "half_pixel_for_nn", "half_pixel"):
    case(
        "ROIAlign",
        9,
        X,
        [[1.0, 2, 9, 8], [0, 3, 4, 11]],
        [1, 0],
        pooled_h=2,
        pooled_w=3,
        sampling_ratio=2,
        spatial_scale=0.5,
        mode="avg",
        aligned_mode=alignment,
    )

for softens in (True, False):
    case(
        "RegionYolo",
        1,
        noise(1, 14, 2, 3),
        coords=4,
        classes=2,
        num=2,
        do_softmax=softens,
        mask=[0, 1],
        axis=1,
        end_axis=3,
    )
case("ReorgYolo", 2, noise(2, 8, 4, 6), stride=[2])
REGIONS = np.float32([[0, 1, 2, 9, 8], [1, 0, 3, 14, 19], [1, 4, 4, 4, 5], [-1, 0, 0, 0, 0], [0, 1, 1, 5, 5]])
PARTS = np.float32([[0, 0.1, 0.2, 0.9, 0.8], [1, 0, 0.3, 1, 1], [-1, 0, 0, 0, 0]])
case("ROIPooling", 2, X, REGIONS, output_size=[2, 3], pooled_h=2, pooled_w=3, spatial_scale=0.5, method="max")
case("ROIPooling", 2, X, PARTS, output_size=[2, 3], pooled_h=2, pooled_w=3, spatial_scale=1.0, method="bilinear")
for mode, regions, scale in (("average", REGIONS, 0.5), ("bilinear", PARTS, 1.0)):
    bins = {"output_dim": 3, "group_size": 2, "spatial_bins_x": 2, "spatial_bins_y": 2}
    case("PSROIPooling", 2, noise(2, 12, 7, 6), regions, spatial_scale=scale, mode=mode, **bins)
# The runtime leaves spare rows uninitialized, so there are none.
for framework in ("", "tensorflow"):
    anchors = {"base_size": 8, "feat_stride": 8, "ratio": [0.5, 2], "scale": [1.0, 2], "framework": framework}
    limits = {"pre_nms_topn": 30, "post_nms_topn": 8, "nms_thresh": 0.4, "min_size": 3, "normalize": bool(framework)}
    chances = np.abs(noise(1, 8, 4, 5))
    case("Proposal", 4, chances, noise(1, 16, 4, 5) * 0.3, [32.0, 40, 1], clip_before_nms=True, **anchors, **limits)
for opset in (3, 4, 9):
    for sorts in (True, False):
        case("NonMaxSuppression", opset, noise(2, 12, 4), noise(2, 3, 12), 4, 0.2, 0.3, sort_result_descending=sorts)
case("NonMaxSuppression", 9, np.float32([[[0, 0, 2, 2], [0, 0, 2, 1]]]), [[[0.9, 0.8]]], 4, 0.5, 0.1)
case("NonMaxSuppression", 9, np.abs(noise(1, 12, 4)), noise(1, 1, 12), 9, 0.2, -1.0, box_encoding="center")
for name, gates, states in (("LSTM", 4, 2), ("GRU", 3, 1), ("RNN", 1, 1)):
    cell = {"hidden_size": 3, "activations": ["sigmoid", "tanh", "tanh"][-1 if gates == 1 else 0 :][: gates - 1 or 1]}
    starts = [noise(2, 2, 3, seed=n) for n in range(states)]
    parameters = [noise(2, gates * 3, 5), noise(2, gates * 3, 3), noise(2, gates * 3)]
    case(f"{name}Sequence", 5, noise(2, 4, 5), *starts, [4, 2], *parameters, **cell, direction="bidirectional")
    case(f"{name}Cell", 4, noise(2, 5), *(x[0] for x in (*starts, *parameters)), hidden_size=3)
    case(f"{name}Cell", 4, noise(2, 5), *(x[0] for x in (*starts, *parameters)), hidden_size=3, clip=0.7)
case(
    "GRUCell", 4, noise(2, 5), noise(2, 3), noise(9, 5), noise(9, 3), noise(12), hidden_size=3, linear_before_reset=True
)


@pytest.mark.parametrize("name", CASES)
def test_layer_computes_what_openvino_does(tmp_path, name):
    inputs = [x for _, x, _, _ in CASES[name]]

    def build(*parameters):
        nodes = [
            layer(name, opset, x, *rest, **attributes)
            for x, (opset, _, rest, attributes) in zip(parameters, CASES[name])
        ]
        return [output for node in nodes for output in node.outputs()]

    path = written(tmp_path, build, *inputs)
    assert_same(in_executor(path, inputs), in_openvino(path, inputs))


PRIORS = [
    ("PriorBox", {"min_size": [8.0, 12], "max_size": [16.0, 20], "aspect_ratio": [2.0, 3], "flip": True, "step": 9.0}),
    ("PriorBox", {"min_size": [8.0], "max_size": [16.0], "aspect_ratio": [2.0], "min_max_aspect_ratios_order": False}),
    ("PriorBox", {"min_size": [0.2, 0.3], "aspect_ratio": [1, 2.0], "scale_all_sizes": False, "step": -1.0}),
    ("PriorBox", {"fixed_size": [9.0, 16], "density": [2.0, 1], "fixed_ratio": [1.5], "clip": True}),
    ("PriorBoxClustered", {"width": [5.0, 30], "height": [7.0, 9], "clip": True, "step_w": 8.0, "step_h": 10.0}),
]


@pytest.mark.parametrize(("name", "attributes"), PRIORS)
def test_priors_fold_where_sizes_are_known(tmp_path, name, attributes):
    inputs = noise(3, 5), noise(30, 44)

    def build(grid, picture):
        sizes = [layer("ShapeOf", 3, x, output_type="i64") for x in (grid, picture)]
        return layer(name, 8, *sizes, offset=0.3, variance=[0.1, 0.1, 0.2, 0.2], **attributes)

    path = written(tmp_path, build, *inputs)
    expected = in_openvino(path, inputs)
    assert not op_counts(nnferry.load(path).graph)
    assert_same(in_executor(path, inputs), expected)
    if attributes.get("scale_all_sizes", True):
        assert_same(in_executor(written(tmp_path, build, *inputs, free=[0, 1]), inputs), expected)


@pytest.mark.parametrize("pad_value", [0.0, 1.0, -1.0])
def test_binary_convolution(tmp_path, pad_value):
    bits = ov.op.Constant(ov.Type.u1, ov.Shape([2, 8, 3, 3]), (noise(144) > 0).astype(int).tolist())
    window = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}

    def build(x):
        signs = layer("FakeQuantize", 1, x, 0.0, 0.0, 0.0, 1.0, levels=2)
        return layer("BinaryConvolution", 1, signs, bits, **window, mode="xnor-popcount", pad_value=pad_value)

    inputs = [noise(1, 8, 4, 4)]
    path = written(tmp_path, build, *inputs)
    assert_same(in_executor(path, inputs), in_openvino(path, inputs))


def compressed(element_type, shape, scale_shape, zero_point):
    low = 0 if element_type in (ov.Type.u4, ov.Type.u8) else -8
    numbers = np.random.default_rng(0).integers(low, low + 16, shape)
    integers = ov.op.Constant(element_type, ov.Shape(shape), numbers.ravel().tolist())
    shifted = layer("Subtract", 1, layer("Convert", 1, integers, destination_type="f32"), zero_point)
    return layer("Multiply", 1, shifted, noise(*scale_shape))


@pytest.mark.parametrize(
    ("element_type", "scale_shape", "zero_point"),
    [("i8", (6, 1, 1), 0.0), ("u8", (1, 1, 1), 2.5), ("u4", (6, 2, 1), 8.0), ("i4", (6, 2, 1), -1.0)],
)
def test_compressed_weights_stay_integers(tmp_path, element_type, scale_shape, zero_point):
    def build(x):
        weights = compressed(getattr(ov.Type, element_type), [6, 2, 4], scale_shape, zero_point)
        return layer("MatMul", 1, x, layer("Reshape", 1, weights, [6, 8], special_zero=False), transpose_b=True)

    inputs = [noise(3, 8)]
    path = written(tmp_path, build, *inputs)
    assert op_counts(nnferry.load(path).graph)["Dequantize"] == 1
    assert_same(in_executor(path, inputs), in_openvino(path, inputs, DYNAMIC_QUANTIZATION_GROUP_SIZE=0))


def test_grouped_filters_keep_their_channel_scales(tmp_path):
    def build(x):
        return layer("GroupConvolution", 1, x, compressed(ov.Type.i8, [2, 3, 2, 3, 2], (2, 3, 1, 1, 1), 0.0), **WINDOW)

    path = written(tmp_path, build, X)
    assert [node.op for node in nnferry.load(path).graph.nodes()][:-1] == [ops.Dequantize(axis=0)]
    assert_same(in_executor(path, [X]), in_openvino(path, [X]))


def test_half_weights_stay_half(tmp_path):
    path = written(tmp_path, lambda x: layer("Convolution", 1, x, noise(3, 4, 3, 2), **WINDOW), X, half=True)
    assert [bool(value.weights.half) for value in nnferry.load(path).graph.constants()] == [True]
    assert_same(in_executor(path, [X]), in_openvino(path, [X]))
