"""Every operator in the forms that back ends differ on, each as a model of one node with inputs for it."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from nnferry.ir import DType, Layout, Model, TensorType, free, ops
from tests.helpers.graphs import model_of, noise

FIRST, LAST = Layout.CHANNELS_FIRST, Layout.CHANNELS_LAST
Window, Kind = ops.Window.of, ops.Reduction


@dataclass(frozen=True)
class Given:
    """An operand that is an input of the model. Any other is a constant."""

    array: np.ndarray
    free_axes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Case:
    name: str
    build: object
    given: tuple[Given, ...]

    @property
    def inputs(self):
        return [operand.array for operand in self.given]

    @property
    def is_static(self):
        return not any(operand.free_axes for operand in self.given)

    def model(self) -> Model:
        types = [
            TensorType(DType.of(a.dtype), tuple(free() if n in x.free_axes else d for n, d in enumerate(a.shape)))
            for x, a in zip(self.given, self.inputs)
        ]
        return model_of(self.build, *types)


def x(*shape, free=(), seed=0, dtype="float32"):
    return Given(noise(*shape, seed=seed, dtype=dtype), tuple(free))


def given(values, dtype="float32"):
    return Given(np.array(values, dtype))


def ints(*values):
    return np.array(values, np.int64)


def case(op, *operands):
    def build(b, *inputs):
        remaining = iter(inputs)
        return b.emit_all(op, *(next(remaining) if isinstance(o, Given) else b.constant(o) for o in operands))

    return Case(op.name, build, tuple(operand for operand in operands if isinstance(operand, Given)))


def elementwise():
    wide = given([-30, -5.5, -2.5, -1.5, -1, -0.5, -1e-3, 0, 1e-5, 0.3, 0.5, 1, 1.5, 2.5, 3.7, 6.5, 25])
    unit, positive = given(np.linspace(-0.999, 0.999, 11)), given([1, 1.001, 1.5, 7, 1e4, 1e20])
    plain = "Neg Abs Sign Floor Ceil Round Exp Expm1 Erf Cos Tan Atan Sinh Cosh Tanh Asinh Relu Sigmoid Swish"
    for name in f"{plain} HardSwish Softplus Softsign Mish Elu Gelu".split():
        yield case(getattr(ops, name)(), wide)
    yield from (case(op, unit) for op in (ops.Asin(), ops.Acos(), ops.Atanh(), ops.Log1p()))
    yield from (case(op, positive) for op in (ops.Sqrt(), ops.Rsqrt(), ops.Reciprocal(), ops.Acosh(), ops.Asinh()))
    for op in (ops.Clip(0, math.inf), ops.Clip(-1, 2), ops.Clip(-math.inf, 1), ops.LeakyRelu(1.5), ops.Elu(0.5)):
        yield case(op, wide)
    yield from (case(op, wide) for op in (ops.HardSigmoid(0.2, 0.5), ops.HardSigmoid(-1, 0.1), ops.Gelu(True)))
    yield from (case(op, given([1, np.nan, np.inf, -np.inf])) for op in (ops.IsNaN(), ops.IsInf()))
    yield from (case(ops.Pow(), x(5), np.float32(n)) for n in (2, 3, -2))
    yield from (case(ops.Pow(), given([0.1, 4]), np.float32(n)) for n in (0.5, -0.5, 0.3))
    yield case(ops.Pow(), np.float32(2), x(5))
    yield case(ops.Pow(), given([2, -3, 1, -1, 0], "int32"), given([10, 3, 100, 101, 0], "int32"))
    yield from (case(ops.PRelu(), x(2, 3), np.float32(slope)) for slope in (0.2, [0.1, 0.5, 1], [-1, 0, 2]))
    yield from (case(op, x(2, 3), np.float32(0.5)) for op in (ops.Max(), ops.Min(), ops.Div(), ops.Mod(), ops.Rem()))
    yield case(ops.Atan2(), given([[-2], [0], [3]]), given([-1, 0, 4]))
    comparisons = (ops.Equal(), ops.NotEqual(), ops.Less(), ops.LessEqual(), ops.Greater(), ops.GreaterEqual())
    yield from (case(op, given([[1], [2], [np.nan]]), given([1, 2, np.inf])) for op in comparisons)
    yield from (case(op, x(2, 1), x(3, seed=1)) for op in (ops.Sub(), ops.SquaredDifference(), ops.FloorDiv()))
    yield case(ops.Add(), x(), x(seed=1))
    truths = given([[0], [1]], "bool"), given([0, 1], "bool")
    yield from (case(op, *truths) for op in (ops.And(), ops.Or(), ops.Xor(), ops.Equal(), ops.Max()))
    yield case(ops.Not(), truths[1])
    for dtype in ("float32", "int32", "bool"):
        yield case(ops.Where(), truths[0], x(2, dtype=dtype), x(2, 2, dtype=dtype, seed=1))


def element_types():
    dividing = (ops.Div(), ops.FloorDiv(), ops.Mod(), ops.Rem())
    signed = given([[-7], [-6], [0], [7]], "int32"), given([-3, 2], "int32")
    yield from (case(op, *signed) for op in (*dividing, ops.Less(), ops.Max(), ops.BitAnd(), ops.BitOr(), ops.BitXor()))
    yield from (case(op, given([0, 7, 250], "uint8"), np.uint8(3)) for op in (*dividing, ops.Mul(), ops.Min()))
    yield from (case(op, signed[0]) for op in (ops.Sign(), ops.Abs(), ops.BitNot(), ops.Clip(-1, 2)))
    for op in (ops.ShiftLeft(), ops.ShiftRight()):
        yield case(op, given([[3], [4_000_000_000]], "uint32"), given([0, 5, 31], "uint32"))
    yield case(ops.ShiftRight(), signed[0], given([-1, 2, 40], "int32"))
    yield case(ops.Add(), given([2**40], "uint64"), given([5], "uint64"))
    yield from (case(op, x(2, 3, dtype="float16")) for op in (ops.Softplus(), ops.Transpose((1, 0))))
    yield case(ops.Mul(), given([-300, 200, 7], "int16"), np.int16([300, 200, -1]))
    yield case(ops.Transpose((1, 0)), x(2, 3, dtype="int16"))
    yield case(ops.MaxPool(FIRST, Window([2, 2])), x(1, 1, 3, 3, dtype="uint8"))
    for source, dtype in (("float16", "int8"), ("float32", "bool"), ("bool", "float32"), ("uint32", "float32")):
        yield case(ops.Cast(DType(dtype)), given([0, 1, 3], source))
    yield case(ops.BitCast(DType.UINT8), given([-1, 5], "int8"))
    yield Case("SmallInt64", lambda b, v: b.maximum(b.emit(ops.ArgReduce(1), v), 1), (x(3, 4),))


def normalizations():
    for op in (ops.Softmax(1), ops.LogSoftmax(2), ops.L2Normalize(0, 1e-6), ops.LocalResponseNorm(1, 3, 0.1, 0.75, 2)):
        yield case(op, x(2, 5, 3))
    yield case(ops.Softmax(2), x(2, 5, 3, free=(0, 1)))
    yield case(ops.LocalResponseNorm(3, 4, 0.1, 0.5, 1), x(1, 2, 2, 6))
    yield case(ops.InstanceNorm(FIRST, 1e-3), x(2, 3, 5, free=(2,)), noise(3), noise(3, seed=1))
    yield case(ops.InstanceNorm(LAST, 1e-3), x(2, 4, 5, 3), noise(3), noise(3, seed=1))
    for axes, shape in (((2,), (1, 1, 4)), ((1, 2), (4,)), ((2,), (3, 1)), ((0, 2), (4,))):
        yield case(ops.LayerNorm(axes, 1e-3), x(2, 3, 4), noise(*shape), noise(*shape, seed=1))


def reductions():
    yield from (case(ops.Reduce((0, 2), kind), x(3, 2, 5)) for kind in Kind)
    yield case(ops.Reduce((2, 3), Kind.MEAN), x(1, 2, 3, 4))
    yield case(ops.Reduce((1,), Kind.MEAN), x(2, 3, free=(1,)))
    yield case(ops.Reduce((1,), Kind.L2), x(2, 1))
    yield from (case(ops.Reduce((1,), Kind.MIN), x(4, 2, dtype=dtype)) for dtype in ("bool", "int32"))
    for kind, exclusive, reverse in ((Kind.SUM, False, False), (Kind.SUM, True, True), (Kind.PROD, True, False)):
        yield from (case(ops.Accumulate(0, kind, exclusive, reverse), x(5, 2, free=axes)) for axes in ((), (0,)))
    ties = given([[3, 1, 3, 0, 1], [-2, -2, -2, 5, 5]])
    for axis, largest in itertools.product((0, 1), (True, False)):
        yield case(ops.ArgReduce(axis, largest), ties)
        yield case(ops.TopK(axis, largest), ties, np.int64(1 + 3 * axis))
    yield case(ops.TopK(0), x(2000, dtype="int32"), np.int64(2))


def windows():
    same, lower, ceil = ops.Padding.SAME_UPPER, ops.Padding.SAME_LOWER, ops.Rounding.CEIL
    geometries = [
        (Window([3, 3], [2, 2], pads=[(1, 1), (1, 1)]), (7, 7), ()),
        (Window([3, 3], [2, 2], pads=[(1, 1), (1, 1)]), (8, 8), ()),
        (Window([3, 2], [2, 2], pads=[(1, 0), (0, 0)], rounding=ceil), (7, 5), ()),
        (Window([3, 2], [2, 3], pads=[(1, 1), (0, 1)], rounding=ceil), (6, 7), (2, 3)),
        (Window([2, 3], [1, 2], padding=lower), (5, 6), ()),
        (Window([3, 3], [2, 3], padding=lower), (6, 7), (2, 3)),
        (Window([3, 2], [2, 1], [2, 3], pads=[(1, 1), (0, 1)]), (8, 7), ()),
        (Window([4, 5]), (4, 5), ()),
        (Window([3], [2], padding=same), (8,), ()),
        (Window([2, 3, 2], [2, 1, 2], pads=[(1, 0), (1, 1), (0, 1)]), (5, 4, 4), (0,)),
    ]
    for window, sizes, axes in geometries:
        picture = x(2, 4, *sizes, free=axes)
        pools = (ops.MaxPool(FIRST, window), ops.ArgMaxPool(FIRST, window))
        yield from (case(op, picture) for op in (*pools, *(ops.AveragePool(FIRST, window, c) for c in (False, True))))
        yield case(ops.Conv(FIRST, window), picture, noise(3, 4, *window.kernel), noise(3))
    yield case(ops.MaxPool(LAST, Window([2, 2, 2])), x(1, 3, 4, 3, 2))
    yield case(ops.Conv(LAST, Window([2, 2, 2], [2, 1, 1], [2, 1, 1])), x(2, 6, 4, 3, 2), noise(3, 2, 2, 2, 2))
    yield case(ops.Conv(LAST, Window([2, 3], [2, 1])), x(1, 5, 5, 2), x(3, 2, 3, 2), x(3))
    yield case(ops.Conv(LAST, Window([2, 2]), 2), x(1, 4, 4, 4), noise(6, 2, 2, 2), noise(6))
    for window, groups, axes in [
        (Window([3, 3], [2, 2], pads=[(1, 0), (0, 1)]), 1, ()),
        (Window([3, 2], [2, 3], pads=[(1, -1), (0, -2)]), 2, (2, 3)),
        (Window([3, 3], [2, 1], [2, 2], pads=[(5, 1), (1, 1)]), 1, ()),
        (Window([4, 4], [2, 2], pads=[(1, 1), (1, 1)]), 6, ()),
        (Window([2, 2], [3, 3]), 1, ()),
        (Window([3], [2], pads=[(1, 0)]), 1, ()),
        (Window([2, 2, 2], [2, 2, 1]), 1, ()),
    ]:
        filters = noise(6, 6 // groups, *window.kernel)
        yield case(ops.ConvTranspose(FIRST, window, groups), x(1, 6, *[4] * window.rank, free=axes), filters, noise(6))


def movement():
    zero = np.float32(0)
    for mode in ops.PadMode:
        yield case(ops.Pad(mode), x(2, 7, 3), ints(0, 6, 1), ints(1, 2, 1), np.float32(1.5))
        yield case(ops.Pad(mode), x(2, 4, free=(1,)), ints(0, 1), ints(1, 1), zero)
        yield case(ops.Pad(mode), x(3, 4), given([1, 2], "int64"), given([0, 3], "int64"), zero)
    yield from (case(op, x(2, 1, 3, free=(0, 2))) for op in (ops.Squeeze((1,)), ops.Unsqueeze((0, 4))))
    yield Case("Reshape", lambda b, v: b.reshape(v, [b.dim(v, 0), 6]), (x(4, 2, 3, free=(0,)),))
    yield from (case(op, x(2, 1, 5)) for op in (ops.Transpose((1, 0, 2)), ops.Split(2, (2, 3)), ops.Reverse((0, 2))))
    yield case(ops.Concat(0), *(x(n, 2) for n in range(7)))
    for steps, starts, stops in (((2, 3), (1, 0), (9, 2)), ((-2, 1), (-1, 1), (0, -1)), ((1, -1), (-3, 9), (9, -99))):
        yield from (case(ops.Slice((0, 1), steps), x(6, 4, free=a), ints(*starts), ints(*stops)) for a in ((), (0,)))
    yield case(ops.Slice((1,), (1,)), x(2, 5), given([-4], "int64"), given([3], "int64"))
    yield from (case(ops.Tile(), x(2, 3, free=axes), ints(2, 3)) for axes in ((), (0,)))
    yield from (case(ops.Expand(), x(1, 3, free=axes), ints(2, 4, 1)) for axes in ((), (0, 1)))
    for dtype, bounds in (("float32", (1, -2, -0.75)), ("int32", (2, 9, 3)), ("int64", (7, 0, -2))):
        yield case(ops.Range(), *(given(bound, dtype) for bound in bounds))
    yield case(ops.Range(), np.int64(0), given(4, "int64"), np.int64(1))


def high_ranks():
    tall = (2, 3, 2, 2, 3, 2)
    perms = ((0, 1, 4, 2, 5, 3), (5, 3, 1, 4, 2, 0), (4, 5, 0, 1, 2, 3))
    yield from (case(ops.Transpose(perm), x(*tall)) for perm in perms)
    yield from (case(ops.Mul(), x(*tall), x(*shape)) for shape in ((3, 2), (2, 1, 2, 1, 3, 1), ()))
    yield case(ops.Add(), x(*tall, free=(0, 2)), x(2, 1, 1, 1, free=(0,)))
    for op in (ops.Softmax(2), ops.Reduce((1, 4), Kind.L2), ops.Reverse((1, 4)), ops.Split(4, (1, 2)), ops.Tanh()):
        yield case(op, x(*tall))
    yield case(ops.Concat(5), x(*tall), x(*tall, seed=1))
    yield case(ops.Gather(1), x(3, 3, 2, 2), given([[[0], [2]]], "int32"))
    yield case(ops.Slice((4, 1), (1, 2)), x(*tall), ints(1, 0), ints(3, 3))
    yield case(ops.Pad(), x(*tall), ints(0, 1, 0, 0, 0, 1), ints(0, 0, 0, 2, 0, 0), np.float32(0))
    yield case(ops.Expand(), x(2, 1, 3, 1), ints(2, 1, 2, 1, 2))
    yield case(ops.MatMul(), x(2, 1, 2, 1, 3, 4), x(2, 1, 3, 4, 2))
    yield case(ops.Linear(), x(*tall), noise(3, 2), noise(3))

    def chain(b, v):
        blocks = b.transpose(b.reshape(v, [-1, 2, 2, 3, 2, 2]), perms[0])
        return b.reshape(b.concat(b.split(b.emit(ops.Relu(), blocks), 2, [1, 1])[::-1], 1), [-1, 8, 6])

    yield from (Case("Chain", chain, (x(2, 12, 4, free=axes),)) for axes in ((), (0,)))


def indexing():
    picks = given([[2, -1], [0, -3]], "int64")
    yield case(ops.Gather(1, wraps=True), x(2, 3, 2), picks)
    yield case(ops.Gather(1), x(2, 5), ints(3, 4, 0, 0))
    for wraps, axes in ((True, ()), (False, ()), (False, (0, 1))):
        elements = picks if wraps else given([[2, 1], [0, 0]], "int32")
        rows = given([[2, -1], [-3, 0]] if wraps else [[2, 1], [0, 2]], "int64")
        yield case(ops.GatherElements(0, wraps), x(3, 3, free=axes), elements)
        yield case(ops.GatherND(0, wraps), x(3, 3, 2, free=axes), rows)
        yield case(ops.GatherND(1, wraps), x(2, 3, 3, free=axes), rows)
        yield case(ops.ScatterElements(0, wraps=wraps), x(3, 3, free=axes), elements, x(2, 2))
        yield case(ops.ScatterND(wraps=wraps), x(3, 3, 2, free=axes), rows, x(2, 2))
    yield case(ops.ScatterND(), x(4, 2), ints([3], [1]), x(2, 2))
    yield from (
        case(ops.ScatterND(how), x(4, 2), given([[3], [1], [3]], "int64"), x(3, 2)) for how in list(ops.Combine)[1:]
    )
    yield case(ops.NonZero(), given([[0, 2], [-1, 0]]))
    yield from (case(ops.Unique(0, is_sorted), given([[2, 1], [0, 5], [2, 1], [2, 0]])) for is_sorted in (True, False))


def linear():
    yield from (case(ops.Linear(), x(2, 3, 4, free=axes), noise(5, 4), noise(5)) for axes in ((), (0, 1)))
    yield case(ops.Linear(), x(3, 4), x(5, 4))
    yield case(ops.MatMul(True, True), x(2, 4, 3), noise(5, 4))
    yield case(ops.MatMul(), x(2, 1, 3, 4), x(3, 4, 2))
    yield case(ops.MatMul(), x(3, 4, dtype="int32"), x(4, 2, dtype="int32"))
    for equation, shapes in {
        "bij,bkj->kbi": [(2, 3, 4), (2, 5, 4)],
        "iij->j": [(3, 3, 2)],
        "ij,jk,kl->li": [(2, 3), (3, 4), (4, 2)],
        "i,j->ij": [(2,), (3,)],
        "ij,ij->": [(2, 3), (1, 3)],
    }.items():
        terms, result = equation.split("->")
        yield case(ops.Einsum(tuple(terms.split(",")), result), *(x(*shape) for shape in shapes))
    yield from (case(ops.Det(), x(2, side, side)) for side in (1, 4))
    for axes in ((), (1,)):
        yield case(ops.Dft(1, one_sided=True), x(2, 7, 1, free=axes))
        yield case(ops.Dft(1, inverse=True), x(2, 6, 3, 2, free=axes))
    yield case(ops.Dft(1, one_sided=True), Given(noise(1, 1200, 1) / 30))


def resampling():
    kinds, modes = ops.Interpolation, [mode for mode in ops.Coordinates if mode.name != "TF_CROP_AND_RESIZE"]
    roundings = itertools.cycle([*ops.NearestRounding, ops.NearestRounding.FLOOR])
    for (kind, mode), axes in itertools.product(itertools.product(kinds, modes), ((), (2, 3))):
        yield case(ops.Resize((2, 3), kind, mode, next(roundings)), x(1, 2, 5, 4, free=axes), ints(3, 9))
        yield case(ops.Resize((3, 2), kind, mode, next(roundings), scales=(2, 0.7)), x(1, 2, 5, 4, free=axes))
    for rounding, axes in itertools.product(ops.NearestRounding, ((), (2, 3))):
        yield case(ops.Resize((2, 3), kinds.NEAREST, rounding=rounding, scales=(2, 3)), x(1, 2, 3, 2, free=axes))
    for kind, axes, excludes in itertools.product((kinds.LINEAR, kinds.CUBIC), ((), (0,)), (False, True)):
        yield case(ops.Resize((0,), kind, antialias=True, excludes_outside=excludes), x(17, 2, free=axes), ints(3))
    yield case(ops.Resize((0,), kinds.CUBIC, scales=(0.4,), antialias=True), x(12, free=(0,)))
    yield case(ops.Resize((2, 3), kinds.LINEAR, ops.Coordinates.ALIGN_CORNERS, scales=(2, 2)), x(1, 1, 3, 3))
    yield case(ops.Resize((0, 1, 2, 3), kinds.LINEAR, scales=(1, 1, 2, 2)), x(1, 2, 3, 3))
    yield case(ops.Resize((1, 2, 3), kinds.LINEAR), x(1, 2, 3, 3, 2), ints(3, 4, 2))
    crop = {"crop": ((0.2, 1.3), (-0.1, 0.8)), "fill": 7}
    yield case(ops.Resize((0, 1), kinds.LINEAR, ops.Coordinates.TF_CROP_AND_RESIZE, **crop), x(4, 4), ints(3, 5))
    for kind, border, aligns in itertools.product(kinds, ops.Border, (False, True)):
        yield case(ops.GridSample(LAST, kind, border, aligns), x(2, 4, 5, 2, free=(1,) * aligns), x(2, 3, 3, 2))
    yield case(ops.GridSample(FIRST, kinds.LINEAR, ops.Border.ZEROS, False), x(1, 2, 3, 3, 4), x(1, 2, 2, 2, 3))
    boxes = given([[0, 1, 9, 7], [-4, 2, 3, 14], [5, 5, 5.5, 5.2]])
    for samples, takes_max in itertools.product((0, 2), (False, True)):
        op = ops.RoiAlign(LAST, (2, 3), samples, 0.5, takes_max, half_pixel=not takes_max)
        yield case(op, x(2, 6, 5, 2), boxes, given([1, 0, 1], "int64"))


def recurrence():
    gates = (ops.Sigmoid(), ops.Tanh(), ops.Tanh())
    forward, reverse, both = ops.Direction
    for op, steps, lengths, axes in [
        (ops.Lstm(forward, gates), 3, None, ()),
        (ops.Lstm(both, gates * 2, has_peepholes=True), 3, given([3, 1], "int32"), ()),
        (ops.Lstm(both, gates * 2), 3, None, (0, 1)),
        (ops.Lstm(reverse, gates, clip=0.7, couples_gates=True, cell_clip=0.4), 9, None, (0, 1)),
        (ops.Gru(reverse, gates[:2]), 3, np.int32([3, 3]), ()),
        (ops.Gru(both, gates[:2] * 2, linear_before_reset=True), 9, None, ()),
        (ops.Gru(reverse, gates[:2], clip=1), 4, given([2, 0], "int32"), (0,)),
        (ops.Rnn(forward, (ops.Relu(),)), 2, None, ()),
    ]:
        d, rows = op.directions, op.gates * 3
        weights = [noise(d, rows, 4), noise(d, rows, 3), noise(d, 2 * rows)]
        states = [x(d, 2, 3, seed=n, free=axes[1:]) for n in range(op.state_count)]
        extras = [noise(d, 9)] * getattr(op, "has_peepholes", False) + ([] if lengths is None else [lengths])
        yield case(op, x(steps, 2, 4, free=axes), *weights, *states, *extras)

    def loop(b, v):
        initial = [b.constant(0, DType.INT32), v]
        return b.loop(initial, lambda c: b.emit(ops.Less(), c[0], 3), lambda c: [b.add(c[0], 1), b.mul(c[1], v)])[1]

    def branch(b, condition, v):
        return b.branch(condition, lambda: [b.emit(ops.Log(), v)], lambda: [b.add(v, 1)])

    yield Case("While", loop, (x(3),))
    yield Case("If", branch, (given(False, "bool"), x(3)))


def transformers():
    q, k, v = x(2, 4, 3, 6), x(2, 2, 5, 6, seed=1), x(2, 2, 5, 4, seed=2)
    free_q, free_k, free_v = (Given(operand.array, (0, 2)) for operand in (q, k, v))
    hides_a_row = given(np.tri(3, 5, -1).reshape(1, 1, 3, 5), "bool")
    yield case(ops.Attention(0.4), q, x(2, 4, 5, 6, seed=1), x(2, 4, 5, 6, seed=2), x(2, 1, 1, 5))
    yield case(ops.Attention(0.4, causal=True), free_q, free_k, free_v)
    yield case(ops.Attention(0.4, causal=True), k, x(2, 2, 5, 6, seed=3), v)
    yield case(ops.Attention(1, softcap=2), free_q, free_k, free_v, x(1, 4, 3, 5, free=(2, 3)))
    yield case(ops.Attention(0.4, hidden=-2), q, k, v, hides_a_row)
    yield case(ops.Attention(0.4, zeroes_hidden_rows=True), q, k, v, hides_a_row)
    lowest = given(np.where(hides_a_row.array, 0.5, np.finfo(np.float32).min))
    yield from (case(ops.Attention(0.4, True, zeroes_hidden_rows=zeroes), q, k, v, lowest) for zeroes in (False, True))
    yield case(ops.RotaryEmbedding(), free_q, x(1, 3, 3, free=(1,)), x(1, 3, 3, seed=1, free=(1,)))
    yield case(ops.RotaryEmbedding(True), q, noise(8, 2), noise(8, 2, seed=1), x(2, 3, dtype="int64"))
    yield case(ops.RotaryEmbedding(), q, noise(8, 2), noise(8, 2, seed=1), x(1, 3, dtype="int32"))
    yield case(ops.RmsNorm((2,), 1e-3), x(2, 3, 4, free=(0,)), noise(4))
    yield case(ops.RmsNorm((1,), 1e-3), x(2, 3, 4), noise(3, 1))
    tables = [noise(12, 8), noise(12, 8, seed=1)]
    for length, window, capacity, last, total, rotary in [
        (1, None, 4, [4, 2], 5, tables),
        (2, 2, 7, [4], 5, [*tables, x(1, 2, dtype="int64")]),
        (2, 1, 3, [1, 0], 2, []),
    ]:
        new = [x(len(last), length, width, seed=n, free=(0, 1)) for n, width in enumerate((32, 16, 16))]
        cache = [x(len(last), 1, capacity, 16, seed=n, free=(0, 2)) for n in (1, 2)]
        op = ops.CachedAttention(2, 1, 0.25, window=window)
        yield case(op, *new, *cache, given(last, "int32"), given(total, "int32"), *rotary)


_FAMILIES = (
    *(elementwise, element_types, normalizations, reductions, windows),
    *(movement, high_ranks, indexing, linear, resampling, recurrence, transformers),
)
CASES = {f"{family.__name__}-{n}-{each.name}": each for family in _FAMILIES for n, each in enumerate(family())}


def assert_matches(results, expected):
    for got, want in zip(results, expected, strict=True):
        if want.dtype.kind == "f":
            tolerance = 2e-3 if want.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
