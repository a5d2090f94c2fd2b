"""A slice of benchmarks/fuzz.py."""

import pytest

import nnferry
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
