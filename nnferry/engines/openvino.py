"""OpenVINO's CPU plug-in, in float32."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np

from nnferry.engines.base import EngineError, EngineOptions, TensorInfo
from nnferry.engines.cutting.openvino import cut, expose
from nnferry.engines.file_engine import Array, FileEngine
from nnferry.formats.openvino_library import openvino


class OpenVINOEngine(FileEngine):
    title = "OpenVINO"

    def _open(self, options: EngineOptions) -> None:
        self._refuse_legacy()
        core = openvino().Core()
        model = core.read_model(self.path, options.weights) if options.weights else core.read_model(self.path)
        if options.exposed:
            expose(model, options.exposed)
            cut(model, options.cut)
        # Otherwise a processor that has bfloat16 computes in it, and compressed weights get int8 activations.
        config: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        config["KV_CACHE_PRECISION"] = "f32"  # and not 8 bits
        if options.threads:
            config["INFERENCE_NUM_THREADS"] = options.threads
        compiled = None
        if options.plain:
            with suppress(RuntimeError):  # it fails on some 16-bit models that it otherwise takes
                compiled = core.compile_model(model, "CPU", config | {"LP_TRANSFORMS_MODE": "NO"})
        self._request = (compiled or core.compile_model(model, "CPU", config)).create_infer_request()
        self.inputs = [_tensor_info(port, port.get_node()) for port in model.inputs]
        self.outputs = [_tensor_info(port, port.get_node().input_value(0).get_node()) for port in model.outputs]

    def _refuse_legacy(self) -> None:
        """OpenVINO would try its readers of other formats on such a file, which print their complaints."""
        with self.path.open("rb") as file:
            found = re.search(rb"""<net\b[^>]*\sversion=["'](\d)["']""", file.read(4096))
        if found:
            raise EngineError(
                f"{self.title} cannot open {self.path.name}: it no longer reads IR version {int(found[1])}"
            )

    def _run(self, values: list[Array]) -> list[Array]:
        """NumPy lacks bfloat16, so its bits cross as they are."""
        ports = self._request.model_inputs
        if self._avoids_copies and not any(map(_is_bfloat16, [*ports, *self._request.model_outputs])):
            return self._run_in_place(values)
        inputs = [_as_bfloat16(x) if _is_bfloat16(port) else x for port, x in zip(ports, values)]
        results = zip(self._request.model_outputs, self._request.infer(inputs).to_tuple())
        return [_from_bfloat16(y) if _is_bfloat16(port) else np.asarray(y) for port, y in results]

    def _run_in_place(self, values: list[Array]) -> list[Array]:
        results = [np.empty([size or 0 for size in port.shape or ()], port.dtype) for port in self.outputs]
        for index, result in enumerate(results):
            self._request.set_output_tensor(index, openvino().Tensor(result, shared_memory=True))
        self._request.infer(values, share_inputs=True, share_outputs=True)
        return results

    def reset(self) -> None:
        self._request.reset_state()


def _is_bfloat16(port: Any) -> bool:
    return bool(port.get_element_type() == openvino().Type.bf16)


def _as_bfloat16(x: Array) -> Any:
    from nnferry.ir.packing import bfloat16_bits

    tensor = openvino().Tensor(openvino().Type.bf16, x.shape)
    tensor.data.view(np.uint16)[...] = bfloat16_bits(x)
    return tensor


def _from_bfloat16(bits: Array) -> Array:
    from nnferry.ir.packing import from_bfloat16_bits

    return from_bfloat16_bits(bits)


def _tensor_info(port: Any, layer: Any) -> TensorInfo:
    declared = port.get_partial_shape()
    shape = None
    if declared.rank.is_static:
        shape = tuple(size.get_length() if size.is_static else None for size in declared)
    names = tuple(sorted(port.get_names())) or (layer.get_friendly_name(),)
    return TensorInfo(names, shape, np.dtype(np.float32 if _is_bfloat16(port) else port.get_element_type().to_dtype()))
