"""The ways in which the current schema stores weights."""

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnferry
from nnferry.ir.packing import pack
from tests.helpers.graphs import noise
from tests.helpers.oracles import READABLE, open_file, saved
from tests.helpers.tflite_files import T, assert_close, const, describe, litert, options, packed, single, write


def stored(integers, dtype, q=None):
    data = pack(integers.ravel(), int(dtype[-1])) if dtype != "int8" else integers
    return T(integers.shape, dtype, q, data)


def integers(shape, dtype, seed=0):
    bits = int(dtype[-1])
    low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    return np.random.default_rng(seed).integers(low, low + 2**bits, shape).astype(np.int8)


def in_every_runtime(path, x, expected):
    model = nnferry.load(path)
    for format in READABLE:
        assert_close(
            open_file(saved(model, format, path.parent, dynamic_kernels=False), plain=True).run([x]), [expected]
        )


@pytest.mark.parametrize("dtype", ["int2", "int4", "uint4"])
def test_narrow_integers(dtype, tmp_path):
    path = write(tmp_path, single("DEQUANTIZE", [stored(integers((4, 8), dtype), dtype, (0.25, 1))], [T((4, 8))]))
    assert_close(list(nnferry.run(nnferry.load(path), {}).values()), litert(path)())


def test_a_layer_on_two_bits(tmp_path):
    steps, scales, x = integers((4, 32), "int2"), np.float32([0.5, 0.25, 1, 2]), noise(2, 32)
    layer = single(
        "FULLY_CONNECTED", [T((2, 32)), stored(steps, "int2", (scales, 0, 0)), None], [T()], options("FullyConnected")
    )
    in_every_runtime(write(tmp_path, layer), x, x @ steps.T.astype(np.float32) * scales)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "bfloat16"])
def test_narrow_floats(name, tmp_path):
    narrow = noise(3, 8).astype(getattr(ml_dtypes, name))
    path = write(tmp_path, single("CAST", [T((3, 8), name, data=narrow)], [T((3, 8))]))
    assert_close(list(nnferry.run(nnferry.load(path), {}).values()), [narrow.astype(np.float32)])


def with_blocks(folder, subgraph, kind, scales, zero_points=None, **fields):
    """The weights are the subgraph's second tensor."""
    parameters = [const(scales), *([] if zero_points is None else [const(zero_points)])]
    subgraph.outputs = [*subgraph.outputs, *parameters]
    model, details = describe(subgraph), getattr(schema, f"{kind}T")()
    graph = model.subgraphs[0]
    (_, details.scales, details.zeroPoints), graph.outputs = [*graph.outputs, -1][:3], graph.outputs[:1]
    vars(details).update(fields)
    graph.tensors[1].quantization = q = schema.QuantizationParametersT()
    q.detailsType, q.details = getattr(schema.QuantizationDetails, kind), details
    path = folder / "source.tflite"
    path.write_bytes(packed(model))
    return path


@pytest.mark.parametrize(
    ("dtype", "block", "fields"),
    [
        ("int2", (1, 32), {"blockSize": 32}),
        ("int4", (2, 16), {"blockShape": [2, 16]}),
        ("int8", (4, 1), {"blockShape": [4, 1]}),
    ],
)
def test_blocks_of_any_shape_with_zero_points(dtype, block, fields, tmp_path):
    steps, x, counts = integers((8, 64), dtype), noise(2, 64), (8 // block[0], 64 // block[1])
    scales, zero_points = np.abs(noise(*counts)) / 64, integers(counts, dtype, 1).astype(np.int32)
    layer = single("FULLY_CONNECTED", [T((2, 64)), stored(steps, dtype), None], [T()], options("FullyConnected"))
    path = with_blocks(tmp_path, layer, "BlockwiseQuantization", scales, zero_points, **fields)
    weights = (steps - np.kron(zero_points, np.ones(block))) * np.kron(scales, np.ones(block))
    in_every_runtime(path, x, (x @ weights.T).astype(np.float32))


def test_scales_along_several_axes(tmp_path):
    steps, scales, x = integers((2, 3, 8), "int8"), np.abs(noise(2, 3)) / 64, noise(2, 4, 8)
    product = single("BATCH_MATMUL", [T((2, 4, 8)), const(steps)], [T()], options("BatchMatMul", adjY=True))
    path = with_blocks(tmp_path, product, "MultiAxisQuantization", scales, quantizedDimensions=[0, 1])
    in_every_runtime(path, x, x @ (steps * scales[..., None]).mT)


def test_a_quant_spec_is_not_ignored(tmp_path):
    layer = single(
        "FULLY_CONNECTED",
        [T((2, 4)), const(noise(3, 4)), None],
        [T((2, 3))],
        options("FullyConnected", quantSpec=[1, 2]),
    )
    model = nnferry.load(write(tmp_path, layer))
    assert "quant_spec" in nnferry.inspect(model).unsupported["FULLY_CONNECTED"]
    assert nnferry.load(saved(model, "tflite", tmp_path)).sources[0].attributes["quant_spec"] == (1, 2)


def external(folder, name="weights.bin", **fields):
    (folder / "weights.bin").write_bytes(bytes(64) + noise(4, 4).tobytes())
    model = describe(single("ADD", [T((4, 4)), T((4, 4), fields={"externalBuffer": 7})], [T((4, 4))], options("Add")))
    model.subgraphs[0].inputs = [0]
    buffer, group = schema.ExternalBufferT(), schema.ExternalBufferGroupT()
    vars(buffer).update({"id": 7, "offset": 64, "length": 64, "packing": "unpacked"} | fields)
    group.name, model.externalBufferGroups, model.externalBuffers = name, [group], [buffer]
    (folder / "source.tflite").write_bytes(packed(model))
    return folder / "source.tflite"


def test_external_buffers(tmp_path):
    source, x = external(tmp_path), noise(4, 4, seed=1)
    in_every_runtime(source, x, x + noise(4, 4))
    assert nnferry.convert(source, tmp_path / "result.onnx").verification.status == "verified"
    with pytest.raises(nnferry.Error, match=r"weights\.bin"):
        nnferry.convert(source, tmp_path / "weights.xml")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "other.bin"}, "is missing"),
        ({"name": "../weights.bin"}, "outside the folder"),
        ({"offset": 100}, "too short"),
        ({"id": 8}, "no external buffer number 7"),
        ({"packing": "xnnpack"}, "packed as"),
    ],
)
def test_external_buffers_that_cannot_be_read(fields, message, tmp_path):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.load(external(tmp_path, **fields))
