"""The version that each use of a built-in operator needs, so that an older runtime refuses what it cannot run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from nnferry.exporters.tflite.conditions import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32
from nnferry.exporters.tflite.subgraph import Operator, Tensor
from nnferry.ir import DType

I2, I4 = DType.INT2, DType.INT4
Test: TypeAlias = Callable[[Operator], object]


def _operand(operator: Operator, index: int) -> Tensor:
    tensor = operator.inputs[index]
    assert tensor is not None
    return tensor


def _of(*types: DType, operand: int = 0) -> Test:
    return lambda operator: _operand(operator, operand).dtype in types


def _gives(*types: DType) -> Test:
    return lambda operator: operator.outputs[0].dtype in types


def _either(*types: DType) -> Test:
    return lambda operator: _of(*types)(operator) or _gives(*types)(operator)


def _all(*tests: Test) -> Test:
    return lambda operator: all(test(operator) for test in tests)


def _kernel(activations: DType, weights: DType) -> Test:
    return lambda operator: operator.outputs[0].dtype is activations and _operand(operator, 1).dtype is weights


def _option(*names: str) -> Test:
    return lambda operator: any(operator.option(name) for name in names)


def _rank(least: int) -> Test:
    return lambda operator: _operand(operator, 0).rank >= least


def _per_axis(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.quantization.axis is not None


def _per_channel_weights(operator: Operator) -> bool:
    return _per_axis(_operand(operator, 1))


def _unquantized_int16(operator: Operator) -> bool:
    return _operand(operator, 0).dtype is I16 and _operand(operator, 0).quantization is None


def _wide_broadcast(operator: Operator) -> bool:
    return operator.outputs[0].rank >= 5 and _operand(operator, 0).shape != _operand(operator, 1).shape


def _grouped(operator: Operator) -> bool:
    channels = _operand(operator, 0).shape[3]
    return isinstance(channels, int) and channels != _operand(operator, 1).shape[3]


def _dilated(operator: Operator) -> bool:
    return max(operator.option("dilation_h_factor", 1), operator.option("dilation_w_factor", 1)) > 1


def _enlarging_product(operator: Operator) -> bool:
    a, b, result = (tensor.quantization for tensor in (*map(_operand, [operator] * 2, (0, 1)), operator.outputs[0]))
    return a is not None and b is not None and result is not None and a.scales[0] * b.scales[0] >= result.scales[0]


def _not_4d(operator: Operator) -> bool:
    return _operand(operator, 0).rank != 4


_HYBRID = _kernel(F32, I8)
_HYBRID_LSTM = _all(_gives(F32), _of(I8, operand=2))
_BIAS_TYPE = _option("quantized_bias_type")
_INT8 = ((2, _of(I8)),)
_INT8_INT16 = ((3, _of(I16)), *_INT8)
_EXTREMUM = ((4, _of(I16)), (3, _wide_broadcast), *_INT8)
_PAD = ((5, _of(BOOL)), (4, _rank(5)), *_INT8_INT16)
_BLOCKS = ((4, _of(I16)), (3, _not_4d), *_INT8)
_ARG = ((3, _of(BOOL)), *_INT8)
_LOOKUP = ((2, _of(I8, I16)),)

# The first test that holds gives the version, and none gives 1. Uses that are never written are left out.
_VERSIONS: dict[str, tuple[tuple[int, Test], ...]] = {
    "ABS": ((5, _of(I32)), (4, _unquantized_int16), (3, _of(I16)), (2, _of(I8, U8))),
    "ADD": ((5, _unquantized_int16), (4, _of(I64)), *_INT8_INT16),
    "ARG_MAX": _ARG,
    "ARG_MIN": _ARG,
    "AVERAGE_POOL_2D": _INT8_INT16,
    "BATCH_MATMUL": (*_INT8_INT16, (4, _all(_HYBRID, _option("asymmetric_quantize_inputs")))),
    "BATCH_TO_SPACE_ND": _BLOCKS,
    "BROADCAST_TO": ((3, _of(I8, I16)), (2, _all())),
    "CAST": (
        (7, _either(DType.BFLOAT16)),
        (6, _of(I4)),
        (5, _either(F64, F16)),
        (4, _either(U16)),
        (3, _either(I8)),
        (2, _either(U32)),
    ),
    "CONCATENATION": ((4, _of(U32)), *_INT8_INT16),
    "CONV_2D": (
        (8, _all(_kernel(I16, I8), _BIAS_TYPE)),
        (6, _grouped),
        (4, _gives(I16)),
        (3, _kernel(I8, I8)),
        (7, _kernel(I8, I4)),
        (5, _all(_HYBRID, _per_channel_weights)),
        (2, _HYBRID),
    ),
    "DEPTHWISE_CONV_2D": (
        (5, _gives(I16)),
        (6, _all(_HYBRID, _per_channel_weights)),
        (4, _HYBRID),
        (3, _kernel(I8, I8)),
        (7, _kernel(I8, I4)),
        (2, _dilated),
    ),
    "DEPTH_TO_SPACE": _INT8,
    "DEQUANTIZE": (
        (7, _of(I2)),
        (6, _of(I4)),
        (3, _of(I16, F16)),
        (5, lambda operator: _per_axis(_operand(operator, 0))),
        *_INT8,
    ),
    "DIV": ((2, _wide_broadcast),),
    "EMBEDDING_LOOKUP": ((5, _of(I2, operand=1)), (4, _of(I4, operand=1)), (4, _per_channel_weights)),
    "EQUAL": ((5, _of(I16)), *_INT8),
    "EXP": _LOOKUP,
    "FLOOR_DIV": ((3, _of(I8, I16)), (2, _of(F32))),
    "FLOOR_MOD": _LOOKUP,
    "FULLY_CONNECTED": (
        (13, _kernel(I16, I4)),
        (12, _all(_HYBRID, _per_channel_weights)),
        (11, _all(_kernel(I16, I8), _BIAS_TYPE)),
        (7, _gives(I16)),
        (5, _option("keep_num_dims")),
        (4, _kernel(I8, I8)),
        (10, _kernel(I8, I4)),
        (9, _all(_HYBRID, _option("asymmetric_quantize_inputs"))),
        (3, _HYBRID),
    ),
    "GATHER": ((7, _of(I4)), (5, _option("batch_dims")), (4, _of(I16)), (3, _of(BOOL)), *_INT8),
    "GATHER_ND": ((5, _of(BOOL)), (3, _of(I16))),
    "GELU": ((2, _of(I8, U8)),),
    "GREATER": _INT8,
    "GREATER_EQUAL": _INT8_INT16,
    "L2_NORMALIZATION": _INT8,
    "LEAKY_RELU": ((2, _of(I16)),),
    "LESS": _INT8_INT16,
    "LESS_EQUAL": _INT8,
    "LOG": _LOOKUP,
    "LOGISTIC": _INT8_INT16,
    "LOG_SOFTMAX": _INT8,
    "MAXIMUM": _EXTREMUM,
    "MAX_POOL_2D": _INT8_INT16,
    "MEAN": _INT8_INT16,
    "MINIMUM": _EXTREMUM,
    "MIRROR_PAD": _INT8_INT16,
    "MUL": ((7, _unquantized_int16), (7, _of(U32)), (5, _of(I64)), (4, _of(I16)), (3, _enlarging_product), *_INT8),
    "NOT_EQUAL": ((4, _of(I16)), *_INT8),
    "PACK": ((4, _of(U32)), *_INT8_INT16),
    "PAD": _PAD,
    "PADV2": _PAD,
    "QUANTIZE": ((4, _either(I4)), (3, lambda operator: _per_axis(operator.outputs[0])), (2, _gives(I16))),
    "RANGE": ((2, _of(I64)),),
    "REDUCE_MAX": _INT8_INT16,
    "REDUCE_MIN": _INT8_INT16,
    "REDUCE_PROD": _LOOKUP,
    "RELU": ((3, _of(I16)), (2, _of(I8, U8))),
    "RELU6": _INT8_INT16,
    "RESIZE_BILINEAR": ((4, _of(I16)), (3, _option("half_pixel_centers")), *_INT8),
    "RESIZE_NEAREST_NEIGHBOR": ((4, _of(I16)), (3, _option("half_pixel_centers", "align_corners")), *_INT8),
    "REVERSE_V2": ((3, _of(I8)), (2, _of(BOOL))),
    "RSQRT": _INT8_INT16,
    "SELECT_V2": ((2, _gives(U32)),),
    "SIGN": ((2, _of(I32)),),
    "SLICE": ((6, _of(U32)), (5, _rank(5)), (4, _of(I16)), *_INT8),
    "SOFTMAX": _INT8_INT16,
    "SPACE_TO_BATCH_ND": _BLOCKS,
    "SPACE_TO_DEPTH": _INT8,
    "SPLIT": ((4, _gives(I16)), (3, _gives(I32)), (2, _gives(I8))),
    "SPLIT_V": _INT8,
    "SQRT": _LOOKUP,
    "SQUARED_DIFFERENCE": _INT8,
    "STRIDED_SLICE": ((7, _of(U32)), (4, _rank(5)), (3, _of(BOOL)), *_INT8),
    "SUB": ((5, _of(I16)), (4, _of(I64)), (3, _wide_broadcast), *_INT8),
    "SUM": _INT8,
    "TANH": _INT8_INT16,
    "TILE": ((3, _of(I8)),),
    "TOPK_V2": _INT8_INT16,
    "TRANSPOSE": ((6, _rank(6)), (5, _of(I16)), (4, _rank(5)), (3, _of(BOOL)), *_INT8),
    "TRANSPOSE_CONV": (
        (5, _all(_kernel(I16, I8), _BIAS_TYPE)),
        (4, _option("fused_activation_function")),
        (3, lambda operator: len(operator.inputs) == 4),
        (2, _of(I8, operand=1)),
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (
        (5, _gives(I16)),
        (3, _all(_HYBRID_LSTM, _option("asymmetric_quantize_inputs"))),
        (2, _HYBRID_LSTM),
    ),
    "WHERE": ((2, lambda operator: not _of(BOOL)(operator)),),
}


def version_of(operator: Operator) -> int:
    assert isinstance(operator.code, str)
    return next((version for version, test in _VERSIONS.get(operator.code, ()) if test(operator)), 1)
