"""ONNX Runtime on the processor."""

from __future__ import annotations

import ctypes
import mmap
import os
from dataclasses import replace
from typing import Any

import numpy as np

from nnferry.engines.base import EngineOptions, TensorInfo
from nnferry.engines.file_engine import Array, FileEngine

_NUMPY_NAMES = {"float": "float32", "double": "float64", "bfloat16": "float32"}
_BFLOAT16, _BFLOAT16_CODE = "tensor(bfloat16)", 16
_FATAL_ONLY = 4
_LABELS = ("seq(map(", "tensor(string)")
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
        self._session: Any = None if options.exposed else self._create(str(self.path), settings, options)
        if self._session is None or any(y.type.startswith(_LABELS) for y in self._session.get_outputs()):
            folder = str(self.path.absolute().parent)
            settings.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            self._session = self._create(self._edited(options), settings, options)
        self.outputs = [_tensor_info(argument) for argument in self._session.get_outputs()]
        inputs = self._session.get_inputs()
        if options.has_state:
            # The session lists those with a default apart, so the outputs have to show the order.
            order = {tensor.names[0]: n for n, tensor in enumerate(self.outputs)}
            inputs = [*inputs, *self._session.get_overridable_initializers()]
            inputs.sort(key=lambda argument: order.get(f"{argument.name}_next", -1))
        defaults = self._defaults() if len(inputs) > len(self._session.get_inputs()) else {}
        self.inputs = [replace(_tensor_info(argument), default=defaults.get(argument.name)) for argument in inputs]

    def _defaults(self) -> dict[str, Array]:
        import onnx

        graph = onnx.load_model(self.path, "protobuf", load_external_data=False).graph
        names, folder = {x.name for x in graph.input}, str(self.path.parent)
        return {x.name: onnx.numpy_helper.to_array(x, folder) for x in graph.initializer if x.name in names}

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

    def _edited(self, options: EngineOptions) -> bytes:
        import onnx

        from nnferry.engines.cutting.onnx import cut, expose, unshare
        from nnferry.engines.onnx_labels import leave_off_labels

        model = onnx.load_model_from_string(self.path.read_bytes())
        leave_off_labels(model.graph)
        expose(model.graph, options.exposed)
        cut(model.graph, options.cut)
        # The cure for overflow rewrites weights and zero points in place, and fails on those that nodes share.
        unshare(model.graph, [word.decode() for word in _INTEGER_PRODUCTS])
        serialized: bytes = model.SerializeToString()
        return serialized

    def _run(self, values: list[Array]) -> list[Array]:
        feeds = {port.names[0]: value for port, value in zip(self.inputs, values)}
        if any(port.type == _BFLOAT16 for port in (*self._session.get_inputs(), *self._session.get_outputs())):
            return self._run_with_bfloat16(feeds)
        return [np.asarray(result) for result in self._session.run(None, feeds)]

    def _run_with_bfloat16(self, feeds: dict[str, Array]) -> list[Array]:
        """NumPy lacks the type, so its bits cross as they are."""
        from onnxruntime import OrtValue

        from nnferry.ir.packing import bfloat16_bits, from_bfloat16_bits

        narrow = {port.name for port in self._session.get_inputs() if port.type == _BFLOAT16}
        bits = {name: bfloat16_bits(feeds[name]) for name in narrow}
        values = {name: OrtValue.ortvalue_from_numpy_with_onnx_type(x, _BFLOAT16_CODE) for name, x in bits.items()}
        values |= {name: OrtValue.ortvalue_from_numpy(x) for name, x in feeds.items() if name not in narrow}

        def array(result: Any) -> Array:
            if result.data_type() != _BFLOAT16:
                return np.array(result.numpy())
            stored = ctypes.string_at(result.data_ptr(), result.tensor_size_in_bytes())
            return from_bfloat16_bits(np.frombuffer(stored, np.uint16)).reshape(result.shape())

        return [array(result) for result in self._session.run_with_ort_values(None, values)]


def _tensor_info(argument: Any) -> TensorInfo:
    element = argument.type.removeprefix("tensor(").removesuffix(")")
    try:
        dtype = np.dtype(_NUMPY_NAMES.get(element, element))
    except TypeError:
        dtype = np.dtype(object)
    shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in argument.shape)
    return TensorInfo((argument.name,), shape, dtype)
