import json

import numpy as np

import nnferry
from tests.helpers.commands import nnferry_command, write_onnx
from tests.verify.test_faults import network, quantized

FIRST = """(float[1,6,6,6] a, float[1,6,6,6] b) => (float[1,6,6,6] p, float[1,6,6,6] q) {
    inner = Sub(a, b)
    p = Sin(inner)
    q = Softmax<axis=1>(inner)
}"""
# The same with other names, the ports in the other order, and channels last, which the shapes do not show.
SECOND = """(float[1,6,6,6] u, float[1,6,6,6] v) => (float[1,6,6,6] r, float[1,6,6,6] s) {
    t = Sub(v, u)
    r = Softmax<axis=3>(t)
    s = %s(t)
}"""


def test_ports_are_matched_across_names_orders_and_layouts(tmp_path):
    first = write_onnx(tmp_path / "a.onnx", FIRST)
    found = nnferry.compare(first, write_onnx(tmp_path / "b.onnx", SECOND % "Sin"), layers=True)
    assert found.status == "verified"
    assert [(output.name, output.other_name) for output in found.outputs] == [("p", "s"), ("q", "r")]
    assert ("inner", "t") in [(layer.name, layer.other_name) for layer in found.layers]


def test_a_difference_is_found_without_any_common_name(tmp_path):
    first, second = write_onnx(tmp_path / "a.onnx", FIRST), write_onnx(tmp_path / "b.onnx", SECOND % "Tanh")
    result = nnferry_command("compare", first, second, "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["status"], found["divergence"]["node"]) == (1, "mismatch", "p_node")
    assert "DIFFERS" in nnferry_command("compare", first, second).stdout


def test_layers_across_formats(tmp_path):
    nnferry.convert(network(tmp_path), tmp_path / "b.tflite", io_layout="nhwc", verify=False)
    result = nnferry_command("compare", tmp_path / "source.onnx", tmp_path / "b.tflite", "--layers")
    assert result.exit_code == 0
    assert {"relu", "pool", "shuffle", "resize"} <= {line.split(" ")[0] for line in result.stdout.splitlines()}


def test_integer_ports_are_compared_as_real_numbers(tmp_path):
    nnferry.convert(quantized(tmp_path), tmp_path / "b.tflite", io_type="int8", verify=False)
    assert nnferry.compare(tmp_path / "source.onnx", tmp_path / "b.tflite").status == "verified"
    assert nnferry.compare(tmp_path / "b.tflite", tmp_path / "source.onnx").status == "verified"


def test_another_output_shape_is_a_mismatch(tmp_path):
    first = write_onnx(tmp_path / "a.onnx", "(float[4] x) => (float[4] y) { y = Sin(x) }")
    second = write_onnx(tmp_path / "b.onnx", "(float[4] x) => (float[8] y) { y = Concat<axis=0>(x, x) }")
    assert '"y" has the shape [8], not [4]' in str(nnferry.compare(first, second))


def test_an_output_without_a_partner_is_not_verified(tmp_path):
    first = write_onnx(tmp_path / "a.onnx", "(float[4] x) => (float[4] y, float[4] z) { y = Sin(x) z = Cos(x) }")
    second = write_onnx(tmp_path / "b.onnx", "(float[4] x) => (float[4] y) { y = Sin(x) }")
    for models in ((first, second), (second, first)):
        result = nnferry_command("compare", *models)
        assert result.exit_code == 1 and '"z" has no partner' in result.stdout


def test_inputs_that_do_not_correspond(tmp_path):
    first = write_onnx(tmp_path / "a.onnx", "(float[4] x) => (float[4] y) { y = Sin(x) }")
    second = write_onnx(tmp_path / "b.onnx", "(float[5] x) => (float[5] y) { y = Sin(x) }")
    result = nnferry_command("compare", first, second)
    assert result.exit_code == 1 and "float32[4] against float32[5]" in result.stderr


def test_a_tolerance_is_taken_literally(tmp_path):
    text = "(float[64] x) => (float[64] y) { y = Mul(x, k) }"
    first, second = (write_onnx(tmp_path / f"{k}.onnx", text, k=np.float32(k)) for k in (1, 1.0001))
    assert nnferry.compare(first, second).status == "verified"
    assert nnferry.compare(first, second, tolerance=1e-5).status == "mismatch"
