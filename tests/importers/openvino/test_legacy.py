"""Legacy layers, against their successors in OpenVINO or against their formulas."""

from pathlib import Path
from xml.etree.ElementTree import SubElement, fromstring

import numpy as np
import pytest

import nnferry
from tests.helpers.graphs import noise
from tests.helpers.legacy_ir import LegacyNet
from tests.helpers.openvino_files import assert_same, in_executor, in_openvino, layer, written

X = noise(2, 4, 7, 6)
CHANNELS = (4, 1, 1)
W = noise(6, 2, 3, 2)
WINDOW = {"strides": [2, 1], "pads_begin": [1, 0], "pads_end": [0, 2], "dilations": [1, 2]}
SQUARE = {"kernel": [3, 3], "strides": [2, 2], "pads_begin": [0, 0], "pads_end": [0, 0]}
CORPUS = Path(__file__).parents[4] / "shared" / "corpus"


def result_of(folder, type, shape, *constants, version=6, **attributes):
    net = LegacyNet(version)
    net.add(type, [net.input(*X.shape), *map(net.constant, constants)], shape, **attributes)
    return in_executor(net.save(folder / "legacy.xml"), [X])


SUCCESSORS = [
    (
        "Convolution",
        {"kernel": [3, 2], "output": 6, "group": 2, "blobs": {"weights": W}, **WINDOW},
        lambda x: layer("GroupConvolution", 1, x, W.reshape(2, 3, 2, 3, 2), **WINDOW),
    ),
    (
        "Deconvolution",
        {"kernel": [3, 2], "output": 6, "group": 2, "blobs": {"weights": W}, **WINDOW},
        lambda x: layer("GroupConvolutionBackpropData", 1, x, W.reshape(2, 2, 3, 3, 2), **WINDOW),
    ),
    (
        "Pooling",
        {"pool__method": "max", "rounding_type": "floor", **SQUARE},
        lambda x: layer("MaxPool", 1, x, **SQUARE, rounding_type="ceil"),
    ),
    (
        "Norm",
        {"alpha": 0.5, "beta": 0.75, "local__size": 3, "region": "across"},
        lambda x: layer("LRN", 1, x, [1], alpha=0.5, beta=0.75, bias=1.0, size=3),
    ),
    (
        "Interp",
        {"factor": 1.3},
        lambda x: layer("Interpolate", 1, x, [9, 8], axes=[2, 3], mode="linear", align_corners=True),
    ),
    (
        "MVN",
        {"across_channels": 1, "normalize_variance": 1, "eps": 0.1},
        lambda x: layer("MVN", 2, x, across_channels=True, normalize_variance=True, eps=0.1),
    ),
]


@pytest.mark.parametrize(("type", "attributes", "successor"), SUCCESSORS, ids=[case[0] for case in SUCCESSORS])
def test_layer_matches_its_successor(tmp_path, type, attributes, successor):
    expected = in_openvino(written(tmp_path, successor, X), [X])
    assert_same(result_of(tmp_path, type, expected[0].shape, **attributes), expected)


A, B = noise(4), np.exp(noise(4, seed=1))
FORMULAS = [
    ("Power", [], {"power": 2, "scale": "0,5", "shift": 1}, (1 + X / 2) ** 2),
    ("ReLU", [], {"negative_slope": 0.25}, np.where(X < 0, X / 4, X)),
    ("Activation", [], {"type_": "tanh"}, np.tanh(X)),
    ("ScaleShift", [], {"blobs": {"biases": B, "weights": A}}, X * A.reshape(CHANNELS) + B.reshape(CHANNELS)),
    ("bias", [A], {}, X + A.reshape(CHANNELS)),
    ("PReLU", [], {"blobs": {"weights": A}}, np.where(X < 0, X * A.reshape(CHANNELS), X)),
    (
        "BatchNormalization",
        [],
        {"epsilon": 0.5, "blobs": {"biases": A, "weights": B}},
        (X - A.reshape(CHANNELS)) / np.sqrt(B + 0.5).reshape(CHANNELS),
    ),
    (
        "Normalize",
        [],
        {"eps": 1, "blobs": {"weights": A}},
        X / np.sqrt((X**2).sum(1, keepdims=True) + 1) * A.reshape(CHANNELS),
    ),
    ("Eltwise", [X[:1]], {"operation": "sum", "coeff": [2, -1]}, 2 * X - X[:1]),
    ("Eltwise", [X[:1]], {"operation": "less"}, np.float32(X[:1] > X)),
    ("FullyConnected", [], {"out__size": 3, "blobs": {"weights": noise(3, 168)}}, X.reshape(2, -1) @ noise(3, 168).T),
    ("Gemm", [X], {"transpose_b": "true", "alpha": 2}, 2 * X @ X.swapaxes(2, 3)),
    ("Resample", [], {"type_": "caffe.ResampleParameter.NEAREST", "factor": 2}, X.repeat(2, 2).repeat(2, 3)),
    ("Crop", [], {"axis": [2, 3], "offset": [1, 2], "dim": [3, 4]}, X[..., 1:4, 2:]),
    ("Crop", [], {"axis": [1], "crop_begin": [1], "crop_end": [0]}, X[:, 1:]),
    ("Crop", [X[..., :2]], {"axis": [3], "offset": [3]}, X[..., 3:5]),
    (
        "Pad",
        [],
        {"pads_begin": [0, 0, 1, 0], "pads_end": [0, 0, 0, 2], "pad_mode": "reflect"},
        np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)], "reflect"),
    ),
    ("Tile", [], {"axis": 1, "tiles": 2}, np.tile(X, (1, 2, 1, 1))),
    ("Flatten", [], {"axis": 2}, X.reshape(2, 4, -1)),
    ("Gather", [np.float32([2, 0])], {"axis": 1}, X[:, [2, 0]]),
    ("ArgMax", [], {"axis": 1, "top_k": 1, "out_max_val": 0}, np.float32(X.argmax(1, keepdims=True))),
    ("StridedSlice", [[0, 1], [1, 0], [1, 2]], {"begin_mask": [0, 1], "end_mask": [1, 0]}, X[:1, 1::2]),
    ("ReduceMean", [[2, 3]], {"keep_dims": "False"}, X.mean((2, 3))),
    ("SpatialTransformer", [[[1, 0, 0, 0, 1, 0]] * 2], {}, X),
]


@pytest.mark.parametrize(("type", "constants", "attributes", "expected"), FORMULAS, ids=[case[0] for case in FORMULAS])
def test_layer_matches_its_formula(tmp_path, type, constants, attributes, expected):
    assert_same(result_of(tmp_path, type, expected.shape, *constants, **attributes), [expected])


@pytest.mark.parametrize(("type", "reduce"), [("reduceand", np.all), ("REDUCEOR", np.any)])
def test_the_case_of_a_type_does_not_change_its_meaning(tmp_path, type, reduce):
    net, x = LegacyNet(), np.float32([[1, 0], [1, 1], [0, 0]])
    net.add(type, [net.input(3, 2), net.constant(np.int32([1]))], (3, 1))
    assert_same(in_executor(net.save(tmp_path / "m.xml"), [x]), [reduce(x, 1, keepdims=True).astype(np.float32)])


def test_version_2_names_each_axis(tmp_path):
    sides = {"kernel__y": 3, "kernel__x": 2, "stride__y": 2, "stride__x": 1, "pad__y": 1, "pad__b": 0, "pad__r": 2}
    geometry = WINDOW | {"dilations": [1, 1]}
    expected = in_openvino(
        written(tmp_path, lambda x: layer("Convolution", 1, x, W.reshape(3, 4, 3, 2), **geometry), X), [X]
    )
    options = {"version": 2, "data_tag": "convolution_data", "output": 3, "blobs": {"weights": W}}
    assert_same(result_of(tmp_path, "Convolution", expected[0].shape, **options, **sides), expected)


def test_a_port_that_contradicts_its_layer_is_an_error(tmp_path):
    with pytest.raises(nnferry.Error, match=r"declares \[2, 4, 6, 7\], but the layer gives \[2, 4, 7, 6\]"):
        result_of(tmp_path, "ReLU", (2, 4, 6, 7))
    with pytest.raises(nnferry.Error, match="fit neither rounding"):
        result_of(tmp_path, "Pooling", (2, 4, 5, 5), **SQUARE)


def test_other_input_sizes_follow_the_attributes(tmp_path):
    net = LegacyNet()
    doubled = net.add("Resample", [net.input(1, 2, 3, 3)], (1, 2, 6, 6), factor=2)
    net.add("Reshape", [doubled], (1, 72), dim=[0, -1])
    (result,) = in_executor(net.save(tmp_path / "m.xml"), [X], shapes={"Input0": X.shape})
    assert_same([result], [X.repeat(2, 2).repeat(2, 3).reshape(2, -1)])


def test_outputs_are_the_unused_ports_and_the_mean_is_subtracted(tmp_path):
    net = LegacyNet()
    _, right = net.add("Split", [net.input(*X.shape)], (2, 1, 7, 6), (2, 3, 7, 6), axis=1)
    net.add("ReLU", [net.add("ReLU", [right], right.shape)], right.shape)
    steps = SubElement(net.root, "pre-process", {"reference-layer-name": "Input0"})
    for channel in range(4):
        SubElement(SubElement(steps, "channel", id=str(channel)), "mean", value=str(channel))
    path, centred = net.save(tmp_path / "m.xml"), X - np.arange(4, dtype=np.float32).reshape(CHANNELS)
    assert [port.name for port in nnferry.load(path).outputs] == ["Split1.0", "ReLU3"]
    assert_same(in_executor(path, [X]), [centred[:, :1], np.maximum(centred[:, 1:], 0)])


def test_an_iterated_lstm_cell_matches_a_sequence(tmp_path):
    x, start, weights, bias = noise(1, 4, 5), noise(1, 3), noise(12, 8), noise(12)
    net = LegacyNet()
    step, hidden, cell = net.input(1, 1, 5), net.input(1, 3), net.input(1, 3)
    flat = net.add("Reshape", [step], (1, 5), dim=[1, 5])
    after, _ = net.add(
        "LSTMCell", [flat, hidden, cell], (1, 3), (1, 3), hidden_size=3, blobs={"weights": weights, "biases": bias}
    )
    net.add("Reshape", [after], (1, 1, 3), dim=[1, 1, 3])
    # Without its Input layers, that net is the body.
    body = fromstring("<body><layers/><edges/></body>")
    body[0].extend(net.root[0][3:])
    body[1].extend(edge for edge in net.root[1] if int(edge.get("from-layer")) > 2)
    del net.root[0][:], net.root[1][:]
    net.add("TensorIterator", [net.input(*x.shape), net.constant(start), net.constant(start)], (1, 4, 3))
    links = """<_><port_map><input external_port_id="0" internal_layer_id="3" internal_port_id="0" axis="1"/>
        <input external_port_id="1" internal_layer_id="4" internal_port_id="1"/>
        <input external_port_id="2" internal_layer_id="4" internal_port_id="2"/>
        <output external_port_id="10" internal_layer_id="5" internal_port_id="10" axis="1"/></port_map>
        <back_edges><edge from-layer="4" from-port="10" to-layer="4" to-port="1"/>
        <edge from-layer="4" from-port="11" to-layer="4" to-port="2"/></back_edges></_>"""
    net.root[0][-1].extend([*fromstring(links), body])
    operands = start[None], start[None], [4], weights[None, :, :5].copy(), weights[None, :, 5:].copy(), bias[None]
    settings = {"hidden_size": 3, "direction": "forward", "activations": ["sigmoid", "tanh", "tanh"]}
    expected, *_ = in_openvino(written(tmp_path, lambda p: layer("LSTMSequence", 5, p, *operands, **settings), x), [x])
    assert_same(in_executor(net.save(tmp_path / "m.xml"), [x]), [expected[0]])


def test_memory_becomes_state(tmp_path):
    net = LegacyNet()
    total = net.add("Eltwise", [net.input(1, 2), net.add("Memory", [], (1, 2), id="m", index=1, size=2)], (1, 2))
    net.add("Memory", [total], id="m", index=0, size=2)
    net.add("Power", [total], (1, 2), scale=2)
    results = nnferry.run(
        nnferry.load(net.save(tmp_path / "m.xml")), {"Input0": np.float32([[1, 2]]), "m": np.float32([[10, 20]])}
    )
    assert_same(results.values(), [np.float32([[22, 44]]), np.float32([[11, 22]])])


@pytest.mark.parametrize("name", ["landmarks_0009_v5_fp32", "head_pose_adas_0001_v6_fp16"])
def test_a_real_model_gives_what_the_inference_engine_did(name):
    if not CORPUS.exists():
        pytest.skip("no corpus")
    golden = np.load(CORPUS / f"{name}.golden.npz")
    inputs = {key[3:]: np.float32(golden[key]) for key in golden if key.startswith("in:")}
    for output, result in nnferry.run(nnferry.load(CORPUS / f"{name}.xml"), inputs).items():
        assert_same([result], [golden[f"out:{output}"]], 1e-3)


def test_a_memory_that_is_fed_by_an_unknown_layer_blocks_conversion(tmp_path):
    net = LegacyNet()
    total = net.add("Eltwise", [net.input(1, 2), net.add("Memory", [], (1, 2), id="m", index=1)], (1, 2))
    net.add("Memory", [net.add("Warp", [total], (1, 3))], id="m", index=0)
    net.add("ReLU", [total], (1, 2))
    with pytest.raises(nnferry.Error, match="changes its size"):
        nnferry.save(nnferry.load(net.save(tmp_path / "m.xml")), tmp_path / "m.onnx")
