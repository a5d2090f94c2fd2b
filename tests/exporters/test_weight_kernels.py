"""Quantized and tied weights keep their size and their meaning in every format's own runtime."""

import copy

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnferry
from nnferry.ir import DType, Weights, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import READABLE, run_as, run_file, saved

pytestmark = pytest.mark.filterwarnings("ignore::nnferry.ConversionWarning")

ROWS, COLUMNS = 520, 96
X = noise(2, 3, COLUMNS)
IDS = np.array([[0, 7, -1], [519, 7, -520]])
TARGETS = [("onnx", None), ("onnx", "onnxruntime"), ("tflite", None), ("openvino", None)]


class Blocks:
    """Random weights in blocks, with scales of both signs and of zero, and the real matrix that they stand for."""

    def __init__(self, dtype, block=32, has_zero_points=True, codebook=None, half=False, rows=ROWS):
        rng, self.dtype = np.random.default_rng(0), DType(dtype)
        (low, high), by_block = self.dtype.limits, (rows, -(-COLUMNS // (block or COLUMNS)))
        self.op = ops.Dequantize(1, block, codebook) if block else ops.Dequantize(0)
        self.integers = rng.integers(low, high + 1, (rows, COLUMNS))
        self.zero_points = rng.integers(low, high + 1, by_block) * has_zero_points
        self.scales = rng.uniform(0.01, 0.02, by_block).astype(np.float16 if half else np.float32)
        if block and has_zero_points:
            self.scales *= rng.choice([-1, 1, 1, 0], by_block).astype(self.scales.dtype)
        scales, zero_points = (a.repeat(block or COLUMNS, 1)[:, :COLUMNS] for a in (self.scales, self.zero_points))
        steps = codebook.array()[self.integers] if codebook else self.integers - zero_points
        self.real = steps * scales.astype(np.float64)
        self.bytes = self.integers.size * self.dtype.bits // 8 + self.scales.nbytes

    def weights(self, b):
        scales, zero_points = (a if self.op.block else a.ravel() for a in (self.scales, self.zero_points))
        integers, zero_points = (b.constant(a, self.dtype) for a in (self.integers, zero_points))
        return b.emit(self.op, integers, b.cast(b.constant(scales), DType.FLOAT32), zero_points)

    def tied(self):
        """A look-up and a product on one table, as a language model has them."""

        def build(b, ids, x):
            table = self.weights(b)
            product = b.emit(ops.MatMul(), x, b.transpose(table, (1, 0)))
            return b.gather(table, ids, wraps=True), b.add(product, b.constant(noise(len(self.real))))

        return model_of(build, tensor("n", "m", dtype="int64"), tensor("n", "m", COLUMNS))

    def check(self, path, tolerance=1e-5, **options):
        expected = self.real[IDS], X @ self.real.T + noise(len(self.real))
        for result, wanted in zip(run_file(path, [IDS, X], **options), expected, strict=True):
            assert result.shape == wanted.shape
            assert np.linalg.norm(result - wanted) <= tolerance * np.linalg.norm(wanted)


def stored_bytes(path):
    return path.with_suffix(".bin").stat().st_size if path.suffix == ".xml" else path.stat().st_size


def operators(path):
    if path.suffix == ".onnx":
        return [node.op_type for node in onnx.load(path).graph.node]
    return [operator["op_name"] for operator in Interpreter(str(path))._get_ops_details()]


FORMS = {
    "uint4": Blocks("uint4"),
    "int4, symmetric": Blocks("int4", has_zero_points=False, half=True),
    "uint8": Blocks("uint8"),
    "uint8 by row": Blocks("uint8", None),
    "int4 by row": Blocks("int4", None, has_zero_points=False),
    "int2": Blocks("int2"),
    "nf4": Blocks("uint4", has_zero_points=False, codebook=ops.Codebook.NF4),
    "fp4": Blocks("uint4", has_zero_points=False, codebook=ops.Codebook.FP4),
    "ragged": Blocks("uint4", 64),
}


@pytest.mark.parametrize(("format", "target"), TARGETS)
@pytest.mark.parametrize("form", FORMS)
def test_a_tied_table_is_exact_and_stored_once(tmp_path, form, format, target):
    blocks = FORMS[form]
    path = saved(blocks.tied(), format, tmp_path, target=target)
    # With its fusions, ONNX Runtime rounds the input of the standard form.
    blocks.check(path, plain=format == "onnx")
    blocks.check(path, 0.02 if format == "onnx" else 1e-5)
    # ONNX Runtime cannot transpose 2-bit integers, and the other forms have no kernel that picks rows.
    if form not in ("nf4", "fp4", "ragged") and not (format == "onnx" and blocks.dtype.bits == 2):
        assert stored_bytes(path) < blocks.bytes + blocks.integers.size * blocks.dtype.bits // 8 + 4096


@pytest.mark.parametrize(("format", "target"), TARGETS)
@pytest.mark.parametrize("form", ["uint4", "int4, symmetric", "nf4"])
def test_what_we_wrote_reads_back_with_its_width(tmp_path, form, format, target):
    blocks = FORMS[form]
    (tmp_path / "again").mkdir()
    path = saved(nnferry.load(saved(blocks.tied(), format, tmp_path, target=target)), "openvino", tmp_path / "again")
    blocks.check(path)
    assert stored_bytes(path) < blocks.integers.size * blocks.dtype.bits // 4 + 4 * blocks.scales.nbytes + 4096


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("form", ["uint4", "int4, symmetric", "uint8 by row", "int4 by row", "int2"])
def test_litert_gets_its_dynamic_kernels_on_request(tmp_path, form, plain):
    blocks = FORMS[form]
    with pytest.warns(nnferry.ConversionWarning, match="1 product.s. use LiteRT's dynamic kernels"):
        path = saved(blocks.tied(), "tflite", tmp_path, dynamic_kernels=True)
    blocks.check(path, 0.015, plain=plain)
    assert "BATCH_MATMUL" not in operators(path)
    assert stored_bytes(path) < 2 * blocks.integers.size * max(blocks.dtype.bits, 4) // 8 + 4096


def test_a_zero_point_far_from_the_middle_does_not_amplify_the_rounding(tmp_path):
    blocks = Blocks("uint8", None)
    blocks.integers, blocks.zero_points = blocks.integers % 9 + 240, blocks.zero_points * 0 + 244
    blocks.real = (blocks.integers - 244) * blocks.scales
    blocks.check(saved(blocks.tied(), "tflite", tmp_path, dynamic_kernels=True), 0.01)


def test_litert_blocks_convert_to_every_format_and_stay_dynamic(tmp_path):
    blocks = FORMS["int4, symmetric"]
    source = saved(blocks.tied(), "tflite", tmp_path, dynamic_kernels=True)
    expected = run_file(source, [IDS, X])
    again = tmp_path / "again.tflite"
    assert nnferry.convert(source, again, verify=False).notices == []
    for result, wanted in zip(run_file(again, [IDS, X]), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
    for name in ("exact.tflite", "exact.xml", "exact.onnx"):
        nnferry.convert(source, tmp_path / name, verify=False, dynamic_kernels=False)
        blocks.check(tmp_path / name, plain=True)


@pytest.mark.parametrize(
    ("form", "expected"),
    [("uint4", {"GatherBlockQuantized", "MatMulNBits"}), ("nf4", {"MatMulBnb4"}), ("ragged", {"MatMulNBits"})],
)
def test_onnx_leaves_the_standard_only_for_its_runtime_or_after_such_a_source(tmp_path, form, expected):
    own = saved(FORMS[form].tied(), "onnx", tmp_path, target="onnxruntime")
    assert expected <= set(operators(own))
    nnferry.convert(own, tmp_path / "again.onnx", verify=False)
    assert expected <= set(operators(tmp_path / "again.onnx"))
    FORMS[form].check(tmp_path / "again.onnx")
    nnferry.convert(own, tmp_path / "standard.onnx", verify=False, target="onnx")
    for path in (tmp_path / "standard.onnx", saved(FORMS[form].tied(), "onnx", tmp_path)):
        assert [opset.domain for opset in onnx.load(path).opset_import] == [""]
        onnx.checker.check_model(path, full_check=True)


def test_int8_accuracy_follows_the_source_unless_the_user_chooses(tmp_path):
    def levels(path):
        return [a.i for node in onnx.load(path).graph.node for a in node.attribute if a.name == "accuracy_level"]

    source = saved(FORMS["uint4"].tied(), "onnx", tmp_path, target="onnxruntime", dynamic_kernels=True)
    for choice, expected in ((None, [4]), (False, [])):
        nnferry.convert(source, tmp_path / "again.onnx", verify=False, dynamic_kernels=choice)
        assert levels(tmp_path / "again.onnx") == expected
    # LiteRT rounds more coarsely, so it has to be asked.
    assert "With --dynamic-kernels" in nnferry.convert(source, tmp_path / "again.tflite", verify=False).notices[0]
    FORMS["uint4"].check(tmp_path / "again.tflite")


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("format", READABLE)
def test_tied_float_weights_are_stored_once(tmp_path, format, fp16):
    real = noise(ROWS, COLUMNS).astype(np.float16).astype(np.float32)

    def build(b, ids, x):
        table = b.constant(Weights.of(real))
        return b.gather(table, ids, wraps=True), b.emit(ops.MatMul(), x, b.transpose(table, (1, 0)))

    first = saved(model_of(build, tensor(2, 3, dtype="int64"), tensor(2, 3, COLUMNS)), format, tmp_path, fp16=fp16)
    nnferry.convert(first, tmp_path / "again.onnx", verify=False)
    for path in (first, tmp_path / "again.onnx"):
        assert stored_bytes(path) < 1.1 * real.nbytes / (1 + fp16)
        rows, product = run_file(path, [IDS, X])
        np.testing.assert_array_equal(rows, real[IDS])
        np.testing.assert_allclose(product, X @ real.T, atol=1e-4)


@pytest.mark.parametrize("format", READABLE)
@pytest.mark.parametrize("dtype", [DType.INT2, DType.UINT2])
def test_activations_of_2_bits_saturate(dtype, format):
    def build(b, x):
        parameters = b.constant(0.5, DType.FLOAT32), b.constant(1, dtype)
        return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), x, *parameters), *parameters)

    (result,) = run_as(model_of(build, tensor(*X.shape)), format, [X])
    np.testing.assert_array_equal(result, (np.clip(np.rint(X * 2) + 1, *dtype.limits) - 1) / 2)


@pytest.mark.parametrize("is_spoiled", [False, True])
@pytest.mark.parametrize("form", ["uint4", "uint8 by row"])
def test_verification_tells_a_dynamic_kernels_rounding_from_a_fault(tmp_path, form, is_spoiled):
    """One huge input, which the weights ignore, leaves few steps for the others."""

    def source(folder, factor):
        blocks = copy.deepcopy(FORMS[form])
        blocks.integers[:, 0], blocks.scales = blocks.zero_points[:, 0], blocks.scales * np.float32(factor)

        def build(b, x):
            spiked = b.add(b.emit(ops.Tanh(), x), b.constant(np.eye(1, COLUMNS, dtype=np.float32) * 150))
            spiked.name = "spiked"
            return b.emit(ops.Linear(), spiked, blocks.weights(b))

        folder.mkdir()
        return saved(model_of(build, tensor(4, COLUMNS)), "onnx", folder, target="onnxruntime")

    right, path = source(tmp_path / "right", 1), tmp_path / "dynamic.tflite"
    if is_spoiled:
        nnferry.convert(source(tmp_path / "spoiled", 1.1), path, dynamic_kernels=True, verify=False)
        assert nnferry.compare(right, path).status == "mismatch"
    else:
        assert nnferry.convert(right, path, dynamic_kernels=True).verification.status == "verified"
