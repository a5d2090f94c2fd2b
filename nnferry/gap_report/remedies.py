"""The options that may remove a cause. Whether one does is for a dry run to show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nnferry.backends.back_end import BackEnd
from nnferry.compiler.diagnostics import cut_before
from nnferry.feeds.sizes import first_sizes
from nnferry.gap_report.dry_run import DryRun
from nnferry.ir import DType, Free, Model, ops
from nnferry.options import ExportOptions, ImportOptions, flags
from nnferry.passes.refusal import Cause
from nnferry.support.records import frozen

_USUAL_SIDE = 224


@frozen
class Remedy:
    cause: Cause
    lack: str  # what the back end would have to add, to do without the remedy
    advice: str  # as in "fix the size"
    reading: ImportOptions
    writing: ExportOptions


def remedies(model: Model, back_end: BackEnd, writing: ExportOptions) -> Iterator[Remedy]:
    """Those that keep the whole model, each on top of `writing` and the options that the model was read with."""
    reading = model.import_options or ImportOptions()
    ports = [*model.graph.inputs[: len(model.inputs)], *model.graph.outputs[: len(model.outputs)]]
    if model.import_options and (sized := _with_sizes(model, reading)):
        yield Remedy(Cause.FREE_DIMENSION, "free dimensions", "fix the size", sized, writing)
    if back_end.reads is None:  # there is no conversion to give the other options to
        return
    as_float32 = replace(writing, io_type=writing.io_type or "float32")
    if as_float32 != writing and any(value.dtype is DType.FLOAT16 for value in ports):
        yield Remedy(Cause.TYPE, "float16", "take and give float32", reading, as_float32)
    if any(isinstance(node.op, ops.Affine | ops.FakeQuantize) for node in model.graph.walk()):
        has_integers = any(value.dtype.is_integer and value.dtype.bits <= 16 for value in ports)
        if has_integers and as_float32 != writing:
            yield Remedy(Cause.QUANTIZATION, "quantization", "take and give float32", reading, as_float32)
        for each in (writing, as_float32)[: 1 + has_integers]:
            if (plain := replace(each, dequantize=True)) != writing:
                yield Remedy(Cause.QUANTIZATION, "quantization", "make it a float model", reading, plain)


def cut(run: DryRun, writing: ExportOptions) -> Remedy | None:
    """The last resort: the part of the model before the nodes that are missing."""
    missing = {finding.node for finding in run.findings if finding.status == "missing"}
    blocking = {node for node in run.model.graph.walk() if any(source.name in missing for source in node.sources)}
    names = cut_before(run.model, blocking) if blocking else []
    if run.model.import_options is None or not names:
        return None
    reading = replace(run.model.import_options, outputs=names)
    return Remedy(Cause.OPERATOR, "", "take the part before it", reading, writing)


def _with_sizes(model: Model, reading: ImportOptions) -> ImportOptions | None:
    free = [(port, x) for port, x in zip(model.inputs, model.graph.inputs) if not x.type.is_static]
    sides = {n: _USUAL_SIDE for _, x in free if x.rank == 4 for n in x.shape[1:] if isinstance(n, Free)}
    shapes = (next(first_sizes(model, sides), None) or next(first_sizes(model, {}), None)) if free else None
    if shapes is None:
        return None
    chosen = {port.name: list(shape) for port, shape in zip(model.inputs, shapes)}
    by_input = replace(reading, shapes={**reading.shapes, **{port.name: chosen[port.name] for port, _ in free}})
    pairs = [pair for port, x in free for pair in zip(x.shape, chosen[port.name])]
    dims = {dim.name or "": size for dim, size in pairs if isinstance(dim, Free)}
    by_name = replace(reading, dims={**reading.dims, **dims})
    return min(
        [by_input] if "" in dims else [by_input, by_name], key=lambda each: sum(len(" ".join(f)) for f in flags(each))
    )
