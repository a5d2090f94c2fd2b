"""Takes an ONNX file through every format and back, and holds each result against ONNX Runtime on the source."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import onnx

import nnferry
from nnferry.engines.runner import Runner
from nnferry.formats.registry import FORMATS
from tests.helpers.openvino_files import core, request_for
from tests.helpers.oracles import READABLE, open_file
from tests.helpers.random_graphs import INDICES, random_graph
from tests.helpers.random_runs import Run, valid_runs

TOLERANCE = 1e-3


class Directions:
    """The random graph of one seed in every direction. Its files are written to `folder`."""

    def __init__(self, seed, folder):
        model, inputs = random_graph(seed)
        self.faults, self._runners, self._paths, self._runs, self._last = {}, {}, {}, {}, {}
        source = Path(folder, "source.onnx")
        onnx.save(model, source)
        runs = valid_runs(model, inputs)
        self._convert(source, "onnx", runs)
        for format in ("tflite", "openvino"):
            if f"onnx to {format}" not in self.faults:
                outside = self._outside_run(model, inputs[-1], runs) if format == "openvino" else []
                self._convert(self._paths[f"onnx to {format}"], format, [*runs, *outside])
        self.run_count = len(runs)
        self.has_empty_tensor = any(run.has_empty_tensor for run in runs)

    def check(self):
        """What goes wrong, by direction, in the runs that have no empty tensor."""
        for direction, run in self._pairs(has_empty_tensor=False):
            try:
                fault = _difference(run, self._run(direction, run))
            except Exception as error:
                fault = f"on {run}: {type(error).__name__}: {error}"
            self.faults |= {direction: fault} if fault else {}
        return self.faults

    def check_empty(self):
        """What goes wrong in the other runs too, and apart from that, where a runtime fails on an empty tensor.

        It fails with an error, with another shape for an output that has no elements, or by leaving an output as the
        last run gave it. Other wrong numbers are a fault. So is anything in our executor, which reads the same files.
        """
        failures = {}
        for direction, run in self._pairs(has_empty_tensor=True):
            if direction in failures:
                continue
            excused = self.faults if direction.endswith("executor") else failures
            earlier = self._last.get(direction, [])
            try:
                results = self._run(direction, run)
            except Exception as error:
                excused[direction] = f"on {run}: {error}"
                continue
            if fault := _difference(run, results):
                triples = itertools.zip_longest(results, run.expected, earlier)
                (excused if any(_is_unwritten(*triple) for triple in triples) else self.faults)[direction] = fault
        return self.faults, failures

    def _run(self, direction, run):
        self._last[direction] = self._runners[direction](run.inputs)
        return self._last[direction]

    def _pairs(self, has_empty_tensor):
        for direction, runs in self._runs.items():
            for run in runs:
                if run.has_empty_tensor == has_empty_tensor and direction not in self.faults:
                    yield direction, run

    def _convert(self, path, format, runs):
        model = None
        for target in ("executor", *READABLE):
            direction = f"{format} to {target}"
            try:
                model = model or nnferry.load(path)
                if target != "executor":
                    self._paths[direction] = path.with_name(f"{format}_to_{target}{FORMATS[target].suffix}")
                self._runners[direction] = _runner(model, self._paths.get(direction))
                self._runs[direction] = runs
            except Exception as error:
                self.faults[direction] = f"{type(error).__name__}: {error}"

    def _outside_run(self, model, inputs, runs):
        """ONNX has no result for an index out of range, but OpenVINO has: it is the oracle for its own file."""
        if model.graph.input[-1].name != INDICES or any(run.inputs is inputs for run in runs):
            return []
        if any(node.op_type == "Compress" for node in model.graph.node) or runs[0].has_empty_tensor:
            return []
        opened = core().read_model(self._paths["onnx to openvino"])
        # As outputs, the Gathers stay in place. OpenVINO would move an activation before one, and so change its zeros.
        opened.add_outputs([layer.output(0) for layer in opened.get_ops() if layer.get_type_name() == "Gather"])
        compiled = core().compile_model(opened, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})
        return [Run(inputs, list(compiled(inputs).to_tuple())[: len(model.graph.output)])]


def faults_of(seed):
    """What goes wrong with the random graph of this seed, by direction, in the runs that have no empty tensor."""
    with tempfile.TemporaryDirectory() as folder:
        return Directions(seed, folder).check()


def _difference(run, results):
    for position, (result, wanted) in enumerate(zip(results, run.expected, strict=True)):
        if result.shape != wanted.shape:
            return f"on {run}: output {position} has the shape {result.shape}, not {wanted.shape}"
        if not (error := _error(result, wanted)) <= TOLERANCE:
            return f"on {run}: output {position} has the error {error:.2g}"
    return None


def _is_unwritten(result, wanted, earlier):
    if wanted.size == 0:
        return result.shape != wanted.shape
    return np.array_equal(result, earlier) and (result.shape != wanted.shape or _error(result, wanted) > TOLERANCE)


def _error(result, wanted):
    return np.abs(result - wanted).max(initial=0) / np.abs(wanted).max(initial=1)


def _runner(model, path):
    """With no path, our executor."""
    if path is None:
        runner = Runner(model, threads=1)
        return lambda inputs: list(runner.run({p.name: x for p, x in zip(model.inputs, inputs)}).values())
    nnferry.save(model, path)
    if path.suffix != ".xml":
        return open_file(path).run
    request = request_for(path)  # with one Core for all files, which saves time
    return lambda inputs: list(request.infer(inputs).to_tuple())
