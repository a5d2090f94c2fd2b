"""For each workaround, a small model that meets its runtime's fault. The keys are the names in `workarounds.py`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import nnferry
from nnferry.ir import DType, Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import open_file, run_file
from tests.helpers.quantized import quantized_weights, snap

FIRST, LAST, Window, Kind = Layout.CHANNELS_FIRST, Layout.CHANNELS_LAST, ops.Window.of, ops.Reduction
INF, PICTURE = np.float32(np.inf), noise(1, 3, 7, 7)


@dataclass
class Case:
    build: Callable
    inputs: tuple
    free_axes: tuple = ()  # of the first input
    tolerance: float = 1e-4
    run: Callable = run_file
    expected: list | None = None  # by default the executor's results
    is_refused: bool = False  # the workaround is to write no file
    options: dict = field(default_factory=dict)

    def model(self):
        shapes = [list(x.shape) for x in self.inputs]
        for axis in self.free_axes:
            shapes[0][axis] = f"size{axis}"
        return model_of(self.build, *(tensor(*shape, dtype=x.dtype.name) for shape, x in zip(shapes, self.inputs)))


def case(build, *inputs, **settings):
    """`build` is a function of a builder and the inputs, or an operator to apply to them."""
    function = build if callable(build) else lambda b, *xs: b.emit_all(build, *xs)
    return Case(function, tuple(map(np.asarray, inputs)), **settings)


def enlarges_a_reversed_row(b, x):
    row = b.cut(x, 3, -1, -ops.END, -1)
    sizes = b.add(b.mul(b.shape(row), b.vector([1, 1, 1, 2])), b.vector([0, 0, 0, 6]))
    large = b.emit(ops.Resize((2, 3), ops.Interpolation.LINEAR), row, b.vector([4, b.gather(sizes, 3)]))
    return conv(b, large, (3, 3))


def draws_in_a_growing_loop(b, x):
    """Whether the last two rounds drew the same."""
    _, drawn = repeat(b, 3, [x], lambda y: [b.concat([y, b.emit(ops.RandomUniform((1, 1)), b.vector([1]))], 0)])
    return b.emit(ops.Equal(), b.gather(drawn, [2]), b.gather(drawn, [3]))


def spread_over_calls(path, inputs):
    runtime = open_file(path)
    return [np.std([runtime.run(inputs)[0] for _ in range(400)], 0)]


def grows_two_tensors(b, x):
    """And gives the first."""
    row = b.constant([[3, 1]])

    def grown(y, z):
        is_positive = b.emit(ops.Greater(), b.gather(y, 0), 0)
        return b.branch(is_positive, lambda: [b.concat([y, x], 0), b.concat([z, row], 0)], lambda: [y, z])

    return repeat(b, 3, [x, row], grown)[1]


def conv(b, x, kernel, kind=ops.Conv, **window):
    return b.emit(kind(FIRST, Window(kernel, **window)), x, b.constant(noise(4, x.shape[1], *kernel)))


def repeat(b, count, carried, body):
    first = [b.constant(0, DType.INT32), *carried]
    return b.loop(first, lambda xs: b.emit(ops.Less(), xs[0], count), lambda xs: [b.add(xs[0], 1), *body(*xs[1:])])


def suppression(boxes, overlap):
    def build(b, boxes, scores):
        settings = b.constant(5, DType.INT64), b.constant(overlap, DType.FLOAT32), b.constant(0, DType.FLOAT32)
        return b.emit(ops.NonMaxSuppression(), boxes, scores, *settings)

    return case(build, np.float32([boxes]), np.float32([[[0.9, 0.8]]]))


def recurrent(op, weights=lambda b, shape: b.constant(noise(*shape))):
    def build(b, x):
        rows = op.gates * 32
        rest = map(b.constant, (noise(1, 2 * rows), *[noise(1, 1, 32)] * op.state_count))
        return b.emit_all(op, x, weights(b, (1, rows, 40)), weights(b, (1, rows, 32)), *rest)

    return case(build, noise(2, 1, 40))


def with_lengths(b, x, lengths):
    parameters = map(b.constant, (noise(1, 2, 3), noise(1, 2, 2), noise(1, 4), noise(1, 2, 2, seed=1)))
    return b.emit_all(ops.Rnn(ops.Direction.FORWARD, (ops.Tanh(),)), x, *parameters, lengths)


def cropped_to_one_channel(b, x):
    y = b.emit(ops.ConvTranspose(FIRST, Window([3, 1])), x, b.constant(noise(1, 3, 3, 1)))
    return b.slice(y, [2], [1], [-1])


def reshaped_and_transposed(b, x):
    y = b.emit(ops.Tanh(), x)
    return conv(b, b.transpose(y, [0, 3, 1, 2]), [1, 1]), b.reshape(y, [2, 4, 5, 3])


def joined_and_transposed(b, x):
    y = b.add(x, x)
    return b.maximum(b.concat([y, x], 1), 0.5), conv(b, b.transpose(y, (0, 3, 1, 2)), [1, 1], strides=[1, 2])


def tested_for_nan(b, x):
    y = b.add(b.mul(x, x), 0.1)
    return b.where(b.emit(ops.IsNaN(), y), x, y)


def integer_conv(b, x, groups=1, **weights):
    filters = quantized_weights(b, (4, 4 // groups, 1, 1), **weights)
    return snap(b, b.emit(ops.Conv(FIRST, Window([1, 1]), groups), snap(b, x, 0.05), filters), 0.05)


def layer_on_pixels(b, x, kind=ops.Conv, **weights):
    filters, pixels = quantized_weights(b, (4, 4, 2, 2), 0.005, **weights), snap(b, x, 1 / 255, -128)
    return snap(b, b.emit(kind(FIRST, Window([2, 2])), pixels, filters), 0.05)


def padded_with_the_zero_point(b, x):
    padded = b.pad(snap(b, b.emit(ops.Tanh(), x), 0.05, 3), [0, 0, 1, 1], [0, 0, 1, 1])
    filters = quantized_weights(b, (4, 4, 3, 3), 0.001, 128, "uint8")
    return snap(b, b.emit(ops.Conv(FIRST, Window([3, 3])), snap(b, padded, 0.05, 3), filters), 0.05)


def transposed_between_roundings(b, x):
    x = snap(b, b.transpose(snap(b, b.emit(ops.Tanh(), x), 0.05), [0, 2, 1, 3]), 0.05)
    return b.emit(ops.Conv(FIRST, Window([1, 1])), x, quantized_weights(b, (4, 4, 1, 1)))


def negated_twice(b, x):
    for _ in range(2):
        x = b.mul(snap(b, x, 0.05), -1)
    return x


def two_integer_convs(b, x):
    for size in (1, 2):
        filters = quantized_weights(b, (4, 4, size, size), 0.01)
        y = b.emit(ops.Conv(FIRST, Window([size, size])), snap(b, x, 0.05, 128, "uint8"), filters)
        yield snap(b, y, 0.1, 128, "uint8")


def with_shared_weights(b, x):
    filters = quantized_weights(b, (4, 4, 1, 1), 0.005)
    for _ in range(2):
        x = b.emit(ops.Conv(FIRST, Window([1, 1])), snap(b, x, 0.05, 128, "uint8"), filters)
    return snap(b, x, 0.1, 128, "uint8")


def run_with_exact_integers(path, inputs):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")
    try:
        return onnxruntime.InferenceSession(path, settings).run(None, {"x0": inputs[0]})
    except onnxruntime.capi.onnxruntime_pybind11_state.Fail as error:
        raise nnferry.Error(str(error)) from error


def run_after_ones(path, inputs):
    runtime = open_file(path)
    runtime.run([np.ones((4, *x.shape[1:]), x.dtype) for x in inputs])
    return runtime.run(inputs)


def resized_between_transposes(b, x):
    resized = b.emit(resize(ops.Interpolation.CUBIC, scales=(2.0, 2.0)), b.transpose(x, (0, 2, 3, 1)))
    return b.transpose(resized, (0, 2, 3, 1))


def cancelled_bias(b, x):
    """2^24 - 2^24 + 0.25, which is 0 if the first term comes last."""
    parameters = b.constant(np.ones((4, 2, 1, 1)), DType.FLOAT32), b.constant([2**24] * 4, DType.FLOAT32)
    return b.emit(ops.Equal(), b.emit(ops.Conv(FIRST, Window([1, 1])), x, *parameters), 0.25)


def reshaped_if_a_pair(b, x):
    is_pair = b.emit(ops.Equal(), b.dim(x, 0), 2)
    return b.branch(is_pair, lambda: [b.reshape(x, [6])], lambda: [b.reshape(b.emit(ops.Exp(), x), [-1])])


def fake_quantized(levels, low, high):
    return case(
        lambda b, x: b.emit(ops.Tanh(), b.emit(ops.FakeQuantize(levels), x, low, high, 0, 1)), noise(1, 8, 4, 4)
    )


def resize(*settings, **named):
    return ops.Resize((2, 3), *settings, **named)


LINEAR, NEAREST = ops.Interpolation.LINEAR, ops.Interpolation.NEAREST
DIVISORS, UNIT = np.arange(1, 500, dtype=np.float32), noise(1, 4, 4, 4) / 2
LSTM = ops.Lstm(ops.Direction.FORWARD, (ops.Sigmoid(), ops.Tanh(), ops.Tanh()))
HALF_OVERLAP = suppression([[0, 0, 2, 2], [0, 0, 2, 1]], 0.5)
WRONG_WAY = case(
    lambda b, *bounds: b.concat([b.emit(ops.Range(), *bounds), b.constant([1], DType.INT32)], 0), *np.int32([-9, 6, -3])
)
NO_CHANNELS = case(ops.MaxPool(FIRST, Window([2, 2])), noise(1, 0, 4, 4))

ONNX = {
    "last_opset_with_noise": case(
        lambda b, x: b.add(
            b.emit(ops.Accumulate(0, Kind.PROD), x), b.emit(ops.Floor(), b.emit(ops.RandomUniform(), b.shape(x)))
        ),
        noise(3),
    ),
    "has_empty_results": NO_CHANNELS,
    "rejects_signed_activations": case(lambda b, x: b.reshape(snap(b, x, 0.05, 3), [-1]), UNIT, options={"opset": 21}),
    "needs_own_initializers": case(two_integer_convs, UNIT, tolerance=0.11, run=run_with_exact_integers),
    "shared_weights_as_unsigned": case(with_shared_weights, UNIT, tolerance=0.11, run=run_with_exact_integers),
    "rounds_its_remainder": case(ops.Rem(), np.int64([2**60 + 1]), np.int64([4])),
    "shifts_its_windows": case(
        lambda b, x: conv(b, x, [2, 2], strides=[5, 5], padding=ops.Padding.SAME_UPPER),
        noise(1, 3, 10, 10),
        free_axes=(2, 3),
    ),
    "misreads_activations": case(
        lambda b, x: b.emit_all(
            ops.Rnn(ops.Direction.BIDIRECTIONAL, (ops.Tanh(), ops.LeakyRelu(0.3))),
            x,
            *map(b.constant, (noise(2, 3, 4), noise(2, 3, 3), noise(2, 6), noise(2, 1, 3))),
        ),
        noise(2, 1, 4),
    ),
    "ignores_a_scale": case(resize(LINEAR, scales=(1.1, 1.1)), PICTURE),
    "resize_out_of_reach_of_transposes": case(resized_between_transposes, noise(2, 3, 4, 5)),
}

OPENVINO = {
    "draws_a_scalar": case(
        lambda b, x: b.add(b.emit(ops.RandomUniform((1, 1)), b.vector([])), x),
        np.float32(0),
        run=spread_over_calls,
        expected=[np.array(12**-0.5)],
        tolerance=0.1,
    ),
    "own_lower_bound": case(
        lambda b, x: b.emit(ops.Equal(), *(b.add(b.emit(ops.RandomUniform(), b.vector([2])), x) for _ in range(2))),
        np.float32([0, 0]),
        expected=[np.array([False, False])],
    ),
    "never_folded": case(
        lambda b, x: b.sub(x, b.emit(ops.RandomUniform(), b.shape(x))),
        noise(16),
        run=spread_over_calls,
        expected=[np.full(16, 12**-0.5)],
        tolerance=0.1,
    ),
    "carries_idle_tensor": case(grows_two_tensors, np.float32([1, 2])),
    "samples_classes": case(
        lambda b, x: b.emit(ops.Multinomial(), x, b.scalar(8)), np.float32([[0, 0, 100]]), expected=[np.full((1, 8), 2)]
    ),
    "empty_results": NO_CHANNELS,
    "exact_quotient": case(lambda b, x, y: b.emit(ops.Floor(), b.div(x, y)), DIVISORS * (DIVISORS % 7), DIVISORS),
    "constant_of_full_rank": case(lambda b, x: conv(b, b.mul(x, b.constant(noise(2))), [1]), noise(1, 2, 2)),
    "greater_as_less": case(ops.Greater(), np.float32([np.nan, 0, 2]), np.float32([1, np.nan, 1])),
    "overwrites_its_operand": case(tested_for_nan, noise(19)),
    "remainder_by_infinity": case(ops.Rem(), np.float32([3, -3]), [INF, INF]),
    "division_by_bits": case(
        lambda b, x: [b.emit(kind(), x, 4) for kind in (ops.FloorDiv, ops.Mod)], np.int32([2**30 + 7, -(2**30) - 7])
    ),
    "exact_shift": case(ops.ShiftLeft(), np.int32([200, -8]), np.int32([32, 40])),
    "wrapped": case(lambda b, x: b.cast(b.cast(b.add(x, 1), DType.INT16), DType.FLOAT32), np.int32([200, 70000] * 9)),
    "unsigned_as_signed": case(lambda b, x: b.add(x, b.constant([2**31 + 5], DType.UINT32)), np.uint32([1, 2])),
    "overflow_to_infinity": case(ops.Cast(DType.FLOAT32), np.float64([np.inf, -1e300])),
    "needs_float64": case(ops.Log1p(), np.float64([2**-40 - 1]), is_refused=True),
    "infinite_extreme": case(lambda b, x: b.emit(ops.Equal(), b.reduce(Kind.MAX, x, [1]), -np.inf), [[-INF, -INF]]),
    "misplaces_slopes": case(
        lambda b, x: b.emit(
            ops.PRelu(), b.emit(ops.MatMul(), x, b.constant(noise(3, 4))), b.constant(noise(1, 4, 1, 1))
        ),
        noise(1, 4, 2, 3),
    ),
    "unfused_reduction": case(
        lambda b, x: b.mul(b.emit(ops.Relu(), b.reduce(Kind.MAX, x, [2])), b.constant(noise(1, 3, 1))), noise(2, 3, 4)
    ),
    "reduced_as_floats": case(lambda b, x: b.sub(b.reduce(Kind.MAX, x, [1]), 1), noise(3, 4, 5, dtype="int32")),
    "exact_sum": case(ops.Reduce((0,), Kind.SUM), np.int32([2**24, 1, 2])),
    "separate_output": case(reshaped_and_transposed, noise(1, 8, 5, 3)),
    "separate_from_concat": case(joined_and_transposed, noise(1, 3, 4, 16)),
    "separate_back_edge": case(
        lambda b, x, y, count: repeat(b, count, [x, y], lambda x, y: [y, x]), noise(2), noise(2, seed=1), np.int32(3)
    ),
    "unfused_factors": case(
        lambda b, x: conv(b, b.mul(x, b.constant(noise(3, 3))), [3, 3], pads=[(1, 1)] * 2), noise(1, 4, 3, 3)
    ),
    "unfused_broadcast": case(lambda b, x: conv(b, b.mul(x, b.constant(noise(1, 2, 1, 1))), [2, 2]), noise(1, 1, 4, 4)),
    "separate_from_window": case(cropped_to_one_channel, noise(2, 3, 3, 1), free_axes=(0, 2, 3)),
    "unfused_pad": case(
        lambda b, x: conv(
            b, b.pad(x, [0, 0, 1, 1], [0, 0, 1, 1]), [3, 3], ops.ConvTranspose, strides=[2, 2], pads=[(2, 2)] * 2
        ),
        PICTURE,
    ),
    "with_second_channel": case(
        lambda b, x: conv(b, x, [3, 3], strides=[1, 4], pads=[(2, 0), (0, 0)]), noise(2, 1, 6, 5)
    ),
    "bounded_stop": WRONG_WAY,
    "unbounded_stops": case(enlarges_a_reversed_row, noise(1, 8, 4, 9), free_axes=(3,)),
    "is_unsorted": case(lambda b, x: b.emit_all(ops.Unique(0, False), x)[0], np.float32([3, 1, 2, 1, 0, 3])),
    "next_threshold": HALF_OVERLAP,
    "has_two_levels": fake_quantized(2, 0, 0),
    "has_16_bits": case(lambda b, x: conv(b, snap(b, x, 2**-17, 0, DType.INT16), (1, 1)), PICTURE),
    "scalar_as_float": case(padded_with_the_zero_point, UNIT, tolerance=0.06),
    "separate_roundings": case(negated_twice, UNIT),
    "feeds_a_pointwise_convolution": case(
        lambda b, x: b.emit(
            ops.Conv(FIRST, Window([1, 1])), b.transpose(x, [0, 2, 1, 3]), quantized_weights(b, (4, 4, 1, 1))
        ),
        UNIT,
    ),
    "separate_from_reshape": case(transposed_between_roundings, UNIT, run=partial(run_file, plain=True)),
    "feeds_a_transposed_convolution": case(
        lambda b, x: layer_on_pixels(b, x, ops.ConvTranspose, zero_point=120, dtype="uint8"), abs(UNIT), tolerance=0.06
    ),
    "feeds_the_first_convolution": case(layer_on_pixels, np.ones_like(UNIT), tolerance=0.06),
    "with_bias_first": case(
        cancelled_bias,
        np.full((1, 2, 4, 4), [[[-(2**24)]], [[0.25]]], np.float32),
        expected=[np.ones((1, 4, 4, 4), bool)],
    ),
    "feeds_a_sequence": recurrent(
        LSTM, lambda b, shape: quantized_weights(b, shape, np.full(shape[1], 0.001), 1, axis=1)
    ),
    "ignores_lengths": case(with_lengths, noise(4, 2, 3), np.int32([2, 4]), free_axes=(0,)),
    "drops_a_short_side": case(
        ops.MaxPool(FIRST, Window([3, 3], [2, 2], rounding=ops.Rounding.CEIL)), noise(1, 2, 2, 7), free_axes=(2, 3)
    ),
    "ignores_a_scale": case(resize(LINEAR, scales=(1.125, 2.0)), PICTURE, free_axes=(2, 3)),
    "unfused_empty_sum": case(
        lambda b, x: b.add(b.emit(ops.MatMul(transpose_a=True), x, b.emit(ops.Tanh(), x)), 1),
        noise(0, 3),
        free_axes=(0,),
        run=run_after_ones,
    ),
    "parameters_by_row": case(
        lambda b, x: b.emit(ops.Linear(), x, quantized_weights(b, (100, 256), 0.001, 3)), noise(1, 256)
    ),
    "truncates_its_bias": case(ops.LocalResponseNorm(1, 3, 0.3, 0.75, 1.5), PICTURE),
    "feeds_a_gather": case(lambda b, x: b.gather(quantized_weights(b, (8, 8), axis=1), x), np.int64([3, 1, 0])),
}


def reshaped_and_read_again(b, x):
    shared = b.add(b.emit(ops.Neg(), x), 3)
    return b.sub(b.reshape(b.emit(ops.Abs(), b.mul(b.reshape(shared, [2, 4]), -2)), [8]), shared)


TFLITE = {
    "drops_its_seed": case(draws_in_a_growing_loop, np.float32([2]), expected=[np.array([False])]),
    "keep_shared_tensors": case(reshaped_and_read_again, np.arange(8, dtype=np.int32)),
    "meets_an_empty_tensor": case(ops.MatMul(), noise(0, 1, 3), noise(3, 4)),
    "delegable_rank": case(ops.Softmax(6), noise(*[2] * 7)),
    "stop_before_the_start": case(
        lambda b, x: b.concat([b.emit(ops.Exp(), b.slice(x, [1], [4], [0])), x], 1), noise(2, 8, 3), free_axes=(1,)
    ),
    "is_widened_constant": case(
        lambda b, x: [b.add(x, 1), b.constant(noise(64, 64))], noise(2), tolerance=1e-2, options={"fp16": True}
    ),
    "prepares_both_branches": case(reshaped_if_a_pair, noise(5, 3), free_axes=(0,)),
    "overlooks_growth": case(
        lambda b, x: repeat(b, 3, [b.constant(noise(0))], lambda y: [b.concat([y, x], 0)]), noise(1)
    ),
    "bounded_stop": WRONG_WAY,
    "next_threshold": HALF_OVERLAP,
    "log1p_of_infinity": case(ops.Log1p(), np.float32([np.inf, 1e-9, 1e30, -0.5])),
    "before_wrapping": case(ops.Cast(DType.UINT8), np.float32([-100.7, 300.2, 7])),
    "boxes_without_area": suppression([[1, 1, 1, 1], [0, 0, 2, 1]], 0.5),
}

WEBNN = {
    "overflows": case(
        lambda b, x: [b.emit(ops.Softplus(), x), b.reduce(Kind.LOG_SUM_EXP, x, [0])], np.float32([100, 1])
    ),
    "counts_its_padding": case(ops.AveragePool(FIRST, Window([3, 3], [2, 2], pads=[(1, 1)] * 2)), noise(1, 3, 8, 8)),
    "meets_a_tie": case(
        lambda b, x: b.emit(
            resize(NEAREST, ops.Coordinates.HALF_PIXEL, rounding=ops.NearestRounding.ROUND_PREFER_FLOOR),
            x,
            b.constant([2, 2]),
        ),
        UNIT,
    ),
    "asymmetric_weights_as_unsigned": case(
        lambda b, x: integer_conv(b, x, scale=0.004, zero_point=-3), UNIT, tolerance=0.06
    ),
    "depthwise_filters": case(lambda b, x: integer_conv(b, x, groups=4), UNIT, tolerance=0.06),
}

CASES = {"onnx": ONNX, "openvino": OPENVINO, "tflite": TFLITE, "webnn": WEBNN}
