"""What `convert`, `inspect` and the API promise for any model, on small ONNX files."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import nnferry
from nnferry.cli import main
from tests.helpers.graphs import noise
from tests.helpers.oracles import run_file

SUFFIXES = [".onnx", ".tflite", ".xml"]
NETWORK = """
<ir_version: 8, opset_import: ["": 17, "com.acme": 1]>
g (float[batch, 3, 8, 8] x) => (float[batch, 4, 8, 8] y) {
    [conv] c = Conv<pads = [1, 1, 1, 1]>(x, w)
    [relu] r = Relu(c)
    LAST
}"""


def write(folder, last="[root] y = Sqrt(r)"):
    model = onnx.parser.parse_model(NETWORK.replace("LAST", last))
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(4, 3, 3, 3), "w"))
    onnx.save(model, folder / "source.onnx")
    return folder / "source.onnx"


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def test_inspect(tmp_path):
    found = json.loads(command("inspect", write(tmp_path), "--json", "--dim", "batch=2").stdout)
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": [2, 3, 8, 8]}]
    assert found["operators"] == {"Conv": 1, "Relu": 1, "Sqrt": 1}
    assert (found["parameters"], found["multiply_adds"]) == (108, 2 * 64 * 108)
    text = command("inspect", write(tmp_path), "--graph").stdout
    assert "x  float32[batch,3,8,8]" in text
    assert '= Relu(%1)  # "relu"' in text


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--dim", "n=1", 'no free dimension named "n"\nhint: it has "batch"'),
        ("--shape", "z=1", 'no input named "z"\nhint: it has "x"'),
        ("--shape", "x=1,3", "has rank 4"),
        ("--shape", "x=1,5,8,8", 'Conv "conv": the filter'),
        ("--outputs", "nowhere", 'no tensor named "nowhere"'),
    ],
)
def test_wrong_name_or_shape(tmp_path, option, value, message):
    result = command("inspect", write(tmp_path), option, value)
    assert result.exit_code == 1
    assert message in result.stderr


def test_blocking_operators_are_listed_with_a_cut_that_works(tmp_path):
    source = write(tmp_path, "[w0] a = com.acme.Warp(r)\n[w1] b = com.acme.Warp(a)\n[t] y = Tanh(b)")
    result = command("convert", source, tmp_path / "out.tflite")
    assert result.exit_code == 1
    assert "1 operator has no equivalent" in result.stderr
    assert 'com.acme::Warp  2 nodes, first "w0"' in result.stderr
    assert result.stderr.rstrip().endswith("--outputs r")
    assert command("convert", source, tmp_path / "out.tflite", "--outputs", "r", "--no-verify").exit_code == 0


def test_the_two_parts_of_a_cut_make_the_whole(tmp_path):
    source, x = write(tmp_path), noise(2, 3, 8, 8)
    first = nnferry.run(nnferry.load(source, outputs=["c"]), {"x": x})
    second = nnferry.run(nnferry.load(source, inputs=["c"]), first)
    np.testing.assert_allclose(second["y"], run_file(source, [x])[0], atol=1e-3)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_same_bytes_each_time_and_the_model_is_not_changed(tmp_path, suffix):
    model, contents = nnferry.load(write(tmp_path)), []
    for name, options in (("a", {}), ("b", {"fp16": True, "io_layout": "nhwc"}), ("c", {})):
        (tmp_path / name).mkdir()
        nnferry.save(model, tmp_path / name / f"m{suffix}", **options)
        contents.append([file.read_bytes() for file in sorted((tmp_path / name).iterdir())])
    assert contents[0] == contents[2] != contents[1]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_fp16_weights_stay_fp16(tmp_path, suffix):
    nnferry.save(nnferry.load(write(tmp_path)), tmp_path / "half.tflite", fp16=True)
    nnferry.save(nnferry.load(tmp_path / "half.tflite"), tmp_path / f"again{suffix}")
    constants = nnferry.load(tmp_path / f"again{suffix}").graph.constants()
    assert [bool(value.weights.half) for value in constants if value.type.size == 108] == [True]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_summary_counts_the_operators_of_the_written_file(suffix, tmp_path):
    destination = tmp_path / f"result{suffix}"
    result = nnferry.convert(write(tmp_path), destination, verify=False, io_layout="nhwc")
    assert result.operators_after == sum(nnferry.inspect(nnferry.load(destination)).operators.values())


def test_a_zero_bias_that_tflite_needs_is_not_passed_on(tmp_path):
    nnferry.convert(write(tmp_path), tmp_path / "between.tflite", verify=False)
    nnferry.convert(tmp_path / "between.tflite", tmp_path / "result.xml", verify="strict")
    assert "Add" not in nnferry.inspect(nnferry.load(tmp_path / "result.xml")).operators
