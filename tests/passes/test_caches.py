"""A decoder's cache, as inputs and outputs and as OpenVINO's state."""

import numpy as np
import pytest

import nnferry
from nnferry.errors import ArgumentError, ConversionWarning
from nnferry.ir import ops
from nnferry.passes.caches import find_caches
from tests.helpers.decoders import CACHE, decoder, logits_of
from tests.helpers.graphs import model_of, tensor
from tests.helpers.openvino_files import core
from tests.helpers.oracles import open_file, saved


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(decoder(), "onnx", tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def stateful(source):
    with pytest.warns(ConversionWarning, match='the new input "beam_idx"'):
        return saved(nnferry.load(source), "openvino", source.parent, stateful=True)


def names(ports):
    return [port.names[0] for port in ports]


@pytest.mark.parametrize("batch", [1, 2])
def test_the_stateful_model_decodes_as_the_source_does(source, stateful, batch):
    runtime = open_file(stateful)
    assert names(runtime.inputs) == ["input_ids", "attention_mask", "position_ids", "beam_idx"]
    assert names(runtime.outputs) == ["logits"]
    np.testing.assert_allclose(logits_of(runtime, batch), logits_of(open_file(source), batch), atol=1e-4)


@pytest.mark.parametrize("is_converted_again", [False, True])
def test_openvino_runs_it_with_its_kernels_for_a_cache_and_for_rotation(stateful, is_converted_again, tmp_path):
    path = saved(nnferry.load(stateful), "openvino", tmp_path) if is_converted_again else stateful
    layers = core().compile_model(path, "CPU").get_runtime_model().get_ops()
    kinds = [layer.get_rt_info()["layerType"].astype(str) for layer in layers]
    assert (kinds.count("ScaledDotProductAttention"), kinds.count("RoPE")) == (2, 4)
    assert "Softmax" not in kinds


@pytest.mark.parametrize("format", ["onnx", "tflite", "openvino"])
def test_a_state_that_grows_converts(source, stateful, format, tmp_path):
    runtime = open_file(saved(nnferry.load(stateful), format, tmp_path))
    passed = [] if format == "openvino" else CACHE
    assert names(runtime.inputs)[4:] == [f"past_key_values.{name}" for name in passed]
    assert names(runtime.outputs)[1:] == [f"present.{name}" for name in passed]
    np.testing.assert_allclose(logits_of(runtime, 2), logits_of(open_file(source), 2), atol=1e-4)


def test_there_and_back_adds_no_second_beam_index(source, stateful, tmp_path):
    passed = nnferry.load(saved(nnferry.load(stateful), "onnx", tmp_path))
    runtime = open_file(saved(passed, "openvino", tmp_path, stateful=True))
    assert len(runtime.inputs) == 4
    np.testing.assert_allclose(logits_of(runtime), logits_of(open_file(source)), atol=1e-4)


def test_only_an_input_that_an_output_continues_is_a_cache():
    def build(b, fixed, grows, other):
        joined = [b.concat([fixed, other], 1), b.concat([grows, other], 1), b.concat([other, grows], 0)]
        return [*joined, b.emit(ops.Relu(), grows)]

    model = model_of(build, tensor(1, 3), tensor(1, "n"), tensor(1, 2))
    assert [(cache.input, cache.output, cache.axis) for cache in find_caches(model.graph)] == [(1, 1, 1)]


def test_stateful_says_what_it_needs(tmp_path):
    with pytest.raises(ArgumentError, match="is for OpenVINO"):
        saved(decoder(), "tflite", tmp_path, stateful=True)
    with pytest.raises(ArgumentError, match="finds no cache"):
        saved(model_of(lambda b, x: b.mul(x, x), tensor("n")), "openvino", tmp_path, stateful=True)
