"""What the exporter writes, as OpenVINO reads and runs it."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import nnferry
from nnferry.formats.openvino import UNARY
from nnferry.ir import DType, Layout, Port, ops
from tests.helpers.graphs import model_of, noise, op_counts, tensor
from tests.helpers.openvino_files import assert_same, core, in_executor, in_openvino, request_for
from tests.helpers.oracles import run_as, saved

POINTWISE = ops.Conv(Layout.CHANNELS_FIRST, ops.Window.of([1, 1]))


def check(model, *inputs, tolerance=1e-4):
    expected = nnferry.run(model, {port.name: x for port, x in zip(model.inputs, inputs)}).values()
    assert_same(run_as(model, "openvino", list(inputs)), expected, tolerance)


def layer_counts(path):
    return Counter(op.get_type_name() for op in core().read_model(path).get_ops())


def test_the_interface_is_kept(tmp_path):
    def build(b, x, unused):
        y = b.emit(ops.Relu(), x)
        return y, x, y, b.constant([1, 2], DType.INT32)

    names = ['a,"b" <&>', "same as the input", "line\nbreak", "größe"]
    model = replace(model_of(build, tensor("n", 3), tensor(dtype="bool")), outputs=[Port(name) for name in names])
    model.inputs[0] = Port("x0", ("picture",))
    model.properties.update({"model_info/labels": "cat dog", "a": "<1>", "a/b": "2", "/": ""})
    path = saved(model, "openvino", tmp_path)
    read = core().read_model(path)
    assert {"x0", "picture"} <= read.input(0).names
    assert str(read.input(0).partial_shape) == "[?,3]"
    assert all(name in output.names for name, output in zip(names, read.outputs, strict=True))
    assert read.get_rt_info(["model_info", "labels"]).astype(str) == "cat dog"
    again = nnferry.load(path)
    assert (again.inputs, again.outputs, again.properties) == (model.inputs, model.outputs, model.properties)
    x = noise(2, 3)
    assert_same(in_openvino(path, [x, np.array(True)]), [np.maximum(x, 0), x, np.maximum(x, 0), np.int32([1, 2])])


def test_equal_models_give_equal_bytes(tmp_path):
    model = model_of(lambda b, x: b.emit(POINTWISE, x, b.constant(noise(8, 3, 1, 1))), tensor(1, 3, "h", "w"))

    def files():
        path = saved(model, "openvino", tmp_path)
        return path.read_bytes(), path.with_suffix(".bin").read_bytes()

    assert files() == files()


def test_half_weights_are_marked_for_decompression(tmp_path):
    model = model_of(lambda b, x: b.emit(ops.Linear(), x, b.constant(noise(64, 64))), tensor(2, 64))
    path = saved(model, "openvino", tmp_path, fp16=True)
    assert path.with_suffix(".bin").stat().st_size == 64 * 64 * 2
    (widening,) = [op for op in core().read_model(path).get_ops() if op.get_type_name() == "Convert"]
    assert "decompression_0" in widening.get_rt_info()
    assert_same(in_openvino(path, [noise(2, 64)]), [noise(2, 64) @ np.float32(np.float16(noise(64, 64))).T])


@pytest.mark.parametrize("kind", [ops.Conv, ops.ConvTranspose])
def test_a_quantized_convolution_runs_on_integers(tmp_path, kind):
    def build(b, x):
        parameters = b.constant(0.1, DType.FLOAT32), b.constant(0, DType.UINT8)

        def snapped(y):
            return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), y, *parameters), *parameters)

        stored = (
            noise(32, 16, 1, 1, dtype="int8") - 4,
            np.linspace(0.05, 0.1, 32, dtype="float32"),
            np.zeros(32, "int8"),
        )
        filters = b.emit(ops.Dequantize(0), *map(b.constant, stored))
        return snapped(b.emit(kind(POINTWISE.layout, POINTWISE.window), snapped(x), filters))

    model = model_of(build, tensor(1, 16, 4, 4))
    path = saved(model, "openvino", tmp_path)
    assert layer_counts(path)["FakeQuantize"] == 2
    assert path.with_suffix(".bin").stat().st_size < 32 * 16 * 2
    kernels = request_for(path).get_compiled_model().get_runtime_model().get_ops()
    facts = [{key: entry.astype(str) for key, entry in kernel.get_rt_info().items()} for kernel in kernels]
    assert [fact["runtimePrecision"] for fact in facts if "onvolution" in fact["layerType"]] == ["u8"]
    check(model, np.abs(noise(1, 16, 4, 4)), tolerance=0.11)


def test_four_bit_weights_in_blocks_stay_packed(tmp_path):
    def build(b, x):
        integers = b.constant(noise(16, 64, dtype="int8") - 4, DType.INT4)
        parameters = b.constant(np.abs(noise(16, 2))), b.constant(np.ones((16, 2)), DType.INT4)
        return b.emit(ops.Linear(), x, b.emit(ops.Dequantize(1, 32), integers, *parameters))

    model, x = model_of(build, tensor(2, 64)), noise(2, 64)
    path = saved(model, "openvino", tmp_path)
    assert path.with_suffix(".bin").stat().st_size < 16 * 64 * 0.7
    expected = nnferry.run(model, {"x0": x}).values()
    assert_same(in_openvino(path, [x], DYNAMIC_QUANTIZATION_GROUP_SIZE=0), expected)
    assert_same(in_executor(path, [x]), expected)


@pytest.mark.parametrize("rounds", [0, 1, 4])
@pytest.mark.parametrize("size", [2, "n"])
def test_a_loop_that_swaps_and_grows(rounds, size):
    def build(b, x, y, limit):
        def body(carried):
            count, first, second, log = carried
            return [b.add(count, 1), second, first, b.concat([log, first], 0)]

        initial = [b.constant(0, DType.INT32), x, b.mul(x, y), x]
        return b.loop(initial, lambda carried: b.emit(ops.Less(), carried[0], limit), body)

    check(model_of(build, tensor(size), tensor(), tensor(dtype="int32")), noise(2), noise(), np.array(rounds, "int32"))


@pytest.mark.parametrize("rounds", [0, 3])
def test_a_loop_of_fixed_sizes_that_swaps(rounds):
    def build(b, x, y, limit):
        return b.loop(
            [b.constant(0, DType.INT32), x, y],
            lambda carried: b.emit(ops.Less(), carried[0], limit),
            lambda carried: [b.add(carried[0], 1), carried[2], carried[1]],
        )

    model = model_of(build, tensor(2), tensor(2), tensor(dtype="int32"))
    check(model, noise(2), noise(2, seed=1), np.array(rounds, "int32"))


@pytest.mark.parametrize("direction", ops.Direction)
@pytest.mark.parametrize("kind", [ops.Lstm, ops.Gru, ops.Rnn])
def test_recurrent_layers_stay_whole(tmp_path, kind, direction):
    count = 2 if direction is ops.Direction.BIDIRECTIONAL else 1
    activations = (ops.Sigmoid(), ops.Tanh(), ops.Tanh())[: kind.activation_count] * count
    op = kind(direction, activations, **({"linear_before_reset": True} if kind is ops.Gru else {}))
    parameters = [noise(count, op.gates * 3, 5), noise(count, op.gates * 3, 3), noise(count, op.gates * 6)]
    parameters += [noise(count, 2, 3, seed=n) for n in range(op.state_count)]
    model = model_of(lambda b, x: b.emit_all(op, x, *map(b.constant, parameters)), tensor("time", 2, 5))
    check(model, noise(4, 2, 5))
    assert op_counts(nnferry.load(saved(model, "openvino", tmp_path)).graph)[op.name] == 1


def test_a_quotient_that_is_rounded_is_exact():
    divisors = np.arange(1, 500, dtype=np.float32)
    model = model_of(lambda b, x, y: b.emit(ops.Floor(), b.div(x, y)), tensor(499), tensor(499))
    check(model, divisors * (divisors % 7), divisors, tolerance=0)
    model = model_of(lambda b, x: b.emit(ops.Round(), b.div(x, 255)), tensor(499))
    check(model, (divisors + 0.5) * 255, tolerance=0)


def test_casts_wrap_and_wide_shifts_saturate():
    def build(b, x, amounts):
        return b.cast(x, DType.INT8), b.emit(ops.ShiftLeft(), x, amounts), b.emit(ops.ShiftRight(), x, amounts)

    check(model_of(build, *[tensor(4, dtype="int32")] * 2), np.int32([200, -129, -8, 5]), np.int32([1, 32, 40, -1]))


def test_a_wholly_masked_row_is_recognised():
    model = model_of(lambda b, x: b.emit(ops.Equal(), b.reduce(ops.Reduction.MAX, x, [1]), -np.inf), tensor(2, 2))
    check(model, np.float32([[-np.inf, -np.inf], [-np.inf, 0]]))


def test_slopes_by_channel_after_a_product():
    def build(b, x):
        return b.emit(ops.PRelu(), b.emit(ops.MatMul(), x, b.constant(noise(3, 4))), b.constant(noise(1, 4, 1, 1)))

    check(model_of(build, tensor(1, 4, 2, 3)), noise(1, 4, 2, 3))


def test_fused_layers_leave_their_operands_alone():
    plain = [kind() for kind in (*UNARY, ops.IsInf, ops.Round, ops.Swish, ops.Gelu, ops.Elu, ops.Rsqrt)]
    unary = [op for op in plain if not isinstance(op, ops.Not | ops.BitNot)] + [ops.HardSigmoid(1 / 6, 0.5)]
    binary = [ops.Pow(), ops.Mod(), ops.Rem(), ops.SquaredDifference(), ops.PRelu(), ops.Less(), ops.NotEqual()]

    def build(b, *inputs):
        for op, x in zip([*unary, *binary], inputs):
            inner = b.add(b.mul(x, x), 1.1 if isinstance(op, ops.Acosh) else 0.1)
            y = b.emit(op, inner, x) if op in binary else b.emit(op, inner)
            yield b.where(y, x, inner) if y.dtype is DType.BOOL else b.add(y, inner)

    count = len(unary) + len(binary)
    check(model_of(build, *[tensor(19)] * count), *[np.tanh(noise(19)) * 0.9] * count)


def test_quantized_recurrent_weights_stay_bytes(tmp_path):
    def build(b, x):
        def quantized(*shape):
            parameters = b.constant(np.linspace(0.01, 0.1, 128), DType.FLOAT32), b.constant(np.ones(128), DType.INT8)
            return b.emit(ops.Dequantize(1), b.constant(noise(*shape, dtype="int8") - 3), *parameters)

        op = ops.Lstm(ops.Direction.FORWARD, (ops.Sigmoid(), ops.Tanh(), ops.Tanh()))
        rest = map(b.constant, (noise(1, 256), noise(1, 1, 32), noise(1, 1, 32)))
        return b.emit_all(op, x, quantized(1, 128, 40), quantized(1, 128, 32), *rest)

    model = model_of(build, tensor(3, 1, 40))
    assert saved(model, "openvino", tmp_path).with_suffix(".bin").stat().st_size < 128 * 72 * 1.5
    check(model, noise(3, 1, 40))


@pytest.mark.parametrize("bounds", [(-9, 6, -3), (6, -9, -4), (2, 2, 1), (5, 1, 1)])
def test_a_range_may_be_empty(bounds):
    model = model_of(lambda b, *limits: b.emit(ops.Range(), *limits), *[tensor(dtype="int32")] * 3)
    check(model, *(np.array(bound, np.int32) for bound in bounds))


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("result", range(4))
def test_each_result_of_unique_alone(is_sorted, result):
    check(
        model_of(lambda b, x: b.emit_all(ops.Unique(0, is_sorted), x)[result], tensor(6)),
        np.float32([3, 1, 2, 1, 0, 3]),
    )


@pytest.mark.parametrize(("levels", "low", "high"), [(2, 0, 0), (2, -1, 1), (65536, 0, 0.7)])
def test_fake_quantize_with_few_or_many_levels(levels, low, high):
    model = model_of(
        lambda b, x: b.emit(ops.Tanh(), b.emit(ops.FakeQuantize(levels), x, low, high, 0, 1)), tensor(1, 8, 4, 4)
    )
    check(model, noise(1, 8, 4, 4))


def test_a_reshaped_output_whose_source_is_also_transposed():
    def build(b, x):
        y = b.emit(ops.Tanh(), x)
        return b.emit(POINTWISE, b.transpose(y, [0, 3, 1, 2]), b.constant(noise(4, 3, 1, 1))), b.reshape(
            y, [2, 4, 5, 3]
        )

    check(model_of(build, tensor(1, 8, 5, 3)), noise(1, 8, 5, 3))


@pytest.mark.parametrize("kind", [ops.Reduction.SUM, ops.Reduction.MAX])
def test_arithmetic_after_an_integer_reduction(kind):
    model = model_of(lambda b, x: b.sub(b.reduce(kind, x, [1]), 1), tensor(3, 4, 5, dtype="int32"))
    check(model, noise(3, 4, 5, dtype="int32"))


def test_a_factor_along_the_last_axis_before_a_convolution():
    def build(b, x):
        return b.emit(
            ops.Conv(POINTWISE.layout, ops.Window.of([1])), b.mul(x, b.constant(noise(2))), b.constant(noise(3, 2, 1))
        )

    check(model_of(build, tensor(1, 2, 2)), noise(1, 2, 2))


@pytest.mark.parametrize("form", ["padded", "same", "after a pad", "grouped", "divided", "transposed"])
@pytest.mark.parametrize("rank", [1, 2])
def test_factors_by_position_before_a_filter_of_their_size(form, rank):
    kernel, groups = [3] * rank, 2 if form == "grouped" else 1
    window = ops.Window.of(kernel)
    if form == "same":
        window = replace(window, padding=ops.Padding.SAME_UPPER)
    elif form != "after a pad":
        window = replace(window, pads=((1, 1),) * rank)

    def build(b, x):
        x = b.emit(ops.Div() if form == "divided" else ops.Mul(), x, b.constant(noise(*kernel, seed=1)))
        if form == "after a pad":
            x = b.pad(x, *[[0, 0] + [1] * rank] * 2)
        kind = ops.ConvTranspose if form == "transposed" else ops.Conv
        return b.emit(kind(Layout.CHANNELS_FIRST, window, groups), x, b.constant(noise(4, 4 // groups, *kernel)))

    check(model_of(build, tensor(1, 4, *kernel)), noise(1, 4, *kernel))


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(
    ("sizes", "window"),
    [
        ([6, 5], replace(ops.Window.of([3, 3]), strides=(1, 4), pads=((2, 0), (0, 0)))),
        ([7, 4], replace(ops.Window.of([3, 4]), strides=(1, 4), padding=ops.Padding.SAME_UPPER)),
        ([5, 3, 2], replace(ops.Window.of([2, 2, 3]), strides=(1, 1, 2), pads=((1, 0), (1, 1), (1, 0)))),
    ],
)
def test_a_strided_convolution_of_one_channel_into_one_column(sizes, window, stored):
    x, filters = noise(2, 1, *sizes), noise(4, 1, *window.kernel, seed=1)

    def build(b, x, given=None):
        return b.emit(ops.Conv(Layout.CHANNELS_FIRST, window), x, b.constant(filters) if stored else given)

    inputs = [x] if stored else [x, filters]
    check(model_of(build, *(tensor(*part.shape) for part in inputs)), *inputs)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nan_is_neither_more_nor_less_than_a_number(dtype):
    def build(b, x, y):
        for kind in (ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual):
            yield b.emit(kind(), x, y)
            yield b.emit(kind(), x, 1.0)
        yield b.emit(ops.IsInf(), x)

    y = np.array([np.nan, -np.inf, 0, 1, np.inf], dtype)
    x = y[:, None].copy()
    found = run_as(model_of(build, tensor(5, 1, dtype=dtype), tensor(5, dtype=dtype)), "openvino", [x, y])
    assert_same(found, [x > y, x > 1, x >= y, x >= 1, x < y, x < 1, x <= y, x <= 1, np.isinf(x)], 0)


def test_a_float64_input_overflows_float32(tmp_path):
    model = model_of(lambda b, x: b.cast(b.reshape(x, [2, 3]), DType.FLOAT32), tensor(6, dtype="float64"))
    x = np.float64([np.inf, -np.inf, -1e300, 3.4e38, np.nan, 0.1])
    path, expected = saved(model, "openvino", tmp_path), np.float32([[np.inf, -np.inf, -np.inf], x[3:]])
    np.testing.assert_array_equal(in_openvino(path, [x])[0], expected)
    # By the specification, the file also keeps the largest finite number.
    largest = np.full(6, np.finfo(np.float32).max, np.float64)
    np.testing.assert_array_equal(next(iter(in_executor(path, [largest]))).ravel(), largest)


def test_log1p_is_refused_only_where_it_needs_the_digits_of_float64(tmp_path):
    def build(b, x):
        return b.emit(ops.Log1p(), b.cast(x, DType.FLOAT64))

    with pytest.raises(nnferry.Error, match="rounds to float32"):
        saved(model_of(build, tensor(2, dtype="float64")), "openvino", tmp_path)
    check(model_of(build, tensor(2)), np.float32([2**-24 - 1, 3]))


def test_a_product_of_no_matrices(tmp_path):
    model = model_of(lambda b, x, y: b.emit(ops.MatMul(), x, y), tensor(0, 1, 3), tensor(0, 3, 4))
    path = saved(model, "openvino", tmp_path)
    assert "MatMul" not in layer_counts(path)
    assert in_openvino(path, [noise(0, 1, 3), noise(0, 3, 4)])[0].shape == (0, 1, 4)


@pytest.mark.parametrize("op", [ops.Mod(), ops.Rem()])
def test_a_remainder_by_infinity(op):
    model = model_of(lambda b, x, y: b.emit(op, x, y), tensor(5), tensor(5))
    check(model, np.float32([3, -3, 0, -1, 7]), np.float32([np.inf, np.inf, -np.inf, 4, -2]))


@pytest.mark.parametrize("gathered_axis", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis", "block", "stays_compressed"),
    [
        ((8, 8), 0, None, True),
        ((8, 8), 1, 4, True),
        ((8, 8), 1, None, False),
        ((8, 8), 0, 4, False),
        ((8, 4, 8), 1, None, False),
        ((8, 4, 8), 2, None, False),
        ((8, 4, 8), 1, 4, False),
    ],
)
def test_a_quantized_table_is_looked_up_with_its_own_scales(
    shape, axis, block, stays_compressed, gathered_axis, tmp_path
):
    rng, picks = np.random.default_rng(0), np.array([3, 1, 0, 2, 3])
    sizes = [n // block if index == axis else n for index, n in enumerate(shape)] if block else [shape[axis]]
    integers, zero_points = (rng.integers(0, 7, each).astype(np.int8) for each in (shape, sizes))
    scales = rng.random(sizes, np.float32) + 0.1

    def build(b, indices):
        table = b.emit(ops.Dequantize(axis, block), *map(b.constant, (integers, scales, zero_points)))
        return b.gather(table, indices, gathered_axis)

    model = model_of(build, tensor(5, dtype="int64"))
    path = saved(model, "openvino", tmp_path)
    assert ('destination_type="i32"' not in path.read_text()) is stays_compressed
    assert_same(in_openvino(path, [picks]), run_as(model, "onnx", [picks]), 1e-5)


@pytest.mark.parametrize("kind", [ops.Conv, ops.ConvTranspose])
@pytest.mark.parametrize("shape", [(1, 1, 2, 5), (1, 3, 4, 16)])
def test_a_tensor_that_is_joined_and_transposed_is_not_overwritten(kind, shape):
    def build(b, x):
        y = b.add(x, x)
        layer = kind(Layout.CHANNELS_FIRST, ops.Window.of([1, 1], [1, 2]))
        convolved = b.emit(layer, b.transpose(y, (0, 3, 1, 2)), b.constant(noise(1, shape[-1], 1, 1)))
        return b.maximum(b.concat([y, x], 1), 0.5), convolved

    check(model_of(build, tensor(*shape)), noise(*shape))
