"""Random operators in every format, and verification of models that have them."""

import numpy as np
import onnx
import pytest

import nnferry
from nnferry.exporters.openvino import workarounds
from nnferry.formats.openvino_library import openvino
from nnferry.ir import ops
from tests.helpers.onnx_files import parsed, written
from tests.helpers.oracles import open_file

SUFFIXES = (".onnx", ".tflite", ".xml")
EVERY_KIND = """
g (float[3, 4] x) => (float[3, 4] y, int32[3, 3] actions, float[3, 4] dropped, float s) {
    a = RandomNormalLike <mean = 2.0, scale = 0.5> (x)
    b = RandomUniform <low = -1.0, high = 3.0, shape = [4], seed = 0.0> ()
    p = Sigmoid(x)
    c = Bernoulli(p)
    y = Sum(a, b, c, x)
    logits = Tanh(y)
    actions = Multinomial <sample_size = 3> (logits)
    yes = Constant <value = bool {1}> ()
    ratio = Constant <value_float = 0.25> ()
    dropped = Dropout(p, ratio, yes)
    s = RandomUniformLike(ratio)
}"""
IN_A_LOOP = """
g (float[3] x) => (float[3] y, float[4, 3] steps) {
    count = Constant <value_int = 4> ()
    y, steps = Loop(count, "", x) <body = b (int64 i, bool c, float[3] at) => (bool go, float[3] next, float[3] step) {
        step = RandomNormal <shape = [3], seed = 1.0> ()
        next = Add(at, step)
        go = Identity(c)
    }>
}"""


def calls(path, count, *inputs):
    runtime = open_file(path)
    return [np.stack(column) for column in zip(*(runtime.run(inputs) for _ in range(count)))]


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_every_kind_is_verified_there_and_back(suffix, tmp_path):
    there = nnferry.convert(written(tmp_path, EVERY_KIND), tmp_path / f"there{suffix}")
    back = nnferry.convert(there.destination, tmp_path / "back.onnx")
    for found in (there.verification, back.verification):
        assert (found.status, found.weaker) == ("verified", None)
        assert found.noise_samples >= 500


@pytest.mark.parametrize("suffix", [*SUFFIXES, None])
def test_the_distributions_are_those_of_the_specification(suffix, tmp_path):
    text = """g (float[1, 4] x) => (float[9000] a, float[9000] b, float[9000] u, int64[1, 9000] k) {
        a = RandomNormal <mean = 2.0, scale = 0.5, shape = [9000]> ()
        b = RandomNormal <mean = 2.0, scale = 0.5, shape = [9000]> ()
        u = RandomUniform <low = -1.0, high = 3.0, shape = [9000]> ()
        k = Multinomial <sample_size = 9000, dtype = 7> (x)
    }"""
    source, logits = written(tmp_path, text), np.float32([[100, 100 + np.log(3), -np.inf, 0]])
    if suffix:
        results = calls(nnferry.convert(source, tmp_path / f"out{suffix}", verify=False).destination, 2, logits)
    else:
        model = nnferry.load(source)
        results = [np.stack(pair) for pair in zip(*(nnferry.run(model, {"x": logits}).values() for _ in range(2)))]
    a, b, u, k = results
    assert [a.mean(), a.std(), (a > 2.5).mean()] == pytest.approx([2, 0.5, 0.1587], abs=0.03)
    assert [u.min(), u.max(), (u < 0).mean()] == pytest.approx([-1, 3, 0.25], abs=0.03)
    assert set(k.ravel()) == {0, 1}
    assert k.mean() == pytest.approx(0.75, abs=0.03)
    for first, second in ((a[0], b[0]), a, u, k[:, 0]):  # neither merged nor folded
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.08


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_loop_draws_in_every_round(suffix, tmp_path):
    result = nnferry.convert(written(tmp_path, IN_A_LOOP), tmp_path / f"out{suffix}")
    assert result.verification.status == "verified"
    assert "inside a loop" in result.verification.weaker
    steps = calls(result.destination, 2, np.zeros(3, np.float32))[1]
    assert len(np.unique(steps)) == steps.size


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_float64_noise(suffix, tmp_path):
    source = written(tmp_path, "g (double[9000] x) => (double[9000] y) { y = RandomNormalLike(x) }")
    (y,) = calls(nnferry.convert(source, tmp_path / f"out{suffix}", verify=False).destination, 1, np.zeros(9000))
    assert (y.dtype, y.std()) == (np.float64, pytest.approx(1, abs=0.06))


def test_noise_whose_shape_depends_on_the_inputs_values(tmp_path):
    text = """g (int64[2] tokens) => (float[t] y) {
        lengths = Gather(table, tokens)
        length = ReduceSum(lengths)
        ones = ConstantOfShape <value = float[1] {1}> (length)
        y = RandomNormalLike(ones)
    }"""
    source = written(tmp_path, text, table=1 + np.arange(40) % 7)
    assert nnferry.convert(source, tmp_path / "out.onnx").verification.status == "verified"


@pytest.mark.parametrize("target", ["litert-gpu", "ort-webgl", "tflite-micro", "webnn"])
def test_no_back_end_gets_noise_as_a_constant(target, tmp_path):
    text = "g (float[1] x) => (float[1] y) { u = RandomUniform <shape = [1]> ()  y = Add(x, u) }"
    model, path = nnferry.load(written(tmp_path, text)), tmp_path / "out.tflite"
    if target != "litert-gpu":
        path = path.with_suffix({"ort-webgl": ".onnx", "webnn": ".mjs"}.get(target, ".tflite"))
        with pytest.raises(nnferry.Error, match="RandomUniform"):
            nnferry.save(model, path, target=target)
        return
    with pytest.warns(nnferry.ConversionWarning, match="leaves RandomUniform to the CPU"):
        nnferry.save(model, path, target=target)
    assert len(np.unique(calls(path, 5, np.zeros(1, np.float32)))) == 5


def test_a_seed_makes_the_executor_repeat_itself(tmp_path):
    source = written(tmp_path, IN_A_LOOP)
    first, second = (nnferry.run(nnferry.load(source), {"x": np.zeros(3, np.float32)})["steps"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first)) == first.size


NOISY = """g (float[2, 4] x) => (float[2, 4] y, int32[2, 1] k) {
    a = RandomNormalLike <scale = 1.0> (x)
    b = RandomNormalLike <scale = 1.0> (x)
    d = Sub(a, b)
    y = Add(d, x)
    logits = Tanh(x)
    k = Multinomial(logits)
}"""


@pytest.mark.parametrize(
    ("right", "wrong", "finding"),
    [
        ("scale = 1.0", "scale = 1.3", 'the noise "a" has another distribution'),
        ("a = RandomNormalLike <scale = 1.0>", "a = RandomUniformLike <low = -1.732, high = 1.732>", "distribution"),
        ("scale = 1.0> (x)\n    b = RandomNormalLike <", "seed = 1.0> (x) b = RandomNormalLike <seed = 1.0, ", "less"),
        ("Sub(a, b)", "Sub(b, a)", '"y" has the error'),
        ("Tanh(x)", "Softsign(x)", '"logits" has the error'),
    ],
)
def test_a_fault_is_found(right, wrong, finding, tmp_path):
    onnx.save(parsed(NOISY.replace(right, wrong, 1)), tmp_path / "wrong.onnx")
    found = nnferry.compare(written(tmp_path, NOISY), tmp_path / "wrong.onnx")
    assert found.status == "mismatch"
    assert finding in str(found)


def test_noise_that_became_a_constant_is_a_mismatch(tmp_path):
    frozen = "g (float[64] x) => (float[64] y) { y = Add(x, a) }"
    onnx.save(parsed(frozen, a=np.random.default_rng(0).standard_normal(64, np.float32)), tmp_path / "frozen.onnx")
    source = written(tmp_path, frozen.replace("{", "{ a = RandomNormalLike(x)"))
    assert nnferry.compare(source, tmp_path / "frozen.onnx").status == "mismatch"


def test_nodes_that_the_runtime_merges_are_a_mismatch(tmp_path, monkeypatch):
    monkeypatch.setattr(workarounds.own_lower_bound, "function", lambda net: None)
    with pytest.raises(nnferry.Error, match='the noise "a" less the noise "b"'):
        nnferry.convert(written(tmp_path, NOISY), tmp_path / "out.xml")


def test_noise_that_the_runtime_folds_is_a_mismatch(tmp_path, monkeypatch):
    monkeypatch.setattr(workarounds.never_folded, "function", lambda net, noise: None)
    source = written(tmp_path, "g (float[4] x) => (float[4] y) { u = RandomUniformLike(x)  y = Sub(x, u) }")
    with pytest.raises(nnferry.Error, match='"y" is the same in every call'):
        nnferry.convert(source, tmp_path / "out.xml")


def test_the_layers_of_openvino(tmp_path):
    library, opset = openvino(), openvino("opset13")
    x = opset.parameter([2, 4], np.float32, name="x")
    weights = opset.sigmoid(x, name="weights")
    layers = [
        opset.random_uniform(np.int32([5]), np.int32(-2), np.int32(3), "i32", 0, 0),
        opset.random_uniform(np.int32([5]), np.float32(1), np.float32(4), "f32", 7, 8),
        opset.multinomial(weights, np.int32([3]), "i32", True, False),
        opset.multinomial(weights, np.int32([3]), "i64", False, False),
    ]
    library.save_model(library.Model(layers, [x]), tmp_path / "model.xml", compress_to_fp16=False)
    result = nnferry.convert(tmp_path / "model.xml", tmp_path / "out.onnx")
    assert (result.verification.status, result.verification.weaker) == ("verified", None)
    assert sum(isinstance(n.op, ops.Random) for n in nnferry.load(result.destination).graph.nodes()) == 4
    odds = np.float32([[0.1, 0.2, 0.3, 0.4]] * 2)
    integers, _, replaced, distinct = calls(result.destination, 3000, np.log(odds / (1 - odds)))
    assert set(integers.ravel()) == {-2, -1, 0, 1, 2}
    assert (np.diff(np.sort(distinct)) > 0).all()
    for classes in (replaced, distinct[..., 0]):
        assert np.bincount(classes.ravel()) / classes.size == pytest.approx(odds[0], abs=0.04)
