"""PSNR, `--min-psnr` and `--side-by-side`, judged by the pictures that the real runtimes give."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import nnferry
from nnferry.cli import main
from nnferry.images.metadata import stored_options
from nnferry.quantizer.mixed_precision import margin_of
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file

MODELS = Path(__file__).parents[2] / "models"
PHOTO = Image.open(MODELS / "photo.jpg").convert("RGB")
SIDE = 24


def chain(folder, gains, side=SIDE):
    """Layers that each pass the picture on. After the layer n, a fourth channel is `gains[n]` times as large."""
    weights, nodes = {}, []
    for n, gain in enumerate([*gains, 0]):
        matrix = np.zeros((4 if gain else 3, 4 if n else 3), np.float32)
        matrix[:3, :3] = np.eye(3) * 0.94 + 0.02 + noise(3, 3, seed=n) / 200
        matrix[3:, :3] = gain / 3
        weights[f"w{n}"] = matrix[..., None, None]
        nodes.append(f"[layer{n}] t{n + 1} = Conv(t{n}, w{n})")
    shape = f"float[1,3,{side},{side}]"
    return written(folder, f"g ({shape} t0) => ({shape} t{len(nodes)}) {{ {' '.join(nodes)} }}", **weights)


def crop(number):
    return PHOTO.crop((60 * number, 25 * number, 60 * number + 180, 25 * number + 180)).resize((SIDE, SIDE))


@pytest.fixture
def samples(tmp_path):
    (tmp_path / "samples").mkdir()
    for number in (0, 2, 4):
        crop(number).save(tmp_path / "samples" / f"{number}.png")
    return tmp_path / "samples"


def picture(path, image):
    x = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255
    return np.rint(run_file(path, [x.copy()])[0][0].clip(0, 1) * 255).transpose(1, 2, 0)


def psnr(source, result, *images):
    return 10 * np.log10(255**2 / np.mean([(picture(source, x) - picture(result, x)) ** 2 for x in images]))


def run(*arguments):
    return CliRunner().invoke(main, ["quantize", *map(str, arguments), "--no-verify"])


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
def test_the_reported_psnr_is_the_files_at_the_runtimes_defaults(tmp_path, samples, suffix):
    """On x86 without VNNI, weights of int8's full range would overflow in ONNX Runtime and OpenVINO."""
    weights = {"w": np.full((16, 3, 3, 3), 1 / 27, "f"), "v": np.full((3, 16, 3, 3), 1 / 144, "f")}
    text = f"""g (float[1,3,{SIDE},{SIDE}] x) => (y) {{
        a = Conv<pads=[1,1,1,1]>(x, w)  y = Conv<pads=[1,1,1,1]>(a, v) }}"""
    source, path = written(tmp_path, text, **weights), tmp_path / f"int8{suffix}"
    result = nnferry.quantize(source, path, samples, preset="unit", verify=False)
    assert result.psnr == pytest.approx(psnr(source, path, crop(0), crop(2), crop(4)), abs=1)
    assert 45 < result.lowest_psnr <= result.psnr
    assert any("VNNI" in notice for notice in result.notices) == (suffix != ".tflite")


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
def test_only_the_harmful_layers_stay_in_float(tmp_path, samples, suffix):
    source, path = chain(tmp_path, [1, 1, 40, 1, 1, 1]), tmp_path / f"mixed{suffix}"
    result = nnferry.quantize(source, path, samples, preset="unit", min_psnr=35, verify=False)
    # The large channel lies between these two, and either would round it.
    assert sorted(result.kept_float) == ["layer2", "layer3"]
    assert (result.quantized_layers, result.layers) == (5, 7)
    assert min(result.lowest_psnr, result.held_out_psnr - result.psnr_margin) >= 35
    assert min(psnr(source, path, crop(1)), psnr(source, path, crop(3))) >= 35


def test_a_figure_that_is_met_keeps_nothing_in_float(tmp_path, samples):
    source = chain(tmp_path, [1, 1, 40, 1])
    options = {"preset": "unit", "min_psnr": 35, "verify": False}
    result = nnferry.quantize(source, tmp_path / "int16.onnx", samples, activations="int16", **options)
    assert (result.kept_float, result.quantized_layers) == ([], 5)


def test_held_out_samples_show_what_the_calibration_would_hide(tmp_path):
    """Without the one bright sample, the ranges clip it."""
    x = np.asarray(crop(0), np.float32).transpose(2, 0, 1)[None] / 255
    source, samples = chain(tmp_path, [1, 1]), [{"t0": x / 2}, {"t0": x / 2}, {"t0": x}]
    assert nnferry.quantize(source, tmp_path / "a.onnx", samples, preset="unit", verify=False).lowest_psnr > 40
    result = nnferry.quantize(source, tmp_path / "b.onnx", samples, preset="unit", min_psnr=5, verify=False)
    assert result.held_out_psnr < 25


def test_a_dim_sample_does_not_make_a_bright_picture_clip(tmp_path):
    source, path = chain(tmp_path, [1, 1]), tmp_path / "int8.tflite"
    crop(0).point(lambda level: level // 2).save(tmp_path / "dim.png")
    nnferry.quantize(source, path, tmp_path / "dim.png", preset="unit", verify=False)
    assert psnr(source, path, crop(3)) > 40


def test_the_margin_is_the_spread_of_the_worse_samples():
    assert margin_of([40, 40, 40]) == 0
    # The errors are 0.01 and 0.02, so two deviations above the median is 0.03.
    assert margin_of([34, 40, 41]) == margin_of([34, 40, np.inf]) == pytest.approx(20 * np.log10(3 / 2), abs=0.01)
    assert margin_of([20, *[39.9] * 10, *[40] * 12]) == 0  # the worst is far out already


def test_layers_that_give_integer_ports_their_scales_stay_integer(tmp_path, samples):
    source, path = chain(tmp_path, [1, 1, 40, 1, 1]), tmp_path / "mixed.tflite"
    nnferry.quantize(source, path, samples, preset="unit", min_psnr=35, io_type="uint8", verify=False)
    graph = nnferry.load(path).graph
    assert {str(value.dtype) for value in (*graph.inputs, *graph.outputs)} == {"uint8"}
    with pytest.raises(nnferry.Error, match="cannot reach"):
        nnferry.quantize(chain(tmp_path, [40, 1, 1]), path, samples, preset="unit", min_psnr=35, io_type="uint8")


def test_a_large_model_is_ranked_on_the_centre_of_one_sample(tmp_path, samples):
    source = chain(tmp_path, [1, 40, 1], side=288)
    result = nnferry.quantize(source, tmp_path / "a.onnx", samples / "2.png", preset="unit", min_psnr=35, verify=False)
    assert sorted(result.kept_float) == ["layer1", "layer2"]
    assert "with one sample, each half was held out" in result.warnings[0]


def test_the_command_reports_and_writes_the_worst_sample_side_by_side(tmp_path, samples):
    source, path, both = chain(tmp_path, [1, 40, 1]), tmp_path / "int8.onnx", tmp_path / "both.png"
    arguments = source, path, "--calibrate", samples, "--preset", "unit"
    report = json.loads(run(*arguments, "--side-by-side", both, "--json").stdout)
    worst = min(map(crop, (0, 2, 4)), key=lambda image: psnr(source, path, image))
    left, right = np.hsplit(np.asarray(Image.open(both), float), 2)
    assert np.abs(left - picture(source, worst)).max() <= 1
    assert 10 * np.log10(255**2 / np.mean((left - right) ** 2)) == pytest.approx(report["lowest_psnr"], abs=0.01)
    text = run(*arguments, "--min-psnr", 35).stdout
    assert all(words in text for words in ("PSNR against float", "less a margin of", "kept in float: layer"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--min-psnr", "70"], "cannot reach a PSNR of 70 dB: with 2 layers in float"),
        (["--min-psnr", "nan"], "give it in decibels"),
        (["--side-by-side", "both.txt"], "cannot write a picture to both.txt"),
        (["--side-by-side", "samples/0.png"], "it is the source"),
    ],
)
def test_a_failure_leaves_the_destination(tmp_path, samples, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    Path("int8.onnx").write_text("before")
    result = run(chain(tmp_path, [1, 1]), "int8.onnx", "--calibrate", samples, "--preset", "unit", *flags)
    assert (result.exit_code, Path("int8.onnx").read_text()) == (1, "before")
    assert message in result.stderr


def test_a_model_that_gives_no_picture_has_no_psnr(tmp_path, samples):
    text = f"g (float[1,3,{SIDE},{SIDE}] x) => (y) {{ a = Conv(x, w)  y = Flatten(a) }}"
    source = written(tmp_path, text, w=noise(5, 3, 1, 1))
    assert nnferry.quantize(source, tmp_path / "int8.onnx", samples, verify=False).psnr is None
    with pytest.raises(nnferry.Error, match="no output of the model is a picture"):
        nnferry.quantize(source, tmp_path / "int8.onnx", samples, min_psnr=35)


def test_the_preprocessing_is_found_and_stored(tmp_path, samples):
    source = MODELS / "super_resolution_x2.onnx"
    result = nnferry.quantize(source, tmp_path / "int8.tflite", samples / "0.png", verify=False)
    assert any(notice.endswith("chose --preset unit") for notice in result.notices)
    assert (result.warnings, result.psnr > 45) == ([], True)
    assert stored_options(nnferry.load(result.destination)).resolved().value_range == (0, 1)


def test_what_it_was_told_is_stored_and_carried_on(tmp_path, samples):
    source, told = chain(tmp_path, [1]), {"value_range": (0, 255), "bgr": True, "verify": False}
    nnferry.convert(source, tmp_path / "told.xml", **told)
    results = [
        nnferry.quantize(source, tmp_path / "a.onnx", samples, **told),
        nnferry.quantize(source, tmp_path / "b.onnx", weights_only=True, **told),
        nnferry.quantize(tmp_path / "told.xml", tmp_path / "c.onnx", samples, verify=False),
    ]
    for result in results:
        stored = stored_options(nnferry.load(result.destination))
        assert (stored.value_range, stored.bgr) == ((0, 255), True)
        assert "takes BGR in 0..255" in result.notices[0]
        assert result.psnr > 40


def test_a_range_that_does_not_suit_the_model_is_objected_to(tmp_path, samples):
    source, path = MODELS / "super_resolution_x2.onnx", tmp_path / "int8.onnx"
    wrong = nnferry.quantize(source, path, samples / "0.png", value_range=(0, 255), output_range=(0, 1), verify=False)
    assert "does not suit the model" in wrong.warnings[0]
    assert "--preset unit gives a clearly better picture" in wrong.warnings[0]
    assert not nnferry.quantize(source, path, samples / "0.png", preset="unit", verify=False).warnings
    arrays = [{"image": np.full((1, 3, 128, 128), 200, np.float32)}]
    assert "the model seems to take 0..1" in nnferry.quantize(source, path, arrays, verify=False).warnings[0]


def test_a_classifier_objects_by_its_first_layers(tmp_path, samples):
    text = f"g (float[1,3,{SIDE},{SIDE}] x) => (y) {{ u = Div(x, k)  a = Conv(u, w)  y = Flatten(a) }}"
    source, path = written(tmp_path, text, k=np.float32(255), w=noise(5, 3, 1, 1)), tmp_path / "int8.onnx"
    assert "--range 0,255" in nnferry.quantize(source, path, samples, preset="unit", verify=False).warnings[0]
    assert not nnferry.quantize(source, path, samples, value_range=(0, 255), verify=False).warnings
