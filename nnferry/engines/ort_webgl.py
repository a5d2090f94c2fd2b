"""ONNX Runtime Web's WebGL back end, from the user's own npm package, in a headless browser."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nnferry.engines.base import EngineError, EngineOptions, EngineUnavailable, TensorInfo
from nnferry.engines.browser import find_browser
from nnferry.engines.browser_session import BrowserSession, WebApi
from nnferry.engines.file_engine import Array, FileEngine

# Without a GPU the browser draws in software, where one operator may take longer than its watchdog allows.
WEBGL = WebApi("WebGL", "browser_webgl.mjs", ("--enable-unsafe-swiftshader", "--disable-gpu-watchdog"))
_BUNDLE = "onnxruntime-web/dist/ort.webgl.min.mjs"


def find_package() -> Path:
    """Where Node would: in `node_modules` here or above, and then along NODE_PATH."""
    here = Path.cwd()
    folders = [folder / "node_modules" for folder in (here, *here.parents)]
    folders += [Path(entry) for entry in os.environ.get("NODE_PATH", "").split(os.pathsep) if entry]
    for folder in folders:
        if (folder / _BUNDLE).is_file():
            return folder / _BUNDLE
    raise EngineUnavailable("ONNX Runtime Web is not installed", "npm install onnxruntime-web")


@functools.cache
def _session(browser: Path, package: Path) -> tuple[BrowserSession, str]:
    """One browser serves the whole process, as starting it takes longer than most models."""
    session = BrowserSession(browser, WEBGL)
    return session, session.serve(package)


class OrtWebGlEngine(FileEngine):
    title = "ONNX Runtime Web on WebGL"

    def _open(self, options: EngineOptions) -> None:
        package, browser = find_package(), options.browser or find_browser(None)
        if browser is None:
            raise EngineUnavailable("no browser was found", "put chromium on PATH, or name one with --browser")
        self._session, library = _session(browser, package)
        self._url = self._session.serve(self.path)
        self._ask("open", library=library)
        graph = onnx.load_model_from_string(self.path.read_bytes()).graph
        constants = {tensor.name for tensor in graph.initializer}
        self.inputs = [_tensor_info(value) for value in graph.input if value.name not in constants]
        self.outputs = [_tensor_info(value) for value in graph.output]

    def close(self) -> None:
        self._ask("close")

    def _run(self, values: list[Array]) -> list[Array]:
        values = [np.asarray(x, port.dtype) for x, port in zip(values, self.inputs)]
        feeds = [(port.names[0], x.dtype.name, x.shape) for x, port in zip(values, self.inputs)]
        header, buffers = self._ask("run", [x.tobytes() for x in values], feeds=feeds)
        # It gives int32 where the file says int64.
        return [
            np.frombuffer(data, dtype).reshape(shape).astype(port.dtype)
            for data, (dtype, shape), port in zip(buffers, header["results"], self.outputs, strict=True)
        ]

    def _ask(self, command: str, buffers: Any = (), **arguments: object) -> Any:
        try:
            return self._session.ask(command, buffers, url=self._url, **arguments)
        except EngineUnavailable:
            _session.cache_clear()
            raise
        except EngineError as error:
            error.message = f"{self.title} cannot {command} {self.path.name}: {error.message}"
            raise


def _tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    declared = value.type.tensor_type
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in declared.shape.dim)
    return TensorInfo((value.name,), shape, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
