"""The conditions that entries of several families share."""

from __future__ import annotations

from nnferry.exporters.table import dtypes, layout, unless
from nnferry.ir import DType, Layout, Node
from nnferry.passes.refusal import Cause, Refusal, of_type

FLOATS = (DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)
floats = dtypes(*FLOATS)
# Arithmetic on narrower integers saturates on a processor, where ours wraps.
wide_numbers = dtypes(*FLOATS, DType.INT32, DType.INT64)
channels_first = layout(Layout.CHANNELS_FIRST)


def unpacked(node: Node) -> Refusal | None:
    """Only Const and Convert take 4-bit elements."""
    return next((of_type(x.dtype) for x in (*node.inputs, *node.outputs) if x.dtype.bits < 8), None)


numbers = unless("type bool", lambda op, node: node.inputs[0].dtype is DType.BOOL, Cause.TYPE)
