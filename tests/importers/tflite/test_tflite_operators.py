"""Each built-in operator, imported and run by the executor, against LiteRT on the same file."""

import itertools
import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import nnferry
from nnferry.importers.tflite.call import CONVERTERS
from nnferry.importers.tflite.unread import UNREAD
from tests.helpers.graphs import noise
from tests.helpers.oracles import saved
from tests.helpers.tflite_files import (
    Operator,
    Subgraph,
    T,
    assert_close,
    const,
    fed,
    litert,
    options,
    samples,
    single,
    write,
)

CASES = []
SAME, VALID, RELU, RELU6 = 0, 1, 1, 3


def case(kind, inputs, outputs="float32", settings=None):
    outputs = [T(dtype=dtype) for dtype in outputs.split()] if isinstance(outputs, str) else outputs
    CASES.append(pytest.param(single(kind, inputs, outputs, settings), id=f"{kind}-{len(CASES)}"))


def weights(*shape):
    return const(noise(*shape))


def ints(*shape):
    return T(shape, "int32")


def bools(*shape):
    return T(shape, "bool")


def positive(*shape):
    return fed(np.abs(noise(*shape)) + 0.1)


def picture(channels=4):
    return T((2, 7, 6, channels))


UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SIGN SIN SQUARE TANH
LOG_SOFTMAX ZEROS_LIKE MATRIX_DIAG"""
for kind in UNARY.split():
    case(kind, [T((2, 5))])
for kind in ("LOG", "SQRT", "RSQRT"):
    case(kind, [positive(2, 5)])
for kind in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"):
    case(kind, [T((2, 3, 4)), T((3, 1))])
for kind in ("ADD", "SUB", "MUL", "DIV"):
    case(kind, [T((2, -1, 4)), T((4,))], settings=options(kind.title(), fusedActivationFunction=RELU6))
    case(kind, [ints(2, 4), const([3, -2, 4, -5])], "int32", options(kind.title(), fusedActivationFunction=RELU))
for kind in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR"):
    case(kind, [ints(3, 4), const([3, -2, 4, -5])], "int32")
for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case(kind, [ints(8, 5), ints(5)], "bool")
for kind in ("LOGICAL_AND", "LOGICAL_OR"):
    case(kind, [bools(3, 4), bools(4)], "bool")
for kind in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
    case(f"STABLEHLO_{kind}", [T((2, 3)), T((2, 3))])
case("STABLEHLO_AND", [ints(2, 3), ints(2, 3)], "int32")
case("LOGICAL_NOT", [bools(6)], "bool")
case("ROUND", [fed([0.5, 1.5, 2.5, -0.5, -1.5, 1.4])])
case("POW", [positive(2, 3), T((3,))])
case("ATAN2", [T((6,)), T((6,))])
case("RIGHT_SHIFT", [ints(6), const([0, 1, 2, 0, 1, 2])], "int32")
case("ADD_N", [T((2, 3)), T((2, 3)), T((2, 3))])
case("LEAKY_RELU", [T((9,))], settings=options("LeakyRelu", alpha=0.3))
case("GELU", [T((9,))], settings=options("Gelu", approximate=True))
case("GELU", [T((9,))], settings=options("Gelu"))
case("SELECT", [bools(3), T((3, 3)), T((3, 3))])
case("SELECT_V2", [bools(3), T((3, 3)), T((1, 3))])
case("CAST", [T((9,))], "int32")
case("CAST", [T((9,), "uint8", (0.5, 3))])
case("BITCAST", [T((4,))], "int32")
case("FAKE_QUANT", [T((40,))], settings=options("FakeQuant", min=-1.3, max=2.0, numBits=4))
case("BUCKETIZE", [ints(4, 4)], "int32", options("Bucketize", boundaries=[-3.0, 0.0, 4.5]))

for padding, stride, dilation in [(SAME, 2, 1), (VALID, 1, 2), (SAME, 1, 2)]:
    window = {"padding": padding, "strideH": stride, "strideW": 1, "fusedActivationFunction": RELU}
    dilated = window | {"dilationHFactor": dilation, "dilationWFactor": 1}
    case("CONV_2D", [picture(), weights(6, 2, 3, 4), weights(6)], settings=options("Conv2D", **dilated))
    case("CONV_2D", [picture(), weights(6, 2, 3, 2), weights(6)], settings=options("Conv2D", **dilated))
    settings = options("DepthwiseConv2D", depthMultiplier=2, **dilated)
    case("DEPTHWISE_CONV_2D", [picture(), weights(1, 2, 3, 8), weights(8)], settings=settings)
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        case(kind, [picture()], settings=options("Pool2D", filterHeight=3, filterWidth=2, **window))
    settings = options("Conv3D", strideD=2, **dilated)
    case("CONV_3D", [T((1, 5, 6, 4, 2)), weights(2, 3, 2, 2, 3), weights(3)], settings=settings)
for padding, size, kernel in [(SAME, 8, 3), (SAME, 7, 4), (VALID, 9, 3), (VALID, 10, 3), (SAME, 8, 1)]:
    operands = [const([1, size, size, 3]), weights(3, kernel, kernel, 2), T((1, 4, 4, 2)), weights(3)]
    case("TRANSPOSE_CONV", operands, settings=options("TransposeConv", padding=padding, strideH=2, strideW=2))
for size in (9, 10):
    operands = [fed([1, size, size, 3]), weights(3, 3, 3, 2), T((1, 4, 4, 2)), weights(3)]
    case("TRANSPOSE_CONV", operands, settings=options("TransposeConv", padding=VALID, strideH=2, strideW=2))
operands = [const([1, 6, 5, 2, 3]), weights(3, 2, 1, 3, 2), T((1, 3, 3, 2, 2)), weights(3)]
case("CONV_3D_TRANSPOSE", operands, settings=options("Conv3D", strideD=2, strideH=2, strideW=1))
case("FULLY_CONNECTED", [T((2, 3, 4)), weights(5, 6), None], settings=options("FullyConnected"))
case(
    "FULLY_CONNECTED", [T((-1, 3, 4)), weights(5, 4), weights(5)], settings=options("FullyConnected", keepNumDims=True)
)
case("BATCH_MATMUL", [T((2, 1, 4, 3)), T((3, 5, 4))], settings=options("BatchMatMul", adjX=True, adjY=True))
case("SOFTMAX", [T((2, 5))], settings=options("Softmax", beta=0.5))
case("L2_NORMALIZATION", [T((2, 5))], settings=options("L2Norm"))
settings = options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.7)
case("LOCAL_RESPONSE_NORMALIZATION", [picture(7)], settings=settings)
for (aligned, centred), sizes in itertools.product([(0, 0), (1, 0), (0, 1)], [(13, 3), (1, 82), (14, 74)]):
    for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        settings = options(kind.title().replace("_", ""), alignCorners=aligned, halfPixelCenters=centred)
        case(kind, [T((1, 7, 2, 2)), const(sizes)], settings=settings)

case("RESHAPE", [T((2, -1, 4)), const([4, -1])])
case("RESHAPE", [T((2, 6)), fed([3, -1])])
case("RESHAPE", [T((2, 6))], settings=options("Reshape", newShape=[3, 4]))
case("SQUEEZE", [T((1, 3, 1))], settings=options("Squeeze"))
case("SQUEEZE", [T((1, -1, 1))], settings=options("Squeeze", squeezeDims=[-1]))
case("EXPAND_DIMS", [T((2, 3)), const(-2)])
case("TRANSPOSE", [picture(), const([2, 0, -1, 1])])
case("REVERSE_V2", [picture(), const([1, 2])])
case("TILE", [T((2, 3)), const([2, 3])])
case("BROADCAST_TO", [T((2, 1)), const([3, 2, 4])])
case("BROADCAST_ARGS", [fed([4, 1, 3]), fed([5, 1])], "int32")
case("SLICE", [picture(), const([0, 2, 1, 0]), const([-1, 3, -1, 4])])
case("SLICE", [picture(), fed([1, 2, 1, 0]), const([1, 3, -1, 4])])
case("SLICE", [picture(), fed([1, 2, 1, 0]), fed([1, 3, -1, 2])])
for bounds, masks in [
    (([0, 5, -9], [2, 0, 9], [1, -2, 3]), {}),
    (([1, 5, 1], [0, 0, 3], [1, -1, 1]), {"beginMask": 2, "endMask": 3}),
    (([-1, 2, 0], [0, 3, 4], [1, 1, 2]), {"shrinkAxisMask": 3}),
    (([0, 0, 1], [0, 0, 2], [1, 1, 1]), {"ellipsisMask": 1, "newAxisMask": 2, "shrinkAxisMask": 4}),
]:
    for given in (const, fed):
        operands = [picture(), given(bounds[0]), given(bounds[1]), const(bounds[2])]
        case("STRIDED_SLICE", operands, settings=options("StridedSlice", **masks))
case("STRIDED_SLICE", [T((9,)), const([2]), const([5]), const([2])], settings=options("StridedSlice", offset=True))
operands = [T((3, 4)), const([1, 0, 1]), const([2, 0, 3]), const([1, 1, 1])]
for shrunk in (0, 1, 4):
    case("STRIDED_SLICE", operands, settings=options("StridedSlice", newAxisMask=2, shrinkAxisMask=shrunk))
case("PAD", [T((2, 3)), const([[0, 1], [2, 3]])])
case("PADV2", [T((2, 3)), fed([[0, 1], [2, 3]]), const([1.5])])
for mode in (0, 1):
    case("MIRROR_PAD", [T((3, 4)), const([[1, 2], [2, 0]])], settings=options("MirrorPad", mode=mode))
case("CONCATENATION", [T((2, 3)), T((2, 1))], settings=options("Concatenation", axis=-1))
case("PACK", [T((2, 3)), T((2, 3))], settings=options("Pack", valuesCount=2, axis=-1))
case("UNPACK", [T((3, 2))], "float32 float32", options("Unpack", num=2, axis=1))
for size in (3, -1):
    case("SPLIT", [const(0), T((size, 2))], "float32 " * 3, options("Split", numSplits=3))
    case("SPLIT_V", [T((size, 2)), const([-1, 1]), const(0)], "float32 " * 2, options("SplitV", numSplits=2))
case("DEPTH_TO_SPACE", [picture(8)], settings=options("DepthToSpace", blockSize=2))
case("SPACE_TO_DEPTH", [T((1, 4, 6, 3))], settings=options("SpaceToDepth", blockSize=2))
for given in (const, fed):
    case("SPACE_TO_BATCH_ND", [picture(), const([2, 3]), given([[1, 0], [1, 2]])])
    case("BATCH_TO_SPACE_ND", [T((4, 3, 2)), const([2]), given([[1, 2]])])
case("DILATE", [T((3, 4)), const([2, 3]), const(0.5)])
settings = options("StablehloPad", edgePaddingLow=[1, -1], edgePaddingHigh=[-2, 3], interiorPadding=[2, 0])
case("STABLEHLO_PAD", [T((3, 4)), const(0.5)], settings=settings)
case("SHAPE", [T((2, -1))], "int32", options("Shape", outType=2))
case("RANK", [T((2, 3))], "int32")
case("FILL", [fed([2, 3]), T(())])
case("RANGE", [fed(7), const(-2), const(-3)], "int32")

case("GATHER", [picture(), fed([[5, 0], [1, 1]])], settings=options("Gather", axis=-2))
case("GATHER", [picture(), fed([[5, 0, 2], [1, 1, 4]])], settings=options("Gather", axis=2, batchDims=1))
case("GATHER_ND", [picture(), fed([[1, 5], [0, 2]])])
case("EMBEDDING_LOOKUP", [fed([3, 0]), weights(5, 4)])
case("EMBEDDING_LOOKUP", [fed([3, 0]), const(noise(4, 6, dtype="int8"), q=([0.1, 0.2, 0.3, 0.4], 0, 0))])
case("SCATTER_ND", [fed([[1], [3], [1]]), T((3, 2)), const([4, 2])])
case("SPARSE_TO_DENSE", [fed([[0, 1], [2, 2]]), const([3, 3]), T((2,)), const(0.5)], settings=options("SparseToDense"))
case("SEGMENT_SUM", [T((4, 2)), fed([0, 0, 1, 2])])
for kind in ("SUM", "PROD", "MAX", "MIN"):
    case(f"UNSORTED_SEGMENT_{kind}", [T((5, 2)), fed([3, -1, 0, 3, 0]), const(4)])
case("ONE_HOT", [fed([[0, 2], [-1, 5]]), const(3), const(2.0), const(-1.0)], settings=options("OneHot", axis=1))
case("WHERE", [bools(3, 4)], "int64")
case("UNIQUE", [ints(20)], "int32 int32", options("Unique", idxOutType=2))
case("TOPK_V2", [ints(3, 20), const(6)], "int32 int32")
case("REVERSE_SEQUENCE", [T((4, 2, 3)), fed([4, 1, 3])], settings=options("ReverseSequence", seqDim=0, batchDim=2))
case("MATRIX_SET_DIAG", [T((2, 4, 3)), T((2, 3))])
case("MATRIX_SET_DIAG", [T((2, 3, 4)), T((2, 3))])
case("DYNAMIC_UPDATE_SLICE", [T((4, 5, 2)), T((2, 1, 2)), fed([3, 2, 0])])

for kind in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
    case(kind, [T((2, 3, 4)), const([-1, 0, 0])], settings=options("Reducer"))
    case(kind, [ints(4, 3), const(1)], "int32", options("Reducer", keepDims=True))
for kind in ("REDUCE_ANY", "REDUCE_ALL"):
    case(kind, [bools(9, 2), const([1])], "bool", options("Reducer"))
case("ARG_MAX", [ints(3, 20), const([1])], "int32", options("ArgMax", outputType=2))
case("ARG_MIN", [ints(20, 3), const(-2)], "int64", options("ArgMin", outputType=4))
case("CUMSUM", [T((3, 4)), const(1)], settings=options("Cumsum", exclusive=True, reverse=True))

BOXES = [[0, 0, 2, 2], [0, 0, 2, 1], [0, 0.1, 2, 2], [5, 5, 6, 6], [8, 8, 9, 9]]
operands = [fed(BOXES), fed([0.9, 0.8, 0.7, 0.95, 0.1]), const(4), const(0.5), const(0.1)]
case("NON_MAX_SUPPRESSION_V4", operands, "int32 int32")
case("NON_MAX_SUPPRESSION_V5", [*operands, const(0.0)], "int32 float32 int32")
for regular, each in [(False, 1), (False, 2), (True, 1)]:
    settings = {"max_detections": 6, "max_classes_per_detection": each, "num_classes": 3, "use_regular_nms": regular}
    settings |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.3, "detections_per_class": 3}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = const(np.abs(noise(40, 4)) + np.float32(0.2))
    operands = [T((1, 40, 4)), T((1, 40, 4)), anchors]
    case("TFLite_Detection_PostProcess", operands, "float32 " * 4, flexbuffers.Dumps(settings))


def int8(*shape, q=(0.05, -3)):
    return T(shape, "int8", q)


def steps(*shape):
    return np.random.default_rng(shape).integers(-127, 128, shape).astype(np.int8)


SCALES = np.array([0.01, 0.002, 0.005], np.float32)
conv = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=RELU)
filters = const(steps(3, 2, 2, 4), q=(SCALES, 0, 0))
bias = [900, -4000, 70]
case("CONV_2D", [int8(1, 4, 4, 4), filters, const(bias, q=(SCALES * 0.05, 0, 0))], [int8(q=(0.1, -9))], conv)
# The kernel pays no heed to the scale that the bias declares.
case("CONV_2D", [int8(1, 4, 4, 4), filters, const(bias, q=(SCALES, 0, 0))], [int8(q=(0.1, -9))], conv)
operands = [T((1, 4, 4, 4), "int16", (2e-4, 0)), filters, const(bias, "int64", (SCALES * 2e-4, 0, 0))]
case("CONV_2D", operands, [T((), "int16", (2e-3, 0))], conv)
operands = [T((2, 8), "uint8", (0.05, 120)), const(steps(3, 8).view(np.uint8), q=(0.01, 99)), const(bias, q=(5e-4, 0))]
case("FULLY_CONNECTED", operands, [T((), "uint8", (0.1, 128))], options("FullyConnected"))
nibbles = T((2, 4), "int4", (0.1, 0), np.array([0x7F, 0x91, 0x3C, 0x05], np.uint8))
case("FULLY_CONNECTED", [int8(2, 4), nibbles, None], [int8()], options("FullyConnected"))
case("ADD", [int8(4, 8), int8(8, q=(0.02, 7))], [int8(q=(0.06, 0))], options("Add"))
case("MEAN", [int8(1, 3, 3, 4), const([1, 2])], [int8(q=(0.02, 5))], options("Reducer"))
case("PAD", [int8(2, 3), const([[1, 0], [0, 2]])], [int8()])
case("QUANTIZE", [int8(30)], [T((), "uint8", (0.07, 100))])
case("QUANTIZE", [T((30,))], [int8()])
case("DEQUANTIZE", [int8(3, 5, q=(SCALES, [1, -2, 3], 0))])
case("DEQUANTIZE", [T((4,), "float16")])
case("LESS", [int8(30), int8(30, q=(0.03, 9))], "bool")
# These copy the integers, whatever the scales say.
case("TRANSPOSE", [int8(2, 3), const([1, 0])], [int8(q=(0.5, 9))])
case("MAXIMUM", [int8(30), int8(30, q=(0.5, 9))], [int8(q=(0.2, 0))])
operands = [T((2, 5), "uint8", (0.1, 3)), T((2, 5), "uint8", (0.03, 90))]
case("CONCATENATION", operands, [T((), "uint8", (0.1, 30))], options("Concatenation"))

for rows in (weights(5, 2, 3), const([7, 8, 9, 10, 11])):
    case("HASHTABLE_LOOKUP", [fed([12, -4, 3, 0, 40, 41, -9]), const([-4, 0, 7, 12, 40]), rows], f"{rows.dtype} uint8")
for combiner in range(3):
    operands = [fed([1, 3, 0, 1]), fed([[0, 0, 0], [0, 0, 1], [0, 2, 0], [1, 1, 3]]), const([2, 3, 4])]
    settings = options("EmbeddingLookupSparse", combiner=combiner)
    case("EMBEDDING_LOOKUP_SPARSE", [*operands, positive(4), weights(4, 2, 3)], settings=settings)
for function in (1, 4):
    window = [const(sizes, "int64") for sizes in ([2, 3], [2, 1], [1, 2])]
    case("REDUCE_WINDOW", [T((5, 7)), const([0.5]), *window], settings=options("ReduceWindow", reduceFunction=function))
case("BITCAST", [T((2, 3))], "int16")
case("BITCAST", [T((2, 4), "int8")], "int32")


def check(folder, subgraph, **litert_options):
    path, arrays = write(folder, subgraph), samples(subgraph.inputs)
    model = nnferry.load(path)
    got = nnferry.run(model, {port.name: array for port, array in zip(model.inputs, arrays)})
    assert_close(list(got.values()), litert(path, **litert_options)(*arrays))


@pytest.mark.parametrize("subgraph", CASES)
def test_operator_matches_litert(subgraph, tmp_path):
    check(tmp_path, subgraph)


def test_every_built_in_operator_is_read_or_has_a_reason():
    names = {name for name in vars(schema.BuiltinOperator) if name.isupper()} - {"CUSTOM", "VAR_HANDLE"}
    assert names - set(CONVERTERS) == set(UNREAD)


def test_every_case_goes_back_to_tflite(tmp_path):
    for each in CASES:
        (subgraph,) = each.values
        source, arrays = write(tmp_path, subgraph), samples(subgraph.inputs)
        assert_close(litert(saved(nnferry.load(source), "tflite", tmp_path))(*arrays), litert(source)(*arrays))


def test_every_operator_that_litert_runs_alone_has_a_case():
    elsewhere = ("STABLEHLO", "custom::", "LSTM", "RNN", "SVDF", "VARIABLE", "CALL_ONCE", "IF", "WHILE", "DENSIFY")
    elsewhere += ("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "CALL", "RANDOM", "MULTINOMIAL")
    covered = {each.values[0].operators[0].kind for each in CASES}
    assert {kind for kind in CONVERTERS if not any(word in kind for word in elsewhere)} <= covered


@pytest.mark.parametrize("lengths", [(1, 8), (4, 4), (8, 16)])
def test_complex_tensors(lengths, tmp_path):
    x, results = T((2, 5, 6)), [T(), T(), T()]
    spectrum, flat, squared = (T(dtype="complex64") for _ in range(3))
    operators = [
        Operator("RFFT2D", [x, const(lengths)], [spectrum]),
        Operator("RESHAPE", [spectrum, const([2, -1])], [flat]),
        Operator("MUL", [flat, flat], [squared], options("Mul")),
        Operator("REAL", [flat], results[:1]),
        Operator("IMAG", [spectrum], results[1:2]),
        Operator("COMPLEX_ABS", [squared], results[2:]),
    ]
    check(tmp_path, Subgraph([x], results, operators))


def test_mediapipe_pooling_and_unpooling_on_ties(tmp_path):
    x = fed(np.random.default_rng(0).integers(1, 3, (1, 8, 6, 4)), "float32")
    pooled, positions, y = T((1, 4, 3, 4)), T((1, 4, 3, 4)), T((1, 8, 6, 4))
    same, valid = (struct.pack("<10i", padding, 2, 2, 2, 2, 0, 0, 0, 0, 0) for padding in (1, 2))
    operators = [
        Operator("MaxPoolingWithArgmax2D", [x], [pooled, positions], same),
        Operator("MaxUnpooling2D", [pooled, positions], [y], valid),
    ]
    check(tmp_path, Subgraph([x], [y], operators), delegates=True)


@pytest.mark.parametrize(("padding", "kernel", "size"), [(1, 2, 8), (1, 4, 8), (1, 3, 7), (2, 3, 9)])
def test_mediapipe_transposed_convolution(padding, kernel, size, tmp_path):
    operands = [T((1, 4, 4, 2)), weights(3, kernel, kernel, 2), weights(3)]
    subgraph = single(
        "Convolution2DTransposeBias", operands, [T((1, size, size, 3))], struct.pack("<3i", padding, 2, 2)
    )
    check(tmp_path, subgraph, delegates=True)
