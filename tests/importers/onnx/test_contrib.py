"""Operators of com.microsoft against ONNX Runtime, and the list of those that are not read."""

import numpy as np
import pytest
from onnx import defs
from onnxruntime.capi._pybind_state import get_all_opkernel_def

import nnferry
from nnferry.executor.scheduler import execute
from nnferry.formats.onnx import NEWEST_OPSET
from nnferry.importers.onnx.call import CONVERTERS, MICROSOFT
from nnferry.importers.onnx.unread import UNREAD
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import check_import, one_node, written
from tests.helpers.oracles import run_file

X, PICTURE = noise(2, 3, 8), noise(2, 3, 5, 6)
BYTES = np.random.default_rng(0).integers(0, 255, (1, 5, 6, 3), np.uint8)
BOXES = np.float32([[0, 0, 1, 1], [0.9, 0.13, 0.2, 0.71], [-0.2, 0.4, 0.6, 1.3]])
SCALE, ZERO = np.float32(0.02), np.uint8(120)
EXPERTS = [X, noise(6, 4), noise(4, 10, 8), noise(4, 10), noise(4, 8, 10) / 3, noise(4, 8)]
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "swiglu_limit": 2.0,
    "activation_alpha": 1.7,
    "activation_beta": 1.0,
}
HEADS = [
    X,
    noise(2, 3, 4, seed=1) / 2,
    noise(2, 3, 6),
    noise(2, 1, 4, 6),
    -np.abs(noise(2, 3, 1)),
    np.abs(noise(2, 3, 1)) / 3,
]
IDS, TABLE = np.int32([[0, 4, 2]]), BYTES[0, :, :, 0]
EMBEDDED = [IDS, IDS % 2, TABLE, TABLE[::-1], TABLE[:2], TABLE[0], TABLE[1], IDS // 4, *[SCALE] * 5, *[ZERO] * 5]
CASES = [
    *(("MoE", EXPERTS, {"k": 2, "activation_type": name}) for name in ("relu", "gelu", "silu", "identity")),
    ("MoE", [*EXPERTS[:4], noise(4, 8, 5)], {"k": 3, "normalize_routing_weights": 1, **SWIGLU}),
    (
        "CausalConvWithState",
        [X, noise(3, 1, 4), noise(3), noise(2, 3, 3)],
        {"activation": "silu", "ndim": 1, "outputs": 2},
    ),
    ("LinearAttention", HEADS, {"q_num_heads": 2, "kv_num_heads": 1, "outputs": 2}),
    (
        "LinearAttention",
        HEADS[:3],
        {"q_num_heads": 2, "kv_num_heads": 1, "update_rule": "linear", "scale": 0.3, "outputs": 2},
    ),
    ("QEmbedLayerNormalization", EMBEDDED, {"outputs": 2}),
    ("Inverse", [np.float32([[[0, 1, 2], [3, 0, 1], [1, 1, 0]], noise(3, 3)])], {}),
    ("Inverse", [np.float64(noise(10, 10))], {}),
    *(("CDist", [noise(4, 3), noise(5, 3, seed=1)], {"metric": name}) for name in ("euclidean", "sqeuclidean")),
    ("MatMulInteger16", [np.int16([[30000, -2]]), np.int16([[30000, 1], [7, -9]])], {}),
    ("Unique", [np.float32([2, 1, 1, 3, 2])], {"outputs": 3}),
    ("UnfoldTensor", [PICTURE], {"dim": 2, "size": 2, "step": 2}),
    ("Pad", [X, np.int64([0, 1, 2, 1, 0, -1]), np.float32([5])], {}),
    ("CropAndResize", [PICTURE, BOXES, np.int32([1, 0, 1]), np.int32([3, 4])], {"extrapolation_value": 7.0}),
    ("CropAndResize", [PICTURE, BOXES, np.int32([1, 0, 1]), np.int32([1, 4])], {"mode": "nearest"}),
    (
        "ConvTransposeWithDynamicPads",
        [PICTURE, noise(3, 2, 3, 3), np.int64([1, 0, 2, 1]), noise(2)],
        {"strides": [2, 1]},
    ),
    ("NhwcMaxPool", [BYTES], {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 0, 1]}),
    ("QLinearConv", [BYTES, SCALE, ZERO, BYTES[0, :, :3, :, None], SCALE, ZERO, 9 * SCALE, ZERO], {"channels_last": 1}),
    ("ScaledSiLU", [X], {"alpha": 0.3}),
    ("ScaledSiLU", [X, np.float32(2)], {}),
    ("GatedAdd", [X, noise(2, 3, 8, seed=1), noise(2, 3, 1)], {}),
    *(("GatedRMSNorm", [X, noise(4), noise(2, 3, 8, seed=1)], each) for each in ({}, {"activation": "sigmoid"})),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES)
def test_against_onnx_runtime(op, inputs, attributes, tmp_path):
    check_import(one_node(tmp_path, f"{MICROSOFT}.{op}", inputs, **attributes), inputs[0])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [("Scale", {"scale": 3.0}), *((op, {"alpha": 2.0, "beta": 0.5}) for op in ("ScaledTanh", "ParametricSoftplus"))],
)
def test_operators_that_left_the_standard(op, attributes, tmp_path):
    check_import(one_node(tmp_path, op, [X], opset=9, **attributes), X)


@pytest.mark.parametrize(
    ("fused", "written_out"),
    [
        ("y = com.microsoft.GemmFastGelu(x, m, c)", "p = MatMul(x, m)  y = com.microsoft.FastGelu(p, c)"),
        (
            "y = com.microsoft.BiasSplitGelu(x, c)",
            "s = Add(x, c)  a, b = Split <axis = -1, num_outputs = 2> (s)  g = Gelu(b)  y = Mul(a, g)",
        ),
        (
            "y = com.microsoft.NhwcConv <strides = [2, 1]> (x, w, c)",
            """a = Transpose <perm = [0, 3, 1, 2]> (x)  f = Transpose <perm = [0, 3, 1, 2]> (w)
            b = Conv <strides = [2, 1]> (a, f, c)  y = Transpose <perm = [0, 2, 3, 1]> (b)""",
        ),
        (
            "y = com.microsoft.SkipGroupNorm <groups = 2, activation = 0> (x, c, c, x, c)",
            """s = Sum(x, x, c)  a = Transpose <perm = [0, 3, 1, 2]> (s)
            b = GroupNormalization <num_groups = 2> (a, c, c)  y = Transpose <perm = [0, 2, 3, 1]> (b)""",
        ),
    ],
)
def test_operators_for_gpus_against_their_written_out_forms(fused, written_out, tmp_path):
    x, weights = noise(2, 3, 5, 6), {"m": noise(6, 6), "c": noise(6), "w": noise(6, 2, 2, 6)}
    first, second = (f"g (float[2, 3, 5, 6] x) => (y) {{ {nodes} }}" for nodes in (fused, written_out))
    (result,) = execute(nnferry.load(written(tmp_path, first, 21, **weights)).graph, [x])
    np.testing.assert_allclose(result, run_file(written(tmp_path, second, 21, **weights), [x])[0], atol=1e-4)


def test_each_operator_is_read_or_listed_and_not_both(tmp_path):
    nnferry.load(one_node(tmp_path, "Relu", [X]))  # which loads the converters
    listed = {(domain, op) for (domain, _), names in UNREAD.items() for op in names.split()}
    schemas = [s for s in defs.get_all_schemas() if s.since_version <= NEWEST_OPSET]
    known = {(s.domain, s.name) for s in schemas if not (s.has_function or s.has_context_dependent_function)}
    known |= {(kernel.domain, kernel.op_name) for kernel in get_all_opkernel_def() if kernel.domain == MICROSOFT}
    assert known - CONVERTERS.keys() - listed == set()
    assert listed & CONVERTERS.keys() == set()
