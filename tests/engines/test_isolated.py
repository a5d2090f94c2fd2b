import os
import signal
from pathlib import Path

import pytest

from nnferry.engines.base import EngineError, EngineUnavailable
from nnferry.engines.isolated import Isolated
from nnferry.engines.registry import ENGINES, Engine, open_runtime


def test_a_crash_is_an_error_and_the_next_call_gets_a_new_child():
    child = Isolated("Doomed", __import__, "os")
    first = child.call("getpid")
    with pytest.raises(EngineError, match=f"Doomed crashed .{signal.strsignal(signal.SIGABRT)}"):
        child.call("abort")
    assert child.call("getpid") not in (first, os.getpid())
    child.call("write", 1, b"noise on its standard output")
    with pytest.raises(EngineError, match="FileNotFoundError"):
        child.call("stat", "/no/such/file")
    child.close()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_file_that_the_runtime_refuses(engine):
    with pytest.raises(EngineError, match=f"{ENGINES[engine].title} cannot open test_isolated.py"):
        open_runtime(engine, Path(__file__))


def test_a_missing_runtime_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(ENGINES, "litert", Engine("LiteRT", "tflite", "absent", "ai-edge-litert"))
    with pytest.raises(EngineUnavailable, match="pip install ai-edge-litert"):
        open_runtime("litert", "model.tflite")
