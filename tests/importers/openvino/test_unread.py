"""From IR to IR, what OpenVINO runs is kept even if it cannot be read."""

import numpy as np
import pytest

import nnferry
from tests.helpers.graphs import noise
from tests.helpers.openvino_files import assert_same, in_executor, in_openvino, layer, ov, written


def strings(folder):
    x = ov.op.Parameter(ov.Type.string, ov.PartialShape([2]))
    x.output(0).set_names({"text"})
    ov.save_model(ov.Model(layer("StringTensorUnpack", 15, x).outputs(), [x]), folder / "source.xml")
    return folder / "source.xml", [np.array(["ab", "cde"])]


def of(build, *inputs, **settings):
    return lambda folder: (written(folder, build, *inputs, **settings), list(inputs))


def maximal_regions(x):
    pooling = {"pooled_h": 2, "pooled_w": 2, "sampling_ratio": 2, "spatial_scale": 1.0, "mode": "max"}
    pooled = layer("ROIAlign", 9, x, [[0.0, 1, 4, 5]], [0], **pooling, aligned_mode="asymmetric")
    return layer("Add", 1, pooled, pooled)


def packed_weights(type):
    weights = ov.op.Constant(type, ov.Shape([8, 16]), (noise(128, dtype="int32") % 3).tolist())
    return lambda x: layer("MatMul", 1, x, layer("Convert", 1, weights, destination_type="f32"), transpose_b=True)


def through(type):
    return lambda x: layer("Convert", 1, layer("Convert", 1, x, destination_type=type), destination_type="f32")


SOURCES = {
    "strings": strings,
    "an attribute": of(maximal_regions, noise(1, 2, 6, 6), free=[2, 3]),
    "the same in float16": of(
        lambda x: layer("Sqrt", 1, layer("LRN", 1, layer("Abs", 1, x), [1], alpha=0.1, beta=0.5, bias=1.0, size=2)),
        noise(1, 4, 3, 3, dtype="float16"),
    ),
    "computed axes": of(
        lambda x, axes: layer("Relu", 1, layer("ReduceSum", 1, x, axes, keep_dims=True)), noise(2, 3), np.int32([1])
    ),
    "u3": of(packed_weights(ov.Type.u3), noise(2, 16)),
    "f8 activations": of(through("f8e4m3"), noise(2, 16)),
}


@pytest.mark.parametrize("name", SOURCES)
def test_ir_to_ir_keeps_it(name, tmp_path):
    source, inputs = SOURCES[name](tmp_path)
    expected = in_openvino(source, inputs)
    result = nnferry.convert(source, tmp_path / "out.xml")
    is_copied = any(notice.startswith("copied") for notice in result.notices)
    assert is_copied is (name in ("strings", "u3", "f8 activations"))
    assert_same(in_openvino(result.destination, inputs), expected)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("", "", "works on strings"),
        ("StringTensorUnpack", "Warp", "not implemented"),
        ('StringTensorUnpack" version="opset15', 'Warp" version="extension', "a custom operator"),
    ],
)
def test_another_format_is_refused_with_the_reason(old, new, reason, tmp_path):
    source, _ = strings(tmp_path)
    source.write_text(source.read_text().replace(old, new))
    with pytest.raises(nnferry.Error, match=reason):
        nnferry.convert(source, tmp_path / "out.onnx")


@pytest.mark.parametrize("type", ["f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1"])
def test_every_code_of_a_small_float_is_read(type, tmp_path):
    codes = ov.Tensor(getattr(ov.Type, type), [256])
    codes.data.view(np.uint8)[...] = np.arange(codes.byte_size) * (1 + 16 * (type == "f4e2m1")) % 256

    def build(x):
        return layer("Multiply", 1, x, layer("Convert", 1, ov.op.Constant(codes), destination_type="f32"))

    inputs = [np.ones(256, np.float32)]
    path = written(tmp_path, build, *inputs)
    np.testing.assert_allclose(in_executor(path, inputs), in_openvino(path, inputs), rtol=0, atol=2**-126)
