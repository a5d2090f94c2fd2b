"""The report ranks causes, and each command that it gives removes its cause."""

import shlex

import numpy as np
import pytest

import nnferry
from nnferry.backends.catalog import SHIPPED
from tests.helpers.commands import nnferry_command, write_onnx
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file

LAYERS = "c = Conv(x, w)  r = Relu(c)  y = Add(r, r)"
NPU = "nnferry-target\t1\nreads\tonnx\noperators\n*\ttype = float32\tshapes = fixed\nConv\nRelu\nAdd\nMul\n"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my npu.tsv").write_text(NPU)


def free():
    return write_onnx("free.onnx", f"(float[batch,3,height,width] x) => (y) {{ {LAYERS} }}", w=(4, 3, 3, 3))


def half():
    text = f"(float16[1,3,8,8] x) => (float16[1,4,6,6] y) {{ {LAYERS} }}"
    return write_onnx("half.onnx", text, w=noise(4, 3, 3, 3, dtype="float16"))


def quantized(shape="1,3,8,8"):
    text = f"(float[{shape}] a) => (y) {{ q = QuantizeLinear(a, s, z)  x = DequantizeLinear(q, s, z)  {LAYERS} }}"
    return write_onnx("quantized.onnx", text, w=(4, 3, 3, 3), s=np.float32(0.1), z=np.int8(0))


def report(path, target):
    return nnferry.gaps(nnferry.load(path), target)


def test_free_dimensions_are_one_cause_with_one_line_to_remove_it():
    found = report(free(), "my npu.tsv")
    (cause,) = found.causes
    assert (cause.kind, cause.options) == ("free dimension", ["--shape", "x=1,3,224,224"])
    assert (found.verdict, found.to_add) == ("does not run without --shape x=1,3,224,224", ["free dimensions"])
    assert sorted(cause.operators) == ["Add", "Conv", "Relu"]


def test_float16_inputs_and_outputs_become_float32():
    (cause,) = report(half(), "my npu.tsv").causes
    assert (cause.kind, cause.options) == ("type", ["--io-type", "float32"])
    assert (
        nnferry.convert("half.onnx", "out.onnx", target="my npu.tsv", io_type="float32").verification.status
        == "verified"
    )
    x = noise(1, 3, 8, 8, dtype="float16")
    (got,), (want,) = run_file("out.onnx", [np.float32(x)]), run_file("half.onnx", [x])
    np.testing.assert_allclose(got, np.float32(want), rtol=2e-3, atol=2e-3, strict=True)


def test_a_cause_that_another_hides_follows_it(tmp_path):
    (tmp_path / "my npu.tsv").write_text(NPU + "Clip\n")
    first, second = report(quantized("batch,3,8,8"), "my npu.tsv").causes
    assert {first.kind, second.kind} == {"free dimension", "quantization"}
    assert sorted(second.options) == ["--dequantize", "--dim", "batch=1"]


@pytest.mark.parametrize("target", [*SHIPPED, "my npu.tsv"])
@pytest.mark.parametrize("make", [free, half, quantized])
def test_each_command_removes_its_cause(make, target):
    found = report(make(), target)
    assert bool(found.to_add) >= (found.status == "missing")
    assert bool(found.causes) == (found.status in ("missing", "unknown"))
    commands = [cause.command for cause in found.causes if cause.command]
    if commands and all(cause.command for cause in found.causes if cause.status == "missing"):
        name, *arguments = shlex.split(commands[-1])[1:]
        result = nnferry_command(name, *arguments, *(["--no-verify"] if name == "convert" else ["--format", "json"]))
        assert (result.exit_code, "warning" in result.stderr) == (0, False), result.stderr
        assert '"status": "missing"' not in result.stdout


def test_convert_gives_the_same_remedy():
    with pytest.raises(nnferry.Error) as refusal:
        nnferry.convert(free(), "out.onnx", target="my npu.tsv")
    assert refusal.value.hint == "fix the size with --shape x=1,3,224,224"


def test_the_part_before_a_gap_is_offered_only_if_it_is_most_of_the_model(tmp_path):
    late = "g (float[1,2,4,4] x) => (float[1,2,4,4] y) { c = Conv(x, w)  y = local.Warp(c) }"
    early = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) <float[1,2,4,4] m> {
        c = Relu(x)  m = local.Warp(c)  y = Conv(m, w)
    }"""
    options = [
        report(written(tmp_path, text, w=noise(2, 2, 1, 1)), "tflite").causes[0].options for text in (late, early)
    ]
    assert options == [["--outputs", "c"], []]


def test_the_share_of_multiply_adds_is_nothing_where_the_model_cannot_run():
    path = write_onnx("m.onnx", "(float[1,3,8,8] x) => (y) { c = Conv(x, w)  y = Pow(c, c) }", w=(4, 3, 3, 3))
    assert report(path, "my npu.tsv").multiply_add_share.after == 0
    assert report(path, "xnnpack").multiply_add_share.after == 1


def test_a_back_end_that_we_write_no_file_for_has_to_add_what_we_would_rewrite():
    path = write_onnx("m.onnx", "(float[4] x) => (y) { y = Pow(x, half) }", half=np.float32(0.5))
    found = report(path, "webnn-2020")
    assert (found.status, found.to_add) == ("rewritten", ["Pow"])


def test_float16_inside_a_model_is_no_cause_at_all():
    text = f"(float[1,3,8,8] a) => (b) {{ x = Cast<to=10>(a)  {LAYERS}  b = Cast<to=1>(y) }}"
    path = write_onnx("m.onnx", text, w=noise(4, 3, 3, 3, dtype="float16"))
    assert report(path, "my npu.tsv").causes == []
    assert nnferry.convert(path, "out.onnx", target="my npu.tsv").verification.status == "verified"
