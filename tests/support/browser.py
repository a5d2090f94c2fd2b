"""Runs models through the WebNN exporter, in the browser that scripts/install_browser.py installs."""

import functools
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import nnferry
from nnferry.runtimes.base import RuntimeOptions
from nnferry.runtimes.browser import Adapter
from nnferry.runtimes.browser_session import BrowserSession

BROWSER = Path(__file__).parents[2] / ".browser" / "chromium"


def installed_browser():
    if not BROWSER.exists():
        pytest.fail("the WebNN browser is missing: run scripts/install_browser.py")
    return BROWSER


@functools.cache
def _session():
    return BrowserSession(installed_browser())


@contextmanager
def in_browser(model, **options):
    """The model as a runtime. One browser serves all the tests of a process."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mjs")
        nnferry.save(model, path, **options)
        yield Adapter(path, RuntimeOptions(), _session())


def run_in_browser(model, inputs, **options):
    """The outputs as a list, with bools where the model has them."""
    with in_browser(model, **options) as runtime:
        results = runtime.run(inputs)
    return [y.astype(bool) if value.dtype.value == "bool" else y for y, value in zip(results, model.graph.outputs)]
