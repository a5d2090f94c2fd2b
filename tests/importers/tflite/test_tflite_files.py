"""What a TFLite file holds besides operators, and files that are damaged."""

import contextlib
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnferry
from nnferry.ir import ops
from tests.helpers.graphs import noise, op_counts
from tests.helpers.tflite_files import (
    Operator,
    Subgraph,
    T,
    assert_close,
    const,
    describe,
    litert,
    options,
    packed,
    single,
    write,
)


def adder(constant=None):
    return single("ADD", [T((4, 4), name="x"), constant or const(noise(4, 4))], [T((4, 4), name="y")], options("Add"))


def load(folder, model, tail=b"", **settings):
    path = folder / "source.tflite"
    path.write_bytes(packed(model) + tail)
    return nnferry.load(path, **settings)


def added(model):
    return nnferry.run(model, {"x": np.zeros((4, 4), np.float32)})["y"]


def test_signatures(tmp_path):
    path = write(tmp_path, adder(), single("NEG", [T((2,), name="a")], [T(name="b")]), signatures=["add", "negate"])
    model = nnferry.load(path)
    assert (model.signature, [other.signature for other in model.other_signatures]) == ("add", ["negate"])
    assert (model.inputs[0].name, model.inputs[0].signature_name) == ("x", "in0")
    chosen = nnferry.load(path, signature="negate")
    assert nnferry.run(chosen, {"in0": np.float32([1, -2])})["b"].tolist() == [-1, 2]
    with pytest.raises(nnferry.Error, match='"add", "negate"'):
        nnferry.load(path, signature="subtract")


def test_metadata_and_labels_survive(tmp_path):
    described, entry, buffer = describe(adder()), schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer, buffer.data = "TFLITE_METADATA", len(described.buffers), list(b"about")
    described.metadata, described.buffers = [entry], [*described.buffers, buffer]
    path = tmp_path / "source.tflite"
    path.write_bytes(packed(described))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    nnferry.save(nnferry.load(path), tmp_path / "copy.tflite")
    assert zipfile.ZipFile(tmp_path / "copy.tflite").read("labels.txt") == b"cat\ndog"
    copy = schema.ModelT.InitFromPackedBuf((tmp_path / "copy.tflite").read_bytes())
    assert {entry.name: bytes(copy.buffers[entry.buffer].data) for entry in copy.metadata}[
        b"TFLITE_METADATA"
    ] == b"about"


def test_weights_past_two_gigabytes(tmp_path):
    described, data = describe(adder()), noise(4, 4, seed=3)
    vars(described.buffers[1]).update(data=None, offset=2**32 + 64, size=data.nbytes)
    with (tmp_path / "large.tflite").open("wb") as file:
        file.write(packed(described))
        file.seek(2**32 + 64)
        file.write(data.tobytes())
    np.testing.assert_array_equal(added(nnferry.load(tmp_path / "large.tflite")), data)


def level(size=0, segments=None, indices=None):
    metadata = schema.DimensionMetadataT()
    metadata.denseSize = size
    if segments is not None:
        metadata.format, metadata.arraySegmentsType, metadata.arrayIndicesType = 1, 1, 3
        metadata.arraySegments, metadata.arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
        metadata.arraySegments.values, metadata.arrayIndices.values = segments, indices
    return metadata


def sparse(order, block_map, levels, count):
    sparsity, dense = schema.SparsityParametersT(), T((4, 4))
    sparsity.traversalOrder, sparsity.blockMap, sparsity.dimMetadata = order, block_map, levels
    stored, subgraph = T((4, 4), data=noise(count), fields={"sparsity": sparsity}), adder(dense)
    return Subgraph(
        subgraph.inputs[:1], subgraph.outputs, [Operator("DENSIFY", [stored], [dense]), *subgraph.operators]
    )


@pytest.mark.parametrize(
    "subgraph",
    [
        sparse([0, 1], None, [level(4), level(0, [0, 2, 2, 3, 5], [0, 3, 1, 2, 3])], 5),
        sparse([1, 0], None, [level(0, [0, 2], [1, 3]), level(4)], 8),
        sparse([0, 1, 2, 3], [0, 1], [level(2), level(0, [0, 2, 3], [0, 1, 1]), level(2), level(2)], 12),
    ],
)
def test_sparse_weights(subgraph, tmp_path):
    path = write(tmp_path, subgraph)
    assert_close([added(nnferry.load(path))], litert(path)(np.zeros((4, 4), np.float32)))


def test_sparse_indices_outside_the_shape(tmp_path):
    with pytest.raises(nnferry.Error, match="sparse"):
        nnferry.load(write(tmp_path, sparse([1, 0], None, [level(0, [0, 2], [1, 4]), level(4)], 8)))


def test_half_weights_stay_half(tmp_path):
    widened = T((4, 4))
    subgraph = adder(widened)
    operators = [Operator("DEQUANTIZE", [const(noise(4, 4), "float16")], [widened]), *subgraph.operators]
    model = nnferry.load(write(tmp_path, Subgraph(subgraph.inputs[:1], subgraph.outputs, operators)))
    assert [bool(value.weights.half) for value in model.graph.constants()] == [True]


def test_composite_is_its_decomposition(tmp_path):
    settings = options("StableHLOComposite", name="odml.mine", decompositionSubgraphIndex=1)
    main = single("STABLEHLO_COMPOSITE", [T((4, 4), name="x")], [T((4, 4), name="y")], settings)
    np.testing.assert_array_equal(added(nnferry.load(write(tmp_path, main, adder()))), noise(4, 4))


def test_custom_operator_goes_back_to_tflite_only(tmp_path):
    quantized = [T((2,), "int8", (0.5, 3))], [T((2,), "int8", (0.25, -1))]
    model = nnferry.load(write(tmp_path, single("Warp", *quantized, b"\x01\x02")))
    nnferry.save(model, tmp_path / "copy.tflite")
    (node,) = nnferry.load(tmp_path / "copy.tflite").graph.nodes()
    assert (node.op.payload.code, node.op.payload.options) == ("Warp", b"\x01\x02")
    assert (node.sources[0].inputs[0].scales, node.sources[0].outputs[0].zero_points) == ((0.5,), (-1,))
    with pytest.raises(nnferry.Error, match="Warp"):
        nnferry.save(model, tmp_path / "copy.onnx")


@pytest.mark.parametrize(
    ("subgraph", "reason"),
    [
        (single("LSH_PROJECTION", [T((2, 2)), T((2,), "int32")], [T()]), "not implemented"),
        (single("GATHER", [T((2,), "string"), const([0])], [T(dtype="string")]), "type string"),
        (single("TRANSPOSE", [T((2, 2)), T((2,), "int32")], [T()]), "computed at run time"),
        (single("ADD", [T((2,)), T((2,))], [T()], options("Add", fusedActivationFunction=5)), "SIGN_BIT"),
    ],
)
def test_what_cannot_be_exact_is_opaque(subgraph, reason, tmp_path):
    (node,) = nnferry.load(write(tmp_path, subgraph)).graph.nodes()
    assert isinstance(node.op, ops.Opaque)
    assert reason in node.op.reason


def test_cutting_at_inner_tensors(tmp_path):
    x, a, b, y = (T((2,), name=name) for name in "xaby")
    operators = [Operator("NEG", [x], [a]), Operator("EXP", [a], [b]), Operator("Warp", [b], [y])]
    model = nnferry.load(write(tmp_path, Subgraph([x], [y], operators)), inputs=["a"], outputs=["b"])
    assert op_counts(model.graph) == {"Exp": 1}


def _calls_itself(model):
    branch = single("IF", [T((), "bool")], [T()], options("If"))
    vars(model).update(vars(describe(branch)))
    model.subgraphs[0].operators[0].inputs = [0, 0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: vars(m.buffers[1]).update(data=[0] * 8), "needs 64 bytes"),
        (lambda m: vars(m.buffers[1]).update(offset=2**40, size=64), "cut short"),
        (lambda m: vars(m.subgraphs[0].tensors[1]).update(buffer=9), "no buffer number 9"),
        (lambda m: vars(m.subgraphs[0].tensors[1]).update(shape=[2**31 - 1] * 4), "needs"),
        (lambda m: vars(m.subgraphs[0].operators[0]).update(inputs=[0, 77]), "no tensor number 77"),
        (lambda m: vars(m.subgraphs[0].operators[0]).update(inputs=[0, 2]), "before any operator has written"),
        (lambda m: vars(m.subgraphs[0].operators[0]).update(inputs=[0]), "operand 1 is missing"),
        (lambda m: vars(m).update(subgraphs=[]), "no graph"),
        (_calls_itself, "call each other"),
    ],
)
def test_malformed_model(damage, message, tmp_path):
    described = describe(adder())
    damage(described)
    with pytest.raises(nnferry.Error, match=message):
        load(tmp_path, described)


def test_damaged_bytes_give_a_model_or_an_error(tmp_path):
    layer = [T((1, 4, 4, 2), "int8", (0.1, 0)), const(noise(2, 1, 1, 2, dtype="int8"), q=([0.1, 0.2], 0, 0)), None]
    subgraph = single("CONV_2D", layer, [T((), "int8", (0.1, 0))], options("Conv2D", strideH=1, strideW=1))
    whole, path, rng = packed(describe(subgraph, signatures=["main"])), tmp_path / "x.tflite", np.random.default_rng(0)
    for length in range(8, len(whole) - 64, 16):
        path.write_bytes(whole[:length])
        with pytest.raises(nnferry.Error):
            nnferry.load(path)
    for _ in range(300):
        changed = np.frombuffer(whole, np.uint8).copy()
        changed[rng.integers(8, len(whole), 2)] = rng.choice([0, 1, 127, 128, 255], 2)
        path.write_bytes(changed.tobytes())
        with contextlib.suppress(nnferry.Error):
            nnferry.load(path)
