"""The engines, and the one way to open a model in any of them."""

from __future__ import annotations

import importlib.util
import os
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from nnferry.engines.base import Engine, EngineOptions, EngineUnavailable
from nnferry.errors import ArgumentError
from nnferry.options import PathLike
from nnferry.support.records import frozen

if TYPE_CHECKING:
    from nnferry.ir import Model


@frozen
class EngineSpec:
    name: str
    title: str
    opener: str  # in this package; it takes a file, or if there is no `format` a model too, and the options
    format: str | None = None  # of the files that it opens
    module: str | None = None  # the library that it needs; None for one that is a program of its own
    requirement: str | None = None  # what installs that library

    @property
    def is_installed(self) -> bool:
        return self.module is None or importlib.util.find_spec(self.module) is not None


# The first engine of a format is the one that verifies it.
ENGINES = {
    spec.name: spec
    for spec in (
        EngineSpec("numpy", "nnferry's executor", "numpy_engine:open_numpy", None, "numpy", "numpy"),
        EngineSpec("onnxruntime", "ONNX Runtime", "onnxruntime:OrtEngine", "onnx", "onnxruntime", "onnxruntime"),
        EngineSpec("litert", "LiteRT", "litert:LiteRTEngine", "tflite", "ai_edge_litert", "ai-edge-litert"),
        EngineSpec("openvino", "OpenVINO", "openvino:OpenVINOEngine", "openvino", "openvino", "openvino"),
        EngineSpec("webnn", "WebNN", "browser:BrowserEngine", "webnn"),
        EngineSpec(
            "litert-gpu",
            "LiteRT on the GPU",
            "litert_gpu:LiteRTGpuEngine",
            "tflite",
            "ai_edge_litert",
            "ai-edge-litert",
        ),
        EngineSpec(
            "tflite-micro",
            "LiteRT for Microcontrollers",
            "tflite_micro:MicroEngine",
            "tflite",
            "tflite_micro",
            "--pre tflite-micro",
        ),
        EngineSpec(
            "ort-webgpu",
            "ONNX Runtime on WebGPU",
            "ort_webgpu:OrtWebGpuEngine",
            "onnx",
            "onnxruntime",
            "onnxruntime-webgpu",
        ),
        EngineSpec("ort-webgl", "ONNX Runtime Web on WebGL", "ort_webgl:OrtWebGlEngine", "onnx"),
    )
}


def engine_for(format: str | None) -> EngineSpec:
    """The format's own runtime, or our executor for a format that has none."""
    return next((spec for spec in ENGINES.values() if spec.format == format), ENGINES["numpy"])


# What `run` offers. It has no option to name a program with, and a back end needs a model that was converted for it.
RUN_ENGINES = tuple(name for name, spec in ENGINES.items() if spec.module and spec is engine_for(spec.format))
AUTO = "auto"  # the fastest of those


def check_engine(name: str) -> None:
    """Raise unless `run` can use the engine."""
    if name == AUTO:
        return
    if name not in RUN_ENGINES:
        raise ArgumentError(f'there is no engine "{name}"', f"choose one of {', '.join((AUTO, *RUN_ENGINES))}")
    _require(ENGINES[name])


def open_engine(name: str, source: Model | PathLike, options: EngineOptions | None = None) -> Engine:
    """Open a file or a model in this process. A runtime can abort on a bad file: see `IsolatedEngine`.

    A file has the inputs and outputs that the engine finds in it. A model has its own, in its order, and is
    converted where the engine needs that.
    """
    spec, options = ENGINES[name], options or EngineOptions()
    _require(spec)
    try:
        opener = pkgutil.resolve_name(f"{__package__}.{spec.opener}")
    except ImportError as error:
        raise EngineUnavailable(f"{spec.title} does not load: {error}", f"pip install {spec.requirement}") from error
    engine: Engine
    if isinstance(source, str | os.PathLike):
        engine = opener(Path(source), options)
    elif spec.format is None:
        engine = opener(source, options)
    else:
        from nnferry.engines.converted import ConvertedEngine

        engine = ConvertedEngine(source, spec.format, opener, options)
    return engine


def _require(spec: EngineSpec) -> None:
    if not spec.is_installed:
        raise EngineUnavailable(f"{spec.title} is not installed", f"pip install {spec.requirement}")
