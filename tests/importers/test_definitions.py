"""`--operators`: ONNX functions as the definitions of custom operators."""

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers

import nnferry
from tests.helpers import openvino_files, tflite_files
from tests.helpers.commands import nnferry_command
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import parsed, written
from tests.helpers.oracles import run_file
from tests.helpers.tflite_files import T

X = noise(2, 3)
FUNCTION = """<domain: "acme", opset_import: ["" : 18]>
Warp <gain, axes: ints = [0]> (x) => (y) {
    factor = Constant <value_float: float = @gain> ()
    over = Constant <value_ints: ints = @axes> ()
    sums = ReduceSum(x, over)
    scaled = Mul(x, factor)
    y = Add(scaled, sums)
}"""


def definition(folder, text=FUNCTION, name="operators.onnx"):
    (folder / name).write_bytes(onnx.parser.parse_function(text).SerializeToString())
    return folder / name


def in_onnx(folder, attributes="<gain = 2.5, axes = [1]>"):
    return written(folder, f"g (float[2, 3] x) => (y) {{ a = local.Warp {attributes} (x)  y = Neg(a) }}")


def in_tflite(folder):
    x, a, y = (T((2, 3)) for _ in range(3))
    options = bytes(flexbuffers.Dumps({"gain": 2.5, "axes": [1], "unused": {"a": 1}}))
    operators = [tflite_files.Operator("Warp", [x], [a], options), tflite_files.Operator("NEG", [a], [y])]
    return tflite_files.write(folder, tflite_files.Subgraph([x], [y], operators))


def in_openvino(folder):
    layer = openvino_files.layer
    path = openvino_files.written(folder, lambda x: layer("Negative", 1, layer("Elu", 1, x, alpha=2.5)), X)
    text = path.read_text().replace('type="Elu" version="opset1"', 'type="Warp" version="extension"')
    path.write_text(text.replace('alpha="2.5"', 'gain="2.5" axes="1"'))
    return path


@pytest.mark.parametrize("source", [in_onnx, in_tflite, in_openvino])
def test_a_custom_operator_of_each_format(source, tmp_path):
    path, destination = source(tmp_path), tmp_path / ("out.tflite" if source is in_onnx else "out.onnx")
    with pytest.raises(nnferry.Error, match=r"--operators FILE\.onnx"):
        nnferry.convert(path, destination)
    result = nnferry.convert(path, destination, operators=definition(tmp_path))
    assert result.verification.status == "verified"
    np.testing.assert_allclose(run_file(destination, [X])[0], -(2.5 * X + X.sum(1, keepdims=True)), atol=1e-5)


def test_a_model_defines_its_functions_and_its_graph(tmp_path):
    text = f"Outer (float[n] x) => (float[n] y) {{ a = acme.Warp <gain = 2.0> (x)  y = Add(a, bias) }} {FUNCTION}"
    onnx.save(parsed(text, bias=np.float32(1)), tmp_path / "operators.onnx")
    path = written(tmp_path, "g (float[2, 3] x) => (y) { a = local.Outer(x)  y = local.Warp <gain = 1.0> (a) }")
    first = 2 * X + X.sum(0) + 1
    model = nnferry.load(path, operators=[tmp_path / "operators.onnx"])
    np.testing.assert_allclose(nnferry.run(model, {"x": X})["y"], first + first.sum(0), atol=1e-5)


def test_every_command_takes_it(tmp_path):
    path, out = in_onnx(tmp_path), tmp_path / "out.onnx"
    np.save(tmp_path / "x.npy", X)
    for arguments in (
        ["inspect", path],
        ["gaps", path, "--target", "tflite"],
        ["run", path, "-i", tmp_path / "x.npy", "--engine", "onnxruntime"],
        ["convert", path, out],
        ["compare", path, out],
        ["quantize", path, tmp_path / "small.onnx", "--weights-only"],
    ):
        result = nnferry_command(*arguments, "--operators", definition(tmp_path))
        assert "unknown operator" not in result.output
        assert result.exit_code == 0 or (arguments[0] == "quantize" and "weights" in result.output), result.output


@pytest.mark.parametrize(
    ("attributes", "text", "problem"),
    [
        ("", FUNCTION, 'Warp "a": its definition in operators.onnx: the node lacks the attribute "gain"'),
        ('<gain = "high">', FUNCTION, "the attribute \"gain\" is 'high', but must have the type FLOAT"),
        ("<gain = 1.0>", FUNCTION.replace("(x) =>", "() =>"), "it has 0 operands and 1 results"),
        ("<gain = 1.0>", FUNCTION.replace("Add(", "acme.Other("), "its definition in operators.onnx: Other: unknown"),
    ],
)
def test_a_definition_that_does_not_fit(attributes, text, problem, tmp_path):
    with pytest.raises(nnferry.Error, match=problem):
        nnferry.convert(in_onnx(tmp_path, attributes), tmp_path / "out.tflite", operators=definition(tmp_path, text))


def test_the_file_of_definitions_is_not_overwritten(tmp_path):
    path, file = in_onnx(tmp_path), definition(tmp_path)
    with pytest.raises(nnferry.Error, match="is the source"):
        nnferry.convert(path, file, operators=file)
    with pytest.raises(nnferry.Error, match="is the source"):
        nnferry.quantize(path, file, weights_only=True, operators=file)
    with pytest.raises(nnferry.Error, match="is the source"):
        nnferry.save(nnferry.load(path, operators=file), file)


def test_files_that_do_not_help(tmp_path):
    path, code = in_onnx(tmp_path), tmp_path / "operators.py"
    code.write_text("import onnxscript\n")
    with pytest.raises(nnferry.Error, match=r"operators\.py: it is no ONNX function or model"):
        nnferry.load(path, operators=code)
    with pytest.raises(nnferry.Error, match=r"missing\.onnx"):
        nnferry.load(path, operators=tmp_path / "missing.onnx")
    with pytest.raises(nnferry.Error, match='2 definitions of "Warp"'):
        nnferry.load(path, operators=[definition(tmp_path), definition(tmp_path, name="again.onnx")])
    notices = nnferry.load(path, operators=definition(tmp_path, FUNCTION.replace("Warp", "Wrap"))).notices
    assert notices == ["--operators defines Wrap, but the model has no such operator"]
