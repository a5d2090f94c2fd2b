"""Facts about OpenVINO IR that its importer and its exporter share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from nnferry.ir import DType, Op, ops
from nnferry.support.records import frozen

# Each type's name in a layer's attributes, and as the precision of a port.
TYPE_NAMES = {
    DType.BOOL: ("boolean", "BOOL"),
    DType.UINT2: ("u2", "U2"),
    DType.INT4: ("i4", "I4"),
    DType.UINT4: ("u4", "U4"),
    DType.INT8: ("i8", "I8"),
    DType.UINT8: ("u8", "U8"),
    DType.INT16: ("i16", "I16"),
    DType.UINT16: ("u16", "U16"),
    DType.INT32: ("i32", "I32"),
    DType.UINT32: ("u32", "U32"),
    DType.INT64: ("i64", "I64"),
    DType.UINT64: ("u64", "U64"),
    DType.BFLOAT16: ("bf16", "BF16"),
    DType.FLOAT16: ("f16", "FP16"),
    DType.FLOAT32: ("f32", "FP32"),
    DType.FLOAT64: ("f64", "FP64"),
}

# Layers with no attributes that mean the same as an operator of ours, with the opset that brought each.
UNARY: dict[type[Op], tuple[str, int]] = {
    ops.Abs: ("Abs", 1),
    ops.Acos: ("Acos", 1),
    ops.Acosh: ("Acosh", 4),
    ops.Asin: ("Asin", 1),
    ops.Asinh: ("Asinh", 4),
    ops.Atan: ("Atan", 1),
    ops.Atanh: ("Atanh", 4),
    ops.BitNot: ("BitwiseNot", 13),
    ops.Ceil: ("Ceiling", 1),
    ops.Cos: ("Cos", 1),
    ops.Cosh: ("Cosh", 1),
    ops.Erf: ("Erf", 1),
    ops.Exp: ("Exp", 1),
    ops.Floor: ("Floor", 1),
    ops.HardSwish: ("HSwish", 4),
    ops.IsNaN: ("IsNaN", 10),
    ops.Log: ("Log", 1),
    ops.Mish: ("Mish", 4),
    ops.Neg: ("Negative", 1),
    ops.Not: ("LogicalNot", 1),
    ops.Relu: ("ReLU", 1),
    ops.Sigmoid: ("Sigmoid", 1),
    ops.Sign: ("Sign", 1),
    ops.Sin: ("Sin", 1),
    ops.Sinh: ("Sinh", 1),
    ops.Softplus: ("SoftPlus", 4),
    ops.Softsign: ("SoftSign", 9),
    ops.Sqrt: ("Sqrt", 1),
    ops.Tan: ("Tan", 1),
    ops.Tanh: ("Tanh", 1),
}
BINARY: dict[type[Op], tuple[str, int]] = {
    ops.Add: ("Add", 1),
    ops.And: ("LogicalAnd", 1),
    ops.BitAnd: ("BitwiseAnd", 13),
    ops.BitOr: ("BitwiseOr", 13),
    ops.BitXor: ("BitwiseXor", 13),
    ops.Equal: ("Equal", 1),
    ops.Greater: ("Greater", 1),
    ops.GreaterEqual: ("GreaterEqual", 1),
    ops.Less: ("Less", 1),
    ops.LessEqual: ("LessEqual", 1),
    ops.Max: ("Maximum", 1),
    ops.Min: ("Minimum", 1),
    ops.Mod: ("FloorMod", 1),
    ops.Mul: ("Multiply", 1),
    ops.NotEqual: ("NotEqual", 1),
    ops.Or: ("LogicalOr", 1),
    ops.Pow: ("Power", 1),
    ops.Rem: ("Mod", 2),
    ops.ShiftLeft: ("BitwiseLeftShift", 15),
    ops.ShiftRight: ("BitwiseRightShift", 15),
    ops.SquaredDifference: ("SquaredDifference", 1),
    ops.Sub: ("Subtract", 1),
    ops.Xor: ("LogicalXor", 2),
}
REDUCTIONS = {
    ops.Reduction.SUM: "ReduceSum",
    ops.Reduction.MEAN: "ReduceMean",
    ops.Reduction.PROD: "ReduceProd",
    ops.Reduction.MAX: "ReduceMax",
    ops.Reduction.MIN: "ReduceMin",
    ops.Reduction.L2: "ReduceL2",
}
LOGICAL_REDUCTIONS = {ops.Reduction.MAX: "ReduceLogicalOr", ops.Reduction.MIN: "ReduceLogicalAnd"}
COMBINATIONS = {
    ops.Combine.REPLACE: "none",
    ops.Combine.ADD: "sum",
    ops.Combine.MUL: "prod",
    ops.Combine.MAX: "max",
    ops.Combine.MIN: "min",
}
BLOCK_ORDERS = {ops.BlockOrder.DCR: "blocks_first", ops.BlockOrder.CRD: "depth_first"}
GRID_INTERPOLATIONS = {
    ops.Interpolation.NEAREST: "nearest",
    ops.Interpolation.LINEAR: "bilinear",
    ops.Interpolation.CUBIC: "bicubic",
}
RECURRENT_ACTIVATIONS: dict[Op, str] = {ops.Sigmoid(): "sigmoid", ops.Tanh(): "tanh", ops.Relu(): "relu"}
# An LSTM's gates here are forget, input, cell, output. These are their places among ours.
LSTM_GATES = (2, 0, 3, 1)
BOX_CODE_PREFIX = "caffe.PriorBoxParameter."
# What joins the names of nested rt_info entries into the key of a property.
PROPERTY_SEPARATOR = "/"


@frozen
class ForeignLayer:
    """A layer that we do not understand, as much as is needed to write it back."""

    type: str
    version: str
    attributes: Mapping[str, str]


def split_names(text: str) -> tuple[str, ...]:
    """A tensor's names: a backslash escapes a comma within one."""
    return tuple(name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name) if text else ()


def join_names(names: Iterable[str]) -> str:
    return ",".join(name.replace(",", "\\,") for name in names)
