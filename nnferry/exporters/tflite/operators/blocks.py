"""The two operators that read quantized weights themselves, also where these are in blocks."""

from __future__ import annotations

from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.own_ops import BlockLinear, Lookup
from nnferry.exporters.tflite.subgraph import Blocks, Tensor, stored_as_half
from nnferry.exporters.tflite.translation import TABLE, Call
from nnferry.ir import ops


def _with_scales(call: Call, block: int | None) -> Tensor:
    """The second operand, declared with the third as its scales."""
    integers, scales = call.node.inputs[1:3]
    tensor = Tensor(integers.dtype, integers.shape, integers.name, data=integers.weights)
    if block is None:
        tensor.quantization = ops.Quantization.of(
            integers.dtype, scales.array(), 0, 0 if scales.type.size != 1 else None
        )
    else:
        assert scales.weights is not None
        tensor.blocks = Blocks(stored_as_half(scales.weights), block)
    return tensor


@TABLE.add(BlockLinear, "FULLY_CONNECTED", workarounds.delegable_rank)
def fully_connected(call: Call) -> None:
    x, _, _, *bias = call.inputs
    options = Table(
        "FullyConnectedOptions",
        fused_activation_function=call.fuse_activation(),
        keep_num_dims=x.rank > 2,
        asymmetric_quantize_inputs=True,
    )
    call.emit([x, _with_scales(call, call.node.op_as(BlockLinear).block), bias[0] if bias else None], options)


@TABLE.add(Lookup, "EMBEDDING_LOOKUP")
def embedding_lookup(call: Call) -> None:
    call.emit([call.inputs[0], _with_scales(call, call.node.op_as(Lookup).block)])
