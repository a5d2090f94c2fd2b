"""What `--target ort-webgpu` and `ort-webgl` write computes the same on the CPU, and is right on the back end."""

import numpy as np
import onnx
import pytest

import nnferry
from nnferry.backends.rules.ort_webgl import faults as webgl
from nnferry.backends.rules.ort_webgl import limits, lowerings
from nnferry.backends.rules.ort_webgpu import faults as webgpu
from nnferry.compiler.writing import write_model
from nnferry.engines.base import EngineUnavailable
from nnferry.engines.isolated import reusing_children
from nnferry.errors import UnsupportedError
from nnferry.executor.scheduler import execute
from nnferry.exporters.workaround import Workaround
from nnferry.ir import DType, ops
from nnferry.options import ExportOptions
from tests.helpers.backends import as_converted
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.neighbour_cases import conv, neighbours
from tests.helpers.operator_cases import FIRST, LAST, Case, Given, Window, assert_matches, case, given, ints, x
from tests.helpers.oracles import run_file

GPU, GL = TARGETS = ("ort-webgpu", "ort-webgl")
I32, F32 = DType.INT32, DType.FLOAT32
NEIGHBOURS = list(neighbours())


def quantized(b, v, dtype=DType.INT8):
    parameters = b.constant(0.25, F32), b.constant(3, dtype)
    return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), v, *parameters), *parameters)


def positions(b, v):
    place = b.emit(ops.ArgReduce(1), v)
    return b.cast(b.emit(ops.FloorDiv(), place, 3), F32), b.reshape(b.emit(ops.Mod(), place, 3), [-1])


def bytes_transposed(b, v):
    return b.emit(ops.Dequantize(), b.transpose(v, (1, 0)), b.constant(0.5, F32), b.constant(7, DType.UINT8))


def quantized_filter(b, v):
    filters = b.constant(noise(2, 4, 3, 3, dtype="int8"))
    real = b.emit(ops.Dequantize(), filters, b.constant(0.5, F32), b.constant(0, DType.INT8))
    return b.emit(ops.Conv(FIRST, Window([3, 3])), v, real)


TIES = given([-100, -0.625, -0.375, -0.125, 0, 0.125, 0.1250001, 0.375, 0.625, 100])
SIGNED = given([-2.5, -1, -0.5, 0, 0.5, 1.9, 3])
REWRITTEN = [
    Case("ties round to even", quantized, (TIES,)),
    Case("positions", positions, (x(4, 11),)),
    Case("argmax", lambda b, v: b.squeeze(b.emit(ops.ArgReduce(1), v), [1]), (x(2, 5, 3),)),
    Case("bytes", bytes_transposed, (x(2, 3, dtype="uint8"),)),
    Case("bytes as indices", lambda b, v: b.gather(b.constant(noise(256)), b.cast(v, I32)), (x(5, dtype="uint8"),)),
    Case("shifted indices", lambda b, v: b.gather(b.constant(noise(9)), b.add(v, 1)), (x(5, dtype="int32"),)),
    Case("quantized filter", quantized_filter, (x(1, 4, 5, 5),)),
    Case("a mask handed through", lambda b, v: (v, v), (x(5, dtype="bool"),)),
    *(case(ops.Cast(dtype), SIGNED) for dtype in (I32, DType.BOOL)),
    case(ops.Where(), given([1, 0, 1, 0], "bool"), given([1, np.inf, 0, -np.inf]), given([np.inf, 2, -np.inf, 0])),
    case(ops.Max(), x(2, 1), x(3, seed=1)),
    case(ops.Pow(), given([-2, -2, 3]), given([3, 2, 0.5])),
    case(ops.Slice((0,), (1,)), x(5), ints(-99), ints(2**40)),
    case(ops.Pad(ops.PadMode.REFLECT), x(1, 3, 3), ints(0, 2, 1), ints(0, 1, 2), np.float32(0)),
    case(ops.GatherND(wraps=True), x(3, 4, 2), given([[2, -1], [-3, 0]], "int32")),
    case(ops.Resize((1, 2), ops.Interpolation.LINEAR), x(1, 3, 4, 2), ints(5, 7)),
    case(ops.Conv(LAST, Window([2, 2])), x(1, 3, 3, 2), x(3, 2, 2, 2)),
]


def written(model, target, folder):
    """The file's path, and what convert says that the back end leaves to the CPU."""
    path = folder / "model.onnx"
    return path, write_model(model, path, ExportOptions(target=target)).warnings


def on_the_back_end(each, target, folder):
    try:
        return as_converted(each, target, folder / "model")
    except EngineUnavailable as error:
        pytest.skip(error.message)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("each", [*REWRITTEN, *NEIGHBOURS[::3]], ids=lambda each: each.name)
def test_all_of_it_is_for_the_back_end_and_computes_the_same(each, target, tmp_path):
    path, warnings = written(each.model(), target, tmp_path)
    assert warnings == []
    assert_matches(run_file(path, each.inputs), execute(each.model().graph, each.inputs))


@pytest.mark.browser
@pytest.mark.parametrize("target", TARGETS)
def test_the_back_end_computes_the_same(target, tmp_path):
    with reusing_children():
        trials = [(each.name, on_the_back_end(each, target, tmp_path)) for each in (*REWRITTEN, *NEIGHBOURS)]
    assert [(name, str(trial)) for name, trial in trials if trial.verdict != "ok"] == []


def named(name):
    return next(each for each in (*NEIGHBOURS, *REWRITTEN) if each.name == name)


FAULTS = [
    (GPU, webgpu.misreads_channels, Case("", lambda b, v: conv(b, v, 4, (3, 3)), (x(1, 6, 5, 6),))),
    (GPU, webgpu.misreads_bias, Case("", lambda b, v: conv(b, v, 6, (1, 1)), (x(1, 4, 5, 6),))),
    (GPU, webgpu.interpolates_other_axes, named("Resize")),
    (GPU, webgpu.small_product_with_activation.function, named("Activations")),
    (GPU, webgpu.separate_activations, named("TwoActivations")),
    (GPU, webgpu.separate_dequantization, named("bytes")),
    (GL, webgl.separate_filters, named("filter_as_factor")),
    (GL, webgl.separate_outputs, named("outputs_in_use")),
    (GL, webgl.separate_activations, named("Activations")),
    (GL, webgl.copy_reshaped, named("ReshapedBlocks")),
]


def test_every_workaround_has_its_case():
    members = [*vars(webgpu).values(), *vars(webgl).values()]
    found = [member if isinstance(member, Workaround) else getattr(member, "function", None) for member in members]
    assert {each for each in found if isinstance(each, Workaround)} == {fault for _, fault, _ in FAULTS}


@pytest.mark.browser
@pytest.mark.parametrize(("target", "workaround", "each"), FAULTS, ids=[fault.__name__ for _, fault, _ in FAULTS])
def test_the_fault_shows_only_without_the_workaround(target, workaround, each, monkeypatch, tmp_path):
    assert on_the_back_end(each, target, tmp_path).verdict == "ok"
    monkeypatch.setattr(workaround, "function", lambda *arguments: None)
    assert on_the_back_end(each, target, tmp_path).did != "runs", f"the back end lacks this fault: {workaround.fault}"


def test_webgpu_adds_up_float16_in_float32(tmp_path):
    model = model_of(lambda b, v, w: b.emit(ops.MatMul(), v, w), *[tensor(4, 4, dtype="float16")] * 2)
    path, _ = written(model, GPU, tmp_path)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Cast", "Cast", "MatMul", "Cast"]


def test_webgpu_leaves_a_quantized_output_to_the_cpu(tmp_path):
    each = case(ops.Quantize(), TIES, np.float32(0.25), np.int8(3))
    path, warnings = written(each.model(), GPU, tmp_path)
    assert len(warnings) == 1 and "QuantizeLinear" in warnings[0]
    assert_matches(run_file(path, each.inputs), execute(each.model().graph, each.inputs))


def test_webgpu_leaves_a_copy_of_bytes_to_the_cpu():
    assert nnferry.gaps(model_of(lambda b, v: v, tensor(3, dtype="int8")), GPU).status == "missing"


@pytest.mark.parametrize(
    ("build", "type", "words"),
    [
        (lambda b, v: b.emit(ops.Relu(), v), tensor("n", 3), "no free dimensions"),
        (lambda b, v: b.gather(b.constant(noise(9)), v), tensor(3, dtype="int64"), "no int64 input"),
        (lambda b, v: b.cast(v, DType.FLOAT16), tensor(3), "no float16 output"),
        (lambda b, v: b.cast(b.mul(v, 3), F32), tensor(3, dtype="int32"), "type int32"),
        (lambda b, v: b.cast(b.cast(b.cast(v, I32), DType.UINT8), F32), tensor(3), "int32 to uint8"),
        (lambda b, v: b.mul(v, 3), tensor(3, dtype="uint8"), "uint8"),
    ],
)
def test_webgl_refuses_what_it_cannot_hold_exactly(build, type, words, tmp_path):
    model = model_of(build, type)
    assert nnferry.gaps(model, GL).status == "missing"
    with pytest.raises(UnsupportedError, match=words):
        written(model, GL, tmp_path)


def test_webgl_doubts_an_output_of_large_integers():
    model = model_of(lambda b, v: b.transpose(v, (1, 0)), tensor(2, 3, dtype="int32"))
    assert nnferry.gaps(model, GL).status == "unknown"


def test_webgl_computes_a_convolution_too_large_for_a_texture_in_bands(monkeypatch, tmp_path):
    for module in (limits, lowerings):
        monkeypatch.setattr(module, "MAX_TEXELS", 400)
    window = Window([3, 3], [2, 1], [2, 1], pads=[(2, 1), (1, 1)])
    each = case(ops.Conv(FIRST, window), Given(noise(1, 1, 33, 12)), noise(1, 1, 3, 3), noise(1))
    path, _ = written(each.model(), GL, tmp_path)
    assert [node.op_type for node in onnx.load(path).graph.node].count("Conv") == 2
    assert_matches(run_file(path, each.inputs), execute(each.model().graph, each.inputs))


def test_webgl_finds_the_greatest_of_a_long_row(tmp_path):
    """The first round chooses between the row and an infinity by a constant mask, which folds."""
    row = noise(1, 9000)
    model = model_of(lambda b, v: b.emit_all(ops.TopK(1), v, b.scalar(3)), tensor(1, 9000))
    write_model(model, tmp_path / "m.onnx", ExportOptions(target=GL))
    assert run_file(tmp_path / "m.onnx", [row])[1].tolist() == np.argsort(-row)[:, :3].tolist()
