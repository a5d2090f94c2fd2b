"""With no options, a model of each convention gives the picture that it gives with the right ones."""

import functools
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

import nnferry
from nnferry.images.detection import find_preprocessing
from nnferry.images.preprocessing import PRESETS, PictureOptions, Preprocessing
from nnferry.ir import Layout, ops
from nnferry.ir.copying import inline
from tests.helpers.denoisers import denoiser
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.pictures import MODELS, passed_on, scaling_model

FIRST = Layout.CHANNELS_FIRST
PHOTO = Image.open(MODELS / "photo.jpg").resize((64, 48))
CONVENTIONS = {
    "0..1": Preprocessing(),
    "0..255": Preprocessing((0, 255)),
    "-1..1": Preprocessing((-1, 1)),
    "imagenet": PRESETS["imagenet"],
    "caffe": PRESETS["caffe"],
}


def conv(b, x, filters, bias=None, pad=0):
    window = ops.Window.of(filters.shape[2:], pads=[(pad, pad)] * 2)
    weights = [b.constant(np.asarray(each, np.float32)) for each in (filters, bias) if each is not None]
    return b.emit(ops.Conv(FIRST, window), x, *weights)


def in_convention(core, given, result=None, channels=3):
    """`core` is for RGB in 0..1. The scaling is inside convolutions, as after training, so that no step shows it."""

    def scaling(convention):
        (low, high), mean, std = convention.value_range, np.array(convention.mean), np.array(convention.std)
        gain, offset = (np.broadcast_to(each, channels) for each in ((high - low) / std, (low - mean) / std))
        return (np.eye(channels)[::-1] if convention.bgr else np.eye(channels)) * gain[:, None], offset

    def build(b, x):
        matrix, offset = scaling(given)
        inverse = np.linalg.inv(matrix)
        y = core(b, conv(b, x, inverse[..., None, None], -inverse @ offset))
        matrix, offset = scaling(result or given)
        return conv(b, y, matrix[..., None, None], offset)

    return model_of(build, tensor(1, channels, 32, 32))


@functools.cache
def trained(name):
    return nnferry.load(MODELS / f"{name}.onnx", shapes={"image": [1, 3, "h", "w"]}).graph


def enlarger(b, x):
    return inline(trained("super_resolution_x2"), b, [x])[0]


def stylizer(b, x):
    return passed_on(b, b.mul(inline(trained("stained_glass"), b, [b.mul(x, 255)])[0], 1 / 255))


def assert_is_found(model, convention, output_range=None):
    options = asdict(convention.as_options("unit")) | {"preset": None}
    options["output_range"] = output_range or options["output_range"]
    expected, found = (nnferry.run_picture(model, PHOTO, **each) for each in (options, {}))
    difference = np.abs(np.asarray(found.image, int) - expected.image).max()
    assert difference <= 1, found.notices


@pytest.mark.parametrize("name", CONVENTIONS)
@pytest.mark.parametrize("core", [enlarger, stylizer, denoiser])
def test_each_convention(core, name):
    assert_is_found(in_convention(core, CONVENTIONS[name]), CONVENTIONS[name])


@pytest.mark.parametrize("name", ["0..1", "0..255", "-1..1"])
def test_each_range_of_luma(name):
    def core(b, x):
        return conv(b, enlarger(b, conv(b, x, np.ones((3, 1, 1, 1)))), np.full((1, 3, 1, 1), 1 / 3))

    model = in_convention(core, CONVENTIONS[name], channels=1)
    assert_is_found(model, CONVENTIONS[name])
    assert nnferry.run_picture(model, PHOTO).image.mode == "RGB"


@pytest.mark.parametrize(
    ("given", "result"), [("0..255", "0..1"), ("0..1", "0..255"), ("imagenet", "0..1"), ("-1..1", "0..255")]
)
@pytest.mark.parametrize("core", [enlarger, denoiser])
def test_an_output_in_another_range(core, given, result):
    model = in_convention(core, CONVENTIONS[given], CONVENTIONS[result])
    assert_is_found(model, CONVENTIONS[given], CONVENTIONS[result].value_range)


def test_a_denoiser_that_works_keeps_its_range_though_a_wider_one_measures_a_little_better():
    found = find_preprocessing(in_convention(denoiser, CONVENTIONS["0..1"], channels=1))
    assert found.preprocessing.value_range == (0, 1)
    assert "may be meant instead" in found.warnings[0]


def swapped(b, x):
    return b.gather(x, [2, 1, 0], 1)


def centred(mean):
    def build(b, x):
        constant = b.constant(np.reshape(mean, (3, 1, 1)).astype(np.float32))
        return b.add(passed_on(b, b.sub(x, constant)), constant)

    return build


@pytest.mark.parametrize(
    ("build", "flags"),
    [
        (lambda b, x: swapped(b, stylizer(b, swapped(b, x))), "--preset unit --bgr"),
        (centred([104, 117, 124]), "--preset fast-style --bgr"),
        (centred([0.45, 0.44, 0.40]), "--preset unit"),
        (lambda b, x: b.emit(ops.Sigmoid(), passed_on(b, b.sub(b.div(x, 127.5), 1))), "--preset intel-sr --rgb"),
    ],
)
def test_the_first_and_last_layers_tell(build, flags):
    (notice,) = find_preprocessing(model_of(build, tensor(1, 3, 32, 32))).notices
    assert notice.endswith(f"chose {flags}")


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.mul(passed_on(b, x), 0.5),
        lambda b, x: b.mul(passed_on(b, x), 0.9),
        lambda b, x: b.mul(passed_on(b, x), 2),
        lambda b, x: b.sub(1, passed_on(b, x)),
        lambda b, x: b.emit(ops.Sqrt(), passed_on(b, x)),
        lambda b, x: b.add(x, b.mul(b.emit(ops.Tanh(), passed_on(b, x)), 0.4)),
        lambda b, x: conv(b, x, np.eye(3)[..., None, None] * np.full((5, 5), 1 / 25), pad=2),
        lambda b, x: conv(b, x, np.eye(3)[..., None, None] * [[0, -1, 0], [-1, 5, -1], [0, -1, 0]], pad=1),
        lambda b, x: conv(
            b, x, np.array([[0.39, 0.77, 0.19], [0.35, 0.69, 0.17], [0.27, 0.53, 0.13]])[..., None, None]
        ),
        lambda b, x: conv(b, x, np.array([[0.3, 0.6, 0.1]])[..., None, None]),
    ],
)
def test_a_filter_for_0_to_1_keeps_that_range(build):
    assert_is_found(model_of(build, tensor(1, 3, 32, 32)), Preprocessing())


def test_an_order_that_nothing_shows_is_told():
    notices = find_preprocessing(nnferry.load(MODELS / "stained_glass.onnx")).notices
    assert notices == [
        "a trial on a small photograph chose --preset fast-style",
        "nothing shows the channel order, and --preset fast-style --bgr would give another result",
    ]


def test_given_options_win_and_the_rest_is_found():
    model = scaling_model(1 / 255)
    assert find_preprocessing(model, PictureOptions("unit")).preprocessing == PRESETS["unit"]
    found = find_preprocessing(model, PictureOptions(value_range=(0, 250), bgr=True)).preprocessing
    assert found == Preprocessing((0, 250), bgr=True, output_range=(0, 1))


def network(convention, head):
    """Its first layer is as batch normalization leaves it."""
    low, high = convention.extremes
    pixels = np.asarray(PHOTO, np.float32).transpose(2, 0, 1) / 255 * (high - low) + low
    filters = noise(32, 3, 1, 1)
    values = np.einsum("oc,chw->ohw", filters[..., 0, 0], pixels)
    mean, std = values.mean((1, 2)), values.std((1, 2)) * 2
    first = filters / std[:, None, None, None], noise(32, seed=1) - mean / std
    return model_of(lambda b, x: head(b, b.emit(ops.Relu(), conv(b, x, *first))), tensor(1, 3, 16, 16))


@pytest.mark.parametrize("name", ["0..1", "0..255", "-1..1"])
def test_the_first_layer_tells_the_range_for_a_mask(name):
    model = network(CONVENTIONS[name], lambda b, x: conv(b, x, noise(5, 32, 1, 1)))
    assert find_preprocessing(model).preprocessing.extremes == CONVENTIONS[name].extremes


def test_a_classifier_leaves_0_to_1_only_for_another_order_of_size():
    def head(b, x):
        return b.reduce(ops.Reduction.MEAN, x, [2, 3], keep=False)

    assert find_preprocessing(network(CONVENTIONS["0..255"], head)).preprocessing.value_range == (0, 255)
    found = find_preprocessing(network(CONVENTIONS["-1..1"], head))
    assert found.preprocessing.value_range == (0, 1)
    assert found.warnings[0].startswith("--range -1,1 --rgb may be meant instead")
