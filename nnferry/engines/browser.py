"""Runs a WebNN module in a headless browser."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.engines.base import EngineError, EngineOptions, EngineUnavailable, TensorInfo
from nnferry.engines.browser_session import BrowserSession, Message
from nnferry.engines.file_engine import Array, FileEngine
from nnferry.errors import ArgumentError

# Distributions build Chromium without WebNN, so its makers' builds come first.
_PROGRAMS = ("google-chrome", "google-chrome-stable", "microsoft-edge", "chrome", "chromium", "chromium-browser")


def find_browser(given: str | None) -> Path | None:
    """The program that the user named, or else the first browser on PATH."""
    found = next(filter(None, map(shutil.which, _PROGRAMS if given is None else [given])), None)
    if found is None and given is not None:
        raise ArgumentError(f"cannot run the browser {given}", "give a program's path, or a name that is on PATH")
    return None if found is None else Path(found).absolute()


class BrowserEngine(FileEngine):
    """Starts `options.browser`, unless it is lent a `session`. The module holds its state."""

    title = "WebNN"
    milliseconds: float  # what the last run took in the page

    def __init__(self, path: Path, options: EngineOptions, session: BrowserSession | None = None) -> None:
        self._owns_session = session is None
        if session is None:
            if options.browser is None:
                raise EngineUnavailable("no browser was found", "name one that has WebNN with --browser")
            session = BrowserSession(options.browser)
        self._session = session
        try:
            super().__init__(path, options)
        except BaseException:
            self.close()
            raise

    def reset(self) -> None:
        self._ask("reset")

    def close(self) -> None:
        if self._owns_session:
            self._session.close()

    def _open(self, options: EngineOptions) -> None:
        description, _ = self._ask("open", url=self._session.serve(self.path))
        self.inputs, self.outputs = (
            [_tensor_info(port) for port in description[side]] for side in ("inputs", "outputs")
        )

    def _run(self, values: list[Array]) -> list[Array]:
        header, buffers = self._ask(
            "run", [np.asarray(x, port.dtype).tobytes() for x, port in zip(values, self.inputs)]
        )
        self.milliseconds = header["milliseconds"]
        shapes: list[Any] = [port.shape for port in self.outputs]
        return [
            np.frombuffer(data, port.dtype).reshape(shape) for data, port, shape in zip(buffers, self.outputs, shapes)
        ]

    def _ask(self, command: str, buffers: Sequence[bytes] = (), **arguments: str) -> Message:
        try:
            return self._session.ask(command, buffers, **arguments)
        except EngineError as error:
            error.message = f"{self.title} cannot {command} {self.path.name}: {error.message}"
            raise


def _tensor_info(description: dict[str, Any]) -> TensorInfo:
    return TensorInfo((description["name"],), tuple(description["shape"]), np.dtype(description["dataType"]))
