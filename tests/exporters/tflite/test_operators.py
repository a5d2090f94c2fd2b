"""Every entry of the table, in every type that it accepts, runs in LiteRT as it does in the executor."""

import itertools

import numpy as np
import pytest

from nnferry.exporters.tflite.exporter import TABLE
from nnferry.formats.tflite import TYPE_CODES
from nnferry.ir import DType, Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.litert import assert_runs_alike

NHWC = Layout.CHANNELS_LAST
TYPES = [dtype.value for dtype in TYPE_CODES if dtype.bits >= 8]
UNARY = [
    *(ops.Abs(), ops.Neg(), ops.Sign(), ops.Ceil(), ops.Floor(), ops.Round(), ops.Cos(), ops.Sin(), ops.Exp()),
    *(ops.HardSwish(), ops.Relu(), ops.Sigmoid(), ops.Tanh(), ops.Elu(), ops.LeakyRelu(0.2), ops.Gelu(), ops.Not()),
    *(ops.Gelu(approximate=True), ops.Clip(0, 6), ops.Clip(-1, 1), ops.Clip(0, 1), ops.Softmax(2), ops.LogSoftmax(2)),
    *(ops.L2Normalize(2, 1e-6), ops.Transpose((2, 0, 1)), ops.Reverse((0, 2)), ops.NonZero(), ops.ShapeOf()),
    *(ops.Split(2, (2, 2)), ops.Split(1, (1, 2)), ops.ArgReduce(1), ops.ArgReduce(2, largest=False)),
    *(ops.Accumulate(1), ops.Accumulate(2, exclusive=True, reverse=True), ops.Unsqueeze((0, 3))),
    *(ops.Reduce((0, 2), kind) for kind in ops.Reduction),
    *(ops.Cast(DType(name)) for name in TYPES),
]
KINDS = dict.fromkeys(entry.kind for entry in TABLE if hasattr(ops, entry.kind.__name__))
BINARY = [kind() for kind in KINDS if issubclass(kind, ops.Binary)]
SHAPED = {
    "reshape": lambda b, x: b.reshape(x, [4, -1]),
    "expand": lambda b, x: b.expand(x, [2, 1, 1, 1]),
    "tile": lambda b, x: b.emit(ops.Tile(), x, b.vector([1, 2, 3])),
    "concat": lambda b, x: b.concat([x, x], 1),
    "slice": lambda b, x: b.slice(x, [2, 1], [1, 0], [ops.END, -1]),
    "stride": lambda b, x: b.slice(x, [2, 1], [-1, 0], [-ops.END, 9], [-2, 2]),
    "gather": lambda b, x: b.gather(x, [[2, 0]], 1),
    "gather_nd": lambda b, x: b.emit(ops.GatherND(), x, b.constant([[1, 2], [0, 1]])),
    "top_k": lambda b, x: b.emit_all(ops.TopK(2), x, b.constant(2)),
    "where": lambda b, x: b.where(b.constant([True, False, False, True]), x, 1),
    "fill": lambda b, x: b.pad(x, [0, 1, 2], [1, 0, 1], fill=1),
    **{mode.value: lambda b, x, mode=mode: b.pad(x, [0, 1, 1], [1, 0, 1], mode) for mode in ops.PadMode},
}


def accepted(build, shapes, types=TYPES):
    """The models, one a type, whose every node the table takes as it is."""
    for dtype in types:
        try:
            model = model_of(build, *(tensor(*shape, dtype=dtype) for shape in shapes))
        except Exception:  # the operator is not defined for this type
            continue
        if all(TABLE.refusal(node) is None for node in model.graph.walk()):
            yield model


@pytest.mark.parametrize("op", UNARY, ids=repr)
def test_one_operand(op):
    for model in accepted(lambda b, x: b.emit_all(op, x), [(2, 3, 4)]):
        values = noise(2, 3, 4, dtype=model.graph.inputs[0].dtype.value)
        assert_runs_alike(model, [abs(values) * 3 if isinstance(op, ops.Cast) and values.dtype != bool else values])


@pytest.mark.parametrize("op", BINARY, ids=repr)
def test_two_operands(op):
    shapes = [
        [(2, 3), (2, 3)],
        [(2, 1, 3), (3,)],
        [(2, 1, 2, 1, 3), (2, 1, 2, 1)],
        [(2, 1, 2, 1, 2, 3), (2, 1, 2, 1, 1)],
    ]
    models = [model for pair in shapes for model in accepted(lambda b, x, y: b.emit(op, x, y), pair)]
    assert models
    for model in models:
        x, y = (noise(*v.shape, seed=n, dtype=v.dtype.value) for n, v in enumerate(model.graph.inputs))
        if x.dtype.kind == "i":
            x -= 4
        if isinstance(op, ops.Div | ops.FloorDiv | ops.Mod):
            y = np.where(y == 0, -3, y).astype(y.dtype)
        assert_runs_alike(model, [abs(x) if isinstance(op, ops.Pow) else x, y])


@pytest.mark.parametrize("name", SHAPED)
def test_movement(name):
    for model in accepted(SHAPED[name], [(2, 3, 4)]):
        assert_runs_alike(model)
    assert_runs_alike(model_of(SHAPED[name], tensor("n", "m", 4)), sizes=(3, 6))


def random_window(rng, rank, dilates, pads_below=None):
    kernel, strides = rng.integers(1, 5, rank), rng.integers(1, 4, rank)
    pads = [rng.integers(0, pads_below or size, 2) for size in kernel]
    padding = rng.choice([ops.Padding.EXPLICIT] * 3 + [ops.Padding.SAME_UPPER, ops.Padding.SAME_LOWER])
    dilations = rng.integers(1, 3, rank).tolist() if dilates else None
    rounding = ops.Rounding.FLOOR if dilates else rng.choice(list(ops.Rounding))
    return ops.Window.of(kernel.tolist(), strides.tolist(), dilations, pads, padding, rounding)


def picture(rng, rank, channels):
    """A type with fixed sizes, or now and then with free ones."""
    sizes = ["d", "h", "w"][-rank:] if rng.random() < 0.3 else rng.integers(7, 11, rank).tolist()
    return tensor(2, *sizes, channels)


@pytest.mark.parametrize("seed", range(40))
def test_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, (groups, outputs) = 3 if seed % 5 == 0 else 2, [(1, 3), (4, 4), (4, 8), (2, 6)][seed % 4]
    window = random_window(rng, rank, dilates=True)
    operands = [noise(outputs, *window.kernel, 4 // groups), noise(outputs)][: rng.integers(1, 3)]

    def build(b, x):
        return b.emit(ops.Relu(), b.emit(ops.Conv(NHWC, window, groups), x, *map(b.constant, operands)))

    assert_runs_alike(model_of(build, picture(rng, rank, 4)), sizes=(7, 10))


@pytest.mark.parametrize("seed", range(60))
def test_transposed_convolution(seed):
    rng = np.random.default_rng(seed)
    rank = 3 if seed % 6 == 0 else 2
    kernel, strides = rng.integers(1, 5, rank).tolist(), rng.integers(1, 4, rank).tolist()
    pads = [(rng.integers(0, k), rng.integers(1 - s, k)) for k, s in zip(kernel, strides)]
    if seed % 3 == 1:
        pads = [(max(k - s, 0) // 2, k - s - max(k - s, 0) // 2) for k, s in zip(kernel, strides)]
    op = ops.ConvTranspose(NHWC, ops.Window.of(kernel, strides, pads=pads))
    filters, bias = noise(3, *kernel, 2), noise(3)

    def build(b, x):
        return b.emit(ops.Relu(), b.emit(op, x, b.constant(filters), b.constant(bias)))

    assert_runs_alike(model_of(build, picture(rng, rank, 2)), sizes=(7, 10))


@pytest.mark.parametrize("seed", range(60))
def test_pool(seed):
    rng = np.random.default_rng(seed)
    window = random_window(rng, 2, dilates=False)
    op = ops.MaxPool(NHWC, window) if seed % 3 == 0 else ops.AveragePool(NHWC, window, seed % 3 == 1)
    assert_runs_alike(model_of(lambda b, x: b.emit(op, x), picture(rng, 2, 3)), sizes=(7, 10))


RESIZES = [
    ops.Resize((1, 2), interpolation, coordinates, rounding, scales)
    for interpolation, roundings in [
        (ops.Interpolation.LINEAR, [ops.NearestRounding.FLOOR]),
        (ops.Interpolation.NEAREST, ops.NearestRounding),
    ]
    for rounding, coordinates, scales in itertools.product(roundings, ops.Coordinates, [(2.0, 3.0), (0.5, 1.5), None])
    if coordinates is not ops.Coordinates.TF_CROP_AND_RESIZE
]


@pytest.mark.parametrize("shape", [(1, 6, 4, 2), (1, "h", "w", 2)], ids=["fixed", "free"])
def test_resize(shape):
    def resized(op):
        return lambda b, x: b.emit(op, x) if op.scales else b.emit(op, x, b.vector([b.add(b.dim(x, 1), 3), 7]))

    models = [model for op in RESIZES for model in accepted(resized(op), [shape], ["float32"])]
    assert len(models) > 15
    for model in models:
        assert_runs_alike(model, sizes=(4, 6))


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (ops.DepthToSpace(NHWC, 2, ops.BlockOrder.DCR), (1, 2, 3, 8)),
        (ops.SpaceToDepth(NHWC, 2, ops.BlockOrder.DCR), (1, 4, 6, 3)),
        (ops.SpaceToBatch(NHWC, (2, 3), ((1, 0), (1, 1))), (2, 3, 4, 2)),
        (ops.BatchToSpace(NHWC, (2,), ((1, 0),)), (4, 3, 2)),
        (ops.LocalResponseNorm(3, 3, 0.1, 0.75, 2.0), (1, 2, 2, 5)),
        (ops.Dft(1, one_sided=True), (3, 16, 1)),
    ],
    ids=repr,
)
def test_operators_with_a_fixed_rank(op, shape):
    models = list(accepted(lambda b, x: b.emit(op, x), [shape]))
    assert models
    for model in models:
        assert_runs_alike(model)


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.emit(ops.Softmax(6), x),
        lambda b, x: b.reduce(ops.Reduction.MEAN, x, [0, 5]),
        lambda b, x: b.split(x, 6, [1, 1]),
        lambda b, x: b.concat([x, x], 2),
        lambda b, x: b.emit(ops.Linear(), x, b.constant(noise(3, 2))),
    ],
)
def test_a_rank_above_that_of_xnnpack(build):
    assert_runs_alike(model_of(build, tensor(2, 1, 2, 1, 2, 3, 2)))


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=2)))
def test_matrix_product(flags):
    assert_runs_alike(model_of(lambda b, x, y: b.emit(ops.MatMul(*flags), x, y), tensor(2, 1, 3, 3), tensor("n", 3, 3)))


@pytest.mark.parametrize("bounds", [(1, 7, 2), (7, 1, -2), (5, 2, 1), (2, 5, -1)])
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_range_may_be_empty(bounds, dtype):
    # Padded, as LiteRT's Python API cannot return an empty tensor.
    model = model_of(lambda b, *scalars: b.pad(b.emit(ops.Range(), *scalars), [1], [0]), *[tensor(dtype=dtype)] * 3)
    assert_runs_alike(model, [np.array(bound, dtype) for bound in bounds])


@pytest.mark.parametrize(("start", "stop", "step"), [(1, 2**62, 1), (-1, -(2**62), -2), (3, 1, 1), (-9, -1, 2)])
def test_slice_with_bounds_from_run_time(start, stop, step):
    model = model_of(
        lambda b, x, starts, stops: b.concat([b.slice(x, [1], starts, stops, [step]), x], 1),
        tensor(2, 5, 3),
        *[tensor(1, dtype="int64")] * 2,
    )
    assert_runs_alike(model, [noise(2, 5, 3), np.array([start]), np.array([stop])])
