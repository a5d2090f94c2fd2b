"""Attention as ONNX Runtime computes it, also where its documentation says otherwise."""

import numpy as np
import pytest

import nnferry
from tests.helpers.graphs import noise, op_counts
from tests.helpers.onnx_files import check_import, one_node, written
from tests.helpers.oracles import READABLE, run_as, run_file

LOWEST = np.finfo(np.float32).min
Q, K, V = noise(2, 3, 32), noise(2, 3, 16, seed=1), noise(2, 3, 16, seed=2)
LONGER, PAST = [noise(2, 5, 32, seed=n) for n in (1, 2)], [noise(2, 1, 2, 16, seed=n) for n in (1, 2)]
TABLES, POSITIONS = [noise(12, 8), noise(12, 8, seed=1)], np.int64([[3, 5, 6], [0, 2, 9]])
SOME_ROWS, HEADS = np.tri(3, 3, -1, bool), {"q_num_heads": 2, "kv_num_heads": 1}
GROUPED, MHA = {"num_heads": 2, "kv_num_heads": 1, "outputs": 3}, "com.microsoft.MultiHeadAttention"
GQA, ROTARY = "com.microsoft.GroupQueryAttention", GROUPED | {"do_rotary": 1}
CASES = {
    "hidden row": ("Attention", [Q, K, V, SOME_ROWS], HEADS),
    "row of the lowest float": ("Attention", [Q, K, V, np.where(SOME_ROWS, np.float32(1), LOWEST)], HEADS),
    "causal after a cache": ("Attention", [Q, K, V, None, *PAST], HEADS | {"is_causal": 1, "outputs": 3}),
    "causal, more keys": ("Attention", [Q, *LONGER], {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1}),
    "softcap": ("Attention", [Q, K, V], HEADS | {"softcap": 1.5, "scale": 0.7}),
    "partial rotation": ("RotaryEmbedding", [Q, *TABLES, POSITIONS], {"num_heads": 1, "rotary_embedding_dim": 16}),
    "unidirectional, more keys": (MHA, [Q, *LONGER], {"num_heads": 2, "unidirectional": 1}),
    "unidirectional, padded on the left": (
        MHA,
        [Q, Q, Q, None, np.int32([[0, 1, 1], [1, 1, 1]])],
        {"num_heads": 2, "unidirectional": 1, "mask_filter_value": float(LOWEST)},
    ),
    "padded prompt": (GQA, [Q, K, V, None, None, np.int32([2, 0]), np.int32(3)], GROUPED),
    "padded prompt, window": (
        GQA,
        [Q, K, V, None, None, np.int32([2, 0]), np.int32(3)],
        GROUPED | {"local_window_size": 2},
    ),
    "positions of a prompt": (GQA, [Q, K, V, None, None, np.int32([2, 2]), np.int32(3), *TABLES, POSITIONS], ROTARY),
    "positions, cache": (
        GQA,
        [Q[:1], K[:1], V[:1], *(x[:1] for x in PAST), np.int32([4]), np.int32(5), *TABLES, POSITIONS[:1]],
        ROTARY,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_imported_whole_and_written_back(name, tmp_path):
    op, inputs, attributes = CASES[name]
    count = 1 if op == "RotaryEmbedding" else 3
    path = one_node(tmp_path, op, inputs, opset=23, variables=count, **attributes)
    model = check_import(path, *inputs[:count])
    assert {"Attention", "CachedAttention", "RotaryEmbedding"} & set(op_counts(model.graph))
    for format in ("onnx", "tflite"):
        for got, want in zip(run_as(model, format, inputs[:count]), run_file(path, inputs[:count]), strict=True):
            np.testing.assert_allclose(got, want, atol=2e-5)


@pytest.mark.parametrize("format", READABLE)
def test_float16_takes_a_mask_value_that_only_float32_holds(format, tmp_path):
    x, weights, bias = (noise(*shape, dtype="float16") / 2 for shape in ((3, 4, 8), (8, 24), (24,)))
    operands, options = [x, weights, bias, np.int32([4, 2, 0])], {"num_heads": 2, "mask_filter_value": float(LOWEST)}
    path = one_node(tmp_path, "com.microsoft.Attention", operands, **options)
    with np.errstate(all="raise", under="ignore"):
        (got,) = run_as(nnferry.load(path), format, [x])
    np.testing.assert_allclose(got, run_file(path, [x])[0], atol=5e-3)


def test_the_size_of_a_head_may_be_free(tmp_path):
    text = "g (float[2,3,w] q) => (float[2,3,w] y) { y = com.microsoft.MultiHeadAttention <num_heads = 2> (q, q, q) }"
    path = written(tmp_path, text)
    np.testing.assert_allclose(run_as(check_import(path, Q), "onnx", [Q])[0], run_file(path, [Q])[0], atol=2e-5)


def test_the_embedding_counts_only_the_ones_of_its_mask(tmp_path):
    ids, mask = np.int32([[1, 2, 3, 0]]), np.int32([[1, 5, 1, -1]])
    operands = [ids, None, noise(4, 8), noise(4, 8, seed=1), None, noise(8), noise(8, seed=1), mask]
    check_import(one_node(tmp_path, "com.microsoft.EmbedLayerNormalization", operands, outputs=2), ids)
