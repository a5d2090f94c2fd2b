"""Where the page gets ONNX Runtime Web. nnferry only copies files or writes an address: it downloads nothing."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from nnferry.errors import ArgumentError
from nnferry.exporters.webnn.script import file_url
from nnferry.options import PathLike
from nnferry.support.records import frozen

VERSION = "1.31.1"  # the one that the tests run
_SCRIPT = "ort.webgpu.bundle.min.mjs"  # has WebAssembly too
_PUBLIC = f"https://cdn.jsdelivr.net/npm/onnxruntime-web@{VERSION}/dist/{_SCRIPT}"
_SUBFOLDERS = (".", "dist", "onnxruntime-web/dist", "node_modules/onnxruntime-web/dist")
_HINT = "name the folder that `npm install onnxruntime-web` makes, or the address of its script"


@frozen
class Runtime:
    address: str  # of the script, as the page sees it
    files: tuple[Path, ...] = ()  # to copy beside the page

    @property
    def notices(self) -> list[str]:
        if self.address != _PUBLIC:
            return []
        host = urlsplit(_PUBLIC).hostname
        return [f"without WebNN, the page loads ONNX Runtime Web from {host}; --demo-runtime names a folder instead"]


def find_runtime(given: PathLike | None) -> Runtime:
    """`given` is a folder or a script on this computer, or else an address."""
    if given is None:
        return Runtime(_PUBLIC)
    text = os.fspath(given)
    if os.path.isdir(text):
        scripts = (Path(text, folder, _SCRIPT) for folder in _SUBFOLDERS)
        if (script := next((each for each in scripts if each.is_file()), None)) is None:
            raise ArgumentError(f"the folder {text} has no {_SCRIPT}", _HINT)
        return _copied(script)
    if os.path.isfile(text):
        return _copied(Path(text))
    if re.search(r"\.m?js([?#].*)?$", text):
        return Runtime(text)
    if re.match(r"https?://", text, re.IGNORECASE):
        return Runtime(f"{text.rstrip('/')}/{_SCRIPT}")
    raise ArgumentError(f"there is no folder {text}", _HINT)


def _copied(script: Path) -> Runtime:
    """The script names the binary that it needs, which differs between versions."""
    try:
        names = sorted(set(re.findall(r"ort-wasm[\w.-]*\.(?:wasm|mjs)\b", script.read_text("utf-8", "replace"))))
    except OSError as error:
        raise ArgumentError(f"cannot read {script}: {error.strerror}") from error
    if not names:
        raise ArgumentError(f"{script} is not a script of ONNX Runtime Web", _HINT)
    # A bundle has the binary's own script inside it, and that script names the binary.
    names = sorted({*names, *(Path(name).with_suffix(".wasm").name for name in names)})
    files = [script.with_name(name) for name in names]
    if missing := [file.name for file in files if not file.is_file() and file.suffix == ".wasm"]:
        raise ArgumentError(f"{script} needs {missing[0]}, which is not beside it", _HINT)
    return Runtime(file_url(script), (script, *filter(Path.is_file, files)))
