"""What real models come out as. Skipped where the corpus is absent."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnferry
from tests.helpers.litert import operator_names
from tests.helpers.oracles import open_file, saved

CORPUS = Path(__file__).parents[4] / "shared" / "corpus"
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the corpus")


@pytest.mark.parametrize(("name", "stages"), [("sr_1033_v6_fp32.xml", 1), ("sr_1032_v6_fp32.xml", 2)])
def test_super_resolution_has_no_transpose(tmp_path, name, stages):
    path = saved(nnferry.load(CORPUS / name), "tflite", tmp_path, io_layout="nhwc")
    names = operator_names(path)
    assert (names.count("DEPTH_TO_SPACE"), names.count("TRANSPOSE")) == (stages, 0)
    assert max(len(tensor["shape"]) for tensor in Interpreter(str(path)).get_tensor_details()) < 6


def test_style_transfer_has_no_power_or_transpose(tmp_path):
    path = saved(nnferry.load(CORPUS / "la_muse_assembled_opset7.onnx"), "tflite", tmp_path)
    assert not {"POW", "TRANSPOSE"} & set(operator_names(path))


@pytest.mark.parametrize("name", ["dtln_fused_lstm_int8.tflite", "mnist_lstm_fp32.tflite"])
def test_a_fused_lstm_stays_one_over_five_calls(tmp_path, name):
    path = saved(nnferry.load(CORPUS / name), "tflite", tmp_path)
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in operator_names(path)
    source, copy = open_file(CORPUS / name), open_file(path)
    (port,), rng = source.inputs, np.random.default_rng(0)
    for _ in range(5):
        x = rng.uniform(-100, 100, port.shape).astype(port.dtype)
        np.testing.assert_allclose(copy.run([x])[0], source.run([x])[0], atol=1e-6)
