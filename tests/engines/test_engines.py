"""The engine interface, in this process and in a child."""

import os
import signal
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import nnferry
from nnferry.engines.base import EngineError, EngineOptions, EngineUnavailable
from nnferry.engines.isolated import IsolatedEngine
from nnferry.engines.registry import ENGINES, RUN_ENGINES, open_engine
from nnferry.ir import State, Weights
from tests.helpers.commands import write_onnx
from tests.helpers.graphs import model_of, tensor

TWO_STEPS = "(float[2] x) => (float[2] y) { h = Neg(x) y = Relu(h) }"


@pytest.mark.parametrize("name", RUN_ENGINES)
def test_state_is_carried_until_a_reset(name):
    model = model_of(lambda b, x, total: [b.mul(x, total), b.add(x, total)], tensor(1), tensor(1))
    states = [State("total", Weights.of(np.float32([10])))]
    engine = open_engine(name, replace(model, inputs=model.inputs[:1], outputs=model.outputs[:1], states=states))
    assert [engine.run([np.float32([2])]) for _ in range(3)] == [[20], [24], [28]]
    engine.reset()
    assert engine.run([np.float32([2])]) == [20]


@pytest.mark.parametrize("name", ["numpy", "onnxruntime"])
def test_exposed_tensors_follow_the_outputs_in_or_out_of_process(tmp_path, name):
    path, options = write_onnx(tmp_path / "m.onnx", TWO_STEPS), EngineOptions(exposed=("h", "absent"))
    with closing(IsolatedEngine(name, partial(open_engine, name, path, options))) as child:
        for engine in (child, open_engine(name, path, options), open_engine(name, nnferry.load(path), options)):
            assert [each.names for each in (*engine.inputs, *engine.outputs)] == [("x",), ("y",), ("h",)]
            np.testing.assert_array_equal(engine.run([np.float32([1, -2])]), [[0, 2], [-1, 2]])


def process_id(engine):
    os.write(1, b"noise on its standard output")
    return os.getpid()


def abort(engine):
    os.abort()


def test_a_crash_is_an_error_and_the_next_call_gets_a_new_child(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", TWO_STEPS)
    with closing(IsolatedEngine("Doomed", partial(open_engine, "numpy", path))) as child:
        first = child.apply(process_id)
        with pytest.raises(EngineError, match=f"Doomed crashed .{signal.strsignal(signal.SIGABRT)}"):
            child.apply(abort)
        assert child.apply(process_id) not in (first, os.getpid())
        with pytest.raises(EngineError, match="TypeError"):
            child.apply(len)


@pytest.mark.parametrize("name", [name for name in RUN_ENGINES if ENGINES[name].format])
def test_a_file_that_the_runtime_refuses(name):
    with pytest.raises(EngineError, match=f"{ENGINES[name].title} cannot open test_engines.py"):
        open_engine(name, Path(__file__))


def test_a_missing_runtime_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(ENGINES, "litert", replace(ENGINES["litert"], module="absent"))
    with pytest.raises(EngineUnavailable, match="pip install ai-edge-litert"):
        open_engine("litert", "model.tflite")


def test_a_runtime_that_does_not_load_is_no_fault_of_the_model(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "nnferry.engines.litert", raising=False)
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(EngineUnavailable, match="LiteRT does not load"):
        open_engine("litert", tmp_path / "m.tflite")


def test_a_runtimes_message_names_the_file_without_its_folder(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"no model")
    with pytest.raises(nnferry.Error, match=r"Load model from m\.onnx failed"):
        open_engine("onnxruntime", tmp_path / "m.onnx")
