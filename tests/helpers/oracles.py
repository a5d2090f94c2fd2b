"""Runs models in the formats' own runtimes, which share no code with our executor."""

import tempfile
from pathlib import Path

import nnferry
from nnferry.engines.base import EngineOptions
from nnferry.engines.registry import engine_for, open_engine
from nnferry.formats.registry import FORMATS, format_of

READABLE = ("onnx", "tflite", "openvino")


def open_file(path, **options):
    """The file in the runtime that its suffix names. `options` are those of EngineOptions."""
    return open_engine(engine_for(format_of(Path(path))).name, path, EngineOptions(threads=1, **options))


def run_file(path, inputs, **options):
    """The outputs as a list. `inputs` is a list in the file's order, or a dict by name."""
    runtime = open_file(path, **options)
    if isinstance(inputs, dict):
        inputs = [next(inputs[name] for name in port.names if name in inputs) for port in runtime.inputs]
    return runtime.run(inputs)


def saved(model, format, folder, **options):
    """Save `model` in the folder, and return the path. `options` are those of ExportOptions."""
    path = Path(folder, "model" + FORMATS[format].suffix)
    nnferry.save(model, path, **options)
    return path


def run_as(model, format, inputs, plain=False, **options):
    """Save an IR model in `format`, and return its outputs in that format's runtime, as a list."""
    with tempfile.TemporaryDirectory() as folder:
        return run_file(saved(model, format, folder, **options), inputs, plain=plain)
