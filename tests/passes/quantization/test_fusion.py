"""Which operators become integer kernels, and that LiteRT then gives what the unfused graph does."""

from collections import Counter

import numpy as np
import pytest

from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Layout, ops
from nnferry.passes.quantization.parameters import dequantize, quantize
from tests.helpers.checker import check
from tests.helpers.graphs import model_of, noise, op_counts, sample_inputs, tensor
from tests.helpers.oracles import run_as, run_file, saved
from tests.helpers.quantized import fitted, quantized_weights, snap, steps
from tests.helpers.wpt import wpt_cases

FIRST = Layout.CHANNELS_FIRST
PICTURE = tensor(1, 4, 6, 6)
PADDED = ops.Window.of((3, 3), (2, 2), pads=[(1, 1), (1, 1)])
ZERO = {"int8": -5, "uint8": 123, "int16": 0}


def fuse(model, tmp_path, step, within=1):
    """The fitted graph's operators and notices, once LiteRT's kernels and XNNPACK's are within some steps."""
    inputs = list(sample_inputs(model).values())
    expected, path = execute(model.graph, inputs), saved(model, "tflite", tmp_path)
    result = fitted(model)
    check(result.model.graph)
    runs = [run_file(path, inputs, plain=plain) for plain in (True, False)]
    for got in (*runs, execute(result.model.graph, inputs)):
        for ours, theirs in zip(got, expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(ours.astype(float), theirs, atol=step * within * 1.001, rtol=1e-6)
    nodes = [node for node in result.model.graph.nodes() if not isinstance(node.op, ops.Affine)]
    floats = [f"float {node.op.name}" for node in nodes if any(value.dtype.is_float for value in node.inputs)]
    return op_counts(result.model.graph) + Counter(floats), " ".join(result.log.notices)


def in_float(counts):
    return {name.removeprefix("float ") for name in counts if name.startswith("float ")}


def conv(b, x, filters=None, **settings):
    filters = filters or quantized_weights(b, (6, 4, 3, 3))
    return b.emit(ops.Conv(FIRST, PADDED, **settings), x, filters, b.constant(noise(filters.shape[0])))


def resize(interpolation):
    op = ops.Resize((2, 3), interpolation, ops.Coordinates.ASYMMETRIC, ops.NearestRounding.FLOOR)
    return lambda b, x: b.emit(op, x, b.vector([12, 12]))


def apply(op):
    return lambda b, x: b.emit(op, x)


KEEP_STEPS = {
    "transpose": lambda b, x: b.transpose(x, (0, 3, 1, 2)),
    "slice": lambda b, x: b.slice(x, [2], [1], [6], [2]),
    "gather": lambda b, x: b.gather(x, [3, 0], 2),
    "pad": lambda b, x: b.pad(x, [0, 0, 1, 2], [0, 1, 0, 0]),
    "reflect": lambda b, x: b.pad(x, [0, 0, 1, 2], [0, 1, 0, 0], ops.PadMode.REFLECT),
    "tile": lambda b, x: b.emit(ops.Tile(), x, b.vector([1, 2, 1, 1])),
    "reverse": apply(ops.Reverse((2,))),
    "split": lambda b, x: b.split(x, 1, [1, 3])[1],
    "max pool": apply(ops.MaxPool(FIRST, PADDED)),
    "average pool": apply(ops.AveragePool(FIRST, ops.Window.of((2, 2)))),
    "reduce max": lambda b, x: b.reduce(ops.Reduction.MAX, x, [2]),
    "nearest": resize(ops.Interpolation.NEAREST),
    "linear": resize(ops.Interpolation.LINEAR),
    "relu": apply(ops.Relu()),
}
RESCALE = {
    "conv": conv,
    "depthwise": lambda b, x: conv(b, x, quantized_weights(b, (8, 1, 3, 3)), groups=4),
    "grouped": lambda b, x: conv(b, x, quantized_weights(b, (6, 2, 3, 3)), groups=2),
    "conv, relu6": lambda b, x: b.emit(ops.Clip(0.0, 6.0), conv(b, x)),
    "conv, clip": lambda b, x: b.emit(ops.Clip(-0.5, 2.0), conv(b, x)),
    "conv, scale, shift": lambda b, x: b.sub(b.mul(conv(b, x), b.constant(noise(6, 1, 1))), 0.3),
    "transposed": lambda b, x: b.emit(ops.ConvTranspose(FIRST, PADDED), x, quantized_weights(b, (2, 4, 3, 3))),
    "1-D": lambda b, x: b.emit(
        ops.Conv(FIRST, ops.Window.of([3])), b.reshape(x, [1, 4, 36]), quantized_weights(b, (2, 4, 3))
    ),
    "linear": lambda b, x: b.emit(ops.Linear(), x, quantized_weights(b, (5, 6))),
    "4-bit weights": lambda b, x: b.emit(ops.Linear(), x, quantized_weights(b, (4, 6), dtype="int4")),
    "matmul": lambda b, x: b.emit(ops.MatMul(transpose_b=True), x, x),
    "add": lambda b, x: b.add(x, b.transpose(x, (0, 1, 3, 2))),
    "sub": lambda b, x: b.sub(x, b.transpose(x, (0, 1, 3, 2))),
    "mul": lambda b, x: b.mul(x, x),
    "by a number": lambda b, x: b.mul(x, -0.37),
    "mean": lambda b, x: b.reduce(ops.Reduction.MEAN, x, [2, 3], keep=False),
    "sum": lambda b, x: b.reduce(ops.Reduction.SUM, x, [3]),
    "leaky relu": apply(ops.LeakyRelu(0.2)),
    "abs": apply(ops.Abs()),
}
ONLY_IN_BYTES = {
    "exp": apply(ops.Exp()),
    "elu": apply(ops.Elu()),
    "gelu": apply(ops.Gelu()),
    "hard swish": apply(ops.HardSwish()),
    "relu6": apply(ops.Clip(0.0, 6.0)),
    "depth to space": apply(ops.DepthToSpace(FIRST, 2, ops.BlockOrder.DCR)),
}


def between(build, dtype, before=0.03, after=0.07, zero=None, type=PICTURE):
    def network(b, x):
        return snap(
            b, build(b, snap(b, x, before, ZERO[dtype], dtype)), after, ZERO[dtype] if zero is None else zero, dtype
        )

    return model_of(network, type)


@pytest.mark.parametrize("dtype", list(ZERO))
@pytest.mark.parametrize("name", KEEP_STEPS)
def test_operators_that_keep_their_steps(name, dtype, tmp_path):
    counts, _ = fuse(between(KEEP_STEPS[name], dtype, after=0.03), tmp_path, 0.03)
    assert not in_float(counts)


@pytest.mark.parametrize("name", KEEP_STEPS)
def test_other_steps_get_a_requantization_or_stay_in_float(name, tmp_path):
    counts, notices = fuse(between(KEEP_STEPS[name], "int8", zero=9), tmp_path, 0.07)
    assert bool(in_float(counts)) == (name in ("average pool", "linear")) == ("differ in scale" in notices)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in RESCALE | ONLY_IN_BYTES for dtype in ZERO if name in RESCALE or dtype != "int16"],
)
def test_operators_that_rescale(name, dtype, tmp_path):
    counts, _ = fuse(between((RESCALE | ONLY_IN_BYTES)[name], dtype), tmp_path, 0.07)
    assert not in_float(counts)


@pytest.mark.parametrize(
    ("op", "scale", "zero"), [(ops.Softmax(3), 1 / 256, -128), (ops.Sigmoid(), 1 / 256, -128), (ops.Tanh(), 1 / 128, 0)]
)
def test_kernels_with_fixed_steps(op, scale, zero, tmp_path):
    assert not in_float(fuse(between(apply(op), "int8", after=scale, zero=zero), tmp_path, scale)[0])
    counts, notices = fuse(between(apply(op), "int8", after=1 / 255, zero=zero), tmp_path, 1 / 255)
    assert in_float(counts) == {op.name}
    assert "gives only the scale" in notices


@pytest.mark.parametrize("op", [ops.Max(), ops.Min(), ops.Concat(1)], ids=lambda op: op.name)
@pytest.mark.parametrize(("other", "requantized"), [((0.03, -5), 0), ((0.047, -5), 1), ((0.03, 40), 1)])
def test_max_min_and_concat(op, other, requantized, tmp_path):
    model = model_of(
        lambda b, x, y: snap(b, b.emit(op, snap(b, x, 0.03, -5), snap(b, y, *other)), 0.03, -5), PICTURE, PICTURE
    )
    counts, _ = fuse(model, tmp_path, 0.03, within=requantized)
    assert counts[f"Quantized{op.name}"] == 1
    assert counts["Requantize"] + counts["QuantizedMul"] == requantized


@pytest.mark.parametrize(
    ("build", "after", "reason"),
    [
        (RESCALE["add"], 1e-4, "not below 256"),
        (RESCALE["sub"], 40.0, "is below 0.000976562"),
        (RESCALE["mul"], 70.0, "is below 1.52588e-05"),
        (apply(ops.LeakyRelu(1e-3)), 0.07, "alpha times"),
        (lambda b, x: b.emit(ops.LeakyRelu(0.1), conv(b, x)), 0.07, "goes to LeakyRelu before it is quantized"),
        (lambda b, x: conv(b, x, quantized_weights(b, (6, 4, 3, 3), zero_point=range(0, 60, 10))), 0.07, "zero points"),
        (lambda b, x: conv(b, x, quantized_weights(b, (6, 4, 3, 3), 1e-12)), 0.07, "bias does not fit int32"),
        (lambda b, x: conv(b, x, quantized_weights(b, (4, 4, 3, 3), axis=1)), 0.07, "one for each output channel"),
        (lambda b, x: b.add(x, b.constant(noise(6))), 0.07, "an operand is not quantized"),
        (apply(ops.Sin()), 0.07, "no integer kernel"),
    ],
)
def test_a_failed_condition_leaves_float_and_says_why(build, after, reason, tmp_path):
    counts, notices = fuse(between(build, "int8", after=after), tmp_path, after)
    assert in_float(counts)
    assert reason in notices


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_weights_with_a_zero_point_take_the_uint8_kernel(dtype, tmp_path):
    model = between(lambda b, x: conv(b, x, quantized_weights(b, (6, 4, 3, 3), 0.004, 100, "uint8")), dtype)
    assert not in_float(fuse(model, tmp_path, 0.07)[0])


def test_uint8_activations_become_int8_throughout(tmp_path):
    def network(b, x):
        y = snap(b, conv(b, dequantize(b, x, steps(0.2, 3, "uint8"))), 0.07, 120, "uint8")
        pooled = b.emit(ops.MaxPool(FIRST, ops.Window.of((2, 2))), y.node.inputs[0])
        y = dequantize(b, b.transpose(pooled, (0, 1, 3, 2)), steps(0.07, 120, "uint8"))
        return quantize(b, conv(b, y, quantized_weights(b, (2, 6, 3, 3))), steps(0.1, 99, "uint8"))

    counts, _ = fuse(model_of(network, tensor(1, 4, 6, 6, dtype="uint8")), tmp_path, 1)
    assert (counts["Requantize"], counts["QuantizedConv"], in_float(counts)) == (2, 2, set())


def test_a_result_that_is_also_a_float_output_is_not_rounded(tmp_path):
    def network(b, x):
        y = conv(b, snap(b, x, 0.03))
        return y, snap(b, y, 0.07)

    model = model_of(network, PICTURE)
    assert "Conv" in fuse(model, tmp_path, 0.07)[0]
    x = [noise(1, 4, 6, 6)]
    np.testing.assert_allclose(run_as(model, "tflite", x)[0], execute(model.graph, x)[0], atol=1e-4)


def test_free_dimensions(tmp_path):
    def flattened(b, x):
        y = conv(b, x)
        return b.reshape(y, [b.dim(y, 0), b.dim(y, 2), -1])

    counts, _ = fuse(between(flattened, "int8", type=tensor("n", 4, "h", 6)), tmp_path, 0.07)
    assert (counts["QuantizedConv"], counts["Dequantize"]) == (1, 1)


def test_scales_by_channel_between_layers_move_into_the_weights(tmp_path):
    def block(b, x):
        y = snap(b, b.emit(ops.Relu(), conv(b, x)), np.linspace(0.01, 0.04, 6), 0, "uint8", 1)
        return conv(b, y, quantized_weights(b, (6, 1, 3, 3)), groups=6)

    assert not in_float(fuse(between(block, "int8"), tmp_path, 0.07)[0])


def test_an_embedding_is_gathered_as_integers(tmp_path):
    model = model_of(lambda b, ids: b.gather(quantized_weights(b, (9, 4), 0.1), ids), tensor(3, dtype="int32"))
    assert fuse(model, tmp_path, 0)[0] == {"QuantizedGather": 1, "Dequantize": 1}


def test_argmax_reads_the_integers(tmp_path):
    model = model_of(lambda b, x: b.cast(b.emit(ops.ArgReduce(1), snap(b, x, 0.03)), DType.INT32), PICTURE)
    assert "QuantizedArgReduce" in fuse(model, tmp_path, 0)[0]


@pytest.mark.parametrize("case", wpt_cases("qdq_subgraph"), ids=lambda case: case.name)
def test_web_platform_tests(case):
    model = case.model()
    inputs = case.inputs
    assert case.failure(execute(model.graph, inputs)) is None
    assert case.failure(execute(fitted(model).model.graph, inputs)) is None
    assert case.failure(run_as(model, "tflite", inputs)) is None
