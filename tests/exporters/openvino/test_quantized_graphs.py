"""Quantized networks in OpenVINO, with its low-precision transformations on and off."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import nnferry
from nnferry.ir import DType, Layout, Source, ops
from tests.helpers.detector import VARIANTS, detector
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.openvino_files import assert_same, core, in_openvino, layer, request_for, written
from tests.helpers.oracles import run_as, saved
from tests.helpers.quantized import quantized_weights, snap
from tests.helpers.tflite_files import Operator, Subgraph, T, litert, options, write

MODES = {"LP_TRANSFORMS_MODE": "NO"}, {}


def convolution_types(request):
    facts = [kernel.get_rt_info() for kernel in request.get_compiled_model().get_runtime_model().get_ops()]
    return Counter(
        fact["runtimePrecision"].astype(str) for fact in facts if "onvolution" in fact["layerType"].astype(str)
    )


def weight_types(model):
    layers = [node for node in model.graph.walk() if isinstance(node.op, ops.Filtering)]
    return {layer.inputs[1].made_by(ops.Dequantize)[1][0].dtype for layer in layers}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_detector_is_right_with_and_without_integer_kernels(variant, tmp_path):
    source, x = detector(tmp_path, variant)
    (expected,), path = litert(source, delegates=True)(x), saved(nnferry.load(source), "openvino", tmp_path)
    for mode in MODES:
        request = request_for(path, **mode)
        (y,) = request.infer([x]).to_tuple()
        assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
        # Row by row, so that the boxes do not hide the keypoints.
        errors = np.linalg.norm(np.float32(y) - expected, axis=2)
        assert (errors <= 0.03 * np.linalg.norm(np.float32(expected) - expected.min(), axis=2)).all()
    if VARIANTS[variant][0] == "int8":
        assert convolution_types(request)["f32"] == 1
    assert 'type="Round"' not in path.read_text()
    assert path.with_suffix(".bin").stat().st_size < source.stat().st_size / 2
    assert weight_types(nnferry.load(path)) == {DType.INT8}


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("before", ["split", "transpose", "reshape", "integers"])
def test_a_pointwise_convolution_with_compressed_weights(before, stride, tmp_path):
    def build(b, x):
        if before == "integers":
            x = b.emit(ops.Dequantize(), x, b.constant(0.1, DType.FLOAT32), b.constant(3, DType.INT8))
        kept, x = b.split(x, 3, [4, 4])
        x = b.transpose(x, [0, 2, 3, 1]) if before == "transpose" else x
        x = b.reshape(x, [1, 2, 8, 4]) if before == "reshape" else x
        op = ops.Conv(Layout.CHANNELS_LAST, ops.Window.of([1, 1], [stride] * 2))
        return kept, b.emit(op, x, quantized_weights(b, (4, 1, 1, 4)))

    x = noise(1, 4, 4, 8, dtype="int8" if before == "integers" else "float32")
    model = model_of(build, tensor(*x.shape, dtype=x.dtype.name))
    path, expected = saved(model, "openvino", tmp_path), run_as(model, "onnx", [x], plain=True)
    for mode in MODES:
        assert_same(in_openvino(path, [x], **mode), expected)


@pytest.mark.parametrize(("op", "number"), [(ops.Mul(), -1), (ops.Mul(), 2), (ops.Add(), 0.25), (ops.Sub(), 0.5)])
@pytest.mark.parametrize("is_first", [True, False])
def test_equal_steps_around_equal_roundings(op, number, is_first, tmp_path):
    def build(b, x):
        for _ in range(2):
            x = snap(b, b.emit(op, x, number), 1 / 32) if is_first else b.emit(op, snap(b, x, 1 / 32), number)
        return x

    model, x = model_of(build, tensor(1, 4, 4, 4)), noise(1, 4, 4, 4)
    path, expected = saved(model, "openvino", tmp_path), run_as(model, "onnx", [x], plain=True)
    for mode in MODES:
        assert_same(in_openvino(path, [x], **mode), expected)


def test_roundings_around_a_move_need_nothing_between_them(tmp_path):
    model = model_of(lambda b, x: snap(b, b.transpose(snap(b, x, 0.1), [1, 0]), 0.1), tensor(2, 3))
    assert "Maximum" not in saved(model, "openvino", tmp_path).read_text()


def test_a_rounding_is_named_after_the_source_tensor(tmp_path):
    """Verification pairs tensors by name, and TensorFlow's own names end in numbers."""
    q, names = (0.1, 3), ["pool", "pool_1", "pool_2"]
    tensors = [T((1, 4, 4, 2), "int8", q, name=name) for name in ("x", *names, "y")]
    window = options("Pool2D", filterHeight=2, filterWidth=2, strideH=1, strideW=1)
    pools = [Operator("MAX_POOL_2D", [x], [y], window) for x, y in pairwise(tensors)]
    path = saved(nnferry.load(write(tmp_path, Subgraph(tensors[:1], tensors[-1:], pools))), "openvino", tmp_path)
    layers = core().read_model(path).get_ordered_ops()
    assert [each.friendly_name for each in layers if each.get_type_name() == "FakeQuantize"][:3] == names


def test_a_source_whose_first_convolution_saturates_is_verified(tmp_path):
    """It differs on every input, so all go to the layers: also zeros, which its FakeQuantize does not give exactly."""

    def build(x):
        pixels = layer("FakeQuantize", 1, x, -0.75, 0.84375, -0.75, 0.84375, levels=256)
        filters = layer("FakeQuantize", 1, noise(4, 3, 3, 3), -0.3, 0.3, -0.3, 0.3, levels=255)
        window = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}
        return layer("Convolution", 1, pixels, filters, **window)

    result = nnferry.convert(written(tmp_path, build, noise(1, 3, 5, 6)), tmp_path / "out.xml")
    assert result.verification.status == "verified"


def test_no_other_layer_takes_the_name_of_a_nodes_result(tmp_path):
    """An unnamed tensor is known by its layer's name, and verification cannot pair a name that two tensors have."""

    def build(b, x):
        b.sources = (Source("cell", "LSTM"),)
        y = b.emit(ops.Tanh(), x)
        y.name = "cell"
        return b.emit(ops.Exp(), y)

    layers = core().read_model(saved(model_of(build, tensor(4)), "openvino", tmp_path)).get_ordered_ops()
    assert [layer.get_type_name() for layer in layers if layer.get_friendly_name() == "cell"] == ["Tanh"]
