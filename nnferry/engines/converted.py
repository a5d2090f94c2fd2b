"""Any model on a format's own runtime, through a temporary conversion where that is needed."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nnferry.compiler.writing import write_model
from nnferry.engines.base import Engine, EngineError, EngineOptions
from nnferry.engines.matched import Interface, MatchedEngine
from nnferry.formats.registry import FORMATS
from nnferry.ir import Array, Model
from nnferry.options import ExportOptions


class ConvertedEngine(MatchedEngine):
    """Takes and gives the model's element types, which the format may lack."""

    def __init__(
        self, model: Model, format: str, open_file: Callable[[Path, EngineOptions], Engine], options: EngineOptions
    ) -> None:
        self._output_types = [value.type for value in model.graph.outputs[: len(model.outputs)]]
        interface = Interface.of(model)
        options = replace(options, has_state=bool(model.states))
        if model.is_as_in_file and model.format == format and model.path is not None:
            # The runtime may refuse its own format, as OpenVINO does legacy files. It then gets a conversion.
            with suppress(EngineError):
                own = replace(options, signature=model.signature)
                super().__init__(partial(open_file, model.path, own), interface, options)
                return
        # The runtime maps the file, so the folder lasts as long as this object.
        self._folder = tempfile.TemporaryDirectory(prefix="nnferry-", ignore_cleanup_errors=True)
        path = Path(self._folder.name, "converted" + FORMATS[format].suffix)
        write_model(replace(model, other_signatures=[]), path, ExportOptions())
        super().__init__(partial(open_file, path, options), interface, options)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        results = super().run([np.asarray(array, tensor.dtype) for array, tensor in zip(arrays, self.inputs)])
        for n, type in enumerate(self._output_types):
            results[n] = np.asarray(results[n], type.dtype.numpy if type.is_known else None)
        return results
