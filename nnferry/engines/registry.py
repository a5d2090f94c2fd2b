"""Thin adapters for each format's own runtime. A runtime can abort the process on a bad file: see `isolated`."""

from __future__ import annotations

import importlib
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnferry.engines.base import EngineError, EngineUnavailable, Runtime, RuntimeOptions, RuntimePort
from nnferry.options import PathLike

__all__ = ["ENGINES", "ENGINE_OF", "EngineError", "EngineUnavailable", "Runtime", "RuntimePort", "open_runtime"]


@dataclass(frozen=True)
class Engine:
    title: str
    format: str
    module: str
    requirement: str

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    def require(self) -> None:
        if not self.is_installed:
            raise EngineUnavailable(f"{self.title} is not installed", f"pip install {self.requirement}")


ENGINES = {
    "onnxruntime": Engine("ONNX Runtime", "onnx", "onnxruntime", "onnxruntime"),
    "litert": Engine("LiteRT", "tflite", "ai_edge_litert", "ai-edge-litert"),
    "openvino": Engine("OpenVINO", "openvino", "openvino", "openvino"),
}
ENGINE_OF = {engine.format: name for name, engine in ENGINES.items()}


def open_runtime(engine: str, path: PathLike, **options: Any) -> Runtime:
    """Open a file of the engine's own format, in this process. `options` are those of RuntimeOptions."""
    ENGINES[engine].require()
    adapter: type[Runtime] = importlib.import_module(f"nnferry.engines.{engine}").Adapter
    return adapter(Path(path), RuntimeOptions(**options))
