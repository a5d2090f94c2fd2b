import threading

import pytest

import nnferry
from nnferry.engines import isolated
from nnferry.verify.side import Side
from tests.helpers.commands import write_onnx


def test_the_source_runs_while_the_result_does(tmp_path, monkeypatch):
    meeting, run, calls = threading.Barrier(2, timeout=60), Side.run, {}

    def second_runs_meet(side, *args, **kwargs):
        calls[side] = calls.get(side, 0) + 1
        if calls[side] == 2:
            meeting.wait()
        return run(side, *args, **kwargs)

    monkeypatch.setattr(Side, "run", second_runs_meet)
    source = write_onnx(tmp_path / "a.onnx", "(float[4] x) => (float[4] y) { y = Sin(x) }")
    assert nnferry.convert(source, tmp_path / "a.tflite").verification.status == "verified"
    assert min(calls.values()) > 2


def test_a_refused_conversion_ends_the_runtime_that_was_opening_the_source(tmp_path, monkeypatch):
    children, spawn = [], isolated._spawn
    monkeypatch.setattr(isolated, "_kept", [])  # the children that the tests share
    monkeypatch.setattr(isolated, "_spawn", lambda title: children.append(spawn(title)) or children[-1])
    source = write_onnx(tmp_path / "a.onnx", "(float[4] x) => (float[4] y) { y = Sin(x) }")
    with pytest.raises(nnferry.Error, match="cannot write opset 99"):
        nnferry.convert(source, tmp_path / "b.onnx", opset=99)
    assert [child.poll() is not None for child in children] == [True]
