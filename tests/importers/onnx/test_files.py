"""Variations of valid files, and files that are not valid."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import nnferry
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import check_import, parsed, written

PRODUCT = "g (float[1,80] x) => (float[1,90] y) { y = MatMul(x, w) }"
X, W = noise(1, 80), noise(80, 90)


def save(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def with_external_data(folder, location="model.data", **entries):
    folder.mkdir(parents=True, exist_ok=True)
    model = parsed(PRODUCT)
    tensor = model.graph.initializer.add(name="w", dims=W.shape, data_type=1, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, "offset": "6", **entries}.items():
        tensor.external_data.add(key=key, value=value)
    (folder / "model.data").write_bytes(b"header" + W.tobytes())
    return save(model, folder)


def assert_multiplies(path):
    model = nnferry.load(path)
    np.testing.assert_allclose(nnferry.run(model, {"x": X})["y"], X @ W, atol=1e-4)
    return model


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize("is_node", [True, False])
def test_large_tensors_are_views_of_the_file(tmp_path, is_raw, is_node):
    model, tensor = parsed(PRODUCT), helper.make_tensor("w", 1, W.shape, W.tobytes() if is_raw else W.ravel(), is_raw)
    if is_node:
        model.graph.node.append(helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    path = save(model, tmp_path)
    (weights,) = assert_multiplies(path).graph.constants()
    owner = weights.array()
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert len(owner) == path.stat().st_size


def test_external_data_is_listed_among_the_files(tmp_path):
    assert assert_multiplies(with_external_data(tmp_path)).files == [tmp_path / "model.onnx", tmp_path / "model.data"]


def test_a_hugging_face_cache_is_followed(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    with_external_data(blobs)
    snapshot.mkdir(parents=True)
    for name, digest in (("model.onnx", "a1"), ("model.data", "b2")):
        (blobs / name).rename(blobs / digest)
        (snapshot / name).symlink_to(f"../../blobs/{digest}")
    assert_multiplies(snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../other.data", "absolute", "link.data"])
def test_external_data_stays_inside_the_folder(tmp_path, location):
    other = tmp_path / "other.data"
    path = with_external_data(tmp_path / "inner", str(other) if location == "absolute" else location)
    shutil.copy(path.with_suffix(".data"), other)
    path.with_name("link.data").symlink_to(other)
    with pytest.raises(nnferry.Error, match="outside the folder"):
        nnferry.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.data"}, "is missing"),
        ({"offset": "7"}, "too short"),
        ({"offset": "-1"}, "too short"),
        ({"offset": "six"}, "invalid location or offset"),
        ({"length": "12"}, "have 12 bytes"),
    ],
)
def test_bad_external_data_is_named(tmp_path, entries, message):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.load(with_external_data(tmp_path, **entries))


@pytest.mark.parametrize("is_raw", [True, False])
def test_weights_must_match_their_shape(tmp_path, is_raw):
    model = parsed(PRODUCT)
    model.graph.initializer.append(helper.make_tensor("w", 1, [2], X[0, :2].tobytes() if is_raw else [1, 2], is_raw))
    model.graph.initializer[0].dims[:] = [2**40, 90]
    with pytest.raises(nnferry.Error, match=r'"w" .* their shape'):
        nnferry.load(save(model, tmp_path))


def test_sparse_weights(tmp_path):
    model, values = parsed("g (float[2,3] x) => (y) { y = Add(x, w) }"), np.float32([5, 7])
    indices = numpy_helper.from_array(np.array([[0, 1], [1, 2]]))
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(numpy_helper.from_array(values, "w"), indices, [2, 3])
    )
    check_import(save(model, tmp_path), noise(2, 3))


@pytest.mark.parametrize(("code", "expected"), [(TensorProto.INT4, [-1, 7, -8]), (TensorProto.UINT4, [15, 7, 8])])
def test_four_bit_weights(tmp_path, code, expected):
    model = parsed("g (float s) => (y) { y = DequantizeLinear(w, s) }", 21)
    model.graph.initializer.add(name="w", dims=[3], data_type=code, raw_data=bytes([0x7F, 0x08]))
    assert nnferry.run(nnferry.load(save(model, tmp_path)), {"s": 1.0})["y"].tolist() == expected


def test_bfloat16_weights_that_are_cast_to_float(tmp_path):
    model = parsed("g (float[2] x) => (y) { f = Cast<to=1>(w)  y = Mul(x, f) }")
    model.graph.initializer.add(name="w", dims=[2], data_type=TensorProto.BFLOAT16, raw_data=b"\xc0\x3f\x00\xc0")
    check_import(save(model, tmp_path), noise(2))


def test_unsorted_nodes_equal_names_and_weights_among_the_inputs(tmp_path):
    model = parsed("g (float[3] w, float[3] x) => (y) { y = Tanh(b)  b = Add(a, w)  a = Relu(x) }", w=noise(3))
    model.graph.node[0].name = model.graph.node[1].name = "same"
    helper.set_model_props(model, {"labels": "cat,dog"})
    imported = nnferry.load(save(model, tmp_path))
    x = noise(3, seed=1)
    np.testing.assert_allclose(nnferry.run(imported, {"x": x})["y"], np.tanh(x.clip(0) + noise(3)), rtol=1e-6)
    assert [port.name for port in imported.inputs] == ["x"]
    assert imported.properties == {"labels": "cat,dog"}


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(b)  a = Add(x, b)  b = Tanh(a)", r'cycle: Tanh "b"'),
        ("y = Add(x, ghost)", 'dangling input: "ghost"'),
        ("a = Relu(x)", '"y" is used, but'),
        ("y = Relu(x)  y = Tanh(x)", "defined twice"),
        ("y = Add(x)", 'Add "y": operand 2 is missing'),
        ("y = Concat(x, x)", '"axis" is missing'),
    ],
)
def test_malformed_graphs_are_named(tmp_path, nodes, message):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.load(written(tmp_path, f"g (float[3] x) => (y) {{ {nodes} }}"))


def test_a_truncated_file_is_named(tmp_path):
    path = written(tmp_path, PRODUCT, w=W)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(nnferry.Error, match="truncated"):
        nnferry.load(path)


@pytest.mark.parametrize(("name", "is_shared"), [("n", True), ("?", False), ("None", False), ("-1", False)])
def test_placeholders_are_not_one_size(tmp_path, name, is_shared):
    model = parsed("g (float[a,b] x) => (y) { y = Relu(x) }")
    for size in model.graph.input[0].type.tensor_type.shape.dim:
        size.dim_param = name
    rows, columns = nnferry.load(save(model, tmp_path)).graph.inputs[0].shape
    assert (rows == columns) == is_shared


def test_nodes_after_an_unknown_one_are_imported_by_its_declared_type(tmp_path):
    model = parsed("g (float[n,3] x) => (y) { a = local.Warp(x)  b = RandomUniformLike(a)  y = Concat<axis=1>(a, b) }")
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, ["n", 2]))
    assert str(nnferry.load(save(model, tmp_path)).graph.outputs[0].type) == "float32[n,4]"


def test_a_text_input_still_loads(tmp_path):
    model = nnferry.load(written(tmp_path, "g (string[1] x) => (y) { y = Identity(x) }"))
    with pytest.raises(nnferry.Error, match="element type string"):
        nnferry.save(model, tmp_path / "model.tflite")


def test_the_source_is_not_changed(tmp_path):
    path = written(tmp_path, PRODUCT, w=W)
    assert_multiplies(path)
    assert onnx.load(path) == parsed(PRODUCT, w=W)


@pytest.mark.parametrize(
    "node",
    [
        "y = If<then_branch=1, else_branch=2>(c)",
        'y = Loop<body=3>("", c, x)',
        "y = Scan<body=3, num_scan_inputs=1>(x)",
        "y = Constant<value=3>()",
        "s = Shape(x)  y = ConstantOfShape<value=3>(s)",
    ],
)
def test_an_attribute_of_the_wrong_kind_is_named(tmp_path, node):
    with pytest.raises(nnferry.Error, match=r"has the type INT, but must have (GRAPH|TENSOR)"):
        nnferry.load(written(tmp_path, f"g (bool c, float[3] x) => (y) {{ {node} }}"))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Transpose<perm=0>(x)", '"perm" has the type INT, but must have INTS'),
        ('y = LeakyRelu<alpha="a">(x)', '"alpha" has the type STRING, but must have FLOAT'),
        ("y = MaxPool<kernel_shape=[2], pads=[1]>(x)", '"pads" has 1 values, but must have 2'),
        ("y = Unsqueeze(x, half)", "axes is .*, but must hold integers"),
        ("y = Sum()", "0 operands, but must have at least 1"),
        ("y = LRN<size=0>(x)", "its size is 0"),
    ],
)
def test_a_node_that_breaks_its_schema_is_refused_with_the_cause(tmp_path, node, message):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.load(written(tmp_path, f"g (float[1,2,3] x) => (y) {{ {node} }}", half=np.float32([0.5])))


@pytest.mark.parametrize("text", [b"alpha", b"inner", b"LeakyRelu", b"result"])
def test_names_must_be_text(tmp_path, text):
    path = written(tmp_path, "g (float[3] x) => (result) { inner = LeakyRelu<alpha=0.1>(x)  result = Relu(inner) }")
    path.write_bytes(path.read_bytes().replace(text, b"\xff" + text[1:]))
    with pytest.raises(nnferry.Error, match="not valid UTF-8"):
        nnferry.load(path)
