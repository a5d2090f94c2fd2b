"""The one way to the `openvino` package."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def openvino(submodule: str = "") -> Any:
    """The package or one of its modules. Imported plainly, it would report usage over the network."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)
    return importlib.import_module(f"openvino.{submodule}" if submodule else "openvino")
