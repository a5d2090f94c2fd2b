"""The engines of ONNX Runtime's GPU back ends say what to install."""

import onnxruntime
import pytest

from nnferry.engines.base import EngineUnavailable
from nnferry.engines.ort_webgl import find_package
from nnferry.engines.registry import open_engine
from nnferry.ir import ops
from tests.helpers.graphs import model_of, tensor
from tests.helpers.oracles import saved


@pytest.fixture
def relu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NODE_PATH", raising=False)
    return saved(model_of(lambda b, x: b.emit(ops.Relu(), x), tensor(4)), "onnx", tmp_path)


def installed(folder):
    bundle = folder / "onnxruntime-web" / "dist" / "ort.webgl.min.mjs"
    bundle.parent.mkdir(parents=True)
    bundle.touch()
    return bundle


def test_webgpu_needs_its_own_build(relu, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(EngineUnavailable, match="no WebGPU provider") as caught:
        open_engine("ort-webgpu", relu)
    assert "onnxruntime-webgpu" in caught.value.hint


def test_webgl_needs_the_package_and_a_browser(relu, tmp_path, monkeypatch):
    with pytest.raises(EngineUnavailable) as caught:
        open_engine("ort-webgl", relu)
    assert caught.value.hint == "npm install onnxruntime-web"
    installed(tmp_path / "node_modules")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EngineUnavailable, match="no browser"):
        open_engine("ort-webgl", relu)


def test_the_package_is_found_where_node_finds_it(relu, tmp_path, monkeypatch):
    elsewhere = installed(tmp_path / "global")
    monkeypatch.setenv("NODE_PATH", str(tmp_path / "global"))
    assert find_package() == elsewhere
    nearby = installed(tmp_path / "node_modules")
    monkeypatch.chdir(tmp_path / "global")
    assert find_package() == nearby
