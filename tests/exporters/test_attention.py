"""Attention, rotary embedding and RMS norm in each runtime, and the form that each file has of them."""

from collections import Counter

import numpy as np
import onnx
import pytest

import nnferry
from nnferry.executor.scheduler import execute
from tests.helpers.decoders import decoder, logits_of
from tests.helpers.operator_cases import CASES, assert_matches
from tests.helpers.oracles import open_file, run_as, saved

WAYS = {
    "onnx": ("onnx", {}),
    "opset 23": ("onnx", {"opset": 23}),
    "onnxruntime": ("onnx", {"target": "onnxruntime"}),
    "tflite": ("tflite", {}),
    "openvino": ("openvino", {}),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("transformers")])
def test_the_runtime_agrees_with_the_kernel(name, way):
    case, (format, options) = CASES[name], WAYS[way]
    assert_matches(run_as(case.model(), format, case.inputs, **options), execute(case.model().graph, case.inputs))


def contents(path):
    model = onnx.load(path)
    return model.opset_import[0].version, Counter(f"{node.domain}:{node.op_type}" for node in model.graph.node)


@pytest.mark.parametrize("way", WAYS)
def test_a_decoder_gives_the_same_logits(way, tmp_path):
    expected = logits_of(open_file(saved(decoder(), "onnx", tmp_path, skip_passes=["simplify"])), 2)
    runtime = open_file(saved(decoder(), WAYS[way][0], tmp_path, **WAYS[way][1]))
    np.testing.assert_allclose(logits_of(runtime, 2), expected, atol=1e-4)


def test_the_sources_opset_is_kept_for_these_operators_and_never_raised(tmp_path):
    opset, found = contents(saved(decoder(), "onnx", tmp_path))
    assert (opset, found[":RMSNormalization"]) == (17, 0)
    nnferry.save(decoder(), tmp_path / "new.onnx", opset=24)
    opset, found = contents(saved(nnferry.load(tmp_path / "new.onnx"), "onnx", tmp_path))
    assert (opset, found[":RMSNormalization"], found[":RotaryEmbedding"]) == (24, 2, 4)


@pytest.mark.parametrize(
    ("index", "op"), [(0, "MultiHeadAttention"), (9, "RotaryEmbedding"), (13, "GroupQueryAttention")]
)
def test_microsofts_operators_are_written_only_if_asked_for_or_in_the_source(index, op, tmp_path):
    (model,) = (case.model() for name, case in CASES.items() if name.startswith(f"transformers-{index}-"))
    nnferry.save(model, tmp_path / "fused.onnx", target="onnxruntime")
    fused = nnferry.load(tmp_path / "fused.onnx")
    for source, target, expected in [(model, None, []), (fused, None, [op]), (fused, "onnx", [])]:
        _, found = contents(saved(source, "onnx", tmp_path, target=target))
        assert [name.split(":")[1] for name in found if not name.startswith(":")] == expected
