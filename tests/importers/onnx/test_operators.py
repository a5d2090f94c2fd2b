"""Operators that ONNX's published cases leave out, against ONNX Runtime."""

import numpy as np
import pytest

import nnferry
from tests.helpers.graphs import noise, op_counts
from tests.helpers.onnx_files import check_import, one_node, written

f32, u8, i8 = np.float32, np.uint8, np.int8
IMAGE, SEQUENCE = noise(2, 4, 5, 6), noise(2, 5, 8)
LAST = 2**63 - 1


def ints(*numbers):
    return np.array(numbers, np.int64)


def integers(dtype, *shape, low=0, high=120):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


BYTES, QUANTIZED = integers(u8, 2, 4, 5, 6), (f32(0.05), u8(60))
OUT = (f32(0.11), u8(128))
KEY_MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
ANGLES = noise(9, 2)
TABLES, CACHE = (np.cos(noise(9, 8)), np.sin(noise(9, 8))), [noise(2, 2, 3, 16, seed=n) for n in range(2)]

STANDARD = [
    ("Softmax", [IMAGE], {"opset": 11, "axis": 1}),
    ("LogSoftmax", [noise(2, 5, 1, 1)], {"opset": 7}),
    ("Hardmax", [IMAGE], {"opset": 11, "axis": 2}),
    ("Clip", [IMAGE], {"opset": 7, "min": -0.5}),
    ("Clip", [IMAGE, f32(1), f32(-1)], {}),
    ("Slice", [IMAGE], {"opset": 9, "starts": [1, -3], "ends": [LAST, -1], "axes": [2, 3]}),
    ("Slice", [IMAGE, ints(-100), ints(-LAST), ints(2), ints(-1)], {}),
    ("Slice", [IMAGE, ints(3), ints(LAST), ints(2), ints(-1)], {}),
    ("Pad", [IMAGE], {"opset": 7, "pads": [0, 0, 1, -2, 0, 0, -1, 2], "value": 1.5}),
    ("Pad", [IMAGE, ints(0, 0, -1, 2, 0, 0, 2, -1)], {"mode": "reflect"}),
    ("Pad", [IMAGE, ints(0, 0, -1, 2, 0, 0, 2, -1)], {"variables": 2}),
    ("Reshape", [IMAGE, ints(0, -1, 2, 0)], {"variables": 2}),
    ("Split", [IMAGE], {"opset": 7, "axis": 2, "split": [2, 3], "outputs": 2}),
    ("Split", [IMAGE, ints(2, 3)], {"axis": 2, "outputs": 2, "variables": 2}),
    ("Squeeze", [noise(1, 3, 1)], {"opset": 7}),
    ("TopK", [IMAGE], {"opset": 9, "k": 2, "outputs": 2}),
    ("ReduceSum", [IMAGE], {"opset": 11, "axes": [-1, 1], "keepdims": 0}),
    ("Upsample", [IMAGE], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", [IMAGE, f32([1, 1, 2, 3])], {"opset": 9, "mode": "linear"}),
    ("Resize", [IMAGE, f32([1, 1, 0.7, 1.6])], {"opset": 10}),
    ("Resize", [IMAGE, f32([]), f32([]), ints(2, 4, 7, 6)], {"opset": 11, "mode": "linear"}),
    ("ConvTranspose", [IMAGE, noise(4, 3, 3, 2), noise(6)], {"group": 2, "strides": [2, 1], "dilations": [1, 2]}),
    ("ConvTranspose", [IMAGE, noise(4, 1, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", [IMAGE, noise(4, 1, 3, 3)], {"strides": [2, 2], "output_shape": [10, 10]}),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "storage_order": 1, "outputs": 2}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1, "p": 3}),
    ("GlobalLpPool", [IMAGE], {"p": 1}),
    ("LpNormalization", [IMAGE * (IMAGE[:, :1] > 0)], {"axis": 1}),
    ("BatchNormalization", [IMAGE, *(abs(noise(4, 5, 6, seed=n)) for n in range(4))], {"opset": 7, "spatial": 0}),
    ("MeanVarianceNormalization", [IMAGE], {"opset": 7, "across_channels": 1}),
    ("ImageScaler", [IMAGE], {"opset": 7, "scale": 2.0, "bias": [1.0, 2.0, 3.0, 4.0]}),
    ("Crop", [IMAGE], {"opset": 7, "border": [1, 2, 0, 1]}),
    ("Affine", [IMAGE], {"opset": 7, "alpha": 2.0, "beta": 1.0}),
    ("SimplifiedLayerNormalization", [SEQUENCE, noise(8)], {"epsilon": 0.1}),
    ("Einsum", [noise(2, 3, 4), noise(4, 5)], {"equation": "...ij, jk"}),
    ("Col2Im", [noise(2, 8, 6), ints(5, 6), ints(2, 2)], {"strides": [2, 2]}),
    ("MatMulInteger", [integers(u8, 3, 4000, high=256), integers(u8, 4000, 2, high=256)], {}),
    ("DynamicQuantizeLinear", [np.zeros(4, f32)], {"outputs": 3}),
    (
        "GRU",
        [SEQUENCE, noise(1, 6, 8), noise(1, 6, 2), None, np.int32([2, 1, 2, 1, 1])],
        {"hidden_size": 2, "direction": "reverse", "linear_before_reset": 1, "outputs": 2},
    ),
    (
        "LSTM",
        [SEQUENCE, noise(1, 8, 8), noise(1, 8, 2)],
        {
            "hidden_size": 2,
            "activations": ["HardSigmoid", "LeakyRelu", "Tanh"],
            "activation_alpha": [0.3, 0.1],
            "activation_beta": [0.4],
            "outputs": 3,
        },
    ),
]
MICROSOFT = [
    ("FusedConv", [IMAGE, noise(3, 4, 1, 1), None, noise(2, 3, 5, 6)], {"activation": "Relu"}),
    ("FusedConv", [IMAGE, noise(3, 4, 3, 3)], {"activation": "Clip", "activation_params": [0.0, 2.0]}),
    ("FusedGemm", [noise(3, 4), noise(4, 5), noise(5)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    ("FusedMatMul", [noise(3, 2, 4), noise(2, 5, 4)], {"transBatchA": 1, "transB": 1, "alpha": 0.5}),
    ("BiasGelu", [SEQUENCE, noise(8)], {}),
    ("FastGelu", [SEQUENCE, noise(8)], {}),
    ("QuickGelu", [SEQUENCE], {}),
    ("SkipLayerNormalization", [SEQUENCE, SEQUENCE[::-1], *(noise(8, seed=n) for n in range(3))], {}),
    ("SkipSimplifiedLayerNormalization", [SEQUENCE, SEQUENCE[::-1], noise(8)], {}),
    ("Attention", [SEQUENCE, noise(8, 24), noise(24), KEY_MASK], {"num_heads": 2}),
    ("Attention", [SEQUENCE, noise(8, 24), noise(24), np.int32([5, 2])], {"num_heads": 2, "scale": 0.1}),
    (
        "Attention",
        [SEQUENCE, noise(8, 24), noise(24), None, noise(2, 2, 2, 3, 4)],
        {"num_heads": 2, "unidirectional": 1, "outputs": 2},
    ),
    (
        "QAttention",
        [
            integers(u8, 2, 5, 8),
            integers(i8, 8, 24, low=-60, high=60),
            noise(24),
            f32(0.02),
            f32(0.01),
            KEY_MASK,
            u8(60),
        ],
        {"num_heads": 2},
    ),
    ("MultiHeadAttention", [noise(2, 3, 8), SEQUENCE, noise(2, 5, 4), noise(20), KEY_MASK], {"num_heads": 2}),
    (
        "MultiHeadAttention",
        [
            *(noise(2, 5, 8, seed=n) for n in range(3)),
            None,
            None,
            noise(1, 2, 5, 8),
            noise(2, 2, 3, 4),
            noise(2, 2, 3, 4),
        ],
        {"num_heads": 2, "unidirectional": 1, "outputs": 3},
    ),
    (
        "EmbedLayerNormalization",
        [
            integers(np.int32, 2, 5, high=9),
            KEY_MASK,
            noise(9, 8),
            noise(7, 8),
            noise(2, 8),
            noise(8),
            noise(8),
            KEY_MASK,
        ],
        {"outputs": 3},
    ),
    ("RotaryEmbedding", [SEQUENCE, ints(2), np.cos(ANGLES), np.sin(ANGLES)], {"interleaved": 1}),
    (
        "RotaryEmbedding",
        [noise(2, 5, 12), integers(np.int64, 2, 5, high=9), np.cos(ANGLES), np.sin(ANGLES)],
        {"num_heads": 2, "rotary_embedding_dim": 4},
    ),
    ("DynamicQuantizeMatMul", [SEQUENCE, integers(i8, 8, 3, high=60), f32([0.1, 0.2, 0.3]), None, noise(3)], {}),
    ("MatMulIntegerToFloat", [integers(u8, 2, 8), integers(u8, 8, 3), f32(0.1), f32(0.02), u8(3), u8(60)], {}),
    (
        "MatMulNBits",
        [noise(2, 40), integers(u8, 3, 3, 8, high=256), abs(noise(9)), integers(u8, 6, high=256)],
        {"K": 40, "N": 3, "bits": 4, "block_size": 16},
    ),
    (
        "MatMulNBits",
        [noise(2, 32), integers(u8, 3, 1, 16, high=256), abs(noise(3))],
        {"K": 32, "N": 3, "bits": 4, "block_size": 32},
    ),
    (
        "GroupQueryAttention",
        [
            noise(2, 1, 64),
            *(noise(2, 1, 32, seed=n) for n in range(2)),
            *CACHE,
            np.int32([3, 1]),
            np.int32([4]),
            *TABLES,
        ],
        {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "softcap": 2.0, "outputs": 3},
    ),
    (
        "GroupQueryAttention",
        [noise(1, 4, 128), None, None, *(x[:1] for x in CACHE), np.int32([6]), np.int32([7])],
        {"num_heads": 4, "kv_num_heads": 2, "local_window_size": 3, "outputs": 3},
    ),
    (
        "GroupQueryAttention",
        [noise(2, 4, 128), None, None, *(x[:, :, :0] for x in CACHE), np.int32([3, 3]), np.int32([4]), *TABLES],
        {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "rotary_interleaved": 1, "outputs": 3},
    ),
    (
        "GatherBlockQuantized",
        [integers(u8, 5, 32, high=256), ints(4, -2).reshape(1, 2), abs(noise(5, 2))],
        {"bits": 8, "block_size": 16, "variables": 2},
    ),
    ("QLinearAdd", [BYTES, *QUANTIZED, integers(u8, 6), f32(0.03), u8(7), *OUT], {}),
    ("QLinearMul", [BYTES, *QUANTIZED, integers(u8, 6), f32(0.03), u8(7), *OUT], {}),
    ("QLinearSigmoid", [BYTES, *QUANTIZED, f32(1 / 256), u8(0)], {}),
    ("QLinearLeakyRelu", [BYTES, *QUANTIZED, *OUT], {"alpha": 0.3}),
    ("QLinearAveragePool", [BYTES, *QUANTIZED, *OUT], {"kernel_shape": [2, 3], "channels_last": 1}),
    ("QLinearGlobalAveragePool", [BYTES, *QUANTIZED, f32(0.01), u8(128)], {}),
    ("QLinearConcat", [*OUT, BYTES, *QUANTIZED, BYTES, f32(0.02), u8(9)], {"axis": 1, "variables": 3}),
    (
        "QGemm",
        [
            integers(u8, 2, 8),
            *QUANTIZED,
            integers(u8, 3, 8),
            f32([0.01, 0.02, 0.03]),
            u8([60] * 3),
            np.int32([900, 0, -500]),
            *OUT,
        ],
        {"transB": 1},
    ),
]
CASES = STANDARD + [(f"com.microsoft.{op}", *rest) for op, *rest in MICROSOFT]


@pytest.mark.parametrize(("op", "operands", "settings"), CASES, ids=[case[0] for case in CASES])
def test_operator_matches_onnx_runtime(tmp_path, op, operands, settings):
    path = one_node(tmp_path, op, operands, **settings)
    rounds = op.startswith(("com.microsoft.QLinear", "com.microsoft.QGemm"))
    check_import(path, *map(np.asarray, operands[: settings.get("variables", 1)]), tolerance=1 if rounds else 3e-5)


def test_operators_with_a_function_body_stay_whole(tmp_path):
    text = """g (float[1,4,3] x) => (float[1,4,3] y) {
        a = Gelu(x)  b = HardSwish(a)  c = LayerNormalization(b, w)  d = Mish(c)  y = Softmax(d) }"""
    model = check_import(written(tmp_path, text, w=noise(3)), noise(1, 4, 3))
    assert set(op_counts(model.graph)) == {"Gelu", "HardSwish", "LayerNorm", "Mish", "Softmax"}


def test_a_schema_function_counts_as_one_source_node(tmp_path):
    model = check_import(one_node(tmp_path, "Shrink", [IMAGE], bias=0.2), IMAGE)
    assert [source.op for source in model.sources] == ["Shrink"]


def test_dynamic_quantization_keeps_integer_weights_and_needs_no_wide_product(tmp_path):
    text = """g (float[2,600] x) => (float[2,3] y) {
        q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z)  f = Cast<to=1>(p)  y = Mul(f, s) }"""
    model = check_import(written(tmp_path, text, w=integers(i8, 600, 3, low=-60, high=60)), noise(2, 600))
    assert {str(value.dtype) for node in model.graph.nodes() for value in node.outputs} == {"float32", "uint8", "bool"}
    assert [str(value.dtype) for value in model.graph.constants() if value.shape == (600, 3)] == ["int8"]


def test_a_setting_from_run_time_is_refused_for_conversion_but_runs(tmp_path):
    model = nnferry.load(one_node(tmp_path, "ReduceSum", [IMAGE, ints(1)], variables=2))
    with pytest.raises(nnferry.Error, match="axes computed at run time"):
        nnferry.save(model, tmp_path / "model.tflite")
    result = nnferry.run(model, {"x0": IMAGE, "x1": ints(2)})["y0"]
    np.testing.assert_allclose(result, IMAGE.sum(2, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(
    ("op", "settings", "reason"),
    [
        ("Relu", {"threshold": 2.0}, 'unknown attribute "threshold"'),
        ("Dropout", {"opset": 6}, "opset 6"),
        ("TfIdfVectorizer", {}, "not implemented"),
        ("local.Warp", {}, "unknown operator"),
        (
            "AveragePool",
            {"kernel_shape": [2, 2], "dilations": [2, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
            "disagree",
        ),
    ],
)
def test_what_cannot_be_exact_is_refused(tmp_path, op, settings, reason):
    model = nnferry.load(one_node(tmp_path, op, [IMAGE], **settings))
    with pytest.raises(nnferry.Error, match=reason):
        nnferry.run(model, {"x0": IMAGE})


@pytest.mark.parametrize("start", [-LAST, -4, -3, -2, 5])
@pytest.mark.parametrize("inputs", ["float[n,2] x", "float[3,2] x, int64[1] a"])
def test_a_backward_slice_starts_no_earlier_than_the_first_element(tmp_path, inputs, start):
    is_fed, bounds = inputs.endswith("a"), {"z": ints(-LAST), "axes": ints(0), "steps": ints(-1)}
    text = f"g ({inputs}) => (y) {{ y = Slice(x, a, z, axes, steps) }}"
    path = written(tmp_path, text, **bounds, **({} if is_fed else {"a": ints(start)}))
    check_import(path, noise(3, 2), *[ints(start)] * is_fed)


def test_a_slice_to_a_billion_keeps_a_free_size(tmp_path):
    path = written(tmp_path, "g (float[n,4] x) => (y) { y = Slice(x, a, z) }", a=ints(0, 1), z=ints(10**9, 10**9))
    assert str(check_import(path, noise(2, 4)).graph.outputs[0].type) == "float32[n,3]"
