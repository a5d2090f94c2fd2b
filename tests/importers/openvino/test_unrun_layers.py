"""Layers that OpenVINO cannot run on a processor, held to their definitions one element at a time."""

import numpy as np
import pytest

from tests.helpers.graphs import noise
from tests.helpers.openvino_files import assert_same, in_executor, in_openvino, layer, written


def computed(folder, name, inputs, **attributes):
    return in_executor(written(folder, lambda *operands: layer(name, 17, *operands, **attributes), *inputs), inputs)


@pytest.mark.parametrize("order", ["RGB", "BGR"])
@pytest.mark.parametrize("is_single", [True, False])
def test_openvino_finds_the_picture_again_in_our_nv12(order, is_single, tmp_path):
    cells = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 3), np.uint8)
    picture = cells.repeat(2, 1).repeat(2, 2)
    planes = computed(tmp_path, f"{order}toNV12", [picture], single_plane=is_single)
    (found,) = in_openvino(written(tmp_path, lambda *xs: layer(f"NV12to{order}", 8, *xs), *planes), planes)
    np.testing.assert_allclose(found, picture, atol=2, strict=True)


def test_the_color_of_a_cell_is_the_mean_of_its_pixels(tmp_path):
    picture = np.zeros((1, 2, 2, 3), np.float32)
    picture[0, 1, 0, 2] = 200
    _, colors = computed(tmp_path, "RGBtoNV12", [picture], single_plane=False)
    assert_same([colors.ravel()], [np.float32([128 + 0.439 * 50, 128 - 0.071 * 50])])


def test_a_sink_takes_its_share_of_attention(tmp_path):
    q, k, v, sinks = noise(1, 2, 1, 4), noise(1, 1, 4, 4), noise(1, 1, 4, 4, seed=1), noise(2)
    chosen = [np.int32([[[[1]]]]), np.int32([[[1]]]), np.int32([4]), np.array(0.3, np.float32), sinks]
    (y,) = computed(tmp_path, "SparseAttention", [q, k, v, *chosen], key_block_size=2, query_block_size=1, causal=True)
    shares = np.exp(0.3 * q[0, :, 0] @ k[0, 0, 2:].T)
    assert_same([y[0, :, 0]], [shares @ v[0, 0, 2:] / (shares.sum(1) + np.exp(sinks))[:, None]])


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_indexer_takes_the_best_whole_blocks(is_weighted, tmp_path):
    q, keys, lengths = np.abs(noise(2, 4, 6, 8)) - 0.5, np.abs(noise(2, 4, 8)), np.int32([9, 5])
    weights = np.abs(noise(2, 6, 4)) if is_weighted else np.ones((2, 6, 4))
    expected = np.full((2, 1, 6, 3), -1, np.int32)
    for n, row in np.ndindex(2, 6):
        visible = max(lengths[n] - 6 + row + 1, 0) // 2
        scores = weights[n, row] @ np.maximum(q[n, :, row] @ keys[n, :visible].T, 0)
        expected[n, 0, row, :visible] = np.argsort(-scores, stable=True)[:3]
    inputs, settings = [q, keys, lengths, weights][: 3 + is_weighted], {"key_block_size": 2, "token_budget": 6}
    found = computed(tmp_path, "SparseAttentionIndexer", inputs, **settings, num_selection_heads=1)
    assert_same(found, [expected, np.int32((expected >= 0).sum(3))])


@pytest.mark.parametrize("calls", [[11], [5, 1, 1, 4], [3, 8]])
def test_block_keys_do_not_depend_on_the_calls_that_bring_the_tokens(calls, tmp_path):
    raw, cos, sin, gain, padding = noise(2, 11, 6), noise(2, 11, 4), noise(2, 11, 4, seed=1), noise(6), [0, 2]
    state, done = [np.zeros((2, 0, 6), np.float32), noise(2, 2, 6), noise(2, 8)], 0
    for count in calls:
        new, done = slice(done, done + count), done + count
        inputs = [raw[:, new], state[0], done - np.int32(padding), cos[:, new], sin[:, new], gain, *state[1:]]
        state = computed(tmp_path, "QSAPrepare", inputs, key_block_size=3, epsilon=1e-6)
    for n, block in np.ndindex(2, 3):
        first = padding[n] + 3 * block
        key = raw[n, first : first + 3].mean(0)
        key = key / np.sqrt(np.mean(key**2) + 1e-6) * gain
        key[:4] = key[:4] * cos[n, first] + np.r_[-key[2:4], key[:2]] * sin[n, first]
        assert_same([state[0][n, block]], [key])
    assert_same([state[1], state[2][0]], [np.stack([raw[0, 9:], 0 * raw[0, 9:]]), np.r_[cos[0, 9], sin[0, 9]]])
