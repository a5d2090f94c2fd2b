"""Carry neural networks between ONNX, TFLite and OpenVINO IR. This is the whole public API."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from nnferry.errors import Error

if TYPE_CHECKING:
    from nnferry.api.convert import convert
    from nnferry.api.inspect import inspect
    from nnferry.api.quantize import quantize
    from nnferry.api.run_picture import run_picture
    from nnferry.api.storage import load, save
    from nnferry.engines.runner import run
    from nnferry.gap_report.analysis import gaps
    from nnferry.verify.verifier import compare

__all__ = ["Error", "compare", "convert", "gaps", "inspect", "load", "quantize", "run", "run_picture", "save"]

# Loaded on first use, so that `nnferry --help` does not wait for NumPy.
_HOMES = {
    "compare": "verify.verifier",
    "convert": "api.convert",
    "gaps": "gap_report.analysis",
    "inspect": "api.inspect",
    "load": "api.storage",
    "quantize": "api.quantize",
    "run": "engines.runner",
    "run_picture": "api.run_picture",
    "save": "api.storage",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nnferry' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nnferry.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
