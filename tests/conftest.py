import os

import pytest

from nnferry.commands import progress
from nnferry.engines.isolated import reusing_children

# For tests that import ONNX Runtime directly: it would write to the home folder.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _shared_runtime_processes():
    """Starting a runtime costs far more than running a test's model in it."""
    with reusing_children():
        yield


@pytest.fixture(autouse=True)
def _no_progress_lines(monkeypatch):
    """Whether they show depends on the machine's speed."""
    monkeypatch.setattr(progress, "_DELAY", 3600)
