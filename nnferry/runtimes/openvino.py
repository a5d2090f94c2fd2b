"""OpenVINO's CPU plug-in, in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.formats.openvino_library import openvino
from nnferry.runtimes.base import Array, Runtime, RuntimeOptions, RuntimePort


class Adapter(Runtime):
    title = "OpenVINO"

    def _open(self, options: RuntimeOptions) -> None:
        core = openvino().Core()
        model = core.read_model(self.path, options.weights) if options.weights else core.read_model(self.path)
        if options.exposed:
            _expose(model, options.exposed)
        # Otherwise a processor that has bfloat16 computes in it, and compressed weights get int8 activations.
        config: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        if options.threads:
            config["INFERENCE_NUM_THREADS"] = options.threads
        if options.plain:
            config["LP_TRANSFORMS_MODE"] = "NO"
        self._request = core.compile_model(model, "CPU", config).create_infer_request()
        self.inputs = [_port(port, port.get_node()) for port in model.inputs]
        self.outputs = [_port(port, port.get_node().input_value(0).get_node()) for port in model.outputs]

    def _run(self, values: list[Array]) -> list[Array]:
        return [np.asarray(result) for result in self._request.infer(values).to_tuple()]

    def reset(self) -> None:
        self._request.reset_state()


def _expose(model: Any, names: tuple[str, ...]) -> None:
    """Add outputs, found by a tensor's name or else by its layer's."""
    layers = [op for op in model.get_ordered_ops() if op.get_type_name() not in ("Result", "Parameter", "Assign")]
    known = {layer.get_friendly_name(): layer.output(0) for layer in layers if layer.get_output_size() == 1}
    known |= {name: output for layer in layers for output in layer.outputs() for name in output.get_names()}
    for name in names:
        if name in known:
            known[name].add_names({name})
    model.add_outputs([known[name] for name in names if name in known])


def _port(port: Any, layer: Any) -> RuntimePort:
    declared = port.get_partial_shape()
    shape = None
    if declared.rank.is_static:
        shape = tuple(size.get_length() if size.is_static else None for size in declared)
    names = tuple(sorted(port.get_names())) or (layer.get_friendly_name(),)
    return RuntimePort(names, shape, np.dtype(port.get_element_type().to_dtype()))
