"""OpenVINO computes int64 in 32 bits: data gets a warning, and sizes and indices get none."""

import numpy as np
import pytest
from click.testing import CliRunner

import nnferry
from nnferry.cli import main
from nnferry.errors import ConversionWarning
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import written

MILLISECONDS = "g (int64[1,4] x) => (int64[1,4] y) { p = Mul(x, thousand)  y = Add(p, one) }"
LOOKUP = "g (int64[1,4] x) => (y) { y = Gather(table, x) }"
NUMBERS = {"thousand": 1000, "one": 1, "huge": 2**40, "zeros": [0], "end": [2**63 - 1], "table": noise(9, 3)}


def source(folder, text):
    return written(folder, text, **{name: number for name, number in NUMBERS.items() if name in text})


@pytest.mark.parametrize(
    ("text", "node"),
    [
        (MILLISECONDS, 'Mul "p"'),
        ("g (int64[4] x) => (y) { y = Cast<to=1>(x) }", 'Cast "y"'),
        ("g (int32[4] x) => (y) { w = Cast<to=7>(x)  y = Mul(w, thousand) }", 'Mul "y"'),
        ("g (int64[4] x) => (y) { i = Mod(x, thousand)  y = Gather(table, i) }", 'Mod "i"'),
        ("g (float[N] x) => (y) { s = Shape(x)  y = Add(s, huge) }", 'Add "y"'),
        (LOOKUP, None),
        ("g (int64[1,4] x) => (y) { i = Add(x, one)  y = Gather(table, i) }", None),
        ("g (int64[1,T] x, int64[1,T] m) => (y, z) { y = Gather(table, x)  n = Sub(one, m)  z = Cast<to=1>(n) }", None),
        ("g (float[N,3] x) => (y) { s = Shape(x)  y = Mul(s, thousand) }", None),
        ("g (float[N,3] x) => (y) { s = Slice(x, zeros, end)  a = ArgMax(s)  y = Add(a, one) }", None),
        ("g (int64 rate) => (y) { y = Equal(rate, thousand) }", None),
        ("g (int32[4] x) => (y) { y = Cast<to=7>(x) }", None),
    ],
)
def test_convert_warns_and_gaps_agrees(text, node, tmp_path):
    path = source(tmp_path, text)
    warnings = nnferry.convert(path, tmp_path / "out.xml", verify=False).warnings
    assert [node in warning and "32 bits" in warning for warning in warnings] == ([True] if node else [])
    report = nnferry.gaps(nnferry.load(path), "openvino")
    assert (report.status == "missing") == bool(node)


def test_other_formats_need_no_warning(tmp_path):
    assert nnferry.convert(source(tmp_path, MILLISECONDS), tmp_path / "out.onnx", verify=False).warnings == []


@pytest.mark.parametrize(("text", "x", "warns"), [(MILLISECONDS, 1_700_000_000, True), (LOOKUP, 3, False)])
def test_run_warns_on_openvino_alone(text, x, warns, tmp_path):
    nnferry.convert(source(tmp_path, text), tmp_path / "out.xml", verify=False)
    np.save(tmp_path / "x.npy", np.full((1, 4), x))
    for engine in ("openvino", "numpy"):
        result = CliRunner().invoke(main, ["run", f"{tmp_path}/out.xml", "-i", f"{tmp_path}/x.npy", "--engine", engine])
        assert result.exit_code == 0
        assert ("warning: on a processor, OpenVINO" in result.stderr) == (warns and engine == "openvino")


def test_run_names_an_input_that_does_not_fit(tmp_path):
    model = nnferry.load(source(tmp_path, "g (int64 rate) => (y) { y = Equal(rate, thousand) }"))
    with pytest.warns(ConversionWarning, match='the input "rate"'):
        nnferry.run(model, {"rate": np.int64(2**32 + 1000)}, engine="openvino")


def test_the_warning_brings_no_advice_that_is_meant_for_a_delegate(tmp_path):
    text = "g (float[N,M] x) => (y) { s = Shape(x)  p = Mul(s, huge)  y = Cast<to=1>(p) }"
    result = nnferry.convert(source(tmp_path, text), tmp_path / "out.xml", verify=False)
    assert result.warnings and not any("CPU" in notice for notice in result.notices)
