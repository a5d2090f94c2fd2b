"""Each fault shows on the real back end as the format has the node, and not as `convert --target` writes it."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nnferry
from nnferry.backends.catalog import file_of
from nnferry.engines.base import EngineUnavailable
from nnferry.engines.isolated import reusing_children
from nnferry.engines.registry import ENGINES
from nnferry.ir import DType, ops
from nnferry.passes.quantization.parameters import dequantize, quantize
from tests.helpers.backend_cases import followed_by
from tests.helpers.backends import as_converted, as_written
from tests.helpers.graphs import noise
from tests.helpers.operator_cases import LAST, Case, Given, Window, case, given, ints, x
from tests.helpers.oracles import saved
from tests.helpers.quantized import quantized_weights, snap, steps

PICTURE = x(1, 4, 6, 8)
LARGE = given([[2**31 - 1, -(2**31), 2**24 + 1], [-65537, 65536, -1]], "int32")
PADDED = Window([3, 3], [2, 2], pads=[(1, 1), (1, 1)])


def on_picture(build):
    return Case("", build, (PICTURE,))


def shortcut(b, v):
    return snap(
        b, b.emit(ops.Conv(LAST, Window([1, 1], [2, 2])), snap(b, v, 0.03), quantized_weights(b, (4, 1, 1, 8))), 0.03
    )


def two_ranks(b, row, vector):
    return snap(b, b.add(*(snap(b, b.cast(v, DType.FLOAT32), 0.3) for v in (row, vector))), 0.3)


def weights_only(b, v):
    return b.emit(ops.Conv(LAST, Window([2, 2]), 2), v, quantized_weights(b, (4, 2, 2, 4)))


FAULTS = {
    "litert-gpu": {
        "constant matrix": case(ops.Mul(), x(3, 5), noise(3, 5, seed=1)),
        "constant of a higher rank": case(ops.Sub(), x(5), noise(2, 4, 3, 5)),
        "integer constant first": case(ops.Div(), np.int32([[9, 8], [7, 20]]), given([[2, 3], [4, 5]], "int32")),
        "counted padding": case(ops.AveragePool(LAST, PADDED, True), PICTURE),
        "padded batch": case(ops.Pad(), x(2, 3, 5), ints(0, 1, 0), ints(0, 2, 1), np.float32(0)),
        "stride of three": case(
            ops.ConvTranspose(LAST, Window([5, 5], [3, 3], pads=[(1, 1)] * 2)), PICTURE, noise(2, 5, 5, 8)
        ),
        "negative slope": case(ops.LeakyRelu(-0.2), PICTURE),
        "negative base": case(ops.Pow(), PICTURE, given(np.arange(8) % 4)),
        "reversed channels": case(ops.Reverse((1,)), x(3, 5)),
        "broadcast condition": case(ops.Where(), given([0, 1, 1, 0, 1], "bool"), x(3, 5), x(3, 5, seed=1)),
        "strided int8 shortcut": on_picture(shortcut),
        "dequantized weights": on_picture(weights_only),
        "positions in int64": followed_by(case(ops.ArgReduce(3), PICTURE), ops.Cast(DType.INT32)),
        "search among channels": followed_by(
            case(ops.ArgReduce(1), Given(-np.abs(noise(88, 71)))), ops.Cast(DType.INT32)
        ),
        "halves": Case("", lambda b, v: b.mul(snap(b, v, 0.5), 100), (given([-1.25, 0.25, 1.25]),)),
        "two ranks": Case("", two_ranks, (x(1, 17, dtype="int32"), x(17, dtype="int32"))),
        "constant output": on_picture(lambda b, v: [b.constant(noise(2, 3)), b.add(v, 1)]),
        "steps of a Quantize": on_picture(lambda b, v: b.cast(quantize(b, v, steps(0.1, 3)), DType.FLOAT32)),
    },
    "tflite-micro": {
        "scales by channel": on_picture(weights_only),
        "uint8 activations": on_picture(
            lambda b, v: snap(b, b.mul(snap(b, v, 0.03, 120, "uint8"), v), 0.1, 9, "uint8")
        ),
        "uint8 output": on_picture(lambda b, v: quantize(b, v, steps(0.03, 120, "uint8"))),
        "uint8 input": case(ops.Cast(DType.FLOAT32), given([0, 7, 255], "uint8")),
        "rescaling RELU6": on_picture(
            lambda b, v: dequantize(b, quantize(b, b.clip(snap(b, v, 0.03), 0, 6), q := steps(0.02, -90)), q)
        ),
        "large integers": case(ops.Gather(1), LARGE, given([2, 0], "int32")),
        "positions in int64": followed_by(case(ops.ArgReduce(3), PICTURE), ops.Cast(DType.INT32)),
        "many parts": case(ops.Concat(0), *(x(1, 2, seed=n) for n in range(11))),
        "rank 6": case(ops.Transpose((5, 3, 1, 4, 2, 0)), x(2, 3, 2, 2, 3, 2)),
    },
}


@pytest.fixture(scope="module", autouse=True)
def children():
    with reusing_children():
        yield


@functools.cache
def why_absent(target):
    with tempfile.TemporaryDirectory() as folder:
        try:
            as_written(case(ops.Relu(), PICTURE), target, Path(folder, "relu"))
        except EngineUnavailable as error:
            return error.message
    return None


@pytest.mark.parametrize(("target", "name"), [(target, name) for target, cases in FAULTS.items() for name in cases])
def test_the_fault_shows_only_without_the_target(target, name, tmp_path):
    if reason := why_absent(target):
        pytest.skip(reason)
    converted = as_converted(FAULTS[target][name], target, tmp_path / "converted")
    assert converted.verdict == "ok", converted
    written = as_written(FAULTS[target][name], target, tmp_path / "written")
    assert written.did != "runs", f"this release lacks the fault, and the target file can go without: {written}"
    assert written.said != "runs" or name == "halves"  # only the whole graph shows that


@pytest.mark.parametrize("target", FAULTS)
def test_convert_verifies_on_the_back_end(target, tmp_path):
    if reason := why_absent(target):
        pytest.skip(reason)
    source, result = saved(case(ops.Tanh(), PICTURE).model(), "onnx", tmp_path), tmp_path / "out.tflite"
    verification = nnferry.convert(source, result, target=target).verification
    assert (verification.status, verification.weaker) == ("verified", None)
    assert verification.engines[1] == ENGINES[target].title


def test_verification_catches_a_target_file_that_promises_too_much(tmp_path):
    if reason := why_absent("tflite-micro"):
        pytest.skip(reason)
    boastful = tmp_path / "mine.tsv"
    boastful.write_text(file_of("tflite-micro").read_text() + "GELU\n")
    source = saved(case(ops.Gelu(), PICTURE).model(), "onnx", tmp_path, opset=20)
    with pytest.raises(nnferry.Error, match="Microcontrollers cannot open"):
        nnferry.convert(source, tmp_path / "out.tflite", target=boastful)


def test_the_verdict_says_when_the_back_end_is_not_installed(tmp_path, monkeypatch):
    monkeypatch.setitem(ENGINES, "tflite-micro", replace(ENGINES["tflite-micro"], module="absent"))
    source = saved(case(ops.Tanh(), PICTURE).model(), "onnx", tmp_path)
    verification = nnferry.convert(source, tmp_path / "out.tflite", target="tflite-micro").verification
    assert (verification.status, verification.engines[1]) == ("verified", "LiteRT")
    assert "it is not installed: pip install --pre tflite-micro" in str(verification)
