"""ONNX Runtime's native WebGPU provider."""

from __future__ import annotations

from typing import Any

from nnferry.engines.base import EngineOptions, EngineUnavailable
from nnferry.engines.onnxruntime import OrtEngine

_PROVIDER = "WebGpuExecutionProvider"
_TRIAL = '<ir_version: 8, opset_import: ["": 18]> trial (float[4] x) => (float[4] y) { y = Relu(x) }'


class OrtWebGpuEngine(OrtEngine):
    title = "ONNX Runtime on WebGPU"

    def _create(self, model: str | bytes, settings: Any, options: EngineOptions) -> Any:
        import onnxruntime

        if _PROVIDER not in onnxruntime.get_available_providers():
            hint = "install onnxruntime-webgpu in place of onnxruntime"
            raise EngineUnavailable("this ONNX Runtime has no WebGPU provider", hint)
        if not options.falls_back:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            return onnxruntime.InferenceSession(model, settings, providers=[_PROVIDER], enable_fallback=0)
        except Exception:
            _require_gpu(onnxruntime)
            raise


def _require_gpu(onnxruntime: Any) -> None:
    """One Relu tells a refused model from a missing GPU."""
    import onnx.parser

    trial = onnx.parser.parse_model(_TRIAL).SerializeToString()
    try:
        onnxruntime.InferenceSession(trial, providers=[_PROVIDER], enable_fallback=0)
    except Exception as error:  # its exceptions have no other common base
        hint = "install a Vulkan driver, such as Mesa's lavapipe"
        raise EngineUnavailable("ONNX Runtime finds no GPU", hint) from error
