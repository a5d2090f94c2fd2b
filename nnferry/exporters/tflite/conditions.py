"""Short names for types, and the conditions that entries of several families share."""

from __future__ import annotations

from nnferry.exporters.table import dtypes, layout, unless
from nnferry.ir import DType, Layout
from nnferry.passes.refusal import Cause

F16, F32, F64 = DType.FLOAT16, DType.FLOAT32, DType.FLOAT64
I8, I16, I32, I64 = DType.INT8, DType.INT16, DType.INT32, DType.INT64
U8, U16, U32, U64 = DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64
BOOL = DType.BOOL

FLOAT = dtypes(F32)


NHWC = layout(Layout.CHANNELS_LAST)
last_axis = unless("not along the last axis", lambda op, node: op.axis != node.inputs[0].rank - 1, Cause.LAYOUT)
