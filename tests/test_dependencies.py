"""pyproject.toml declares the libraries that the package imports, and no others."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
DISTRIBUTIONS = {"PIL": "pillow", "google": "protobuf"}


def imported_modules(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_imports_and_dependencies_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    requirements = [*project["dependencies"], *extras["runtimes"], *extras["micro"], *extras["heic"], *extras["tiff"]]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    modules = {name.partition(".")[0] for file in (ROOT / "nnferry").rglob("*.py") for name in imported_modules(file)}
    imported = {
        DISTRIBUTIONS.get(name, name.replace("_", "-")) for name in modules - sys.stdlib_module_names - {"nnferry"}
    }
    # These two are loaded by name, in formats/.
    assert imported | {"openvino", "tflite"} == declared
