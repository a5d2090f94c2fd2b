"""Checks converted files against their source, and times them in turns, so that a change of load meets them alike."""

import statistics
import time
from dataclasses import dataclass, field

import numpy as np

from nnferry.engines.base import EngineError, EngineOptions
from nnferry.engines.registry import open_engine
from nnferry.feeds.matching import match

ENGINES = {".onnx": "onnxruntime", ".tflite": "litert", ".xml": "openvino"}
TURN_SECONDS, LEAST_TURNS, FREE_SIZE = 0.02, 5, 64


@dataclass(frozen=True)
class Settings:
    """What a folder's manifest.json may say of a model."""

    shapes: list = field(default_factory=lambda: [{}])  # by input; the first set is used
    range: tuple = (0, 1)
    ranges: dict = field(default_factory=dict)  # by input
    tolerance: float = 1e-3
    first: int | None = None  # how many elements of each output count
    quantized: bool = False


def opened(path):
    return open_engine(ENGINES[path.suffix], path, EngineOptions(threads=1))


def noise_for(port, settings, rng):
    usual = [size or (FREE_SIZE if axis else 1) for axis, size in enumerate(port.shape)]
    shape = next((settings.shapes[0][name] for name in port.names if name in settings.shapes[0]), usual)
    low, high = next((settings.ranges[name] for name in port.names if name in settings.ranges), settings.range)
    return np.array(rng.uniform(low, high, shape), port.dtype)


def in_each_layout(x):
    return [x, np.moveaxis(x, 1, -1), np.moveaxis(x, -1, 1)] if x.ndim > 2 else [x]


def inputs_that_agree(engine, names, inputs, wanted, settings):
    """Inputs on which the file gives the source's outputs, in whatever order and layout, or None."""
    order = match([port.names for port in engine.inputs[: len(inputs)]], names)
    for step in (1, -1):  # where several layouts fit, a converter may have kept the source's or not
        values = []
        for port, n in zip(engine.inputs, order):
            views = in_each_layout(inputs[n])[::step]
            fitting = (x for x in views if all(a in (None, b) for a, b in zip(port.shape or (), x.shape)))
            values.append(np.array(next(fitting, inputs[n]), port.dtype, order="C"))
        values += [np.zeros([size or 1 for size in port.shape], port.dtype) for port in engine.inputs[len(values) :]]
        engine.reset()
        results = [view for y in engine.run(values) for view in in_each_layout(y)]
        if all(any(is_close(y, want, settings) for y in results) for want in wanted):
            return values
    return None


def is_close(got, want, settings):
    a, b = (np.nan_to_num(x.astype(np.float64)).ravel()[: settings.first] for x in (got, want))
    if got.shape != want.shape or not b.size:
        return got.shape == want.shape
    if want.dtype.kind != "f":
        return np.mean(a != b) <= settings.tolerance
    size = np.linalg.norm if settings.quantized else lambda x: np.abs(x).max()
    return size(a - b) <= settings.tolerance * max(size(b), 1e-3)  # a sigmoid near 0 is no more exact than that


def best_of_a_turn(engine, values):
    times = []
    while sum(times) < TURN_SECONDS:
        start = time.process_time()
        engine.run(values)
        times.append(time.process_time() - start)
    return min(times)


def judge(source, paths, settings, seconds):
    """Whether each file is right, and if both are, their latencies and the median of their ratios."""
    reference, rng = opened(source), np.random.default_rng(0)
    inputs = [noise_for(port, settings, rng) for port in reference.inputs]
    names, wanted = [port.names for port in reference.inputs], reference.run(inputs)
    del reference
    runs = []
    for path in paths:
        try:
            engine = path and opened(path)
            values = engine and inputs_that_agree(engine, names, inputs, wanted, settings)
        except EngineError:
            values = None
        runs.append(values and (engine, values))
    if not all(runs):
        return {"right": list(map(bool, runs))}
    turns, end = [], time.process_time() + seconds
    while len(turns) < LEAST_TURNS or time.process_time() < end:
        turns.append([best_of_a_turn(*run) for run in runs])
    # Not the ratio of the best times: one quiet moment on the machine would decide it.
    ratio = statistics.median(ours / theirs for ours, theirs in turns)
    return {"right": [True, True], "ms": [1e3 * statistics.median(each) for each in zip(*turns)], "latency": ratio}
