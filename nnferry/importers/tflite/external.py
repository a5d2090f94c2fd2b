"""Weights that lie in other files. Each group of buffers is a file, named from the model's folder."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers.files import DOWNLOAD, external_file, map_file
from nnferry.importers.tflite.flatbuffer import Table
from nnferry.importers.tflite.schema import item
from nnferry.ir import Array


class ExternalBuffers:
    def __init__(self, model: Table, path: Path) -> None:
        self.files: list[Path] = []
        self._path = path
        self._groups = [group.text("Name") for group in model.tables("ExternalBufferGroups", "ExternalBufferGroup")]
        self._buffers = {each.number("Id"): each for each in model.tables("ExternalBuffers", "ExternalBuffer")}
        self._contents: dict[str, Array] = {}

    def data(self, number: int) -> Array:
        if number not in self._buffers:
            raise InvalidModelError(f"there is no external buffer number {number}")
        buffer = self._buffers[number]
        if (packing := buffer.text("Packing")) not in ("", "unpacked"):
            raise UnsupportedError(f'its external weights are packed as "{packing}", for one back end')
        name = item(self._groups, buffer.number("Group"), "group of external buffers")
        if name not in self._contents:
            self.files.append(external_file(self._path, name))
            self._contents[name] = np.frombuffer(map_file(self.files[-1]), np.uint8)
        content, start = self._contents[name], buffer.number("Offset")
        stop = start + buffer.number("Length")
        if stop > content.size:
            problem = f"it has {content.size} bytes, and the weights go up to byte {stop}"
            raise InvalidModelError(f'the external data file "{name}" is too short: {problem}', DOWNLOAD)
        return content[start:stop]
