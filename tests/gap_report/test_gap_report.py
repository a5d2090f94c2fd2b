"""The report's verdicts and figures, and `convert --target`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnferry
from nnferry.backends.catalog import SHIPPED
from nnferry.gap_report import parallel
from nnferry.ir import ops
from tests.helpers.commands import nnferry_command, write_onnx
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
STYLE = """(float[1,3,8,8] x) => (float[1,1,16,8] y, float[1,1,16,8] z) {
    p = Pad<mode = "reflect">(x, pads)
    c = Conv(p, w, bias)
    a = Abs(c)
    r = Pow(a, half)
    six = Reshape(r, split)
    t = Transpose<perm = [0,1,4,2,5,3]>(six)
    big = Reshape(t, join)
    y, z = Split<axis = 3>(big)
}"""


@pytest.fixture
def style(tmp_path):
    shapes = {"pads": [0, 0, 1, 1] * 2, "split": [1, 1, 2, 2, 8, 8], "join": [1, 1, 16, 16]}
    return write_onnx(tmp_path / "style.onnx", STYLE, 13, w=(4, 3, 3, 3), bias=(4,), half=np.float32(0.5), **shapes)


@pytest.fixture
def warp(tmp_path):
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) <float[1,2,4,4] m> {
        c = Conv(x, w)
        m = local.Warp(c)
        d = Conv(m, w)
        u = local.Warp(d)
        y = Relu(u)
    }"""
    return written(tmp_path, text, w=noise(2, 2, 1, 1))


def cells(model, target):
    report = nnferry.gaps(nnferry.load(model) if isinstance(model, Path) else model, target)
    return {operator.op: operator for operator in report.operators}


def test_native_is_the_node_as_written_under_the_back_ends_name(style):
    found = cells(style, "webnn-2020")
    assert {op: cell.detail for op, cell in found.items() if cell.status == "native"} == {
        "Conv": "conv2d",
        "Abs": "abs",
        "Reshape": "reshape",
        "Transpose": "transpose",
        "Split": "split",
    }
    assert (found["Pow"].status, found["Pow"].detail) == ("rewritten", "Pow(x, 0.5) as sqrt")


def test_a_rewrite_says_how_and_why(style):
    transpose = cells(style, "litert-gpu")["Transpose"]
    assert transpose.status == "rewritten"
    assert transpose.detail.startswith("Reshape, Transpose, Reshape as DEPTH_TO_SPACE")
    assert transpose.cases[0].reason == "rank 6, above 4"
    assert cells(style, "ort-webgl")["Split"].cases[0].reason == "opset 13, outside 2-12"


def test_unknown_is_never_guessed(style):
    statuses = {op: cell.status for op, cell in cells(style, "webml-polyfill").items()}
    assert (statuses["Conv"], statuses["Abs"], statuses["Pad"]) == ("native", "unknown", "missing")


def test_a_level_decides(style):
    assert cells(style, "nnapi:29")["Abs"].status == "native"
    assert cells(style, "nnapi:28")["Abs"].cases[0].reason == "ABS needs level 29"


def test_the_row_takes_the_worst_of_its_nodes():
    model = model_of(lambda b, x, y: [b.emit(ops.Pow(), x, 0.5), b.emit(ops.Pow(), x, y)], tensor(3), tensor(3))
    row = cells(model, "webnn-2020")["Pow"]
    assert (row.count, row.status, [case.status for case in row.cases]) == (2, "missing", ["missing", "rewritten"])


def test_an_attribute_that_the_file_leaves_out_has_its_default(tmp_path):
    text = "(float[1,1,2,2] x) => (float[1,1,4,4] y) { y = Resize(x, , scales) }"
    path = write_onnx(tmp_path / "m.onnx", text, 13, scales=np.float32([1, 1, 2, 2]))
    assert cells(path, "ort-webgl")["Resize"].cases[0].reason == "nearest mode"


def test_custom_operators_get_a_full_report_with_its_figures(warp):
    model = nnferry.load(warp)
    report = nnferry.gaps(model, "tfjs")
    assert {row.op: row.status for row in report.operators} == {
        "Conv": "native",
        "local::Warp": "missing",
        "Relu": "unknown",
    }
    assert (report.to_add, report.partitions.after, report.multiply_add_share.after) == (["local::Warp"], 2, 0)
    assert all(len(nnferry.gaps(model, target).operators) == 3 for target in SHIPPED)


def test_rewrites_join_partitions_and_win_multiply_adds(style):
    report = nnferry.gaps(nnferry.load(style), "webnn-2020")
    assert (report.partitions.before, report.partitions.after) == (2, 1)
    share = nnferry.gaps(nnferry.load(style), "xnnpack").multiply_add_share
    assert (share.before, share.after) == (0, 1)


def test_webnn_gives_the_reasons_that_convert_gives(tmp_path):
    model = model_of(lambda b, x: b.emit(ops.NonZero(), x), tensor(4))
    with pytest.raises(nnferry.Error) as refusal:
        nnferry.save(model, tmp_path / "m.mjs")
    assert cells(model, "webnn")["NonZero"].detail in str(refusal.value)


def test_the_report_says_which_quantized_operator_stays_in_float(tmp_path):
    text = """(int8[1,4] x) => (int8[1,4] y) {
        real = DequantizeLinear(x, scale, zero)
        e = Softmax(real)
        y = QuantizeLinear(e, scale, zero)
    }"""
    path = write_onnx(tmp_path / "m.onnx", text, scale=np.float32(0.1), zero=np.int8(0))
    assert any("stays in float" in note for note in nnferry.gaps(nnferry.load(path), "tflite").notes)


@pytest.mark.parametrize("target", ["ort-webgl", "ort-webgpu", "ort-webnn", "litert-gpu", "xnnpack", "tflite-micro"])
def test_what_convert_writes_for_a_target_is_native_and_right(target, style, tmp_path):
    path = tmp_path / ("fitted.onnx" if target.startswith("ort") else "fitted.tflite")
    assert nnferry.convert(style, path, target=target, verify=False).warnings == []
    assert nnferry.gaps(nnferry.load(path), target).status == "native"
    x = [noise(1, 3, 8, 8)]
    np.testing.assert_allclose(run_file(path, x), run_file(style, x), atol=1e-4)
    if target == "ort-webgl":
        assert onnx.load(path).opset_import[0].version == 12


@pytest.mark.parametrize("target", ["litert-gpu", "tflite-micro"])
def test_fused_activations_and_half_weights_fit_too(target, tmp_path):
    text = "(float[1,2,4,4] x) => (float[1,2,8,8] y) { t = ConvTranspose<strides = [2,2]>(x, w)  y = Relu(t) }"
    source, path = write_onnx(tmp_path / "m.onnx", text, w=(2, 2, 2, 2)), tmp_path / "m.tflite"
    assert nnferry.convert(source, path, target=target, fp16=True).warnings == []
    found = cells(path, target)
    assert "TRANSPOSE_CONV" in found
    assert {cell.status for cell in found.values()} == {"native"}


def test_a_gap_is_a_warning_for_a_delegate_and_an_error_otherwise(tmp_path):
    text = """(float[1,2,4,4] x, float[1,2,4,4] e) => (float[1,2,4,4] y) {
        p = MaxPool<kernel_shape = [3,3], pads = [1,1,1,1]>(x)
        a = Abs(p)
        y = Pow(a, e)
    }"""
    source = write_onnx(tmp_path / "m.onnx", text)
    result = nnferry.convert(source, tmp_path / "m.tflite", target="xnnpack")
    assert result.warnings == ['xnnpack leaves Pow to the CPU ("y_node"): no POW']
    with pytest.raises(nnferry.Error, match=r'Pow  1 node, "y_node": no POW'):
        nnferry.convert(source, tmp_path / "micro.tflite", target="tflite-micro")


@pytest.mark.parametrize(("target", "message"), [("nnapi", "reads no file"), ("xnnpack", "reads tflite files")])
def test_the_target_must_read_the_destinations_format(target, message, style, tmp_path):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.convert(style, tmp_path / "m.onnx", target=target)


def test_json_ranks_what_blocks_the_most_models(warp, tmp_path):
    both = "(float[3] x) => (float[3] y) { p = Pow(x, x)  y = Erf(p) }"
    paths = [write_onnx(tmp_path / "a.onnx", both), write_onnx(tmp_path / "b.onnx", both.replace("Erf", "Relu")), warp]
    result = nnferry_command("gaps", *paths, "--target", "webnn-2020", "--format", "json")
    document = json.loads(result.stdout)
    assert document["blockers"][0] == {"target": "webnn-2020", "op": "Pow", "models": ["a.onnx", "b.onnx"]}
    first = document["models"][2]["targets"][0]["operators"][0]
    assert (result.exit_code, first["op"], first["count"], first["status"]) == (0, "Conv", 2, "native")


@pytest.mark.parametrize(("target", "status"), [("onnx", 0), ("xnnpack", 0), ("webml-polyfill", 1)])
def test_strict_fails_on_missing_or_unknown(target, status, style):
    assert nnferry_command("gaps", style, "--target", target, "--strict").exit_code == status


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_give_the_same_report(style, monkeypatch):
    arguments = ("gaps", style, "--target", "tfjs", "--target", "onednn", "--target", "nnapi", "--format", "json")
    monkeypatch.setattr(parallel, "PATIENCE_SECONDS", 0)
    spread = nnferry_command(*arguments).stdout
    monkeypatch.setattr(parallel, "PATIENCE_SECONDS", 600)
    assert nnferry_command(*arguments).stdout == spread
    assert len(json.loads(spread)["models"][0]["targets"]) == 3


def test_a_bad_model_does_not_stop_the_others(style, tmp_path):
    result = nnferry_command("gaps", tmp_path / "none.onnx", style, "--target", "onnx")
    assert (result.exit_code, "none.onnx" in result.stderr, "runs as it is" in result.stdout) == (1, True, True)


@pytest.mark.parametrize("width", [40, 80, 200])
def test_the_table_fits_the_terminal_and_loses_no_target(width, style, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    for arguments in (["gaps", style], ["targets"]):
        lines = nnferry_command(*arguments).stdout.splitlines()
        assert max(map(len, lines)) <= width
        assert width < 80 or all(any(name in line for line in lines) for name in SHIPPED)


@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("starry_night_nbc8_assembled_opset7.onnx", {"ConvTranspose", "Pad", "Pow"}),
        ("starry_night_nbc8_assembled.tflite", {"TRANSPOSE_CONV", "MIRROR_PAD", "POW", "SQUARED_DIFFERENCE"}),
        ("la_muse_assembled_opset7.onnx", {"ConvTranspose", "Pow"}),
    ],
)
def test_finds_the_gaps_that_were_found_in_2020(name, lacking):
    if not (CORPUS / name).exists():
        pytest.skip("the corpus is absent")
    found = cells(CORPUS / name, "webnn-2020")
    assert {op for op, cell in found.items() if cell.status != "native"} == lacking
    assert (found.get("Pow") or found["POW"]).detail == "Pow(x, 0.5) as sqrt"
