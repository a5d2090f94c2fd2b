import os

import pytest

from nnferry.engines.isolated import reusing_children

# For tests that import ONNX Runtime directly: it would write to the home folder.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _shared_runtime_processes():
    """Starting a runtime costs far more than running a test's model in it."""
    with reusing_children():
        yield
