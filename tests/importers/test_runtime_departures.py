"""Where a runtime departs from its specification, or meets an edge, every conversion gives that runtime's result."""

import numpy as np
import pytest

import nnferry
from tests.helpers import onnx_files, openvino_files, tflite_files
from tests.helpers.graphs import noise
from tests.helpers.openvino_files import in_executor, layer
from tests.helpers.oracles import READABLE, run_file, saved
from tests.helpers.tflite_files import T, const, options, variable

f32, i32 = np.float32, np.int32
ROWS, PICTURE = noise(5, 3), noise(1, 2, 5, 6)


def check(path, *runs, note=None):
    """Each run is a list of inputs. `note` is part of the notice that must name the node."""
    model = nnferry.load(path)
    assert [note in notice and '"' in notice for notice in model.notices] == ([True] if note else [])
    (folder := path.parent / path.suffix[1:]).mkdir()
    files = [saved(model, format, folder) for format in READABLE]
    for inputs in runs:
        expected = run_file(path, inputs, plain=True)
        states = [state.initial.array() for state in model.states]
        results = {file.suffix: run_file(file, inputs + states * (file.suffix == ".onnx")) for file in files}
        for name, outputs in {"executor": in_executor(path, inputs), **results}.items():
            for result, wanted in zip(outputs[: len(expected)], expected, strict=True):
                np.testing.assert_allclose(result, wanted, 1e-4, 1e-4, err_msg=name, strict=True)


def check_openvino(folder, build, *runs, free=(), **settings):
    check(openvino_files.written(folder, build, *runs[0], free=free), *runs, **settings)


def check_tflite(folder, operator, *runs, **settings):
    check(tflite_files.write(folder, tflite_files.single(*operator)), *runs, **settings)


def check_onnx(folder, text, *runs, weights=None, opset=20, **settings):
    check(onnx_files.written(folder, text, opset, **weights or {}), *runs, **settings)


@pytest.mark.parametrize("opset", [7, 8])
def test_gather_gives_zeros_outside_its_axis(opset, tmp_path):
    def build(x, picks):
        return layer("Gather", opset, x, picks, 0, batch_dims=0)

    check_openvino(tmp_path, build, [ROWS, i32([-7, -5, -1, 0, 4, 5, 9])], free=(0,))


def test_gather_in_batches_gives_zeros_too(tmp_path):
    def build(x, picks):
        return layer("Gather", 8, x, picks, 2, batch_dims=1)

    check_openvino(tmp_path, build, [noise(2, 3, 4, 2), i32([[-5, 1], [4, -4]])])


def test_gather_7_has_no_negative_constants(tmp_path):
    check_openvino(tmp_path, lambda x: layer("Gather", 7, x, i32([-1, 2, 7]), 0, batch_dims=0), [ROWS], note="zeros")


def test_range_counts_in_floats(tmp_path):
    runs = [list(map(np.array, f32(bounds))) for bounds in ([0, 4.5, 1], [0.7, 5.5, 1.5], [5.5, -1.5, -1.5])]
    check_openvino(tmp_path, lambda *bounds: layer("Range", 4, *bounds, output_type="i32"), *runs, note="in floats")


def test_a_row_that_attention_hides_is_nan(tmp_path):
    def build(x):
        return layer("ScaledDotProductAttention", 13, x, x, x, np.array([[0, 0], [1, 0]], bool), causal=False)

    check_openvino(tmp_path, build, [noise(1, 1, 2, 4)], note="NaN")


def test_lrn_drops_the_fraction_of_its_bias_in_openvino_alone(tmp_path):
    check_openvino(
        tmp_path, lambda x: layer("LRN", 1, x, [1], alpha=1.0, beta=0.75, bias=1.5, size=3), [PICTURE], note="1.5 for 1"
    )
    check_onnx(tmp_path, "g (float[1,2,5,6] x) => (y) { y = LRN<size=3, bias=0.5, alpha=1.0>(x) }", [PICTURE])


@pytest.mark.parametrize(
    ("kind", "padding", "free"),
    [("MaxPool", "same_upper", ()), ("MaxPool", "valid", (2,)), ("AvgPool", "same_lower", ())],
)
def test_ceil_rounding_adds_a_window_with_no_element(kind, padding, free, tmp_path):
    geometry = {"strides": [3], "kernel": [2], "pads_begin": [0], "pads_end": [0], "auto_pad": padding}
    geometry |= {"exclude-pad": True} if kind == "AvgPool" else {}
    runs = [[noise(1, 2, size)] for size in (9, 8, 7)[: 3 if free else 1]]
    check_openvino(
        tmp_path, lambda x: layer(kind, 1, x, rounding_type="ceil", **geometry), *runs, free=free, note="no element"
    )


def test_a_float_outside_uint8_wraps_in_openvino_and_saturates_in_litert(tmp_path):
    x = f32([-100.7, -1.5, 7.9, 300.2, 400])
    check_openvino(tmp_path, lambda x: layer("Convert", 1, x, destination_type="u8"), [x])
    check_tflite(tmp_path, ("CAST", [T((5,))], [T((5,), "uint8")]), [x])


def test_a_reversed_fake_quantize_gives_its_low_output(tmp_path):
    def build(x):
        low, high = f32([[0.6, -0.6], [-0.6, 0.6]]).reshape(2, 1, 2, 1, 1)
        return layer("FakeQuantize", 1, x, low, high, f32(-1), f32(1), levels=256, auto_broadcast="numpy")

    check_openvino(tmp_path, build, [PICTURE], note="input_low is above input_high")


def test_the_integer_mean_of_a_scatter_rounds_towards_zero(tmp_path):
    def build(x, places, updates):
        return layer("ScatterElementsUpdate", 12, x, places, updates, 0, reduction="mean", use_init_val=True)

    check_openvino(tmp_path, build, [i32([-3, 4, 5]), i32([0, 0, 1, 2]), i32([-2, -3, 3, -8])], note="towards zero")


def test_openvino_ignores_lengths_with_a_free_time_axis(tmp_path):
    def build(x):
        operands = noise(2, 1, 2), i32([2, 4]), noise(1, 2, 3), noise(1, 2, 2), noise(1, 2)
        activations = {"activations": ["tanh"], "activations_alpha": [], "activations_beta": [], "clip": 0.0}
        return layer("RNNSequence", 5, x, *operands, hidden_size=2, direction="forward", **activations)

    check_openvino(tmp_path, build, [noise(2, 4, 3)], free=(1,), note="ignores the sequence lengths")


@pytest.mark.parametrize("free", [(), (2, 3)])
def test_interpolate_copies_each_axis_that_keeps_its_size(free, tmp_path):
    def build(x):
        modes = {"mode": "linear_onnx", "shape_calculation_mode": "scales", "nearest_mode": "floor"}
        rest = {"antialias": False, "pads_begin": [0] * 4, "pads_end": [0] * 4, "cube_coeff": -0.75}
        return layer(
            "Interpolate", 11, x, f32([1.1, 1.25]), [2, 3], coordinate_transformation_mode="half_pixel", **modes, **rest
        )

    runs = [[noise(1, 2, *sizes)] for sizes in [(5, 6), (5, 3), (12, 3), (12, 9)][: 4 if free else 1]]
    check_openvino(tmp_path, build, *runs, free=free, note="copies the input")


@pytest.mark.parametrize("sizes", ["5,6", "H,W"])
def test_onnx_runtime_copies_only_if_every_axis_keeps_its_size(sizes, tmp_path):
    text = f'g (float[1,2,{sizes}] x) => (y) {{ y = Resize<mode="linear">(x, "", s) }}'
    runs = [[PICTURE], [noise(1, 2, 5, 12)]][: 2 if "H" in sizes else 1]
    check_onnx(tmp_path, text, *runs, weights={"s": f32([1, 1, 1.1, 1.125])}, note="copies the input")


@pytest.mark.parametrize("coordinates", ["pytorch_half_pixel", "asymmetric"])
@pytest.mark.parametrize("by_sizes", [False, True])
def test_nearest_resize_on_ties(coordinates, by_sizes, tmp_path):
    node = f'y = Resize<nearest_mode="floor", coordinate_transformation_mode="{coordinates}">'
    text = f"""g (float[1,1,H,W] x) => (y) {{ {node}(x, "", {'"", s' if by_sizes else "s"}) }}"""
    weights = {"s": np.int64([1, 1, 22, 46]) if by_sizes else f32([1, 1, 0.6, 0.6])}
    check_onnx(tmp_path, text, *([noise(1, 1, *sizes)] for sizes in ((5, 7), (24, 18), (26, 14))), weights=weights)


@pytest.mark.parametrize("mode", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_litert_nearest_resize_on_ties(mode, tmp_path):
    operands, settings = [T((1, -1, -1, 1)), const([22, 46])], options("ResizeNearestNeighbor", **mode)
    runs = [[noise(1, *sizes, 1)] for sizes in ((26, 14), (2, 4), (44, 2), (8, 16))]
    check_tflite(tmp_path, ("RESIZE_NEAREST_NEIGHBOR", operands, [T((1, 22, 46, 1))], settings), *runs)


@pytest.mark.parametrize(
    "op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, pads=[0,0,0,1], ", "LpPool<"]
)
def test_a_ceil_pool_on_a_side_below_its_kernel(op, tmp_path):
    text = f"g (float[1,2,H,W] x) => (y) {{ y = {op}kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x) }}"
    check_onnx(tmp_path, text, [noise(1, 2, 2, 7)], [noise(1, 2, 8, 2)], opset=22)


@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, pads=[1,1,0,0], "])
def test_onnx_runtime_finds_a_window_in_a_fixed_side_below_the_kernel(op, tmp_path):
    text = f"g (float[1,2,2,7] x) => (y) {{ y = {op}kernel_shape=[4,3], strides=[3,2]>(x) }}"
    check_onnx(tmp_path, text, [noise(1, 2, 2, 7)], note="larger than the input")


def test_lstm_lengths_with_a_free_time_axis(tmp_path):
    text = (
        'g (float[T,2,3] x, int32[2] n) => (y, h) { y, h = LSTM<hidden_size=2, direction="reverse">(x, w, r, "", n) }'
    )
    runs = [noise(4, 2, 3), i32([2, 4])], [noise(9, 2, 3), i32([0, 5])]
    check_onnx(tmp_path, text, *runs, weights={"w": noise(1, 8, 3), "r": noise(1, 8, 2)})


def test_squeeze_keeps_a_size_that_depends_on_the_data(tmp_path):
    text = "g (float[N] x) => (y) { m = Greater(x, zero)  n = NonZero(m)  i = Squeeze(n)  y = Gather(x, i) }"
    check_onnx(tmp_path, text, [noise(32)], weights={"zero": f32(0)}, note="depends on the data")


def test_squeeze_of_a_size_that_an_option_can_fix_is_refused(tmp_path):
    model = nnferry.load(onnx_files.written(tmp_path, "g (float[N,3,1] x) => (y) { y = Squeeze(x) }"))
    with pytest.raises(nnferry.Error, match="--dim"):
        saved(model, "tflite", tmp_path)


def test_non_zero_of_a_scalar(tmp_path):
    check_onnx(tmp_path, "g (float x) => (y) { y = NonZero(x) }", [np.array(f32(2))], note="a vector of one element")


def test_a_missing_bound_clips_infinity(tmp_path):
    text = 'g (float[3] x) => (y, z) { y = Clip(x, k)  z = Clip(x, "", k) }'
    check_onnx(tmp_path, text, [f32([np.inf, -np.inf, 1])], weights={"k": f32(0.5)})


@pytest.mark.parametrize(
    ("begin", "end", "strides", "masks"),
    [
        ([2, 1], [3, 4], [1, 1], {"beginMask": 1}),
        ([-3, -2], [3, 2], [2, 1], {}),
        ([1, 5], [-3, -4], [-1, -2], {"beginMask": 1}),
        ([4, -1], [1, -3], [1, -1], {"shrinkAxisMask": 1}),
    ],
)
def test_an_offset_counts_from_where_the_slice_starts(begin, end, strides, masks, tmp_path):
    operands = [T((6, -1)), *map(const, (begin, end, strides))]
    settings = options("StridedSlice", offset=True, **masks)
    check_tflite(tmp_path, ("STRIDED_SLICE", operands, [T((1, 1))], settings), [noise(6, 8)])


@pytest.mark.parametrize("kind", ["NEG", "FLOOR_DIV"])
def test_some_kernels_ignore_their_scales(kind, tmp_path):
    operands = [T((4,), "int8", (0.05, 20)), const([2, 3, -4, 5], "int8", (0.1, 3))][: 1 if kind == "NEG" else 2]
    operator = kind, operands, [T((4,), "int8", (0.03, -7))]
    check_tflite(tmp_path, operator, [np.int8([-128, -3, 20, 127])], note="stored integers")


def test_an_lstm_without_activation(tmp_path):
    weights = [const(noise(4, width, seed=gate) / 2) for width in (3, 4) for gate in range(4)]
    biases, states = [const(noise(4, seed=gate)) for gate in range(4)], [variable((1, 4)), variable((1, 4))]
    operands = [T((1, 5, 3)), *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    operator = "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [T((1, 5, 4))], options("UnidirectionalSequenceLSTM")
    check_tflite(tmp_path, operator, [noise(1, 5, 3)], note="no activation")


def test_odd_rows_of_4_bits_start_at_their_byte(tmp_path):
    table = T((6, 5), "int4", (0.1, 0), np.random.default_rng(0).integers(0, 256, 15).astype(np.uint8))
    operator = "EMBEDDING_LOOKUP", [T((6,), "int32"), table], [T((6, 5))]
    check_tflite(tmp_path, operator, [i32([0, 1, 2, 3, 5, 4])], note="start of its byte")
