"""bfloat16 weights, inputs and outputs, in every format's own runtime."""

import ml_dtypes
import numpy as np
import pytest

import nnferry
from nnferry.ir import DType
from nnferry.ir.packing import bfloat16_bits, from_bfloat16_bits
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file

SUFFIXES = [".onnx", ".xml", ".tflite"]
W = noise(64, 256).astype(ml_dtypes.bfloat16)
X = noise(2, 64).astype(ml_dtypes.bfloat16).astype(np.float32)


def stored_bytes(path):
    return (path.with_suffix(".bin") if path.suffix == ".xml" else path).stat().st_size


def test_rounding_is_to_the_nearest_with_ties_to_even():
    x = np.float32([*noise(1000), 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, np.nan, -0.0, 1e-40])
    np.testing.assert_array_equal(from_bfloat16_bits(bfloat16_bits(x)), x.astype(ml_dtypes.bfloat16).astype(np.float32))


@pytest.mark.parametrize("size", [1, 2.0**40])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_weights_stay_in_16_bits_unless_float16_cannot_hold_them(tmp_path, suffix, size):
    w = (W.astype(np.float32) * size).astype(W.dtype)
    source = written(tmp_path, "g (float[2,64] x) => (float[2,256] y) { f = Cast<to=1>(w) y = MatMul(x, f) }", w=w)
    path = tmp_path / f"first{suffix}"
    assert nnferry.convert(source, path).verification.status == "verified"
    assert (stored_bytes(path) < 1.05 * w.nbytes) == (size == 1 or suffix != ".tflite")
    np.testing.assert_allclose(run_file(path, [X])[0] / size, X @ W.astype(np.float32), atol=1e-4)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_whole_model_in_bfloat16_keeps_its_interface(tmp_path, suffix):
    text = "g (bfloat16[n,64] x) => (bfloat16[n,256] y) { p = MatMul(x, w) y = Relu(p) }"
    first, second = tmp_path / f"first{suffix}", tmp_path / "second.onnx"
    expected = np.maximum(X @ W.astype(np.float32), 0).astype(W.dtype).astype(np.float32)
    for source, path in ((written(tmp_path, text, w=W), first), (first, second)):
        assert nnferry.convert(source, path).verification.status == "verified"
        graph = nnferry.load(path).graph
        assert [value.dtype for value in (*graph.inputs, *graph.outputs)] == [DType.BFLOAT16] * 2
        assert stored_bytes(path) < 1.05 * W.nbytes
        for result in (run_file(path, [X])[0], nnferry.run(nnferry.load(path), {"x": X})["y"]):
            np.testing.assert_allclose(result, expected, rtol=2**-7, strict=True)
