"""A damaged file is refused, as in benchmarks/fuzz.py, and a bug of ours is never blamed on a file."""

import pytest
from click.testing import CliRunner

import nnferry
from nnferry.cli import main
from nnferry.ir import ops
from tests.helpers.graphs import model_of, tensor
from tests.helpers.mutations import Mutator


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("format", ["onnx", "tflite", "openvino"])
def test_a_damaged_file_is_read_or_refused(tmp_path, format):
    mutator, refused = Mutator(format, tmp_path), 0
    for number in range(150):
        try:
            nnferry.load(mutator.write(number))
        except nnferry.Error:
            refused += 1
    assert 15 < refused < 135


@pytest.mark.parametrize("kind", [IndexError, KeyError, TypeError, ValueError, ZeroDivisionError])
@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
def test_a_bug_in_a_converter_is_not_blamed_on_the_file(tmp_path, monkeypatch, suffix, kind):
    path = tmp_path / f"model{suffix}"
    nnferry.save(model_of(lambda b, x: b.emit(ops.Softmax(1), x), tensor(2, 3)), path)

    def broken(*arguments):
        raise kind("injected")

    monkeypatch.setattr(ops, "Softmax", broken)
    with pytest.raises(kind, match="injected"):
        nnferry.load(path)
    result = CliRunner().invoke(main, ["inspect", str(path)])
    assert result.exit_code == 1
    assert "bug in nnferry" in result.stderr
