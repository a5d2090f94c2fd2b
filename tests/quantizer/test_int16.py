"""`--activations int16`, in each real runtime at its default settings."""

import numpy as np
import pytest

import nnferry
from tests.helpers.browser import installed_browser
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file

# The first channel is 300 times the others, and the next layer takes that back: int8 has no steps left for them.
GAINS = np.float32([300, *[1] * 7]).reshape(8, 1, 1, 1)
NETWORK = """g (float[1,3,8,8] x) => (float[1,5] y) {
    a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = LeakyRelu<alpha=0.2>(a)  c = Conv<group=8, pads=[1,1,1,1]>(r, w2)
    s = Sigmoid(c)  m = Mul(c, s)  t = Tanh(m)  d = Add(m, t)  j = Concat<axis=1>(d, m)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(j)  e = Conv(p, w3)  u = Relu(e)
    v = ConvTranspose<strides=[2,2]>(u, w4)  q = AveragePool<kernel_shape=[2,2], strides=[2,2]>(v)
    f = Flatten(q)  y = Gemm<transB=1>(f, w5, b5) }"""
WEIGHTS = {
    "w1": noise(8, 3, 3, 3) / 5 * GAINS,
    "b1": noise(8) / 4,
    "w2": noise(8, 1, 3, 3) / 3 / GAINS,
    "w3": noise(4, 16, 1, 1) / 4,
    "w4": noise(4, 4, 2, 2) / 2,
    "w5": noise(5, 64) / 8,
    "b5": noise(5),
}
SAMPLES = [{"x": noise(1, 3, 8, 8, seed=n)} for n in range(4)]
UNSEEN = [noise(1, 3, 8, 8, seed=n) for n in range(20, 24)]


@pytest.fixture
def source(tmp_path):
    return written(tmp_path, NETWORK, **WEIGHTS)


def error_between(source, result, inputs=UNSEEN):
    exact, rounded = (np.array([run_file(path, [x])[0] for x in inputs]) for path in (source, result))
    return np.linalg.norm(rounded - exact) / np.linalg.norm(exact)


def stored(path):
    """Each operator of the file, with the types of its operands."""
    return [(node.op, [str(x.type.dtype) for x in node.inputs if x]) for node in nnferry.load(path).sources]


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
def test_int16_serves_a_model_that_int8_ruins(source, suffix):
    narrow, wide = (source.with_name(name + suffix) for name in ("int8", "int16"))
    nnferry.quantize(source, narrow, SAMPLES, verify=False)
    result = nnferry.quantize(source, wide, SAMPLES, activations="int16", verify=suffix == ".tflite")
    assert (result.activations, result.quantized_layers) == ("int16", 5)
    assert error_between(source, wide) < min(0.015, error_between(source, narrow) / 4)
    operators = stored(wide)
    if suffix == ".tflite":
        layers = [types[-3:] for op, types in operators if "CONV" in op or op == "FULLY_CONNECTED"]
        assert [sorted(set(types) - {"int32", "int64"}) for types in layers] == [["int16", "int8"]] * 5
        assert result.verification.status == "verified"
    elif suffix == ".onnx":
        assert {types[2] for op, types in operators if op == "QuantizeLinear"} == {"int16"}
    else:
        assert "Round" not in dict(operators)
        assert wide.read_text().count('levels="65535"') == wide.read_text().count('type="FakeQuantize"') >= 10


@pytest.mark.browser
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_webnn_is_verified_in_a_browser(source, activations):
    path = source.with_name("model.mjs")
    result = nnferry.quantize(source, path, SAMPLES, activations=activations, browser=installed_browser())
    assert result.verification.status == "verified"
    assert "WebNN" in str(result.verification)


@pytest.mark.parametrize(("channels", "bias"), [(500, "int32"), (520, "int64")])
def test_litert_sums_in_int32_only_where_no_input_can_overflow_it(tmp_path, channels, bias):
    text = f"g (float[1,{channels},2,2] x) => (y) {{ y = Conv(x, w) }}"
    source, x = written(tmp_path, text, w=np.ones((2, channels, 1, 1), "f")), np.ones((1, channels, 2, 2), "f")
    nnferry.quantize(source, tmp_path / "int16.tflite", [{"x": x}], activations="int16", verify=False)
    assert dict(stored(tmp_path / "int16.tflite"))["CONV_2D"][2] == bias
    # Twice the samples' range is the most that int16 holds.
    assert error_between(source, tmp_path / "int16.tflite", [2 * x, -2 * x]) < 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": "int4"}, "cannot be quantized to int4"),
        ({"activations": "int16", "weights_only": True}, "leaves the activations in float"),
        ({"activations": "int16", "io_type": "uint8"}, "needs int8 activations"),
        ({"browser": "chromium"}, "--browser is for WebNN"),
    ],
)
def test_options_that_contradict_each_other_are_refused(source, options, message):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.quantize(source, source.with_name("result.onnx"), SAMPLES, **options)
