"""Every entry of the table, at old and new opsets, in ONNX Runtime."""

import math

import numpy as np
import onnx
import pytest

import nnferry
from nnferry.exporters.onnx import kernels
from nnferry.exporters.onnx.exporter import TABLE
from nnferry.ir import DType, Layout, ops
from nnferry.ir.ops import Coordinates, Interpolation, NearestRounding, Padding, PadMode, Rounding, Window
from tests.helpers.graphs import model_of, noise, sample_inputs, tensor
from tests.helpers.oracles import run_file, saved

NCHW, NHWC = Layout.CHANNELS_FIRST, Layout.CHANNELS_LAST
PICTURE, FREE_PICTURE = tensor(1, 4, 7, 6), tensor("n", 4, "h", "w")


def apply(op, *constants):
    return lambda b, *xs: b.emit_all(op, *xs, *(b.constant(c) for c in constants))


def recurrent(op, lengths=()):
    d, rows = op.directions, op.gates * 3
    constants = [noise(d, rows, 4), noise(d, rows, 3), noise(d, 2 * rows), *[noise(d, 2, 3)] * op.state_count]
    return apply(op, *constants, *lengths), tensor(5, 2, 4)


def resize(interpolation, coordinates, sizes=None, **settings):
    op = ops.Resize((2, 3), interpolation, coordinates, **settings)
    return apply(op, *([np.array(sizes)] if sizes else []))


def counting_loop(b, x):
    def body(carried):
        return [b.add(carried[0], 1), b.concat([carried[1], x], 0), carried[2]]

    return b.loop([b.constant(0, DType.INT64), x, x], lambda c: b.emit(ops.Less(), c[0], b.dim(x, 0)), body)


def branching(b, x):
    is_positive = b.emit(ops.Greater(), b.reduce(ops.Reduction.SUM, x, [0]), 0)
    return b.branch(is_positive, lambda: [x, x, b.constant(noise(2))], lambda: [b.add(x, 1)] * 2 + [b.mul(x, 2)])


def negative(b, x):
    return b.sub(b.emit(ops.Neg(), b.emit(ops.Abs(), x)), 1)


def padded_pool(pool, amount):
    sides = [0, 0, amount, amount]
    return lambda b, x: b.emit(pool, b.pad(negative(b, x), sides, sides))


CEIL = Window.of([3, 3], [2, 2], pads=[(1, 1), (1, 0)], rounding=Rounding.CEIL)
SAME = Window.of([3, 2], [2, 1], padding=Padding.SAME_LOWER)
SPARSE = Window.of([2, 2], [5, 3], padding=Padding.SAME_UPPER)
DILATED = Window.of([2, 3], [2, 1], [2, 2], padding=Padding.SAME_UPPER)
LINEAR, NEAREST, CUBIC = Interpolation.LINEAR, Interpolation.NEAREST, Interpolation.CUBIC
INDEX, ACTIVATIONS = np.array([[2, 0, 1], [1, 1, 0]]), (ops.Sigmoid(), ops.Tanh())

CASES = {
    "conv channels last": (apply(ops.Conv(NHWC, CEIL, 2), noise(4, 3, 3, 3), noise(4)), PICTURE),
    "conv same": (apply(ops.Conv(NCHW, SAME), noise(3, 4, 3, 2)), FREE_PICTURE),
    "conv same sparse": (apply(ops.Conv(NCHW, SPARSE), noise(3, 4, 2, 2)), FREE_PICTURE),
    "conv same dilated": (apply(ops.Conv(NCHW, DILATED), noise(3, 4, 2, 3)), FREE_PICTURE),
    **{
        f"conv transpose {groups} {pads}": (
            apply(ops.ConvTranspose(NCHW, Window.of([3, 2], [2, 3], pads=pads), groups), filters, noise(4)),
            FREE_PICTURE,
        )
        for groups in (1, 2, 4)
        for pads in ([(1, -1), (0, -2)], [(-1, 1), (0, -4)])
        for filters in [noise(4, 4 // groups, 3, 2)]
    },
    **{
        f"{pool.name} {index} {type}": (apply(pool), type)
        for index, window in enumerate((CEIL, SAME, DILATED, Window.of([7, 6])))
        for pool in (ops.MaxPool(NCHW, window), ops.AveragePool(NCHW, window), ops.ArgMaxPool(NCHW, window))
        for type in (PICTURE, FREE_PICTURE)[: 2 if index < 2 else 1]
    },
    "average counting padding": (apply(ops.AveragePool(NCHW, CEIL, True)), PICTURE),
    # ONNX Runtime folds a Pad into the pool after it, where the zeros no longer win or the padding is too wide.
    "zeros before a max pool": (padded_pool(ops.MaxPool(NCHW, Window.of([3, 3])), 1), PICTURE),
    "wide zeros before a max pool": (padded_pool(ops.MaxPool(NCHW, Window.of([2, 2])), 2), PICTURE),
    "wide zeros before an average": (padded_pool(ops.AveragePool(NCHW, Window.of([2, 2])), 2), PICTURE),
    "zeros before a padded average": (padded_pool(ops.AveragePool(NCHW, CEIL), 1), PICTURE),
    "repeat": (resize(NEAREST, Coordinates.HALF_PIXEL, [21, 12]), PICTURE),
    "nearest tf": (resize(NEAREST, Coordinates.TF_HALF_PIXEL_FOR_NN, [9, 5], rounding=NearestRounding.FLOOR), PICTURE),
    "linear corners": (resize(LINEAR, Coordinates.ALIGN_CORNERS, [9, 4]), FREE_PICTURE),
    "linear asymmetric": (resize(LINEAR, Coordinates.ASYMMETRIC, scales=(2.0, 1.5)), PICTURE),
    "linear barely": (resize(LINEAR, Coordinates.HALF_PIXEL, scales=(1.1, 1.1)), PICTURE),
    "sizes and scales": (resize(LINEAR, Coordinates.HALF_PIXEL, [9, 9], scales=(2.0, 2.0)), PICTURE),
    "antialias": (resize(LINEAR, Coordinates.HALF_PIXEL, [3, 4], antialias=True), PICTURE),
    "cubic": (resize(CUBIC, Coordinates.PYTORCH_HALF_PIXEL, [9, 8], excludes_outside=True), PICTURE),
    "crop": (resize(LINEAR, Coordinates.TF_CROP_AND_RESIZE, [4, 4], crop=((0.1, 1.3), (0, 0.7)), fill=3), PICTURE),
    "resize channels": (apply(ops.Resize((1, 3), LINEAR, scales=(2.0, 2.0))), PICTURE),
    "grid": (apply(ops.GridSample(NCHW, LINEAR, ops.Border.BORDER, True), noise(1, 3, 2, 2)), PICTURE),
    **{
        f"pad {mode.value}": (lambda b, x, mode=mode: b.pad(x, [0, 1, 2, 0], [0, 0, 1, 3], mode, 2), PICTURE)
        for mode in PadMode
    },
    "long reflection": (lambda b, x: b.pad(x, [5], [0], PadMode.REFLECT), tensor(3)),
    "slice": (lambda b, x: b.slice(x, [3, 2], [1, -3], [ops.END, -1]), FREE_PICTURE),
    "slice backwards": (lambda b, x: b.slice(x, [2, 3], [-2, 9], [-ops.END, 0], [-2, -1]), FREE_PICTURE),
    "slice from before the start": (lambda b, x: b.slice(x, [2], [-9], [-ops.END], [-1]), FREE_PICTURE),
    "reverse and split": (lambda b, x: b.split(b.emit(ops.Reverse((1, 3)), x), 1, [1, 3]), FREE_PICTURE),
    "reshape keeping sizes": (lambda b, x: b.reshape(x, [*b.dims(x)[:2], 2, 2]), tensor("n", "m", 4)),
    "reshape nothing": (lambda b, x: b.reshape(x, [-1, 2, 3]), tensor(3, 0, 2)),
    "unit axes": (lambda b, x: b.unsqueeze(b.reduce(ops.Reduction.MAX, x, [1], keep=False), [0]), FREE_PICTURE),
    "expand and range": (lambda b, x: [b.expand(x, [2, b.dim(x, 0)]), b.arange(b.dim(x, 0))], tensor("n")),
    **{
        f"{kind.__name__} {order.value}": (apply(kind(NCHW, 2, order)), tensor(1, 8, 4, 2))
        for kind in (ops.DepthToSpace, ops.SpaceToDepth)
        for order in ops.BlockOrder
    },
    **{f"reduce {kind.value}": (apply(ops.Reduce((2, 3), kind)), PICTURE) for kind in ops.Reduction},
    "any": (apply(ops.Reduce((1,), ops.Reduction.MAX)), tensor(5, 2, dtype="bool")),
    "running product": (apply(ops.Accumulate(1, ops.Reduction.PROD, True, True)), tensor(2, 4)),
    "smallest": (apply(ops.TopK(1, False), np.array(2)), PICTURE),
    "unique": (apply(ops.Unique(0, False)), tensor(9, dtype="int32")),
    "non-zero": (apply(ops.NonZero()), tensor(4, 5, dtype="int8")),
    "gather elements": (apply(ops.GatherElements(1), INDEX), tensor(2, 3)),
    "gather batched": (apply(ops.GatherND(1), INDEX[..., None].astype("int32")), tensor(2, 3, 2)),
    "scatter maximum": (apply(ops.ScatterElements(1, ops.Combine.MAX), INDEX, noise(2, 3)), tensor(2, 3)),
    "linear": (apply(ops.Linear(), noise(5, 6), noise(5)), FREE_PICTURE.with_size(3, 6)),
    "gemm": (apply(ops.MatMul(True, True)), tensor(3, 2), tensor(4, 3)),
    "einsum broadcast": (apply(ops.Einsum(("ab", "ab"), "a")), tensor(3, 1), tensor(3, 4)),
    "softmax": (apply(ops.Softmax(1)), PICTURE),
    "layer norm": (apply(ops.LayerNorm((2, 3), 1e-3), noise(6), noise(1, 1, 7, 1)), PICTURE),
    "layer norm by channel": (apply(ops.LayerNorm((2, 3), 1e-3), noise(4, 1, 1), noise(4, 1, 1)), PICTURE),
    "instance norm": (apply(ops.InstanceNorm(NHWC, 1e-3), noise(6), noise(6)), PICTURE),
    **{f"lrn {size}": (apply(ops.LocalResponseNorm(3, size, 0.3, 0.7, 1.5)), PICTURE) for size in (3, 4)},
    "dft": (apply(ops.Dft(0, one_sided=True)), tensor(8, 1)),
    "lstm": recurrent(
        ops.Lstm(ops.Direction.BIDIRECTIONAL, (ops.HardSigmoid(0.3, 0.4), ops.LeakyRelu(0.2), ops.Tanh()) * 2),
        [np.array([3, 5])],
    ),
    "coupled lstm": recurrent(ops.Lstm(ops.Direction.FORWARD, (*ACTIVATIONS, ops.Tanh()), 0.5, couples_gates=True)),
    "gru": recurrent(ops.Gru(ops.Direction.REVERSE, ACTIVATIONS, 0.7, linear_before_reset=True)),
    "rnn": recurrent(ops.Rnn(ops.Direction.FORWARD, (ops.Relu(),))),
    "loop": (counting_loop, tensor("n", 2)),
    "branch": (branching, tensor(2)),
    "activations": (
        lambda b, x: [b.emit(op, x) for op in (ops.Gelu(), ops.Gelu(True), ops.Swish(), ops.HardSwish(), ops.Mish())],
        tensor(9),
    ),
    "open clip": (lambda b, x: b.emit(ops.Clip(0.5, math.inf), b.div(x, 0)), tensor(9)),
    "prelu that broadcasts": (apply(ops.PRelu(), noise(2, 3)), tensor(3)),
    **{
        f"{op.name} {dtype}": (
            lambda b, x, op=op: b.emit(op, b.sub(x, 5), b.add(b.emit(ops.Reverse((0,)), x), 1)),
            tensor(6, dtype=dtype),
        )
        for op in (ops.Mod(), ops.Rem(), ops.ShiftRight(), ops.ShiftLeft(), ops.Max(), ops.NotEqual())
        for dtype in ("int16", "int64")
    },
    "where": (apply(ops.Where()), tensor(5, dtype="bool"), tensor(5, dtype="bool"), tensor(1, dtype="bool")),
}


@pytest.mark.parametrize("name", CASES)
def test_runs_right_at_every_opset_that_takes_it(name, tmp_path):
    model = model_of(*CASES[name])
    inputs = sample_inputs(model, free_size=7)
    expected = list(nnferry.run(model, inputs).values())
    for opset in (None, 7, 12, 21):
        try:
            path = saved(model, "onnx", tmp_path, opset=opset)
        except nnferry.Error:
            assert opset in (7, 12)
            continue
        onnx.checker.check_model(path, full_check=True)
        for got, wanted in zip(run_file(path, inputs), expected, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=f"opset {opset}", strict=True)


@pytest.mark.parametrize("opset", [12, 18])
@pytest.mark.parametrize(
    ("length", "sizes", "is_shared", "steps"),
    [(3, [2, 4], False, 1), (3, [4, 2], False, 2), (3, [2, 4], True, 2), ("n", [2, 4], False, 2)],
)
def test_a_reduction_drops_its_own_axes(length, sizes, is_shared, steps, opset, tmp_path):
    def build(b, x):
        mean = b.reduce(ops.Reduction.MEAN, x, [1])
        return [b.reshape(mean, sizes), *[mean] * is_shared]

    model = model_of(build, tensor(2, length, 4))
    path, inputs = saved(model, "onnx", tmp_path, opset=opset), sample_inputs(model)
    onnx.checker.check_model(path, full_check=True)
    assert len(onnx.load(path).graph.node) == steps
    for got, wanted in zip(run_file(path, inputs), nnferry.run(model, inputs).values(), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, strict=True)


def test_the_cases_reach_most_of_the_table():
    used = {type(node.op) for case in CASES.values() for node in model_of(*case).graph.walk()}
    assert len(used & {entry.kind for entry in TABLE}) >= 50


UNTYPED_IN_THE_RUNTIME = ("DynamicQuantizeLinear", "HardSwish", "NonMaxSuppression")


@pytest.mark.parametrize("op", kernels.KERNELS)
def test_kernel_types_are_in_the_standard_and_in_the_runtime(op):
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    names = {DType.FLOAT32: "float", DType.FLOAT64: "double"}
    registered = [k for k in get_all_opkernel_def() if (k.op_name, k.domain) == (op, "")]
    for dtype in DType:
        opset = kernels.first_opset(op, dtype)
        if opset is None:
            continue
        schema, name = onnx.defs.get_schema(op, opset), f"tensor({names.get(dtype, dtype)})"
        assert name in schema.inputs[kernels.TYPED_OPERAND.get(op, 0)].types
        if dtype is not DType.FLOAT16 and op not in UNTYPED_IN_THE_RUNTIME:
            current = [k for k in registered if k.version_range[0] <= opset <= k.version_range[1]]
            assert any(name in types for k in current for types in k.type_constraints.values()), dtype
