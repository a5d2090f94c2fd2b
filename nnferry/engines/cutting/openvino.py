"""Cuts of an OpenVINO model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnferry.engines.base import TensorInfo, fed_name
from nnferry.formats.openvino_library import openvino

_WIDENED = "nnferry/widened"


def expose(model: Any, names: Sequence[str]) -> None:
    known = _tensors(model)
    shown = {name: _widened(known[name]) for name in names if name in known}
    for name, tensor in shown.items():
        tensor.add_names({name})
    model.add_outputs(list(shown.values()))


def cut(model: Any, tensors: Sequence[TensorInfo]) -> None:
    """Make the users of each tensor read a new input."""
    known = _tensors(model)
    model.add_parameters([_fed(known[tensor.names[0]], fed_name(tensor.names[0]), tensor) for tensor in tensors])


def extract(source: Path, destination: Path, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    """Write the layers between the tensors as a model."""
    library = openvino()
    model = library.Core().read_model(source)
    known = _tensors(model) | {name: x for x in model.inputs for name in (x.get_node().get_friendly_name(), *x.names)}
    parameters = [_fed(known[tensor.names[0]], tensor.names[0], tensor) for tensor in inputs]
    for tensor in outputs:
        known[tensor.names[0]].add_names({tensor.names[0]})
    part = library.Model([known[tensor.names[0]] for tensor in outputs], parameters, "part")
    library.save_model(part, destination, compress_to_fp16=False)


def _tensors(model: Any) -> dict[str, Any]:
    """By a tensor's name, or else by its layer's."""
    layers = [op for op in model.get_ordered_ops() if op.get_type_name() not in ("Result", "Parameter", "Assign")]
    layers = [layer for layer in layers if layer.get_friendly_name() != _WIDENED]
    known = {layer.get_friendly_name(): layer.output(0) for layer in layers if layer.get_output_size() == 1}
    return known | {name: output for layer in layers for output in layer.outputs() for name in output.get_names()}


def _widened(tensor: Any) -> Any:
    """The plug-in computes a float16 model in float32, and would round what it shows."""
    if tensor.get_element_type() != openvino().Type.f16:
        return tensor
    return openvino("opset13").convert(tensor, "f32", name=_WIDENED).output(0)


def _fed(tensor: Any, name: str, given: TensorInfo) -> Any:
    library = openvino()
    parameter = library.op.Parameter(library.Type(given.dtype), tensor.get_partial_shape())
    parameter.set_friendly_name(name)
    parameter.output(0).set_names({name})
    is_alike = parameter.get_element_type() == tensor.get_element_type()
    source = parameter if is_alike else openvino("opset13").convert(parameter, tensor.get_element_type())
    for user in tensor.get_target_inputs():
        if user.get_node().get_type_name() != "Result" and user.get_node().get_friendly_name() != _WIDENED:
            user.replace_source_output(source.output(0))
    return parameter
