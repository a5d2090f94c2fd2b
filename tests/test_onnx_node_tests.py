"""The node tests that ONNX publishes, in our executor and converted to each format. Run by `make test-conformance`."""

import functools
import re
import warnings
from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import nnferry
from nnferry.engines.isolated import IsolatedEngine, reusing_children
from nnferry.formats.registry import FORMATS
from tests.helpers.oracles import open_file

pytestmark = pytest.mark.conformance

OUT_OF_SCOPE = re.compile(
    "training|bernoulli|random|adagrad|adam|momentum|gradient|image_dec|tfidf|onnx_ml|_sce_|nllloss"
)
# The share of the cases that must be right. The others must be refused, or have their fault named.
LEAST_RIGHT = {None: 0.99, "onnx": 0.99, "tflite": 0.93, "openvino": 0.97}


def plain_array(data):
    array = onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data
    is_plain = isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1
    return np.asarray(array) if is_plain else None


@functools.cache
def published():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if not OUT_OF_SCOPE.search(case.name)]
    tensors = {case.name: [list(map(plain_array, side)) for side in case.data_sets[0]] for case in cases}
    return [(case, *tensors[case.name]) for case in cases if all(x is not None for s in tensors[case.name] for x in s)]


def with_constant_settings(model, inputs):
    """Axes, pads and the like are inputs in these tests, and constants in real models."""
    fixed = onnx.ModelProto.FromString(model.SerializeToString())
    feeds = dict(zip((declared.name for declared in model.graph.input), inputs))
    for declared in list(fixed.graph.input)[1:]:
        if (
            feeds[declared.name].dtype.kind in "iu"
            or not feeds[declared.name].ndim
            or declared.name in ("scales", "roi")
        ):
            fixed.graph.input.remove(declared)
            fixed.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(declared.name), declared.name))
    return fixed, feeds


def is_right(got, want, rtol):
    if (got.shape, got.dtype) != (want.shape, want.dtype) or want.dtype.kind != "f":
        return got.dtype == want.dtype and np.array_equal(got, want)
    if want.dtype == np.float16:
        return np.allclose(got, want, 1e-2, 2e-3, equal_nan=True)
    return np.allclose(
        got, want, rtol, max(1e-5, 1e-6 * np.abs(want[np.isfinite(want)]).max(initial=0)), equal_nan=True
    )


def outcome(case, inputs, outputs, format, source):
    feeds = dict(zip((declared.name for declared in case.model.graph.input), inputs))
    model, feeds = with_constant_settings(case.model, inputs) if format else (case.model, feeds)
    onnx.save(model, source)
    try:
        if format is None:
            results = nnferry.run(nnferry.load(source), feeds).values()
        else:
            converted = source.with_name("converted" + FORMATS[format].suffix)
            nnferry.convert(source, converted, verify=False)
            with closing(IsolatedEngine(format, functools.partial(open_file, converted))) as engine:
                results = engine.run(list(feeds.values()))
        if all(is_right(got, want, case.rtol) for got, want in zip(results, outputs, strict=True)):
            return "right"
        if format is None:
            return "wrong"
        # A runtime may depart from the specification, if `convert` then says so.
        checked = nnferry.convert(source, converted, verify="strict", verify_with=feeds)
    except nnferry.Error:
        return "refused"
    has_infinity = any(array.dtype.kind == "f" and np.isinf(array).any() for array in (*inputs, *outputs))
    is_noted = has_infinity and any("infinity as the greatest" in notice for notice in checked.notices)
    return "refused" if checked.warnings or is_noted else "wrong"


@pytest.mark.parametrize("format", LEAST_RIGHT)
def test_each_case_is_right_or_refused(format, tmp_path):
    with reusing_children():
        outcomes = {case.name: outcome(case, *data, format, tmp_path / "case.onnx") for case, *data in published()}
    right = sum(each == "right" for each in outcomes.values())
    print(f"{format or 'executor'}: {right} of {len(outcomes)} right")
    assert [name for name, each in outcomes.items() if each == "wrong"] == []
    assert right >= LEAST_RIGHT[format] * len(outcomes) > 1000
