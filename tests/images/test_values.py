"""Ranges, channel order, quantization and the measures of quality."""

import math

import numpy as np
import pytest
from PIL import Image

import nnferry
from nnferry.engines.registry import RUN_ENGINES
from nnferry.images.preprocessing import PictureOptions
from nnferry.images.quality import quality
from nnferry.images.whole import picture_tensors
from nnferry.ir import DType, ops
from tests.helpers.graphs import model_of, tensor
from tests.helpers.pictures import MODELS, passed_on, photo, scaling_model

ORANGE = Image.new("RGB", (8, 8), (255, 102, 0))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 0.4, 0]),
        ({"preset": "fast-style"}, [255, 102, 0]),
        ({"preset": "intel-sr"}, [0, 102, 255]),
        ({"preset": "intel-sr", "bgr": False}, [255, 102, 0]),
        ({"value_range": (-1, 1)}, [1, -0.2, -1]),
        ({"value_range": (0, 255), "bgr": True, "mean": (10, 2, 55), "std": (2,)}, [-5, 50, 100]),
    ],
)
def test_what_the_model_is_given(options, expected):
    tensors, _ = picture_tensors(scaling_model(), [ORANGE], {}, {}, PictureOptions(**options))
    np.testing.assert_allclose(tensors["x0"][0, :, 0, 0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("gain", "options"),
    [
        (1, {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.1), "bgr": True}),
        (1 / 255, {"preset": "intel-sr"}),
        (100, {"output_range": (0, 100)}),
    ],
)
def test_the_output_is_scaled_back(gain, options):
    picture = photo(11, 7)
    np.testing.assert_array_equal(nnferry.run_picture(scaling_model(gain), picture, **options).image, picture)


def test_luma_keeps_the_colours_and_intel_sr_gives_grey():
    picture, model = photo(11, 7), scaling_model(0.9, channels=1)
    before = np.asarray(picture.convert("YCbCr"), int)
    after = np.asarray(nnferry.run_picture(model, picture, preset="luma").image.convert("YCbCr"), int)
    assert np.abs(after - before * [0.9, 1, 1]).max() < 2.5
    grey = nnferry.run_picture(scaling_model(1 / 255, channels=1), picture, preset="intel-sr").image
    assert np.abs(np.asarray(grey, int) - picture.convert("L")).max() <= 1


@pytest.mark.parametrize(("dtype", "scale", "zero_point"), [("int8", 1 / 255, -128), ("uint8", 1 / 128, 128)])
def test_quantized_ports_follow_their_parameters(dtype, scale, zero_point):
    def build(b, x):
        def parameters(scale, zero_point):
            return b.constant(scale, DType.FLOAT32), b.constant(zero_point, DType(dtype))

        y = passed_on(b, b.emit(ops.Dequantize(), x, *parameters(scale, zero_point)))
        return b.emit(ops.Quantize(), y, *parameters(scale * 1.1, zero_point + 3))

    picture = photo(11, 7)
    result = nnferry.run_picture(model_of(build, tensor(1, 3, 8, 8, dtype=dtype)), picture)
    assert np.abs(np.asarray(result.image, int) - picture).max() <= 1
    assert ("in 0..1" if dtype == "int8" else "in -1..1") in result.notices[0]


def test_a_mistaken_range_names_the_likely_preset():
    picture = Image.open(MODELS / "photo.jpg").resize((48, 32))
    (dark,) = nnferry.run_picture(scaling_model(1 / 255), picture, preset="unit").warnings
    assert dark == "the result is nearly black: try --preset intel-sr --rgb"
    (clipped,) = nnferry.run_picture(nnferry.load(MODELS / "stained_glass.onnx"), picture, preset="unit").warnings
    assert clipped == "the result is nearly all clipped: try --preset fast-style"


@pytest.mark.parametrize("colour", ["black", "white"])
def test_a_plain_picture_gives_no_warning(colour):
    assert not nnferry.run_picture(scaling_model(), Image.new("RGB", (8, 8), colour)).warnings


def test_a_style_picture_is_fed_whole():
    def build(b, x, style):
        return b.mul(passed_on(b, x), b.reduce(ops.Reduction.MEAN, passed_on(b, style), [2, 3]))

    model, picture = model_of(build, tensor(1, 3, 8, 8), tensor(1, 3, 5, 5)), photo(11, 7)
    result = nnferry.run_picture(model, picture, inputs={"x1": ORANGE})
    assert np.abs(np.asarray(result.image) - np.asarray(picture) * [1, 0.4, 0]).max() < 0.51


def test_no_picture_is_written_over_another(tmp_path):
    model = model_of(lambda b, x, y: b.mul(passed_on(b, x), passed_on(b, y)), tensor(1, 3, 8, 8), tensor(1, 3, 8, 8))
    ORANGE.save(style := tmp_path / "style.png")
    with pytest.raises(nnferry.Error, match="is the source"):
        nnferry.run_picture(model, ORANGE, style, inputs={"x1": style})
    with pytest.raises(nnferry.Error, match="would both be"):
        nnferry.run_picture(scaling_model(), ORANGE, tmp_path / "out.png", side_by_side=tmp_path / "out.png")


def test_quality_by_its_definitions():
    flat, brighter = np.full((20, 30, 3), 100, np.uint8), np.full((20, 30, 3), 110, np.uint8)
    found = quality(flat, brighter)
    assert found.psnr == pytest.approx(20 * math.log10(25.5), abs=1e-4)
    assert found.ssim == pytest.approx((2 * 100 * 110 + 2.55**2) / (100**2 + 110**2 + 2.55**2), abs=1e-5)
    same = quality(*[np.asarray(photo(5, 4))] * 2)
    assert (same.psnr, same.ssim) == (math.inf, pytest.approx(1))


def test_the_demo_model_beats_bicubic_on_every_engine():
    truth = Image.open(MODELS / "photo.jpg").crop((100, 60, 260, 180))
    small, model = truth.resize((80, 60), Image.Resampling.BICUBIC), nnferry.load(MODELS / "super_resolution_x2.onnx")
    first, *others = (nnferry.run_picture(model, small, engine=engine, reference=truth) for engine in RUN_ENGINES)
    assert first.quality.psnr > first.baseline.psnr + 0.5
    for other in others:
        assert np.abs(np.asarray(other.image, int) - first.image).max() <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "vivid"}, 'no preset "vivid"'),
        ({"preset": "luma"}, "for one channel"),
        ({"std": (0,)}, "cannot be 0"),
        ({"mean": (1, 2)}, "one number, or three"),
        ({"value_range": (1, 1)}, "two different numbers"),
        ({"reference": ORANGE}, "the reference is 8x8, but the result is 11x7"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.run_picture(scaling_model(), photo(11, 7), **options)


def test_a_second_picture_that_lies_over_the_first_is_tiled_with_it():
    model = model_of(
        lambda b, x, mask: b.mul(passed_on(b, x), passed_on(b, mask)), tensor(1, 3, 8, 8), tensor(1, 1, 8, 8)
    )
    picture, mask = photo(21, 17), photo(21, 17).rotate(180).convert("L")
    result = nnferry.run_picture(model, picture, inputs={"x1": mask}, tile=6)
    assert result.tiles > 1
    assert np.abs(np.asarray(result.image) - np.asarray(picture) * (np.asarray(mask)[..., None] / 255)).max() < 0.51
