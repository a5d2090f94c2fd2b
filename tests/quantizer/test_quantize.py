import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import nnferry
from nnferry.cli import main
from nnferry.ir import ops
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file

NETWORK = """g (float[1,3,8,8] x) => (float[1,5] y) {
    [first] a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)
    [second] c = Conv<group=8, pads=[1,1,1,1]>(r, w2)  s = Sigmoid(c)  m = Mul(c, s)  d = Add(m, r)
    j = Concat<axis=1>(d, r)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(j)
    [third] e = Conv(p, w3)  f = Flatten(e)  [last] y = Gemm<transB=1>(f, w4, b4) }"""
WEIGHTS = {
    "w1": noise(8, 3, 3, 3) * np.geomspace(0.01, 0.4, 8, dtype=np.float32).reshape(8, 1, 1, 1),
    "b1": noise(8) / 4,
    "w2": noise(8, 1, 3, 3) / 3,
    "w3": noise(4, 16, 1, 1) / 4,
    "w4": noise(5, 64) / 8,
    "b4": noise(5),
}
SAMPLES = [{"x": noise(1, 3, 8, 8, seed=n)} for n in range(12)]
LINEAR = "g (float[N,16] x) => (float[N,8] y) { y = Gemm<transB=1>(x, w, b) }"


@pytest.fixture
def source(tmp_path):
    return written(tmp_path, NETWORK, **WEIGHTS)


def error_between(source, result, *inputs):
    exact, rounded = (np.array([run_file(path, [x], plain=True)[0] for x in inputs]) for path in (source, result))
    return np.linalg.norm(rounded - exact) / np.linalg.norm(exact)


def integer_layers(path):
    """For each layer, whether its input and its weights are quantized."""
    layers = (n for n in nnferry.load(path).graph.nodes() if isinstance(n.op, ops.Conv | ops.Linear | ops.MatMul))
    return [tuple(_is_quantized(value) for value in node.inputs[:2]) for node in layers]


def _is_quantized(value):
    while value.node is not None and value.node.op.moves_data:
        value = value.node.inputs[0]
    return value.node is not None and isinstance(value.node.op, ops.Dequantize | ops.FakeQuantize)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
def test_every_layer_becomes_integer_and_the_reported_error_is_the_files(source, suffix):
    path = source.with_name("int8" + suffix)
    result = nnferry.quantize(source, path, SAMPLES, verify=suffix == ".tflite")
    assert integer_layers(path) == [(True, True)] * 4
    assert result.errors["y"] == pytest.approx(error_between(source, path, *(s["x"] for s in SAMPLES)), rel=0.3)
    assert 0 < error_between(source, path, *(noise(1, 3, 8, 8, seed=n) for n in range(20, 26))) < 0.05


def test_tflite_is_integer_from_end_to_end(source):
    path = source.with_name("int8.tflite")
    nnferry.quantize(source, path, SAMPLES, io_type="int8", verify=False)
    types = {str(t.type.dtype) for node in nnferry.load(path).sources for t in (*node.inputs, *node.outputs) if t}
    assert "float32" not in types


def test_weights_only_needs_no_samples(source):
    path = source.with_name("small.onnx")
    result = nnferry.quantize(source, path, weights_only=True, verify=False)
    assert integer_layers(path) == [(False, True)] * 4
    assert result.samples == 0
    assert 0 < error_between(source, path, SAMPLES[0]["x"]) < 0.03


def test_weights_only_shrinks_a_recurrent_layer(tmp_path):
    text = "g (float[5,1,64] x) => (y) { y = LSTM<hidden_size=32>(x, w, r) }"
    source = written(tmp_path, text, w=noise(1, 128, 64) / 8, r=noise(1, 128, 32) / 8)
    result = nnferry.quantize(source, tmp_path / "small.onnx", weights_only=True, verify=False)
    assert result.size_after < 0.35 * result.size_before
    assert 0 < error_between(source, tmp_path / "small.onnx", noise(5, 1, 64)) < 0.02


def test_the_costliest_operator_is_found_and_can_be_spared(tmp_path):
    # One channel between the first two layers is a thousand times the others, and the second ignores it.
    gains = np.float32([1000, *[1] * 7]).reshape(8, 1)
    chain = " ".join(f"[layer{n}] t{n + 1} = MatMul(t{n}, w{min(n, 2)})" for n in range(20))
    rotation = np.linalg.qr(noise(8, 8))[0]
    weights = {"w0": (rotation * gains).T.copy(), "w1": rotation / gains, "w2": rotation}
    source = written(tmp_path, f"g (float[9,8] t0) => (float[9,8] t20) {{ {chain} }}", **weights)
    samples, path = [{"t0": noise(9, 8)}], tmp_path / "int8.onnx"
    before = nnferry.quantize(source, path, samples, verify=False)
    assert {cost.name for cost in before.costliest[:2]} == {"layer0", "layer1"}
    after = nnferry.quantize(source, path, samples, keep_float=["layer[01]"], verify=False)
    assert (after.quantized_layers, after.layers) == (18, 20)
    assert after.errors["t20"] < before.errors["t20"] / 5


def errors_by_method(source, x, usual):
    errors = {}
    for method in ("minmax", "mse", "percentile"):
        nnferry.quantize(source, source.with_name("int8.onnx"), [{"x": x}], method=method, verify=False)
        errors[method] = error_between(source, source.with_name("int8.onnx"), usual)
    return errors


def test_percentile_resists_an_outlier(tmp_path):
    text = "g (float[N,16] x) => (float[N,8] y) { p = Gemm<transB=1>(x, w)  y = Erf(p) }"
    x = noise(4000, 16)
    x[0, 0] = 200
    errors = errors_by_method(written(tmp_path, text, w=noise(8, 16) / 4), x, x[1:100])
    assert errors["percentile"] < errors["minmax"] / 5


def test_mse_spends_no_steps_where_an_activation_saturates(tmp_path):
    text = "g (float[N,16] x) => (float[N,8] y) { p = Gemm<transB=1>(x, w, b)  y = Tanh(p) }"
    x, bias = noise(200, 16), np.float32([0, 0, 0, 0, 0, 0, 50, -50])
    errors = errors_by_method(written(tmp_path, text, w=noise(8, 16) / 4, b=bias), x, x)
    assert errors["mse"] < min(errors["minmax"], errors["percentile"]) / 3


def test_the_bias_takes_up_the_mean_error_of_the_weights(tmp_path):
    # Each small weight rounds to 0, and all inputs are near 1.
    weights = np.full((8, 16), 0.003, np.float32)
    weights[:, 0] = 1
    source, x = written(tmp_path, LINEAR, w=weights, b=noise(8) / 99), 1 + noise(50, 16) / 50
    nnferry.quantize(source, tmp_path / "int8.onnx", [{"x": x}], verify=False)
    assert error_between(source, tmp_path / "int8.onnx", x) < 0.01


@pytest.mark.parametrize("activation", ["m = Relu(a)", "m = Identity(a)", "s = Sigmoid(a)  m = Mul(a, s)"])
def test_weak_channels_before_a_depthwise_convolution_are_raised(tmp_path, activation):
    text = f"g (float[9,3,8,8] x) => (y) {{ a = Conv(x, w, b)  {activation}  y = Conv<group=4>(m, v) }}"
    sizes, x = np.float32([20, 0.3, 0.3, 0.3]).reshape(4, 1, 1, 1), noise(9, 3, 8, 8)
    source = written(
        tmp_path, text, w=noise(4, 3, 1, 1) * sizes, b=noise(4) / 9, v=noise(8, 1, 3, 3) / sizes.repeat(2, 0)
    )
    nnferry.quantize(source, tmp_path / "int8.tflite", [{"x": x}], verify=False)
    assert error_between(source, tmp_path / "int8.tflite", x) < 0.08


def test_dead_channels_and_large_biases_stay_right(tmp_path):
    weights = noise(8, 16) * np.float32([0, 1e-12, 1e-30, 1, 1, 1, 1, 1]).reshape(8, 1)
    source, x = written(tmp_path, LINEAR, w=weights, b=np.full(8, 9, np.float32)), noise(50, 16)
    nnferry.quantize(source, tmp_path / "int8.tflite", [{"x": x}], verify=False)
    assert error_between(source, tmp_path / "int8.tflite", x) < 0.02


def test_a_float16_model_keeps_its_interface(tmp_path):
    half = {"w": noise(8, 16, dtype="float16"), "b": noise(8, dtype="float16")}
    source, x = written(tmp_path, LINEAR.replace("float", "float16"), **half), noise(50, 16, dtype="float16")
    nnferry.quantize(source, tmp_path / "int8.onnx", [{"x": x}], verify=False)
    assert onnx.load(tmp_path / "int8.onnx").graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    assert error_between(source, tmp_path / "int8.onnx", x) < 0.03


def test_a_branch_that_no_sample_takes_stays_float(tmp_path):
    text = """g (float[4,16] x, bool c) => (float[4,8] y) { y = If(c) <
        then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = MatMul(x, v) }> }"""
    source, x = written(tmp_path, text, w=noise(16, 8), v=noise(16, 8, seed=1)), noise(4, 16)
    result = nnferry.quantize(source, tmp_path / "int8.onnx", [{"x": x, "c": True}], verify=False)
    assert (result.quantized_layers, result.layers) == (1, 2)
    assert "no sample reaches 1" in result.notices[0]
    (other,) = run_file(tmp_path / "int8.onnx", [x, np.array(False)])
    np.testing.assert_allclose(other, x @ noise(16, 8, seed=1), atol=1e-5)


def test_samples_that_reach_no_layer_are_refused(tmp_path):
    text = """g (float[4,8] x, bool c) => (float[4,8] y) { y = If(c) <
        then_branch = a () => (p) { p = Relu(x) }, else_branch = b () => (q) { q = MatMul(x, w) }> }"""
    source = written(tmp_path, text, w=noise(8, 8))
    with pytest.raises(nnferry.Error, match="no sample reaches an operator with weights"):
        nnferry.quantize(source, tmp_path / "int8.onnx", [{"x": noise(4, 8), "c": True}])


@pytest.mark.parametrize("suffix", ["onnx", "tflite", "xml"])
@pytest.mark.parametrize("rest", ["y = Identity(e)", "y = MatMul(e, w)", "f = Concat<axis=0>(e, e)  y = MatMul(f, w)"])
def test_an_embedding_table_is_quantized_with_the_activations(tmp_path, rest, suffix):
    text, words = f"g (int64[50] x) => (y) {{ e = Gather(t, x)  {rest} }}", np.arange(0, 200, 4)
    source = written(tmp_path, text, t=noise(200, 8), w=noise(8, 8))
    result = nnferry.quantize(source, tmp_path / f"int8.{suffix}", [{"x": words}], verify=False)
    assert result.quantized_layers == result.layers
    assert error_between(source, result.destination, words) < 0.03


def run(*arguments):
    return CliRunner().invoke(main, ["quantize", *map(str, arguments)])


def test_the_command_takes_pictures_and_arrays(source):
    folder = source.with_name("samples")
    folder.mkdir()
    Image.fromarray(noise(20, 30, 3, dtype="uint8") * 30).save(folder / "a.png")
    np.save(folder / "b.npy", noise(3, 8, 8))
    np.savez(folder / "c.npz", x=noise(1, 3, 8, 8))
    (folder / "labels.txt").write_text("cat")
    arguments = source, source.with_name("int8.onnx"), "--calibrate", folder, "--preset", "imagenet", "--no-verify"
    assert json.loads(run(*arguments, "--json").stdout)["samples"] == 3
    result = run(*arguments, "--keep-float", "second")
    assert "3 of 4 layers in int8" in result.stdout
    assert "less the mean 0.485" in result.stderr


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({}, [], "has no samples"),
        ({"a.png": b"no picture"}, [], "a.png"),
        ({"a.npy": b"no array"}, [], "cannot read"),
        ({"a.npy": noise(1, 3, 9, 9)}, [], 'a.npy: the input "x" must be float32[1,3,8,8]'),
        ({"a.npy": np.full((1, 3, 8, 8), np.nan)}, [], 'a.npy: the input "x" holds NaN'),
        ({"a.npy": np.full((1, 3, 8, 8), 3e38)}, [], "so it has no range"),
        ({"a.npy": noise(1, 3, 8, 8)}, ["--keep-float", "secnd"], 'the closest names are "second"'),
        ({"a.npy": noise(1, 3, 8, 8)}, ["--keep-float", "*"], "spares every operator"),
    ],
)
def test_bad_samples_and_names_leave_the_destination(source, files, flags, message):
    folder, destination = source.with_name("samples"), source.with_name("int8.tflite")
    folder.mkdir()
    destination.write_text("before")
    for name, content in files.items():
        (folder / name).write_bytes(content) if isinstance(content, bytes) else np.save(folder / name, content)
    result = run(source, destination, "--calibrate", folder, *flags)
    assert (result.exit_code, destination.read_text()) == (1, "before")
    assert message in result.stderr


def test_a_quantized_model_is_refused(source):
    nnferry.quantize(source, source.with_name("int8.onnx"), SAMPLES[:1], verify=False)
    with pytest.raises(nnferry.Error, match="quantized already"):
        nnferry.quantize(source.with_name("int8.onnx"), source.with_name("again.onnx"), SAMPLES[:1])


def test_the_command_needs_samples_or_weights_only(source):
    assert run(source, source.with_name("int8.onnx")).exit_code == 2
