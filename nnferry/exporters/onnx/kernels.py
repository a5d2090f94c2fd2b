"""The element types that ONNX allows an operator and that ONNX Runtime's CPU provider also runs.

float16 is missing throughout: the runtime casts it for any kernel that takes float32.
"""

from __future__ import annotations

import functools

from nnferry.ir import DType

_FLOAT = {DType.FLOAT32}
_FLOATS = _FLOAT | {DType.FLOAT64}
_BOOL = {DType.BOOL}
_INDICES = {DType.INT32, DType.INT64}
_BYTES = {DType.INT8, DType.UINT8}
_SHORTS = {DType.INT16, DType.UINT16}
_NIBBLES = {DType.INT4, DType.UINT4}
_TWO_BITS = {DType.INT2, DType.UINT2}
_WIDE = _INDICES | {DType.UINT32, DType.UINT64}
_INTEGERS = _WIDE | _BYTES | _SHORTS
_NUMBERS = _FLOATS | _INTEGERS
_ALL = _NUMBERS | _BOOL

OLDEST_OPSET = 7

# Operators, and the types that each opset adds.
_FAMILIES: dict[str, dict[int, set[DType]]] = {
    "Acos Asin Atan AveragePool Conv ConvTranspose Elu GlobalAveragePool GlobalMaxPool GRU HardSigmoid "
    "InstanceNormalization LeakyRelu LRN LSTM PRelu RNN Softplus Softsign Tan": {7: _FLOAT},
    "Ceil Cos Exp Floor Gemm Log LogSoftmax Reciprocal ReduceL2 ReduceLogSumExp ReduceMean Sigmoid Sin Softmax "
    "Sqrt Tanh": {7: _FLOATS},
    "Acosh Asinh Atanh Cosh Erf Sinh": {9: _FLOAT},
    "Cast Concat Gather Identity Reshape Shape Slice Split Squeeze Tile Unsqueeze": {7: _ALL},
    "Transpose": {7: _ALL, 21: _NIBBLES},
    "GatherElements GatherND ScatterElements ScatterND": {11: _ALL},
    "Add Div Mul Sub": {7: _FLOATS | _WIDE, 14: _BYTES | _SHORTS},
    "And Not Or Xor": {7: _BOOL},
    "ArgMax ArgMin": {7: _FLOATS | _INDICES | _BYTES},
    "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor": {18: _INTEGERS},
    "Max Min": {7: _FLOAT, 8: _FLOATS, 12: _WIDE | _BYTES},
    "Clip": {7: _FLOAT, 12: _FLOATS | _WIDE | _BYTES},
    "Greater Less": {7: _FLOATS, 9: _INTEGERS},
    "GreaterOrEqual LessOrEqual": {12: _NUMBERS},
    "ReduceMax ReduceMin": {7: _FLOATS | _INDICES, 12: _BYTES},
    "ReduceProd ReduceSum": {7: _FLOATS | _INDICES},
    "Abs": {7: _NUMBERS},
    "Attention RMSNormalization RotaryEmbedding": {23: _FLOAT},
    "BitCast": {26: _NUMBERS},
    "BitShift": {11: {DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64}},
    "CumProd": {26: _FLOATS | _WIDE},
    "CumSum": {11: _FLOATS | _INDICES},
    "DepthToSpace": {7: _FLOATS, 11: _BYTES},
    "DequantizeLinear": {10: _BYTES | {DType.INT32}, 21: _SHORTS | _NIBBLES, 25: _TWO_BITS},
    "Det": {11: _FLOAT},
    "DFT": {17: _FLOATS},
    "DynamicQuantizeLinear": {11: _FLOAT},
    "MatMulInteger": {10: {DType.UINT8}},
    "Einsum": {12: _FLOATS | _INDICES},
    "Equal": {7: _BOOL | _INDICES, 11: _NUMBERS},
    "Expand": {8: _ALL},
    "Gelu": {20: _FLOAT},
    "GridSample": {16: _FLOAT, 20: _FLOATS},
    "HardSwish": {14: _FLOAT},
    "IsInf": {10: _FLOATS},
    "IsNaN": {9: _FLOATS},
    "LayerNormalization": {17: _FLOATS},
    "MatMul": {7: _FLOATS, 9: _WIDE},
    "MaxPool": {7: _FLOAT, 8: _FLOATS, 12: _BYTES},
    "Mod": {10: _NUMBERS},
    "Neg": {7: _FLOATS | _INDICES | {DType.INT8, DType.INT16}},
    "NonMaxSuppression": {10: _FLOAT},
    "NonZero": {9: _FLOAT | _BOOL | _INDICES | {DType.UINT8}},
    "Pad": {7: _FLOATS, 11: _WIDE | _BYTES, 13: _BOOL},
    "Pow": {7: _FLOATS, 12: _INDICES},
    "QuantizeLinear": {10: _BYTES, 21: _SHORTS | _NIBBLES, 25: _TWO_BITS},
    "Range": {11: _FLOATS | _INDICES | {DType.INT16}},
    "Relu": {7: _FLOATS, 14: {DType.INT8, DType.INT32}},
    "Resize": {10: _FLOAT | _BYTES | {DType.INT32}},
    "RoiAlign": {10: _FLOATS},
    "Round": {11: _FLOATS},
    "Sign": {9: _NUMBERS},
    "SpaceToDepth": {7: _FLOATS | _BYTES},
    "TopK": {7: _FLOATS, 11: _INDICES | _BYTES | {DType.INT16}},
    "Unique": {11: _FLOATS | {DType.INT8, DType.INT64}},
    "Upsample": {7: _FLOAT | _BYTES | {DType.INT32}},
    "Where": {9: _FLOATS | _INDICES | {DType.UINT8}},
}
KERNELS = {op: additions for names, additions in _FAMILIES.items() for op in names.split()}

# Where the standard itself lacks float16, or got it late.
_FLOAT16_SINCE = {"CumSum": 14, "DynamicQuantizeLinear": None, "IsInf": 20, "NonMaxSuppression": None, "Range": None}
# The operand whose type selects the kernel, where it is not the first.
TYPED_OPERAND = {"QuantizeLinear": 2, "Where": 1}


@functools.cache
def first_opset(op: str, dtype: DType) -> int | None:
    """The oldest opset in which `op` runs on `dtype`."""
    if dtype is DType.FLOAT16:
        return _FLOAT16_SINCE[op] if op in _FLOAT16_SINCE else first_opset(op, DType.FLOAT32)
    return next((opset for opset, types in KERNELS[op].items() if dtype in types), None)
