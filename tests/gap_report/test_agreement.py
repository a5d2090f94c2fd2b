"""`gaps` says "missing" exactly when `convert --target` refuses or warns."""

from collections import Counter

import pytest

import nnferry
from nnferry.backends.catalog import SHIPPED, find_back_ends
from nnferry.compiler.writing import write_model
from nnferry.formats.registry import FORMATS
from nnferry.options import ExportOptions
from tests.helpers.graphs import noise
from tests.helpers.models import small_models
from tests.helpers.onnx_files import written

WRITABLE = {back_end.name: FORMATS[back_end.reads].suffix for back_end in find_back_ends(SHIPPED) if back_end.reads}


def objects(model, target, folder):
    try:
        return bool(write_model(model, folder / f"m{WRITABLE[target]}", ExportOptions(target=target)).warnings)
    except nnferry.Error:
        return True


@pytest.mark.conformance
@pytest.mark.parametrize("target", WRITABLE)
def test_every_small_model(target, tmp_path):
    answers = {
        name: (nnferry.gaps(model, target).status == "missing", objects(model, target, tmp_path))
        for name, model in small_models(tmp_path)
    }
    assert [name for name, (is_missing, is_refused) in answers.items() if is_missing != is_refused] == []
    assert Counter(answers.values())[False, False] > 50


@pytest.mark.parametrize("target", WRITABLE)
def test_a_custom_operator_through_the_public_functions(target, tmp_path):
    text = "g (float[1,2,4,4] x) => (float[1,2,4,4] y) { c = Conv(x, w)  u = local.Warp(c)  y = Relu(u) }"
    source = written(tmp_path, text, w=noise(2, 2, 1, 1))
    try:
        is_refused = nnferry.convert(source, tmp_path / f"out{WRITABLE[target]}", target=target, verify=False).warnings
    except nnferry.Error:
        is_refused = True
    assert (nnferry.gaps(nnferry.load(source), target).status == "missing") == bool(is_refused)
    assert bool(is_refused) == (target not in ("onnx", "onnxruntime"))  # these keep the node as it was
