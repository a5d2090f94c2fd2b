"""Runs models through the WebNN exporter, in the browser that scripts/install_browser.py installs."""

import functools
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import nnferry
from nnferry.engines.base import EngineOptions
from nnferry.engines.browser import BrowserEngine
from nnferry.engines.browser_session import BrowserSession
from nnferry.images.demo_page.runtime import VERSION

BROWSER = Path(__file__).parents[2] / ".browser" / "chromium"


def installed_browser():
    if not BROWSER.exists():
        pytest.fail("the WebNN browser is missing: run scripts/install_browser.py")
    return BROWSER


def installed_web_runtime():
    folder = BROWSER.with_name(f"onnxruntime-web-{VERSION}")
    if not folder.exists():
        pytest.fail("ONNX Runtime Web is missing: run scripts/install_browser.py")
    return folder


@functools.cache
def _session():
    return BrowserSession(installed_browser())


@contextmanager
def in_browser(model, **options):
    """The model as a runtime. One browser serves all the tests of a process."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mjs")
        nnferry.save(model, path, **options)
        yield BrowserEngine(path, EngineOptions(), _session())


def run_in_browser(model, inputs, **options):
    """The outputs as a list, in the model's types where WebNN holds them in wider ones."""
    with in_browser(model, **options) as runtime:
        results = runtime.run(inputs)
    narrowed = [y.astype(value.dtype.numpy) for y, value in zip(results, model.graph.outputs, strict=True)]
    assert all(np.array_equal(y, same, equal_nan=True) for y, same in zip(results, narrowed))
    return narrowed
