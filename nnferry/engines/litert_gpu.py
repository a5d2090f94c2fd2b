"""LiteRT's GPU accelerator, in float32."""

from __future__ import annotations

import functools
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, Environment, GpuOptions, HardwareAccelerator, Options

from nnferry.engines.base import EngineOptions, EngineUnavailable, TensorInfo
from nnferry.engines.file_engine import Array, FileEngine
from nnferry.engines.tflite_file import entry_of, reasons_from_stderr


class LiteRTGpuEngine(FileEngine):
    title = "LiteRT on the GPU"

    def _open(self, options: EngineOptions) -> None:
        self._falls_back = options.falls_back
        entry = entry_of(self.path.read_bytes(), options.signature)
        self.inputs, self.outputs = entry.inputs, entry.outputs
        try:
            self.reset()
        except RuntimeError:
            _require_gpu()
            raise
        self._key = entry.signature or next(iter(self._model.get_signature_list()))

    def _run(self, values: list[Array]) -> list[Array]:
        model, key = self._model, self._key
        for tensor, value in zip(self.inputs, values):
            if value.shape != tensor.shape:
                raise ValueError(f'it is compiled for "{tensor.names[0]}" at the size {tensor.shape}')
        with reasons_from_stderr():
            sources = {x.names[-1]: model.create_input_buffer_by_name(key, x.names[-1]) for x in self.inputs}
            sinks = {y.names[-1]: model.create_output_buffer_by_name(key, y.names[-1]) for y in self.outputs}
            for buffer, value in zip(sources.values(), values):
                buffer.write(value)
            model.run_by_name(key, sources, sinks)
            return [self._read(sinks[y.names[-1]], y) for y in self.outputs]

    def _read(self, buffer: Any, tensor: TensorInfo) -> Array:
        shape = [size or 0 for size in tensor.shape or ()]
        try:
            return np.reshape(buffer.read(math.prod(shape), tensor.dtype), shape)
        except RuntimeError as error:  # this is where LiteRT waits for the GPU, and only for so long
            raise EngineUnavailable(f"{self.title} did not finish in the time that LiteRT allows") from error

    def reset(self) -> None:
        self._model = _compiled(self.path, self._falls_back)


@functools.cache
def _environment() -> Any:
    return Environment.create()


def _compiled(path: Path, falls_back: bool) -> Any:
    accelerators = HardwareAccelerator.GPU | HardwareAccelerator.CPU if falls_back else HardwareAccelerator.GPU
    options = Options(hardware_accelerators=accelerators, gpu_options=GpuOptions(enforce_f32=True))
    with reasons_from_stderr():
        return CompiledModel.from_file(str(path), environment=_environment(), options=options)


@functools.cache
def _require_gpu() -> None:
    """LiteRT fails alike on a model that it refuses and without a GPU. One Relu tells the two apart."""
    from nnferry.compiler.writing import write_model
    from nnferry.ir import Builder, DType, Graph, Model, Port, TensorType, Value, ops
    from nnferry.options import ExportOptions

    x = Value(TensorType(DType.FLOAT32, (1, 4)), "x")
    model = Model(Graph([x], [Builder().emit(ops.Relu(), x)]), [Port("x")], [Port("y")])
    with tempfile.TemporaryDirectory(prefix="nnferry-", ignore_cleanup_errors=True) as folder:
        write_model(model, Path(folder, "relu.tflite"), ExportOptions())
        try:
            _compiled(Path(folder, "relu.tflite"), falls_back=False)
        except RuntimeError as error:
            raise EngineUnavailable(
                "LiteRT finds no GPU", "install a Vulkan driver, such as Mesa's lavapipe"
            ) from error
