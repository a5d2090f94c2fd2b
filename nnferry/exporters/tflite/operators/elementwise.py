"""Functions of one, two or three elements."""

from __future__ import annotations

from nnferry.exporters.table import Condition, dtypes, has, keeps_shape, max_rank, unless
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.conditions import BOOL, F16, F32, F64, FLOAT, I8, I16, I32, I64, U8, U16, U32
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.own_ops import ShiftWithinWidth
from nnferry.exporters.tflite.sizes import holds_sizes
from nnferry.exporters.tflite.subgraph import Tensor
from nnferry.exporters.tflite.translation import TABLE, Call, plain
from nnferry.ir import DType, Node, Op, ops
from nnferry.passes.refusal import Cause, Refusal, of_type

_NUMBERS = dtypes(F32, I32, I64)
_CASTABLE = (BOOL, I8, U8, I16, U16, I32, U32, I64, F16, DType.BFLOAT16, F32, F64)
_FLOAT_FUNCTIONS: dict[type[Op], str] = {
    ops.Ceil: "CEIL",
    ops.Cos: "COS",
    ops.Exp: "EXP",
    ops.Floor: "FLOOR",
    ops.HardSwish: "HARD_SWISH",
    ops.Log: "LOG",
    ops.Relu: "RELU",
    ops.Round: "ROUND",
    ops.Rsqrt: "RSQRT",
    ops.Sigmoid: "LOGISTIC",
    ops.Sin: "SIN",
    ops.Sqrt: "SQRT",
    ops.Tanh: "TANH",
}


def _broadcasts_to(limit: int) -> Condition:
    """Operands of one shape may have any rank."""
    within = max_rank(limit)
    return lambda node: None if all(x.shape == node.inputs[0].shape for x in node.inputs) else within(node)


_same_shapes = unless("broadcasting", lambda _, node: node.inputs[0].shape != node.inputs[1].shape, Cause.SIZE)


for kind, name in _FLOAT_FUNCTIONS.items():
    plain(kind, name, FLOAT)
plain(ops.Abs, "ABS", dtypes(F32, I32))
plain(ops.Neg, "NEG", _NUMBERS)
plain(ops.Sign, "SIGN", dtypes(F32, F64, I32))
plain(ops.Not, "LOGICAL_NOT")
plain(ops.Elu, "ELU", FLOAT, has("alpha is not 1", alpha=1.0))
for name, low, high in [("RELU6", 0, 6), ("RELU_N1_TO_1", -1, 1)]:
    plain(ops.Clip, name, FLOAT, has("bounds other than 0..6 and -1..1", low=low, high=high))


@TABLE.add(ops.LeakyRelu, "LEAKY_RELU", FLOAT)
def leaky_relu(call: Call) -> None:
    call.emit(options=Table("LeakyReluOptions", alpha=call.node.op_as(ops.LeakyRelu).alpha))


@TABLE.add(ops.Gelu, "GELU", FLOAT)
def gelu(call: Call) -> None:
    call.emit(options=Table("GeluOptions", approximate=call.node.op_as(ops.Gelu).approximate))


def _castable_result(node: Node) -> Refusal | None:
    return None if node.output.dtype in _CASTABLE else of_type(node.output.dtype)


def _whole_bytes(node: Node) -> Refusal | None:
    return None if node.output.dtype.bits >= 8 else of_type(node.output.dtype)


@TABLE.add(ops.Cast, "CAST", dtypes(*_CASTABLE), _castable_result)
def cast(call: Call) -> None:
    x, y = call.inputs[0], call.output
    if y.dtype is I32 and x.dtype is I64 and holds_sizes(call.node.inputs[0]):
        call.translation.alias(call.node.output, call.sizes(0))
    else:
        call.emit([workarounds.before_wrapping(call.subgraph, call.node, x) or x])


@TABLE.add(ops.BitCast, "BITCAST", _whole_bytes)
def bit_cast(call: Call) -> None:
    """Lowerings leave pairs that undo each other."""
    inner = call.node.inputs[0].made_by(ops.BitCast)
    if inner and inner[1][0].dtype is call.output.dtype and call.output.dtype.bits == 64:
        call.translation.alias(call.node.output, call.translation.tensor(inner[1][0]))
    else:
        call.emit()


@TABLE.add(ops.Add, "ADD", _NUMBERS, _broadcasts_to(6))
@TABLE.add(ops.Sub, "SUB", _NUMBERS, _broadcasts_to(5))
def add_or_subtract(call: Call) -> None:
    # Left at its default, this would ask the int16 kernel for scales that are powers of two.
    powers_of_two = False if call.output.dtype is I16 else None
    activation = call.fuse_activation()
    kind = f"{call.name.title()}Options"
    call.emit(options=Table(kind, fused_activation_function=activation, pot_scale_int16=powers_of_two))


@TABLE.add(ops.Mul, "MUL", _NUMBERS, _broadcasts_to(6))
@TABLE.add(ops.Div, "DIV", dtypes(F32, I32), _broadcasts_to(5))
def multiply_or_divide(call: Call) -> None:
    call.emit(options=Table(f"{call.name.title()}Options", fused_activation_function=call.fuse_activation()))


def _sizes_only(node: Node) -> Refusal | None:
    return None if all(x.dtype is I64 and holds_sizes(x) for x in node.inputs) else of_type(node.output.dtype)


@TABLE.add(ops.Div, "DIV", _sizes_only, max_rank(4))
@TABLE.add(ops.FloorDiv, "FLOOR_DIV", _sizes_only, max_rank(4))
def divide_sizes(call: Call) -> None:
    g, options = call.subgraph, Table("DivOptions") if call.name == "DIV" else None
    quotient = g.emit(call.name, [call.sizes(0), call.sizes(1)], call.output.like(dtype=I32), options)
    g.emit("CAST", [quotient], call.output)


_ORDERED = dtypes(F32, I8, U8, I16, I32, I64)
plain(ops.Max, "MAXIMUM", _ORDERED, _broadcasts_to(5))
plain(ops.Min, "MINIMUM", _ORDERED, _broadcasts_to(5))
plain(ops.Pow, "POW", FLOAT, _broadcasts_to(4))
plain(ops.FloorDiv, "FLOOR_DIV", dtypes(F32, I32), _broadcasts_to(4))
plain(ops.Mod, "FLOOR_MOD", _NUMBERS, _broadcasts_to(4))
plain(ops.SquaredDifference, "SQUARED_DIFFERENCE", dtypes(F32, I32), _broadcasts_to(4))
plain(ops.PRelu, "PRELU", FLOAT, keeps_shape, max_rank(4))
plain(ops.Atan2, "ATAN2", dtypes(F32, F64), _same_shapes)
plain(ops.BitXor, "BITWISE_XOR", dtypes(I8, U8, I16, U16, I32, U32), _broadcasts_to(4))
plain(ShiftWithinWidth, "RIGHT_SHIFT", dtypes(I8, U8, I16, U16, I32, U32), _broadcasts_to(4))
plain(ops.And, "LOGICAL_AND", _broadcasts_to(4))
plain(ops.Or, "LOGICAL_OR", _broadcasts_to(4))
plain(ops.Xor, "NOT_EQUAL", _broadcasts_to(4))
plain(ops.Equal, "EQUAL", dtypes(BOOL, F32, I32, I64), _broadcasts_to(4))
plain(ops.NotEqual, "NOT_EQUAL", dtypes(BOOL, F32, I32, I64), _broadcasts_to(4))
plain(ops.Less, "LESS", _NUMBERS, _broadcasts_to(4))
plain(ops.LessEqual, "LESS_EQUAL", _NUMBERS, _broadcasts_to(4))
plain(ops.Greater, "GREATER", _NUMBERS, _broadcasts_to(4))
plain(ops.GreaterEqual, "GREATER_EQUAL", _NUMBERS, _broadcasts_to(4))
plain(ops.Where, "SELECT_V2", dtypes(BOOL, F32, I8, U8, I16, I32, U32, I64, operand=1), _broadcasts_to(5))


@TABLE.add(ops.Add, "STABLEHLO_ADD", dtypes(F64), max_rank(8))
@TABLE.add(ops.Mul, "STABLEHLO_MULTIPLY", dtypes(F64), max_rank(8))
@TABLE.add(ops.Max, "STABLEHLO_MAXIMUM", dtypes(F64), max_rank(8))
@TABLE.add(ops.Min, "STABLEHLO_MINIMUM", dtypes(F64), max_rank(8))
def float64_arithmetic(call: Call) -> None:
    """These are the only kernels that compute in float64, and they do not broadcast."""
    g, y = call.subgraph, call.output
    whole = next((x for x in (*call.inputs, *[y][: y.is_static]) if x.shape == y.shape), None)
    if whole is None:
        sizes = g.emit("BROADCAST_ARGS", [g.shape_of(x) for x in call.inputs], Tensor(I32, (y.rank,)))
    else:
        sizes = g.shape_of(whole)
    call.emit([x if x.shape == y.shape else g.emit("BROADCAST_TO", [x, sizes], y.like()) for x in call.inputs])
