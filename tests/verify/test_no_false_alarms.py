"""Models that are hard to find inputs for, or whose right results may differ."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import nnferry
from nnferry.engines import isolated
from nnferry.engines import registry as runtimes
from nnferry.verify import layer_stage
from nnferry.verify.calls import run_calls
from nnferry.verify.results import Comparison, TensorError
from tests.helpers.commands import contents, nnferry_command, onnx_text, small_network, write_onnx
from tests.helpers.graphs import noise
from tests.verify.test_faults import network, quantized


def verification(folder, text, suffix=".tflite", options=None, **weights):
    source = write_onnx(folder / "a.onnx", text, **weights)
    return nnferry.convert(source, folder / f"b{suffix}", verify="strict", **options or {}).verification


def test_indices_stay_inside_their_table(tmp_path):
    text = "(int64[1,40] ids) => (float[1,40,2] y) { shifted = Add(ids, one) y = Gather(table, shifted) }"
    assert verification(tmp_path, text, table=(3, 2), one=1).runs > 10


def test_lengths_stay_inside_their_sequence(tmp_path):
    text = "(float[3,6,2] x, int32[6] lengths) => (float[3,1,6,2] y) { y = RNN<hidden_size=2>(x, w, r, , lengths) }"
    assert verification(tmp_path, text, ".onnx", w=(1, 2, 2), r=(1, 2, 2)).runs > 10


def test_sizes_that_must_be_multiples(tmp_path):
    text = """(float[n,c,h,w] x) => (float[n,2,h,w] y) {
        conv = Conv(x, weights)
        pooled = MaxPool<kernel_shape=[32,32], strides=[32,32]>(conv)
        up = Resize(pooled, , scales)
        y = Concat<axis=1>(conv, up)
    }"""
    found = verification(tmp_path, text, ".onnx", weights=(1, 5, 1, 1), scales=np.float32([1, 1, 32, 32]))
    assert found.sizes[:2] == [{"x": [1, 5, 64, 64]}, {"x": [3, 5, 96, 160]}]


def test_inputs_that_give_nan_are_passed_over(tmp_path):
    text = "(float[40] x) => (float[40] y) { root = Sqrt(x) y = Log(root) }"
    assert verification(tmp_path, text).worst.error < 1e-5


@pytest.mark.parametrize("suffix", [".tflite", ".xml"])
def test_ties_that_rounding_decides(tmp_path, suffix):
    # In the first two columns, equal numbers come by two ways that round differently.
    text = """(float[400,1] x, float[400,1] z) => (int64[400,1] y) {
        a = Tanh(x)
        doubled = Add(x, x)
        s = Sigmoid(doubled)
        twice = Add(s, s)
        b = Sub(twice, one)
        all = Concat<axis=1>(a, b, z)
        y = ArgMax<axis=1>(all)
    }"""
    assert verification(tmp_path, text, suffix, one=np.float32(1)).status == "verified"


def test_the_tensor_before_a_saturated_sigmoid_is_compared(tmp_path):
    text = "(float[1,8] x) => (float[1,8] y) { t = Sin(x) logits = Sub(t, far) y = Sigmoid(logits) }"
    found = verification(tmp_path, text, far=np.float32(40))
    assert [layer.name for layer in found.layers] == ["t", "logits"]
    assert "compared in 3 parts" in str(found)


def test_with_only_constant_outputs_the_file_is_written_unless_strict(tmp_path):
    text = "(float[8] x) => (float[8] y) { shifted = Sub(x, far) y = Relu(shifted) }"
    source, destination = write_onnx(tmp_path / "a.onnx", text, far=np.float32(1e5)), tmp_path / "b.tflite"
    before = contents(tmp_path)
    strict = nnferry_command("convert", source, destination, "--verify", "strict")
    assert (strict.exit_code, contents(tmp_path)) == (1, before)
    assert "not verified" in strict.stderr
    lenient = nnferry_command("convert", source, destination)
    assert lenient.exit_code == 0 and destination.exists()
    assert 'not verified: "y" could not be judged on any input that was tried: it is constant' in lenient.stdout
    assert "--verify-with" in lenient.stdout
    np.save(tmp_path / "x.npy", 1e5 + noise(8) * 100)
    given = nnferry_command("convert", source, destination, "--verify", "strict", "--verify-with", tmp_path / "x.npy")
    assert "verified: error 0 (tolerance 0.001), LiteRT against ONNX Runtime on 1 input" in given.stdout


def test_a_picture_sets_the_size(tmp_path):
    Image.fromarray(np.uint8(noise(30, 40, 3) * 60)).save(tmp_path / "photo.png")
    text = "(float[1,3,h,w] x) => (float[1,2,h,w] y) { y = Conv(x, weights) }"
    found = verification(tmp_path, text, options={"verify_with": tmp_path / "photo.png"}, weights=(2, 3, 1, 1))
    assert found.sizes == [{"x": [1, 3, 30, 40]}]


def test_inputs_that_are_not_given_are_made_up(tmp_path):
    text = "(float[12] x, int64[2] shape) => (float[a,b] y) { y = Reshape(x, shape) }"
    assert verification(tmp_path, text, ".onnx", {"verify_with": {"shape": [2, 6]}}).runs > 10


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (network, {"io_layout": "nhwc"}),
        (network, {"fp16": True}),
        (network, {"outputs": ["pool", "small"]}),
        (network, {"inputs": ["pad", "small"]}),
        (quantized, {"io_type": "uint8"}),
        (quantized, {"dequantize": True}),
    ],
)
def test_what_the_user_asked_for_is_no_mismatch(tmp_path, source, options):
    found = nnferry.convert(source(tmp_path), tmp_path / "b.tflite", **options).verification
    assert (found.status, found.weaker) == ("verified", None)


def test_the_executor_stands_in_where_the_runtime_refuses_the_sizes(tmp_path):
    text = "(float[1,4] x) => (float[1,4] y) { y = Sin(x) }"
    found = verification(tmp_path, text, options={"shapes": {"x": [3, 4]}})
    assert "a weaker check, since ONNX Runtime cannot run a.onnx" in str(found)


def test_the_executor_stands_in_for_a_missing_runtime(tmp_path, monkeypatch):
    monkeypatch.setitem(runtimes.ENGINES, "litert", replace(runtimes.ENGINES["litert"], module="absent"))
    (tmp_path / "a.onnx").write_bytes(small_network().SerializeToString())
    found = nnferry.convert(tmp_path / "a.onnx", tmp_path / "b.tflite").verification
    assert (found.status, found.engines) == ("verified", ("ONNX Runtime", "nnferry's executor"))
    assert "a weaker check, since LiteRT is not installed (pip install ai-edge-litert)" in str(found)


def test_an_endless_loop_meets_the_time_limit(tmp_path, monkeypatch):
    text = """(float[2] x) => (float[2] y) {
        y = Loop(, yes, x) <body = round (int64 n, bool go, float[2] a) => (bool again, float[2] b) {
            b = Sin(a)
            largest = ReduceMax<keepdims=0>(b)
            again = Less(largest, two)
        }>
    }"""
    (tmp_path / "a.onnx").write_bytes(onnx_text(text, yes=True, two=np.float32(2)).SerializeToString())
    apply = isolated.IsolatedEngine.apply

    def impatient(self, function, *arguments):
        apply(self, id)
        monkeypatch.setattr(isolated, "TIME_LIMIT", 0.2 if function is run_calls else 120)
        return apply(self, function, *arguments)

    monkeypatch.setattr(isolated.IsolatedEngine, "apply", impatient)
    found = nnferry.convert(tmp_path / "a.onnx", tmp_path / "b.onnx").verification
    assert str(found) == "not verified: ONNX Runtime took more than 0.2 s"


def test_an_operator_that_nobody_can_run_is_carried_but_not_verified(tmp_path):
    model = onnx_text("(float[4] x) => (float[4] y) { y = com.acme.Warp(x) }")
    model.opset_import.add(domain="com.acme", version=1)
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    found = nnferry.convert(tmp_path / "a.onnx", tmp_path / "b.onnx").verification
    assert found.status == "unverified" and "Warp" in found.reason


def test_operands_are_made_up_within_the_range_of_their_type():
    pairing = SimpleNamespace(ours=SimpleNamespace(grid=None))
    made_up = layer_stage._made_up(pairing, np.full(8, 3e38, np.float32), 100, np.random.default_rng(0))
    assert np.isfinite(made_up).all() and len(set(made_up)) == 8


def test_the_verdict_counts_the_elements_that_it_left_out():
    verdict = Comparison("verified", ("A", "B"), runs=2, outputs=[TensorError("y", "y", 9e-4, 1e-3, left_out=3)])
    assert str(verdict).endswith("; left out as rounding noise: 3 elements with a larger error")
