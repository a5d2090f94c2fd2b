import numpy as np
import pytest
from click.testing import CliRunner

import nnferry
from nnferry.cli import main
from nnferry.ir import DType, ops
from nnferry.quantizer.blocks import in_blocks
from tests.helpers.decoders import decoder
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file, saved

TIED = """g (int64[1,n] ids) => (float[1,n,200] y) {
    e = Gather(table, ids)  a = MatMul(e, up)  r = Relu(a)  c = MatMul(r, down)
    t = Transpose(table)  y = MatMul(c, t) }"""
WEIGHTS = {"table": noise(200, 64), "up": noise(64, 512) / 8, "down": noise(512, 64) / 16}
IDS = np.arange(0, 200, 5)[None]


def restored(real, energies=None, block=32):
    integers, scales, zero_points = (w.array() for w in in_blocks(real, block, energies or np.ones(real.shape[1])))
    return (integers - zero_points.repeat(block, 1).astype(np.float32)) * scales.repeat(block, 1)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
def test_products_get_4_bits_and_a_tied_table_int8(tmp_path, suffix):
    source, path = written(tmp_path, TIED, **WEIGHTS), tmp_path / f"small{suffix}"
    result = nnferry.quantize(source, path, [{"ids": IDS}], weights_only=True, bits=4)
    assert (result.layers, result.quantized_layers, result.four_bit_layers) == (4, 4, 2)
    assert result.verification.status == "verified"
    stored = path.with_suffix(".bin") if suffix == ".xml" else path
    assert stored.stat().st_size < 2 * 64 * 512 * (4 + 20 / 32) / 8 + 200 * 64 + 12_000
    (exact,), (rounded,) = (run_file(each, [IDS], plain=True) for each in (source, path))
    assert result.errors["y"] == pytest.approx(np.linalg.norm(rounded - exact) / np.linalg.norm(exact), rel=1e-3)
    assert result.errors["y"] < 0.13


def test_the_command_needs_no_samples_and_takes_a_block_size(tmp_path):
    source, path = written(tmp_path, TIED, **WEIGHTS), tmp_path / "small.xml"
    arguments = ["quantize", str(source), str(path), "--weights-only", "--bits", "4", "--block", "128", "--no-verify"]
    assert "1 of 4 layers in 4 bits and 3 in int8" in CliRunner().invoke(main, arguments).stdout
    forms = [(n.op.block, n.inputs[0].dtype) for n in nnferry.load(path).graph.nodes() if isinstance(n.op, ops.Affine)]
    assert (128, DType.UINT4) in forms


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 4, "calibrate": [{"ids": IDS}]}, "activations cannot be quantized to 4 bits"),
        ({"bits": 3, "weights_only": True}, "cannot be quantized to 3 bits"),
        ({"block": 32, "weights_only": True}, "only 4-bit weights have blocks"),
        ({"bits": 4, "block": 20, "weights_only": True}, "no runtime has a kernel for blocks of 20"),
        ({"bits": 4, "block": 256, "weights_only": True, "keep_float": ["c"]}, "that blocks of 256 fill"),
    ],
)
def test_what_cannot_be_done_is_named(tmp_path, options, message):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.quantize(written(tmp_path, TIED, **WEIGHTS), tmp_path / "small.onnx", **options)


@pytest.mark.parametrize("size", [1e-20, 1e-5, 1, 1e7])
def test_the_search_beats_rounding_to_each_blocks_range(size):
    real = noise(64, 128) * np.float32(size)
    blocks = real.reshape(-1, 32).astype(np.float64)
    steps = np.ptp(blocks, axis=1, keepdims=True) / 15
    plain = np.linalg.norm(np.rint(blocks / steps) * steps - blocks)
    assert np.linalg.norm((restored(real) - real).astype(np.float64)) < 0.97 * plain


def test_blocks_of_one_value_come_back():
    real = np.repeat(np.float32([[0, 0.5, -3]]), 32, 1)
    np.testing.assert_allclose(restored(real), real, rtol=1e-3)


def test_the_column_that_meets_a_large_input_is_rounded_finely():
    real, energies = noise(256, 32), [1000.0] + [1.0] * 31
    weighed, plain = (np.linalg.norm((restored(real, each) - real)[:, 0]) for each in (energies, None))
    assert weighed < plain / 2


def test_a_language_model_gets_a_valid_prompt(tmp_path):
    source = saved(decoder(), "onnx", tmp_path)
    result = nnferry.quantize(source, tmp_path / "small.onnx", weights_only=True, bits=4, block=16)
    assert result.four_bit_layers and 0 < result.errors["logits"] < 0.3
