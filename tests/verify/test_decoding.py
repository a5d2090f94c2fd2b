"""Language models are verified on prompts and on steps of decoding."""

import numpy as np
import pytest

import nnferry
from nnferry.formats.registry import FORMATS
from tests.helpers.decoders import decoder
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.openvino_files import layer, ov, parameter
from tests.helpers.oracles import saved


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(decoder(), "onnx", tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def stateful(source):
    return saved(nnferry.load(source), "openvino", source.parent, stateful=True)


def assert_decoded(found):
    assert (found.status, found.decoding.calls, found.decoding.tokens, found.decoding.same_tokens) == (
        "verified",
        9,
        12,
        12,
    )
    assert "12 of 12 tokens agree" in str(found)


@pytest.mark.parametrize(("name", "options"), [("a.tflite", {}), ("a.xml", {"stateful": True})])
def test_a_cache_in_the_inputs(source, name, options, tmp_path):
    assert_decoded(nnferry.convert(source, tmp_path / name, **options).verification)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_a_cache_in_the_state(stateful, format, tmp_path):
    path = tmp_path / f"a{FORMATS[format].suffix}"
    assert_decoded(nnferry.convert(stateful, path).verification)
    assert_decoded(nnferry.compare(stateful, path))


def test_a_fault_that_no_prompt_shows_is_found(stateful, tmp_path):
    found = nnferry.compare(stateful, saved(decoder(shift=1), "openvino", tmp_path, stateful=True))
    assert found.status == "mismatch"
    assert found.reason.startswith("call 2 of decoding")
    assert found.decoding.same_tokens < found.decoding.tokens


def test_a_stateful_model_that_takes_no_tokens_is_not_called_verified(tmp_path):
    def build(b, x, past):
        present = b.concat([past, x], 1)
        return b.mul(present, 2), present

    source = saved(model_of(build, tensor(1, 2, 3), tensor(1, "past", 3)), "onnx", tmp_path)
    found = nnferry.convert(source, tmp_path / "a.xml", stateful=True).verification
    assert (found.status, found.decoding) == ("unverified", None)


def test_a_state_that_has_the_batch_of_an_input(tmp_path):
    x = parameter(noise(2, 3), free=[0])
    x.output(0).set_names({"x"})
    described = {"variable_id": "sum", "variable_type": "f32", "variable_shape": [-1, 3]}
    before = ov.opset6.read_value(layer("Broadcast", 3, np.float32(0), ov.opset6.shape_of(x)), *described.values())
    total = layer("Add", 1, before, x)
    ov.save_model(ov.Model([ov.opset6.result(total)], [ov.opset6.assign(total, "sum")], [x]), tmp_path / "a.xml")
    for name in ("b.onnx", "b.xml"):
        found = nnferry.convert(tmp_path / "a.xml", tmp_path / name).verification
        assert found.status == "verified"
        assert max(sizes["x"][0] for sizes in found.sizes) > 1
