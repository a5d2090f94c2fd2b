"""A conversion to the source's own format keeps what the source's runtime runs."""

import numpy as np
import onnx
import pytest

import nnferry
from tests.helpers.commands import nnferry_command
from tests.helpers.graphs import noise
from tests.helpers.onnx_files import parsed, written
from tests.helpers.oracles import run_file

POOLED = """g (float[1, 2, 6, 6] x) => (float[1, 2, 2, 2] y) {
    squares = Pow(x, two)
    y = MaxRoiPool <pooled_shape = [2, 2]> (squares, boxes)
}"""
# No sequence of tensors of several ranks has an equivalent.
RAGGED = """g (float[4, 4] x, int64 n) => (float y) {
    z = MatMul(x, w)
    flat = ReduceSum <keepdims = 0> (z)
    both = SequenceConstruct(z, flat)
    picked = SequenceAt(both, n)
    y = ReduceMax <keepdims = 0> (picked)
}"""
MISCOMPUTED = """g (float[1, 1, 6] x) => (float[1, 1, 3] y) {
    y = AveragePool <kernel_shape = [2], dilations = [2], strides = [2], ceil_mode = 1, count_include_pad = 1> (x)
}"""
STRINGS = "g (string[2] x) => (string[2] y) { y = StringConcat(x, x) }"
DECODER = "g (uint8[9] x) => (uint8[1, 1, 3] y) { y = ImageDecoder(x) }"


def test_a_standard_operator_that_is_not_implemented_is_written_back(tmp_path):
    source = written(tmp_path, POOLED, 17, two=np.float32(2), boxes=np.float32([[0, 0, 1, 4, 5]]))
    result = nnferry.convert(source, tmp_path / "out.onnx", fp16=True)
    assert [node.op_type for node in onnx.load(result.destination).graph.node] == ["Mul", "MaxRoiPool"]
    assert result.notices == ["kept MaxRoiPool as the source has it: not implemented"]
    assert (result.verification.status, result.verification.weaker) == ("verified", None)
    with pytest.raises(nnferry.Error, match=r"MaxRoiPool.*not implemented"):
        nnferry.convert(source, tmp_path / "out.tflite")


@pytest.mark.parametrize("is_external", [False, True])
def test_the_file_is_copied_if_nothing_less_keeps_it(is_external, tmp_path):
    source, inputs = tmp_path / "model.onnx", [noise(4, 4), np.array(1)]
    onnx.save(parsed(RAGGED, w=noise(4, 400)), source, save_as_external_data=is_external, location="weights")
    (tmp_path / "other").mkdir()
    result = nnferry.convert(source, tmp_path / "other" / "out.onnx")
    assert result.notices[0].startswith("copied the model as it is")
    assert result.verification.status == "verified"
    assert run_file(result.destination, inputs) == run_file(source, inputs)
    with pytest.raises(nnferry.Error, match="several ranks"):
        nnferry.convert(source, tmp_path / "half.onnx", fp16=True)


def test_external_data_is_copied_from_behind_links(tmp_path):
    """As the cache of Hugging Face has a model."""
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    source, inputs = tmp_path / "snapshot" / "model.onnx", [noise(4, 4), np.array(1)]
    onnx.save(parsed(RAGGED, w=noise(4, 400)), source, save_as_external_data=True, location="weights")
    wanted = run_file(source, inputs)
    for file in list(source.parent.iterdir()):
        file.symlink_to(file.rename(tmp_path / "blobs" / f"{file.name}-1"))
    result = nnferry.convert(source, tmp_path / "out.onnx", verify=False)
    assert [file.name for file in result.files] == ["out.onnx", "out.onnx.data"]
    assert run_file(result.destination, inputs) == wanted


def test_a_model_of_strings_is_kept(tmp_path):
    source = written(tmp_path, STRINGS)
    result = nnferry.convert(source, tmp_path / "out.onnx")
    assert result.destination.read_bytes() == source.read_bytes()
    assert result.verification.status == "unverified"


def test_the_commands_copy_too(tmp_path):
    source = written(tmp_path, RAGGED, w=noise(4, 4))
    assert "copied the model as it is" in nnferry_command("convert", source, tmp_path / "out.onnx").output
    assert (tmp_path / "out.onnx").read_bytes() == source.read_bytes()
    assert "runs as it is" in nnferry_command("gaps", source, "--target", "onnx").output


def test_what_the_runtime_computes_wrongly_is_refused(tmp_path):
    with pytest.raises(nnferry.Error, match="ONNX's tests and ONNX Runtime disagree"):
        nnferry.convert(written(tmp_path, MISCOMPUTED, 19), tmp_path / "out.onnx")


@pytest.mark.parametrize(
    ("text", "is_kept"), [(POOLED, True), (RAGGED, True), (STRINGS, True), (MISCOMPUTED, False), (DECODER, False)]
)
def test_gaps_agrees(text, is_kept, tmp_path):
    weights = {"two": np.float32(2), "boxes": np.float32([[0, 0, 1, 4, 5]]), "w": noise(4, 4)}
    model = nnferry.load(written(tmp_path, text, 20, **weights))
    report = nnferry.gaps(model, "onnx")
    assert (report.status in ("native", "rewritten")) is is_kept
    if is_kept:
        assert nnferry.convert(model.path, tmp_path / "out.onnx", verify=False).notices == report.notes
    else:
        with pytest.raises(nnferry.Error):
            nnferry.convert(model.path, tmp_path / "out.onnx", verify=False)


def test_a_copy_does_not_drop_the_preprocessing(tmp_path):
    source = written(tmp_path, RAGGED.replace("[4, 4]", "[1, 3, 4, 4]"), w=noise(4, 4))
    assert nnferry.convert(source, tmp_path / "out.onnx", verify=False).notices[0].startswith("copied")
    with pytest.raises(nnferry.Error, match="several ranks"):
        nnferry.convert(source, tmp_path / "out.onnx", value_range=(0, 1), verify=False)


def test_what_the_runtime_does_not_run_is_refused(tmp_path):
    source = written(tmp_path, DECODER)
    with pytest.raises(nnferry.Error, match="it decodes a file"):
        nnferry.convert(source, tmp_path / "out.onnx")
