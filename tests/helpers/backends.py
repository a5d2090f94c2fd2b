"""Runs a case on a real back end, and holds the outcome against what its target file says."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

import nnferry
from nnferry.backends.back_end import Verdict
from nnferry.backends.capabilities import Capabilities, worst
from nnferry.backends.catalog import find_back_end
from nnferry.backends.own_rules import own_rules
from nnferry.compiler.writing import write_model
from nnferry.engines.base import EngineError, EngineOptions, EngineUnavailable
from nnferry.engines.isolated import IsolatedEngine, TimeLimitError
from nnferry.engines.registry import open_engine
from nnferry.errors import UnsupportedError
from nnferry.executor.scheduler import execute
from nnferry.formats.registry import FORMATS
from nnferry.gap_report.source_nodes import SourceNodes
from nnferry.ir import ops
from nnferry.options import ExportOptions
from nnferry.passes.refusal import Cause


@dataclass
class Trial:
    operators: str
    said: str  # runs, missing, unknown or wrong
    reason: str
    did: str  # runs, refused or wrong
    error: str

    @property
    def verdict(self):
        if self.did == "runs":
            return "ok" if self.said == "runs" else "unlisted"
        if self.did == "wrong":
            return "left" if self.said in ("wrong", "refused") else "WRONG"
        return "FALSE" if self.said == "runs" else "left"

    def __str__(self):
        return f"{self.operators}; said {self.said} {self.reason}; {self.error}"


def as_written(case, target, stem):
    """None if the format itself cannot hold the case."""
    back_end = find_back_end(target)
    path = stem.with_suffix(FORMATS[back_end.reads].suffix)
    try:
        if getattr(case, "suffix", None) == path.suffix == ".tflite":
            path.write_bytes(case.data)
        else:
            write_model(case.model(), path, ExportOptions(opset=back_end.preferred_opset(), skip_passes=["tune"]))
    except UnsupportedError:
        return None
    written = nnferry.load(path)
    sources, capabilities = SourceNodes(written), Capabilities(back_end, written, ExportOptions())
    verdict = worst(sources.verdict(source, capabilities) for source in written.sources)
    if verdict.refusal is None:
        verdict = Verdict(
            refusal=next(filter(None, map(own_rules(back_end.rules).refusal, written.graph.walk())), None)
        )
    said = "runs" if verdict.refusal is None else verdict.status
    if verdict.refusal and verdict.refusal.cause is Cause.WRONG_RESULT:
        said = "wrong"
    did, error = outcome(case, back_end.engine, path)
    # A back end with no CPU to fall back on gets no node that its file calls missing.
    if said == "missing" and not back_end.falls_back:
        said = "refused"
    return Trial(_operators(written), said, str(verdict.refusal or ""), did, error)


def as_converted(case, target, stem):
    back_end = find_back_end(target)
    path = stem.with_suffix(FORMATS[back_end.reads].suffix)
    try:
        written = write_model(case.model(), path, ExportOptions(target=target))
    except UnsupportedError as error:
        return Trial("", "refused", " ".join(error.message.split()), "refused", "")
    doubts = [notice for notice in written.notices if " may not run " in notice]
    said = "missing" if written.warnings else "unknown" if doubts else "runs"
    reason = "; ".join([*written.warnings, *doubts])
    return Trial(_operators(nnferry.load(path)), said, reason, *outcome(case, back_end.engine, path))


def outcome(case, engine, path):
    """What the back end alone does with the file, and its words or the error."""
    model = case.model()
    options = EngineOptions(falls_back=False, threads=1)
    with closing(IsolatedEngine(engine, partial(open_engine, engine, path, options))) as runtime:
        try:
            names = [port.name for port in model.inputs]
            places = [names.index(tensor.names[0]) for tensor in runtime.inputs]
            results = runtime.run([case.inputs[place] for place in places])
        except TimeLimitError as error:
            return "wrong", error.message
        except EngineUnavailable:
            raise
        except EngineError as error:
            words = error.message.partition(f"{path.name}: ")[2]  # a crash has none
            return "refused" if words else "wrong", words or error.message
    with np.errstate(all="ignore"):
        for value, got, wanted in zip(model.graph.outputs, results, execute(model.graph, case.inputs), strict=True):
            if got.shape != wanted.shape:
                return "wrong", f"shape {got.shape}, not {wanted.shape}"
            if not np.allclose(got, wanted, *_tolerances(value, wanted), equal_nan=True):
                return "wrong", f"error {np.abs(got.astype(float) - wanted).max():.2g}"
    return "runs", ""


def _tolerances(value, wanted):
    """Relative and absolute. A quantized result may be two steps away, and in int16 as far as in int8."""
    if dequantized := value.made_by(ops.Dequantize):
        return 0, max(2.1 * dequantized[1][1].array().max(), np.abs(wanted).max() / 100)
    if value.made_by(ops.Quantize):
        return 0, 1 if wanted.dtype.itemsize == 1 else 256
    return (0, 0) if wanted.dtype.kind != "f" else (2e-3, 2e-3) if wanted.dtype == np.float16 else (2e-4, 2e-4)


def _operators(model):
    def tensor(x):
        kind = f"{'q' * bool(x.scales)}{'c' * (len(x.scales) > 1)}{x.type.dtype}".removesuffix("float32")
        return f"{'=' * (x.weights is not None)}{kind}[{','.join(map(str, x.type.shape))}]"

    return " ".join(f"{s.op}({' '.join(tensor(x) for x in s.inputs if x)})" for s in model.sources[:8])
