"""The fused LSTM. It keeps its state from call to call, so only one that was read as such is written."""

from __future__ import annotations

from typing import Any

from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.own_ops import SourceLstm
from nnferry.exporters.tflite.parameters import stated_parameters
from nnferry.exporters.tflite.subgraph import Tensor
from nnferry.exporters.tflite.translation import TABLE, Call
from nnferry.formats.tflite import enum_value
from nnferry.ir import SourceTensor

_OPTIONS = ("cell_clip", "proj_clip", "time_major", "asymmetric_quantize_inputs")


def _tensor(source: SourceTensor) -> Tensor:
    return Tensor(source.type.dtype, source.type.shape, source.name, stated_parameters(source), source.weights)


@TABLE.add(SourceLstm, "UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(call: Call) -> None:
    source = call.node.op_as(SourceLstm).source
    attributes: dict[str, Any] = dict(source.attributes)
    operands = [call.inputs[0], *(_tensor(tensor) if tensor else None for tensor in source.inputs[1:])]
    for state in filter(None, (operands[index] for index in SourceLstm.state_operands)):
        state.data, state.is_variable = None, True
    activation = enum_value("ActivationFunctionType", attributes.get("fused_activation_function", "NONE"))
    fields = {name: attributes.get(name) for name in _OPTIONS}
    call.emit(operands, Table("UnidirectionalSequenceLSTMOptions", fused_activation_function=activation, **fields))
    call.subgraph.operators[-1].intermediates = [_tensor(tensor) for tensor in attributes.get("intermediates", ())]
