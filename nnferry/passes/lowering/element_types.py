"""Computing in another element type, where that gives the same result."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.ir import Builder, DType, Node, Op, Value, ops
from nnferry.ir.queries import copied_operands
from nnferry.passes.bounds import Bounds
from nnferry.passes.lowering.support import GENERIC
from nnferry.passes.rules import rule

_NARROW = (DType.BOOL, *(dtype for dtype in DType if dtype.is_integer and dtype.bits <= 16))
# Their operands after the first are sizes or indices.
_PICKING = (ops.TopK, ops.ArgReduce, ops.ShapeOf, ops.NonZero, ops.Unique, ops.MaxPool, ops.ArgMaxPool)
_SELECTING = (ops.Comparison, ops.Max, ops.Min, ops.Clip, ops.Relu, ops.Sign, ops.Concat)
_WRAPPING = (ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.BitAnd, ops.BitOr, ops.BitXor, ops.BitNot, ops.ShiftLeft)
_WRAPPING_SUMS = (ops.SquaredDifference, ops.MatMul, ops.Linear, ops.Einsum, ops.Accumulate, ops.Conv)
_DIVIDING = (ops.Div, ops.FloorDiv, ops.Mod, ops.Rem, ops.ShiftRight)
_NEVER_RETYPED = (ops.Cast, ops.BitCast, ops.Opaque, ops.Fused, ops.Affine, ops.If, ops.While)


def _moved_operands(node: Node) -> Sequence[int]:
    return (0,) if isinstance(node.op, ops.ShapeOf) else copied_operands(node)


def _selected_operands(node: Node) -> Sequence[int]:
    """The operands whose elements the operator only copies or compares."""
    op = node.op
    if isinstance(op, _PICKING) or (isinstance(op, ops.Reduce) and op.kind in (ops.Reduction.MAX, ops.Reduction.MIN)):
        return (0,)
    return range(len(node.inputs)) if isinstance(op, _SELECTING) else _moved_operands(node)


def integer_operands(node: Node) -> Sequence[int]:
    """The operands that may be widened, if the results are then wrapped back."""
    if isinstance(node.op, ops.ScatterND | ops.ScatterElements):
        return (0, 2)
    if isinstance(
        node.op, (*_WRAPPING, *_WRAPPING_SUMS, *_DIVIDING, ops.Abs, ops.Pow, ops.PRelu, ops.Reduce, ops.Range)
    ):
        return range(len(node.inputs))
    return _selected_operands(node)


def _retyped(
    node: Node, b: Builder, operands: Sequence[int], sources: Sequence[DType], dtype: DType
) -> list[Value] | None:
    """The node with these operands cast to `dtype`, if their type is one of `sources`, and its results cast back."""
    if not operands or node.inputs[operands[0]].dtype not in sources:
        return None
    inputs = [b.cast(x, dtype) if n in operands else x for n, x in enumerate(node.inputs)]
    return [b.cast(new, old.dtype) for new, old in zip(b.emit_all(node.op, *inputs), node.outputs)]


def _halves_widened(node: Node, b: Builder) -> list[Value] | None:
    halves = [n for n, x in enumerate(node.inputs) if x.dtype is DType.FLOAT16]
    return None if isinstance(node.op, _NEVER_RETYPED) else _retyped(node, b, halves, [DType.FLOAT16], DType.FLOAT32)


@rule(Op, description="float16 computed in float32", order=-5)
def half_arithmetic(node: Node, b: Builder) -> list[Value] | None:
    """Before the decompositions, which would round at every step."""
    return None if _moved_operands(node) else _halves_widened(node, b)


@rule(Op, description="float16 computed in float32", order=GENERIC)
def half_movement(node: Node, b: Builder) -> list[Value] | None:
    return _halves_widened(node, b) if _moved_operands(node) else None


@rule(Op, description="narrow integers computed in int32", order=-5)
def narrow_arithmetic(node: Node, b: Builder) -> list[Value] | None:
    return None if _moved_operands(node) else _retyped(node, b, integer_operands(node), _NARROW, DType.INT32)


@rule(Op, description="narrow integers computed in int32", order=GENERIC)
def narrow_movement(node: Node, b: Builder) -> list[Value] | None:
    return _retyped(node, b, _moved_operands(node), _NARROW, DType.INT32)


@rule(Op, description="narrow integers computed in float32", order=-6)
def narrow_pooling(node: Node, b: Builder) -> list[Value] | None:
    """Ahead of int32, in which a pool would be taken apart."""
    is_pool = isinstance(node.op, ops.MaxPool | ops.ArgMaxPool)
    return _retyped(node, b, [0], _NARROW, DType.FLOAT32) if is_pool else None


@rule(Op, description="narrow integers computed in float32", order=GENERIC, is_final=True)
def narrow_selection(node: Node, b: Builder) -> list[Value] | None:
    return _retyped(node, b, _selected_operands(node), _NARROW, DType.FLOAT32)


@rule(Op, description="32-bit integers computed in int64", order=GENERIC, is_final=True)
def in_int64(node: Node, b: Builder) -> list[Value] | None:
    return _retyped(node, b, integer_operands(node), [DType.INT32, DType.UINT32], DType.INT64)


@rule(Op, description="unsigned integers computed as signed ones", order=GENERIC)
def as_signed(node: Node, b: Builder) -> list[Value] | None:
    """Sums, products and bits are the same modulo the type's range."""
    ignores_sign = isinstance(node.op, (*_WRAPPING, *_WRAPPING_SUMS, ops.Equal, ops.NotEqual))
    operands = range(len(node.inputs)) if ignores_sign else _moved_operands(node)
    return _retyped(node, b, operands, [DType.UINT64], DType.INT64) or _retyped(
        node, b, operands, [DType.UINT32], DType.INT32
    )


@rule(Op, description="small int64 values computed in int32", order=GENERIC)
def in_int32(node: Node, b: Builder) -> list[Value] | None:
    operands, bounds = integer_operands(node), Bounds()
    if not operands or node.inputs[operands[0]].dtype is not DType.INT64:
        return None
    grown = [] if _selected_operands(node) else node.outputs
    if not all(bounds.is_within(x, DType.INT32.limits) for x in (*grown, *(node.inputs[n] for n in operands))):
        return None
    return _retyped(node, b, operands, [DType.INT64], DType.INT32)


@rule(Op, description="32-bit integers computed in float64", order=GENERIC + 1, is_final=True)
def in_float64(node: Node, b: Builder) -> list[Value] | None:
    return _retyped(node, b, _selected_operands(node), [DType.INT32, DType.UINT32], DType.FLOAT64)


@rule(ops.Cast)
def cast_through_a_wider_type(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype is dtype:
        return x
    if DType.FLOAT16 in (x.dtype, dtype):
        between = DType.FLOAT32
    elif x.dtype in _NARROW or (dtype in _NARROW and dtype is not DType.BOOL):
        between = DType.INT32
    elif DType.UINT32 in (x.dtype, dtype):
        between = DType.INT64
    else:
        return None
    return None if between in (x.dtype, dtype) else b.cast(b.cast(x, between), dtype)


@rule(ops.Cast)
def cast_of_bool(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    if dtype is DType.BOOL:
        return b.emit(ops.NotEqual(), x, 0)
    return b.where(x, b.constant(1, dtype), 0) if x.dtype is DType.BOOL else None


@rule(ops.BitCast)
def bit_cast_of_integers(node: Node, b: Builder) -> Value | None:
    (x,), dtype = node.inputs, node.output.dtype
    return b.cast(x, dtype) if x.dtype is dtype or (x.dtype.is_integer and dtype.is_integer) else None
