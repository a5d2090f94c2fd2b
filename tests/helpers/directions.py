"""Takes an ONNX file through every format and back, and holds each result against ONNX Runtime on the source."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import nnferry
from nnferry.formats.registry import FORMATS
from tests.helpers.oracles import READABLE, open_file
from tests.helpers.random_graphs import random_graph

TOLERANCE = 1e-3


def faults_of(seed, folder=None):
    """What goes wrong with the random graph of this seed, by direction. With a folder, its files are kept there."""
    model, runs = random_graph(seed)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(folder or scratch, "source.onnx")
        onnx.save(model, source)
        oracle = open_file(source, plain=True)
        cases = [(inputs, oracle.run(inputs)) for inputs in runs]
        faults = _faults_from(source, "onnx", cases)
        for format in ("tflite", "openvino"):
            if f"onnx to {format}" not in faults:
                faults |= _faults_from(source.with_name(f"onnx_to_{format}{FORMATS[format].suffix}"), format, cases)
        return faults


def _faults_from(path, format, cases):
    faults, model = {}, None
    for target in ("executor", *READABLE):
        try:
            model = model or nnferry.load(path)
            run = _runner(model, target, path.with_name(f"{format}_to_{target}"))
            for inputs, expected in cases:
                _check(run(inputs), expected)
        except Exception as error:
            faults[f"{format} to {target}"] = f"{type(error).__name__}: {error}"
    return faults


def _runner(model, target, stem):
    if target == "executor":
        return lambda inputs: list(nnferry.run(model, {p.name: x for p, x in zip(model.inputs, inputs)}).values())
    path = stem.with_suffix(FORMATS[target].suffix)
    nnferry.save(model, path)
    return open_file(path).run


def _check(results, expected):
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert result.shape == wanted.shape, f"output {position} has the shape {result.shape}, not {wanted.shape}"
        error = np.abs(result - wanted).max() / max(np.abs(wanted).max(), 1)
        assert error <= TOLERANCE, f"output {position} has the error {error:.2g}"
