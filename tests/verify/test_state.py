"""A model with state is compared over several calls."""

import numpy as np
import pytest

import nnferry
from nnferry.ir import State, Weights, ops
from nnferry.verify.results import VerificationError
from tests.helpers.graphs import model_of, tensor
from tests.helpers.oracles import saved
from tests.verify.test_faults import inject


def accumulator(folder, format, first=0):
    def build(b, x, total):
        after = b.add(x, total)
        y = b.emit(ops.Sin(), after)
        y.name = "y0"
        return y, after

    model = model_of(build, tensor(1, 4), tensor(1, 4))
    model.inputs, model.outputs = model.inputs[:1], model.outputs[:1]
    model.states = [State("total", Weights.of(np.full((1, 4), first, np.float32)))]
    return saved(model, format, folder)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
@pytest.mark.parametrize("first", [0, 2])
def test_state_is_carried_from_call_to_call(tmp_path, suffix, first):
    source = accumulator(tmp_path, "openvino", first)
    assert nnferry.load(source).states
    assert nnferry.convert(source, tmp_path / f"b{suffix}").verification.status == "verified"


def test_state_that_is_never_updated_is_caught(tmp_path, monkeypatch):
    source = accumulator(tmp_path, "openvino")
    inject(monkeypatch, "y0", lambda node, graph: graph.sink.set_input(1, graph.inputs[1]))
    with pytest.raises(VerificationError):
        nnferry.convert(source, tmp_path / "b.onnx")


@pytest.mark.parametrize("first", [0, 2])
def test_compare_carries_the_state_of_a_converted_file(tmp_path, first):
    source = accumulator(tmp_path, "openvino", first)
    nnferry.convert(source, tmp_path / "b.onnx", verify=False)
    assert nnferry.compare(source, tmp_path / "b.onnx").status == "verified"
    (tmp_path / "other").mkdir()
    assert nnferry.compare(accumulator(tmp_path / "other", "openvino", 1), tmp_path / "b.onnx").status == "mismatch"
