"""ONNX Runtime's operators on weights in blocks, and on inputs that are rounded as the model runs."""

import numpy as np
import onnx
import pytest

import nnferry
from nnferry.ir import ops
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import check_import, one_node, written
from tests.helpers.oracles import run_file


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def stored_bits(model):
    return [node.inputs[0].dtype.bits for node in model.graph.nodes() if isinstance(node.op, ops.Dequantize)]


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("depth", [48, 40])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_nbits(tmp_path, bits, depth, has_zero_points):
    x, zero_points = noise(2, depth), random_bytes(5, -(-3 * bits // 8)) if has_zero_points else None
    inputs = [x, random_bytes(5, 3, 2 * bits), noise(5, 3) / 2**bits, zero_points, None, noise(5)]
    path = one_node(tmp_path, "com.microsoft.MatMulNBits", inputs, K=depth, N=5, bits=bits, block_size=16)
    assert stored_bits(check_import(path, x)) == [bits]


@pytest.mark.parametrize("depth", [32, 21])
@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(tmp_path, quant_type, depth):
    x = noise(2, depth)
    inputs = [x, random_bytes((5 * depth + 1) // 2), noise(-(-5 * depth // 16))]
    path = one_node(tmp_path, "com.microsoft.MatMulBnb4", inputs, K=depth, N=5, block_size=16, quant_type=quant_type)
    assert stored_bits(check_import(path, x)) == [4]


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_block_quantized_from_bytes(tmp_path, bits, has_zero_points):
    text = f"""g (int64[2,2] ids) => (float[2,2,48] y) {{
        y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(q, ids, s{", z" * has_zero_points}) }}"""
    zero_points = {"z": random_bytes(6, -(-3 * bits // 8))} if has_zero_points else {}
    path = written(tmp_path, text, q=random_bytes(6, 6 * bits), s=noise(6, 3), **zero_points)
    assert stored_bits(check_import(path, np.array([[0, 5], [-2, 1]]))) == [bits]


def test_packed_weights_that_are_too_short_are_named(tmp_path):
    inputs = [noise(2, 48), random_bytes(5, 2, 8), noise(5, 3)]
    path = one_node(tmp_path, "com.microsoft.MatMulNBits", inputs, K=48, N=5, bits=4, block_size=16)
    with pytest.raises(nnferry.Error, match=r"do not hold \[5, 48\] elements of uint4"):
        nnferry.load(path)


def test_dynamic_int8_after_a_reshape_is_written_back_whole(tmp_path):
    text = """g (float[n,2,3,4] x) => (float[n,3,5] y) {
        t = Transpose<perm=[0,2,1,3]>(x)  r = Reshape(t, shape)  q, s, z = DynamicQuantizeLinear(r)
        sums = MatMulInteger(q, w, z)  real = Cast<to=1>(sums)  y = Mul(real, s) }"""
    path = tmp_path / "again.onnx"
    nnferry.convert(written(tmp_path, text, w=random_bytes(8, 5), shape=np.array([0, 3, 8])), path, verify=False)
    assert {"DynamicQuantizeLinear", "MatMulInteger"} <= {node.op_type for node in onnx.load(path).graph.node}


SPELLED_OUT = """q, s, z = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, z, zero) real = Cast<to=1>(sums)
    factor = Mul(s, scale) scaled = Mul(real, factor) y = Add(scaled, bias)"""


@pytest.mark.parametrize("suffix", [".tflite", ".xml"])
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("nodes", [SPELLED_OUT, "y = com.microsoft.DynamicQuantizeMatMul(x, w, scale, zero, bias)"])
def test_dynamic_int8_becomes_the_targets_own_kernel_on_request(tmp_path, nodes, by_column, suffix):
    shape, w = (24,) * by_column, random_bytes(64, 24) // 2
    scale, zero = np.float32(0.02 + np.abs(noise(*shape)) / 100), np.uint8(60 + random_bytes(*shape) % 8)
    text = f"g (float[1,n,64] x) => (float[1,n,24] y) {{ {nodes} }}"
    source, x = written(tmp_path, text, w=w, scale=scale, zero=zero, bias=noise(24)), noise(1, 3, 64)
    (expected,), path = run_file(source, [x]), tmp_path / f"model{suffix}"

    assert "1 product(s) use" in nnferry.convert(source, path, dynamic_kernels=True).notices[0]
    assert not any(isinstance(node.op, ops.Round | ops.Quantize) for node in nnferry.load(path).graph.nodes())
    assert np.linalg.norm(run_file(path, [x])[0] - expected) < 0.02 * np.linalg.norm(expected)

    assert "--dynamic-kernels leaves it" in nnferry.convert(source, path).notices[0]
    np.testing.assert_allclose(run_file(path, [x])[0], expected, atol=1e-3)
