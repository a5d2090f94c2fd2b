"""Finds a package's modules, so that adding a rule or a kernel needs no entry in a list."""

from __future__ import annotations

import importlib
import pkgutil
from types import ModuleType


def modules_in(package: ModuleType) -> list[ModuleType]:
    """The module itself, and if it is a package, its modules in alphabetical order."""
    names = sorted(found.name for found in pkgutil.iter_modules(getattr(package, "__path__", [])))
    return [package, *(importlib.import_module(f"{package.__name__}.{name}") for name in names)]
