"""Rewrites for speed give the same results, and leave near misses alone."""

import numpy as np
import pytest

from nnferry.ir import DType, Layout, Source, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.litert import assert_runs_alike, operator_names, outside_xnnpack
from tests.helpers.oracles import saved

NHWC = Layout.CHANNELS_LAST
NEAREST = ops.Interpolation.NEAREST


@pytest.fixture
def written(tmp_path):
    def check_and_save(build, *types, inputs=None):
        model = model_of(build, *types)
        assert_runs_alike(model, inputs, sizes=(9, 12), tolerance=1e-3)
        return saved(model, "tflite", tmp_path)

    return check_and_save


def conv(b, x, count, kernel, **window):
    operands = b.constant(noise(count, *kernel, x.shape[3])), b.constant(noise(count))
    return b.emit(ops.Conv(NHWC, ops.Window.of(kernel, **window)), x, *operands)


def doubled(b, x):
    return b.emit(ops.Resize((1, 2), NEAREST, scales=(2.0, 2.0)), x)


@pytest.mark.parametrize("mode", [ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC])
@pytest.mark.parametrize("sizes", [(9, 8), ("h", "w")])
def test_mirror_padding_stays_in_xnnpack(written, mode, sizes):
    path = written(lambda b, x: b.pad(x, [0, 1, 7, 0], [0, 2, 0, 0], mode), tensor(1, *sizes, 3))
    assert outside_xnnpack(path) == []


def test_wide_mirror_padding_reverses_only_its_border(written):
    path = written(lambda b, x: b.pad(x, [0, 10], [0, 9], ops.PadMode.REFLECT), tensor(2, 12))
    assert outside_xnnpack(path) == ["REVERSE_V2"] * 2


@pytest.mark.parametrize(("order", "inside"), [([0, 3, 1, 4, 2, 5], True), ([0, 3, 1, 4, 5, 2], False)])
def test_a_channel_shuffle_stays_in_xnnpack(written, order, inside):
    assert (outside_xnnpack(written(lambda b, x: b.gather(x, order, 2), tensor("n", 2, 6))) == []) is inside


@pytest.mark.parametrize(("sizes", "scales"), [((3, 4), (2.0, 7.0)), ((3, 4), (1.0, 3.0)), (("h", "w"), (3.0, 3.0))])
def test_nearest_resize_stays_in_xnnpack(written, sizes, scales):
    path = written(lambda b, x: b.emit(ops.Resize((1, 2), NEAREST, scales=scales), x), tensor("n", *sizes, 3))
    assert outside_xnnpack(path) == []


def test_an_uneven_nearest_resize_is_left_alone(written):
    op = ops.Resize((1, 2), NEAREST, ops.Coordinates.ASYMMETRIC, ops.NearestRounding.FLOOR, (1.5, 2.0))
    assert operator_names(written(lambda b, x: b.emit(op, x), tensor(1, 4, 4, 3))) == ["RESIZE_NEAREST_NEIGHBOR"]


@pytest.mark.parametrize(
    ("build", "inside"),
    [
        (lambda b, x: b.concat([x, b.mul(x, 2)] * 6, 1), True),
        (lambda b, x: b.gather(x, 2, 1), True),
        (lambda b, x: b.gather(x, [1, 2], 1), True),
        (lambda b, x: b.gather(x, [2, 1], 1), False),
        (lambda b, x: b.expand(x, [2, 3, 5]), True),
        (lambda b, x: b.add(b.expand(x, [2, 3, 5]), b.constant(noise(5))), True),
        (lambda b, x: b.emit(ops.Pow(), x, 3), True),
        (lambda b, x: b.emit(ops.Clip(0, 1), x), True),
    ],
)
def test_small_operators(written, build, inside):
    assert (outside_xnnpack(written(build, tensor(2, 3, 1))) == []) is inside


@pytest.mark.parametrize(
    ("count", "width", "window"),
    [
        (3, 32, {"padding": ops.Padding.SAME_UPPER}),
        (1, 61, {"pads": [(1, 0), (3, 2)]}),
        (2, 77, {"strides": (1, 2)}),
    ],
)
def test_a_narrow_convolution_gives_several_pixels(written, count, width, window):
    path = written(lambda b, x: conv(b, x, count, (5, 9), **window), tensor(1, 32, width, 16))
    assert "RESHAPE" in operator_names(path)


def test_a_convolution_that_fills_the_tile_is_left_alone(written):
    assert operator_names(written(lambda b, x: conv(b, x, 8, (5, 9)), tensor(1, 32, 32, 16))) == ["CONV_2D"]


@pytest.mark.parametrize(
    ("kernel", "stride", "pads"), [(2, 2, (0, 0)), (3, 2, (1, 0)), (4, 2, (1, 1)), (2, 3, (0, -1))]
)
def test_a_transposed_convolution_of_free_size_stays_in_xnnpack(written, kernel, stride, pads):
    op = ops.ConvTranspose(NHWC, ops.Window.of([kernel] * 2, [stride] * 2, pads=[pads] * 2))
    operands = noise(3, kernel, kernel, 2), noise(3)
    path = written(lambda b, x: b.emit(op, x, *map(b.constant, operands)), tensor(1, "h", "w", 2))
    assert outside_xnnpack(path) == []


@pytest.mark.parametrize("seed", range(40))
def test_a_large_transposed_convolution_multiplies_no_zeros_between_pixels(written, seed):
    rng = np.random.default_rng(seed)
    stride, count = int(rng.integers(2, 5)), int(rng.choice([3, 8]))
    strides, kernel = [int(rng.choice([1, stride])), stride], rng.integers(1, 2 * stride + 2, 2).tolist()
    pads = [tuple(rng.integers(0, size, 2).tolist()) for size in kernel]
    op = ops.ConvTranspose(NHWC, ops.Window.of(kernel, strides, pads=pads))
    operands = noise(count, *kernel, 128) / 16, noise(count)
    shape = (2, 20, 20) if seed % 2 else ("n", "h", "w")
    path = written(lambda b, x: b.emit(op, x, *map(b.constant, operands)), tensor(*shape, 128))
    assert "TRANSPOSE_CONV" not in operator_names(path)


def test_subpixels_of_a_3x3_filter_take_no_more_weights(written):
    op, filters = ops.ConvTranspose(NHWC, ops.Window.of([3, 3], [2, 2], pads=[(0, 1)] * 2)), noise(64, 3, 3, 64) / 16
    path = written(lambda b, x: b.emit(op, x, b.constant(filters)), tensor(1, 8, 8, 64))
    assert set(operator_names(path)) <= {"PAD", "CONV_2D", "CONCATENATION", "DEPTH_TO_SPACE"}
    assert path.stat().st_size < 1.05 * filters.nbytes


@pytest.mark.parametrize(
    ("channels", "after", "is_merged"), [(1, [0, 0, 3, 0], True), (3, [1, 2, 1, 0], True), (3, [0, 0, 1, 1], False)]
)
def test_few_channels_are_padded_a_row_at_a_time(written, channels, after, is_merged):
    path = written(lambda b, x: b.pad(x, [0, 1, 2, 0], after, fill=0.5), tensor("n", 96, 100, channels))
    assert ("RESHAPE" in operator_names(path)) is is_merged


@pytest.mark.parametrize(
    ("build", "is_folded"),
    [
        (lambda b, x: conv(b, x, 4, (3, 3), padding=ops.Padding.SAME_UPPER), True),
        (lambda b, x: conv(b, x, 4, (3, 5), pads=[(0, 2), (1, 0)]), True),
        (lambda b, x: conv(b, b.pad(x, [0, 1, 1, 0], [0, 1, 1, 0], ops.PadMode.REFLECT), 4, (3, 3)), True),
        (lambda b, x: conv(b, b.pad(x, [0, 2, 2, 0], [0, 2, 2, 0], ops.PadMode.REFLECT), 4, (3, 3)), False),
        (lambda b, x: conv(b, x, 4, (3, 3), strides=(2, 1)), False),
        (lambda b, x: [conv(b, x, 4, (3, 3)), x], False),
    ],
)
def test_a_convolution_absorbs_a_doubling(written, build, is_folded):
    path = written(lambda b, x: build(b, doubled(b, x)), tensor(1, 4, 5, 3))
    assert ("TRANSPOSE_CONV" in operator_names(path)) is is_folded
    assert outside_xnnpack(path) == []


@pytest.mark.parametrize(("first", "is_lookup"), [(0, True), (1, False)])
def test_a_one_hot_product_is_a_lookup(written, first, is_lookup):
    def build(b, x):
        rows = b.cast(b.emit(ops.Equal(), x, b.constant(np.arange(first, first + 5), DType.INT32)), DType.FLOAT32)
        return b.emit(ops.Linear(), rows, b.constant(noise(3, 5)), b.constant(noise(3)))

    path = written(build, tensor(5, 1, dtype="int32"), inputs=[np.array([[0], [4], [5], [-3], [2**31 - 1]], np.int32)])
    assert ("GATHER" in operator_names(path)) is is_lookup


def test_float16_is_rounded_only_where_the_source_asks(tmp_path):
    def halves(b, x):
        b.sources = (Source("node", "Exp"),)
        return b.emit(ops.Tanh(), b.reshape(b.emit(ops.Exp(), x), [2, 2]))

    def rounded(b, x):
        b.sources = (Source("node", "Cast"),)
        return b.cast(b.cast(x, DType.FLOAT16), DType.FLOAT32)

    assert operator_names(saved(model_of(halves, tensor(4, dtype="float16")), "tflite", tmp_path)).count("CAST") == 2
    assert operator_names(saved(model_of(rounded, tensor(4)), "tflite", tmp_path)) == ["CAST", "CAST"]


def test_a_transposed_convolution_in_three_dimensions_is_left_alone(written):
    op = ops.ConvTranspose(NHWC, ops.Window.of([2, 2, 2], [2, 2, 2]))
    path = written(lambda b, x: b.emit(op, x, b.constant(noise(2, 2, 2, 2, 3))), tensor(1, "d", 3, 3, 3))
    assert "DEPTH_TO_SPACE" not in operator_names(path)


def test_one_filter_in_three_dimensions_gives_several_voxels_at_a_time(written):
    op = ops.Conv(NHWC, ops.Window.of([3, 3, 3]))
    path = written(lambda b, x: b.emit(op, x, b.constant(noise(1, 3, 3, 3, 16) / 16)), tensor(1, 12, 20, 24, 16))
    assert "RESHAPE" in operator_names(path)
