"""Finding and starting a browser."""

import sys

import pytest

import nnferry
from nnferry.engines.base import EngineError, EngineOptions, EngineUnavailable
from nnferry.engines.browser import BrowserEngine, find_browser
from tests.helpers.browser import installed_browser
from tests.helpers.graphs import model_of, tensor

# Speaks the page's protocol as a browser without WebNN would.
WITHOUT_WEBNN = """
import json, sys, urllib.request
for header in ({}, {"error": "it has no WebNN"}):
    text = json.dumps({**header, "lengths": []}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(sys.argv[-1] + "next", len(text).to_bytes(4, "little") + text).read()
"""


def program(path, source):
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)
    return path


def test_a_browser_is_found_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_browser(None) is None
    chromium = program(tmp_path / "chromium", "")
    assert find_browser(None) == find_browser("chromium") == chromium
    with pytest.raises(nnferry.Error, match="cannot run the browser firefox"):
        find_browser("firefox")


@pytest.mark.parametrize(("source", "cause"), [("exit(3)", "ended with status 3"), (WITHOUT_WEBNN, "has no WebNN")])
def test_a_browser_that_cannot_answer_is_not_the_models_fault(tmp_path, source, cause):
    with pytest.raises(EngineUnavailable, match=cause):
        BrowserEngine(tmp_path / "model.mjs", EngineOptions(browser=program(tmp_path / "browser", source)))


@pytest.mark.browser
def test_weights_of_another_model_are_noticed(tmp_path):
    nnferry.save(model_of(lambda b, x: b.add(x, b.constant([1, 2], x.dtype)), tensor(2)), tmp_path / "model.mjs")
    (tmp_path / "model.bin").write_bytes(b"1234")
    with pytest.raises(EngineError, match="the weights have 4 bytes, but this model's have 8") as raised:
        BrowserEngine(tmp_path / "model.mjs", EngineOptions(browser=installed_browser()))
    assert not isinstance(raised.value, EngineUnavailable)
