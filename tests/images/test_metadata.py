"""Preprocessing travels with a model: in its metadata, or in its graph."""

import flatbuffers
import numpy as np
import onnx
import pytest

import nnferry
from nnferry.formats.tflite import Metadata
from nnferry.images.metadata import stored_options
from nnferry.images.preprocessing import PictureOptions
from nnferry.ir import DType, Layout, ops
from tests.helpers.commands import nnferry_command
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import run_as
from tests.helpers.pictures import passed_on, photo, scaling_model

FIRST = Layout.CHANNELS_FIRST
ODD = {"value_range": (0, 2), "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.6, 0.7), "bgr": True, "output_range": (-3, 4)}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nnferry.save(scaling_model(), "plain.onnx")


def picture(path, **options):
    return np.asarray(nnferry.run_picture(nnferry.load(path), photo(8, 8), **options).image, int)


def test_options_are_carried_through_every_format():
    nnferry.convert("plain.onnx", "a.tflite", verify=False, **ODD)
    nnferry.convert("a.tflite", "b.xml", verify=False)
    nnferry.save(nnferry.load("b.xml"), "c.onnx")
    for path in ("a.tflite", "b.xml", "c.onnx"):
        np.testing.assert_array_equal(picture(path), picture("plain.onnx", **ODD))
    assert {entry.key: entry.value for entry in onnx.load("c.onnx").metadata_props}[
        "preprocessing/std"
    ] == "0.5,0.6,0.7"
    flags = "--range 0,2 --mean 0.1,0.2,0.3 --std 0.5,0.6,0.7 --bgr --output-range -3,4"
    assert f"preprocessing: {flags}\n" in nnferry_command("inspect", "b.xml").stdout


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"preset": "unit"}, {"preset": "unit"}),
        ({"value_range": (0, 3)}, {"value_range": (0, 3), "bgr": True, "output_range": (-3, 4)}),
        ({"bgr": False}, ODD | {"bgr": False}),
    ],
)
def test_given_options_win_over_stored_ones(given, meant):
    nnferry.convert("plain.onnx", "a.onnx", verify=False, **ODD)
    nnferry.convert("a.onnx", "b.onnx", verify=False, **given)
    np.testing.assert_array_equal(picture("a.onnx", **given), picture("plain.onnx", **meant))
    np.testing.assert_array_equal(picture("b.onnx"), picture("plain.onnx", **meant))


def test_a_cut_drops_what_no_longer_holds():
    nnferry.convert("plain.onnx", "a.onnx", verify=False, **ODD)
    name = nnferry.load("a.onnx").outputs[0].name
    assert stored_options(nnferry.load("a.onnx", outputs=[name])) == PictureOptions(**ODD | {"output_range": None})
    assert stored_options(nnferry.load("a.onnx", inputs=["x0"])) == PictureOptions()


@pytest.mark.parametrize(
    ("properties", "options"),
    [
        ({"Image.NominalPixelRange": "NominalRange_0_255", "Image.BitmapPixelFormat": "Bgr8"}, "--range 0,255 --bgr"),
        ({"Image.NominalPixelRange": "Normalized_1_1"}, "--range -1,1"),
        (
            {
                "model_info/mean_values": "1.5 2 3",
                "model_info/scale_values": "255",
                "model_info/reverse_input_channels": "YES",
            },
            "--range 0,255 --mean 1.5,2,3 --std 255 --rgb",
        ),
    ],
)
def test_what_other_programs_store(properties, options):
    model = scaling_model()
    model.properties = properties
    assert stored_options(model).flags() == options


def support_metadata(mean, std):
    b = flatbuffers.Builder()

    def table(**fields):
        b.StartObject(8)
        for slot, value in fields.items():
            (b.PrependUint8Slot if slot[0] == "t" else b.PrependUOffsetTRelativeSlot)(int(slot[1:]), value, 0)
        return b.EndObject()

    def listed(item):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(item)
        return b.EndVector()

    unit = table(t0=1, f1=table(f0=b.CreateNumpyVector(np.float32(mean)), f1=b.CreateNumpyVector(np.float32(std))))
    b.Finish(table(f3=listed(table(f2=listed(table(f3=table(t0=2, f1=table()), f4=listed(unit)))))), b"M001")
    return bytes(b.Output())


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        (support_metadata([127.5], [127.5]), "--range -1,1 --rgb"),
        (support_metadata([1.1, 2, 3], [58]), "--range 0,255 --mean 1.1,2,3 --std 58 --rgb"),
        (support_metadata([0], [0]), ""),
        (support_metadata([127.5], [127.5])[:60], ""),
    ],
    ids=["uniform", "by channel", "zero", "cut short"],
)
def test_the_normalization_of_tflite(entry, options):
    model = scaling_model()
    model.format, model.attachments = "tflite", {"metadata": Metadata({"TFLITE_METADATA": entry})}
    nnferry.save(model, "a.tflite")
    nnferry.save(nnferry.load("a.tflite"), "b.onnx")
    assert stored_options(nnferry.load("b.onnx")).flags() == options
    nnferry.convert("a.tflite", "c.tflite", verify=False, embed_preprocessing=True)
    assert not nnferry.load("c.tflite").attachments


def test_wrong_metadata_is_named_and_can_be_replaced():
    model = scaling_model()
    model.properties = {"preprocessing/range": "0,high"}
    with pytest.raises(nnferry.Error, match=r"the preprocessing in the metadata of .* is wrong"):
        nnferry.run_picture(model, photo(8, 8))
    assert nnferry.inspect(model).preprocessing is None
    np.testing.assert_array_equal(nnferry.run_picture(model, photo(8, 8), preset="unit").image, photo(8, 8))


def conv(b, x, outputs, pad=1):
    filters = noise(outputs, x.shape[1], 3, 3) ** 2 / 9 / x.shape[1]
    window = ops.Window.of([3, 3], pads=[(pad, pad)] * 2)
    return b.emit(ops.Conv(FIRST, window), x, b.constant(filters), b.constant(noise(outputs) / 20))


def mirrored(b, x):
    y = b.pad(b.transpose(x, (0, 3, 1, 2)), [0, 0, 1, 1], [0, 0, 1, 1], ops.PadMode.REFLECT)
    return b.transpose(conv(b, b.emit(ops.Relu(), conv(b, y, 4, pad=0)), 3), (0, 2, 3, 1))


def doubled(b, x, channels, pad=1):
    return b.emit(ops.DepthToSpace(FIRST, 2, ops.BlockOrder.CRD), conv(b, x, 4 * channels, pad))


def quantized(b, x):
    steps = b.constant(np.float32(1 / 128)), b.constant(np.int8(0))
    return b.emit(ops.Quantize(), b.mul(b.emit(ops.Dequantize(), x, *steps), b.constant(noise(3, 1, 1))), *steps)


EMBEDDED = {
    "mirrored": (mirrored, [tensor(1, 8, 8, 3)], ODD),
    "residual": (lambda b, x: b.mul(b.add(conv(b, x, 3), x), 0.5), [tensor(1, 3, "h", "w")], {"preset": "caffe"}),
    "luma": (lambda b, x: b.clip(doubled(b, x, 1), 0, 1), [tensor(1, 1, 8, 8)], {"preset": "luma"}),
    "two inputs": (
        lambda b, large, x: b.mul(b.add(doubled(b, x, 3), passed_on(b, large)), 1 / 600),
        [tensor(1, 3, 16, 16), tensor(1, 3, 8, 8)],
        {"preset": "intel-sr"},
    ),
    "quantized": (quantized, [tensor(1, 3, 8, 8, dtype="int8")], {}),
    "float16": (
        lambda b, x: b.cast(conv(b, b.cast(x, DType.FLOAT32), 3), DType.FLOAT16),
        [tensor(1, 3, 8, 8, dtype="float16")],
        ODD,
    ),
}


@pytest.mark.parametrize("name", EMBEDDED)
@pytest.mark.parametrize("format", ["onnx", "tflite", "openvino"])
def test_an_embedded_model_takes_and_gives_pixels(name, format):
    build, types, options = EMBEDDED[name]
    nnferry.save(model_of(build, *types), "a.onnx")
    nnferry.convert("a.onnx", "b.onnx", verify=False, embed_preprocessing=True, io_layout="nhwc", **options)
    model, expected = nnferry.load("b.onnx"), picture("a.onnx", **options)
    order = (0, 1, 2) if model.graph.inputs[0].shape[-1] == 3 else (2, 0, 1)
    (result,) = run_as(model, format, [np.ascontiguousarray(np.asarray(photo(8, 8)).transpose(order)[None])])
    assert result.dtype == np.uint8
    assert expected.std() > 10
    assert np.abs(result[0] - expected.transpose(order)).max() <= 1
    assert np.abs(picture("b.onnx") - expected).max() <= 1


def test_the_note_on_pixels_gives_no_shape_which_the_layout_may_change():
    nnferry.save(model_of(mirrored, tensor(1, 8, 8, 3)), "a.onnx")
    result = nnferry.convert("a.onnx", "b.onnx", verify=False, embed_preprocessing=True, io_layout="nchw", **ODD)
    ends = [notice.partition(" now ")[2] for notice in result.notices if " now " in notice]
    assert ends == ["takes uint8 pixels", "gives uint8 pixels"]


def test_what_can_be_folded_leaves_no_operator():
    nnferry.save(model_of(mirrored, tensor(1, 8, 8, 3)), "a.onnx")
    result = nnferry.convert("a.onnx", "b.onnx", embed_preprocessing=True, **ODD)
    assert result.verification.status == "verified"
    kinds = {node.op_type for node in onnx.load("b.onnx").graph.node}
    assert kinds == {"Cast", "Transpose", "Pad", "Conv", "Relu", "Clip"}
