"""ONNX Runtime on the processor."""

from __future__ import annotations

import mmap
import os
from typing import Any

import numpy as np

from nnferry.engines.base import EngineOptions, TensorInfo
from nnferry.engines.file_engine import Array, FileEngine

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_FATAL_ONLY = 4
_INTEGER_PRODUCTS = (b"QLinearConv", b"QLinearMatMul", b"QGemm", b"ConvInteger", b"MatMulInteger")


class OrtEngine(FileEngine):
    title = "ONNX Runtime"

    def _open(self, options: EngineOptions) -> None:
        # From its import on, it would record usage in the user's cache folder and send that over the network.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        settings.intra_op_num_threads = options.threads or 0
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Without this, a name that ends in .ort would choose the other of its two formats.
        settings.add_session_config_entry("session.load_model_format", "ONNX")
        if options.plain:
            self._make_plain(settings, onnxruntime.GraphOptimizationLevel)
        model: str | bytes = str(self.path)
        if options.exposed:
            model = self._with_outputs(options.exposed)
            folder = str(self.path.absolute().parent)
            settings.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        self._session = self._create(model, settings, options)
        self.outputs = [_tensor_info(argument) for argument in self._session.get_outputs()]
        inputs = self._session.get_inputs()
        if options.has_state:
            # The session lists those with a default apart, so the outputs have to show the order.
            order = {tensor.names[0]: n for n, tensor in enumerate(self.outputs)}
            inputs = [*inputs, *self._session.get_overridable_initializers()]
            inputs.sort(key=lambda argument: order.get(f"{argument.name}_next", -1))
        self.inputs = [_tensor_info(argument) for argument in inputs]

    def _create(self, model: str | bytes, settings: Any, options: EngineOptions) -> Any:
        import onnxruntime

        return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])

    def _make_plain(self, settings: Any, levels: Any) -> None:
        settings.graph_optimization_level = levels.ORT_DISABLE_ALL
        if self._mentions(_INTEGER_PRODUCTS):
            # On a processor without VNNI these overflow, and the cure is one of the optimizations.
            settings.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
            settings.add_session_config_entry("session.x64quantprecision", "1")
            settings.add_session_config_entry("session.disable_quant_qdq", "1")

    def _mentions(self, words: tuple[bytes, ...]) -> bool:
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find(word) >= 0 for word in words)

    def _with_outputs(self, names: tuple[str, ...]) -> bytes:
        import onnx

        model = onnx.load_model_from_string(self.path.read_bytes())
        inner = {name for node in model.graph.node for name in node.output} - {y.name for y in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name in inner)
        serialized: bytes = model.SerializeToString()
        return serialized

    def _run(self, values: list[Array]) -> list[Array]:
        feeds = {port.names[0]: value for port, value in zip(self.inputs, values)}
        return [np.asarray(result) for result in self._session.run(None, feeds)]


def _tensor_info(argument: Any) -> TensorInfo:
    element = argument.type.removeprefix("tensor(").removesuffix(")")
    try:
        dtype = np.dtype(_NUMPY_NAMES.get(element, element))
    except TypeError:
        dtype = np.dtype(object)
    shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in argument.shape)
    return TensorInfo((argument.name,), shape, dtype)
