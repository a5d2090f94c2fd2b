"""A picture of any size gives what the model would give if it had been exported at that size."""

import numpy as np
import pytest
from PIL import Image

import nnferry
from nnferry.images import bands, rendering
from nnferry.ir import Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import run_as
from tests.helpers.pictures import as_pixels, as_tensor, photo

FIRST = Layout.CHANNELS_FIRST


def conv(b, x, outputs=3, kernel=3, stride=1, pad=None, dilation=1, kind=ops.Conv):
    """Its filters are positive and sum to 1, so results stay in range and every tap shows in them."""
    pad = (kernel - 1) * dilation // 2 if pad is None else pad
    filters = noise(outputs, x.shape[1], kernel, kernel) ** 4
    filters /= filters.sum((1, 2, 3), keepdims=True) / (stride**2 if kind is ops.ConvTranspose else 1)
    window = ops.Window.of([kernel] * 2, [stride] * 2, [dilation] * 2, [(pad, pad)] * 2)
    return b.emit(kind(FIRST, window), x, b.constant(filters))


def resized(b, x, factor, interpolation=ops.Interpolation.LINEAR):
    return b.emit(ops.Resize((2, 3), interpolation), x, b.vector([int(size * factor) for size in x.shape[2:]]))


def pixel_shuffle(b, x):
    _, _, h, w = x.shape
    blocks = b.reshape(conv(b, conv(b, x, dilation=2), 12), [1, 3, 2, 2, h, w])
    return b.reshape(b.transpose(blocks, (0, 1, 4, 2, 5, 3)), [1, 3, 2 * h, 2 * w])


def hourglass(b, x):
    low = conv(b, conv(b, conv(b, x, stride=2), stride=2))
    up = conv(b, resized(b, low, 2, ops.Interpolation.NEAREST), kernel=4, stride=2, pad=1, kind=ops.ConvTranspose)
    return b.mul(b.add(up, x), 0.5)


def padded_and_cropped(b, x):
    y = conv(b, b.pad(x, [0, 0, 3, 3], [0, 0, 3, 3], ops.PadMode.REFLECT), pad=0)
    return b.slice(y, [2, 3], [2, 2], [size - 2 for size in y.shape[2:]])


def channel_shuffle(b, x):
    _, _, h, w = x.shape
    groups = b.transpose(b.reshape(conv(b, x, 6), [1, 2, 3, h, w]), (0, 2, 1, 3, 4))
    return conv(b, b.reshape(groups, [1, 6, h, w]))


def squeeze_and_excite(b, x):
    y = conv(b, x)
    return b.mul(y, b.emit(ops.AveragePool(FIRST, ops.Window.of(y.shape[2:])), y))


def group_norm(b, x):
    flat = b.reshape(conv(b, x, 6), [1, 2, 3 * x.shape[2] * x.shape[3]])
    centred = b.sub(flat, b.reduce(ops.Reduction.MEAN, flat, [2]))
    return b.add(conv(b, b.reshape(centred, [1, 6, *x.shape[2:]])), 0.5)


LOCAL = {
    "pixel shuffle": (pixel_shuffle, 2),
    "hourglass": (hourglass, 1),
    "padded and cropped": (padded_and_cropped, 1),
    "channel shuffle": (channel_shuffle, 1),
    "cubic by 3/2": (lambda b, x: conv(b, resized(b, conv(b, x), 1.5, ops.Interpolation.CUBIC)), 1.5),
    "halving": (lambda b, x: conv(b, conv(b, x), stride=2), 0.5),
}
GLOBAL = {"squeeze and excite": (squeeze_and_excite, 1), "group norm": (group_norm, 1)}


def pixels(model, picture, **options):
    result = nnferry.run_picture(model, picture, preset="unit", **options)
    return np.asarray(result.image).astype(int), result


@pytest.mark.parametrize("name", [*LOCAL, *GLOBAL])
def test_runs_at_the_pictures_size(name):
    build, picture = (LOCAL | GLOBAL)[name][0], photo(44, 28)
    (expected,) = run_as(model_of(build, tensor(1, 3, 28, 44)), "onnx", [as_tensor(picture)])
    got, result = pixels(model_of(build, tensor(1, 3, 24, 24)), picture)
    assert result.tiles == 1
    assert np.abs(got - as_pixels(expected)).max() <= 1


@pytest.mark.parametrize("name", LOCAL)
@pytest.mark.parametrize(("width", "height", "tile"), [(61, 47, 16), (1, 1, 4), (3, 50, 9)])
def test_tiles_give_the_whole_result(name, width, height, tile):
    build, scale = LOCAL[name]
    model, picture = model_of(build, tensor(1, 3, 24, 24)), photo(width, height)
    whole, _ = pixels(model, picture, tile=0)
    tiled, result = pixels(model, picture, tile=tile)
    assert whole.shape == (max(round(height * scale), 1), max(round(width * scale), 1), 3)
    assert np.abs(tiled - whole).max() <= 1
    assert (result.tiles > 1) == (height > 1)
    assert not result.warnings


def test_statistics_that_cannot_be_gathered_warn_of_seams():
    _, result = pixels(model_of(group_norm, tensor(1, 3, 24, 24)), photo(150, 20), tile=16)
    assert "seams" in result.warnings[0]


def normalized(b, x):
    scale, bias = (b.constant(np.linspace(*ends, x.shape[1], dtype=np.float32)) for ends in ((0.1, 0.2), (0.4, 0.6)))
    return b.emit(ops.InstanceNorm(FIRST, 1e-5), x, scale, bias)


def style_network(b, x):
    first = normalized(b, conv(b, b.pad(x, [0, 0, 2, 2], [0, 0, 2, 2], ops.PadMode.REFLECT), 4, kernel=5, pad=0))
    low = normalized(b, conv(b, b.emit(ops.Relu(), first), 4, stride=2))
    low = b.add(low, normalized(b, conv(b, low, 4, dilation=2)))
    up = conv(b, low, 4, kernel=4, stride=2, pad=1, kind=ops.ConvTranspose)
    return normalized(b, conv(b, b.add(up, first)))


def exported_group_norm(b, x):
    y = conv(b, x, 6)
    return conv(b, b.reshape(normalized(b, b.reshape(y, [1, 2, 3 * x.shape[2] * x.shape[3]])), y.shape))


def by_the_brightest(b, x):
    y = conv(b, x, pad=0)
    return b.mul(resized(b, conv(b, b.div(y, b.reduce(ops.Reduction.MAX, y, [1, 2, 3]))), 2), 0.9)


@pytest.mark.parametrize("build", [style_network, squeeze_and_excite, exported_group_norm, by_the_brightest])
@pytest.mark.parametrize(("width", "height", "tile"), [(44, 72, 16), (7, 101, 9)])
def test_statistics_are_those_of_the_whole_picture(build, width, height, tile):
    """The picture darkens from top to bottom, so each band's own statistics would show."""
    picture = Image.fromarray((photo(width, height) * np.linspace(1, 0.2, height)[:, None, None]).astype(np.uint8))
    model = model_of(build, tensor(1, 3, 24, 24))
    tiled, result = pixels(model, picture, tile=tile)
    assert result.tiles > 2
    assert not result.warnings
    assert np.abs(tiled - pixels(model, picture, tile=0)[0]).max() <= 1


@pytest.mark.parametrize(("suffix", "engine"), [(".onnx", "openvino"), (".tflite", "onnxruntime"), (".xml", "litert")])
def test_a_large_picture_runs_in_stages_unasked(suffix, engine, tmp_path, monkeypatch):
    nnferry.save(model_of(style_network, tensor(1, 3, 24, 24)), tmp_path / f"m{suffix}")
    picture = photo(40, 96)
    (expected,) = run_as(model_of(style_network, tensor(1, 3, 96, 40)), "onnx", [as_tensor(picture)])
    for module, name in ((rendering, "_WHOLE_MEMORY"), (rendering, "_BAND_MEMORY"), (bands, "_IN_MEMORY")):
        monkeypatch.setattr(module, name, 5_000)
    got, result = pixels(nnferry.load(tmp_path / f"m{suffix}"), picture, engine=engine)
    assert "ran in 5 stages" in result.notices[-1]
    assert np.abs(got - as_pixels(expected)).max() <= 1


@pytest.mark.parametrize("tile", [0, 8])
def test_a_model_that_trims_its_borders_stays_aligned(tile):
    def trims(b, x):
        centre = np.pad(np.eye(3, dtype=np.float32)[..., None, None], ((0, 0), (0, 0), (2, 2), (2, 2)))
        y = b.emit(ops.Conv(FIRST, ops.Window.of([5, 5])), x, b.constant(centre))
        return resized(b, y, 2, ops.Interpolation.NEAREST)

    picture = photo(31, 22)
    got, _ = pixels(model_of(trims, tensor(1, 3, 16, 16)), picture, tile=tile)
    np.testing.assert_array_equal(got, np.asarray(picture).repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("tile", [0, 20])
@pytest.mark.parametrize(("own_width", "pad"), [(67, 2), (100, 2), (103, 0)])
def test_a_crop_at_the_far_edge_does_not_shift_the_picture(own_width, pad, tile, tmp_path):
    """In TFLite the last layer gives eight pixels at a time, and a crop drops those beyond the width."""
    model = model_of(lambda b, x: conv(b, conv(b, x, 16), 1, kernel=5, pad=pad), tensor(1, 1, 128, own_width))
    nnferry.save(model, tmp_path / "m.tflite")
    converted, picture = nnferry.load(tmp_path / "m.tflite"), photo(90, 60)
    assert any(isinstance(node.op, ops.Slice) for node in converted.graph.nodes())
    assert np.abs(pixels(converted, picture, tile=tile)[0] - pixels(model, picture)[0])[4:-4, 4:-4].max() <= 1


@pytest.mark.parametrize("mode", [ops.PadMode.REFLECT, ops.PadMode.SYMMETRIC])
@pytest.mark.parametrize("pad", [1, 3, 9])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_mirror_padding_that_tflite_has_as_slices_takes_any_size(mode, pad, is_quantized, tmp_path):
    def rounded(b, x):
        steps = b.constant(np.float32(1 / 255)), b.constant(np.int8(-128))
        return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), x, *steps), *steps) if is_quantized else x

    def build(b, x):
        padded = b.pad(rounded(b, x), [0, 0, pad, pad], [0, 0, pad, pad], mode)
        return conv(b, rounded(b, padded), dilation=pad, pad=0)

    nnferry.save(model_of(build, tensor(1, 3, 24, 24)), tmp_path / "m.tflite")
    converted, picture = nnferry.load(tmp_path / "m.tflite"), photo(44, 28)
    assert any(isinstance(node.op, ops.Concat) for node in converted.graph.nodes())
    (expected,) = run_as(model_of(build, tensor(1, 3, 28, 44)), "onnx", [as_tensor(picture)])
    got, result = pixels(converted, picture)
    assert (result.tiles, result.warnings) == (1, [])
    assert np.abs(got - as_pixels(expected)).max() <= 1


def test_a_border_of_other_rows_is_not_taken_for_a_mirror():
    def build(b, x):
        rows = b.concat([b.slice(x, [2], [5], [6]), x, b.slice(x, [2], [22], [23])], 2)
        return conv(b, b.pad(rows, [0, 0, 0, 1], [0, 0, 0, 1]), pad=0)

    picture = photo(44, 24)
    (expected,) = run_as(model_of(build, tensor(1, 3, 24, 44)), "onnx", [as_tensor(picture)])
    assert np.abs(pixels(model_of(build, tensor(1, 3, 24, 24)), picture)[0] - as_pixels(expected)).max() <= 1


@pytest.mark.parametrize(("width", "height"), [(70, 53), (9, 5)])
def test_a_graph_that_takes_one_size_only_is_tiled(width, height):
    def fixed(b, x):
        return b.mul(hourglass(b, x), b.constant(np.full((1, 1, 48, 48), 0.9, np.float32) + noise(48, 48) * 1e-5))

    picture = photo(width, height)
    got, result = pixels(model_of(fixed, tensor(1, 3, 48, 48)), picture)
    expected, _ = pixels(model_of(lambda b, x: b.mul(hourglass(b, x), 0.9), tensor(1, 3, 48, 48)), picture)
    assert "no other size than 48x48" in result.notices[-1]
    assert got.shape == expected.shape
    # Further out, the two see other padding.
    assert np.abs(got - expected)[:-12, :-12].max(initial=0) <= 1


def test_a_graph_that_returns_its_old_size_is_not_believed():
    def picks(b, x):
        return b.gather(conv(b, x), np.arange(24) // 2 * 2, 3)

    got, result = pixels(model_of(picks, tensor(1, 3, 24, 24)), photo(60, 30))
    assert got.shape == (30, 60, 3)
    assert result.tiles > 1


def test_a_resize_back_to_an_odd_input_size_is_scale_one():
    def build(b, x):
        low = conv(b, conv(b, x, stride=2), stride=2)
        op = ops.Resize((2, 3), ops.Interpolation.LINEAR, ops.Coordinates.ALIGN_CORNERS)
        return b.emit(op, low, b.vector(x.shape[2:]))

    picture = photo(44, 28)
    (expected,) = run_as(model_of(build, tensor(1, 3, 28, 44)), "onnx", [as_tensor(picture)])
    assert np.abs(pixels(model_of(build, tensor(1, 3, 25, 25)), picture)[0] - as_pixels(expected)).max() <= 1


def test_free_sizes():
    picture = photo(21, 14)

    def build(b, x):
        return conv(b, b.emit(ops.Resize((2, 3), ops.Interpolation.NEAREST, scales=(3, 3)), x))

    model = model_of(build, tensor("n", 3, "h", "w"))
    (expected,) = run_as(model, "onnx", [as_tensor(picture)])
    assert np.abs(pixels(model, picture)[0] - as_pixels(expected)).max() <= 1


def test_a_large_picture_is_tiled_unasked(monkeypatch):
    model, picture = model_of(pixel_shuffle, tensor(1, 3, 24, 24)), photo(90, 70)
    whole, _ = pixels(model, picture)
    monkeypatch.setattr(rendering, "_WHOLE_MEMORY", 200_000)
    monkeypatch.setattr(rendering, "_TILE_MEMORY", 100_000)
    tiled, result = pixels(model, picture)
    assert result.tiles > 1
    assert np.abs(tiled - whole).max() <= 1


@pytest.mark.parametrize("large_first", [False, True])
@pytest.mark.parametrize("sizes", [((8, 8), (24, 24)), (("h", "w"), ("H", "W"))])
def test_a_second_larger_input_gets_the_bicubic_enlargement(large_first, sizes):
    def build(b, *inputs):
        small, large = inputs[::-1] if large_first else inputs
        detail = b.emit(ops.DepthToSpace(FIRST, 3, ops.BlockOrder.DCR), conv(b, small, 27))
        return b.add(b.mul(detail, 1e-4), b.mul(conv(b, large, kernel=1), 1e-4)), large

    types = [tensor(1, 3, *size) for size in (sizes[::-1] if large_first else sizes)]
    model, picture = model_of(lambda b, *x: b.add(*build(b, *x)), *types), photo(25, 19)
    expected = np.asarray(picture.resize((75, 57), Image.Resampling.BICUBIC))
    whole, tiled = (pixels(model, picture, tile=tile)[0] for tile in (0, 8))
    assert np.abs(whole - expected).mean() < 0.5
    assert np.abs(tiled - whole).max() <= 1


def test_the_channel_axis_comes_from_the_graph():
    """With every size 3, nothing else tells."""
    swap = np.eye(3, dtype=np.float32)[::-1].reshape(3, 1, 1, 3)

    def build(b, x):
        return b.emit(ops.Conv(Layout.CHANNELS_LAST, ops.Window.of([1, 1])), x, b.constant(swap))

    picture = photo(7, 5)
    got, _ = pixels(model_of(build, tensor(1, 3, 3, 3)), picture)
    np.testing.assert_array_equal(got, np.asarray(picture)[..., ::-1])


def random_network(b, x, rng):
    def pool(x):
        return b.emit(ops.MaxPool(FIRST, ops.Window.of([3, 3], [2, 2], padding=ops.Padding.SAME_UPPER)), x)

    steps = [
        lambda x: conv(b, x, kernel=int(rng.choice([3, 5])), dilation=int(rng.integers(1, 3))),
        lambda x: conv(b, x, pad=0),
        lambda x: conv(b, x, stride=2),
        lambda x: conv(b, x, kernel=4, stride=2, pad=int(rng.integers(2)), kind=ops.ConvTranspose),
        lambda x: b.emit(ops.DepthToSpace(FIRST, 2, ops.BlockOrder.DCR), conv(b, x, 12)),
        lambda x: conv(b, b.emit(ops.SpaceToDepth(FIRST, 2, ops.BlockOrder.DCR), resized(b, x, 2))),
        lambda x: b.pad(x, [0, 0, 2, 2], [0, 0, 2, 2], ops.PadMode.REFLECT),
        lambda x: resized(b, x, 2, rng.choice(list(ops.Interpolation))),
        pool,
    ]
    x = conv(b, x)
    for index in rng.integers(len(steps), size=3):
        x = steps[index](x)
    return x


@pytest.mark.parametrize("seed", range(15))
def test_random_networks_tile_exactly(seed):
    rng = np.random.default_rng(seed)
    model = model_of(lambda b, x: random_network(b, x, rng), tensor(1, 3, 32, 32))
    picture = photo(*rng.integers(40, 70, 2).tolist())
    whole, result = pixels(model, picture, tile=0)
    assert result.tiles == 1
    assert np.abs(pixels(model, picture, tile=int(rng.integers(10, 25)))[0] - whole).max() <= 1
