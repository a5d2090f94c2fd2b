"""Carry neural networks between ONNX, TFLite and OpenVINO IR. This is the whole public API."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from nnferry.errors import Error

if TYPE_CHECKING:
    from nnferry.calibration import quantize
    from nnferry.conversion import convert
    from nnferry.gap_report import gaps
    from nnferry.images import run_picture
    from nnferry.inspection import inspect
    from nnferry.running import run
    from nnferry.storage import load, save
    from nnferry.verify import compare

__all__ = ["Error", "compare", "convert", "gaps", "inspect", "load", "quantize", "run", "run_picture", "save"]

# Loaded on first use, so that `nnferry --help` does not wait for NumPy.
_HOMES = {
    "compare": "verify",
    "convert": "conversion",
    "gaps": "gap_report",
    "inspect": "inspection",
    "load": "storage",
    "quantize": "calibration",
    "run": "running",
    "run_picture": "images",
    "save": "storage",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nnferry' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nnferry.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
