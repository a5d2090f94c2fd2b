"""The way from an imported model to one that a target accepts."""

from __future__ import annotations

from dataclasses import dataclass

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import DType, Layout, Model, ops
from nnferry.ir.copying import copy_graph, copy_model
from nnferry.options import ExportOptions
from nnferry.passes import canonical
from nnferry.passes.common import merge_common
from nnferry.passes.engine import rewrite
from nnferry.passes.interface import move_interface, store_as_half
from nnferry.passes.layout.selection import in_wrong_layout, settle_layout, switch_layout
from nnferry.passes.legalize import Gap, Legalizer, Target
from nnferry.passes.precision import declared_roundings, skip_roundings
from nnferry.passes.quantization.interface import set_io_type
from nnferry.passes.quantization.removal import dequantize
from nnferry.passes.rules import RewriteLog, rules_in


@dataclass(frozen=True)
class Fitted:
    model: Model
    log: RewriteLog
    gaps: list[Gap]


def canonicalize(model: Model, log: RewriteLog, options: ExportOptions | None = None) -> Model:
    """A simplified copy of the model, the same for every target."""
    options = options or ExportOptions()
    model = copy_model(model)
    merge_common(model.graph)
    rewrite(model.graph, rules_in(canonical), log)
    if options.io_type is not None:
        set_io_type(model, DType(options.io_type))
    if options.dequantize:
        dequantize(model)
    if merge_common(model.graph) or options.io_type or options.dequantize:
        rewrite(model.graph, rules_in(canonical), log)
    if options.io_layout != "keep":
        move_interface(model, Layout.CHANNELS_LAST if options.io_layout == "nhwc" else Layout.CHANNELS_FIRST)
    if options.fp16:
        store_as_half(model)
    return model


def fit_canonical(model: Model, target: Target, log: RewriteLog) -> list[Gap]:
    """Fit a canonical model to the target in place, as far as possible."""
    has_halves = any(value.dtype is DType.FLOAT16 for node in model.graph.walk() for value in node.outputs)
    roundings = declared_roundings(model.graph) if has_halves else set()
    legalizer = _lower(model, target, log)
    if has_halves:
        skip_roundings(model.graph, roundings)
    settle_layout(model.graph, target.refusal, log)
    # Transposes have moved, and sizes have become known: the target may refuse what it took before.
    gaps = legalizer.run(model.graph)
    if target.fuse is not None:
        target.fuse(model.graph, log)
    rewrite(model.graph, target.tuning, log, target.refusal)
    return gaps


def _lower(model: Model, target: Target, log: RewriteLog) -> Legalizer:
    while True:
        legalizer, loops = Legalizer(target, log), _loop_count(model)
        wrong = in_wrong_layout(model.graph, target.refusal)
        gaps = legalizer.run(model.graph, spared=wrong)
        switch_layout(model.graph, wrong, target.refusal)
        if not gaps or _loop_count(model) >= loops:
            return legalizer
        # Unrolling a loop makes the sizes of its results known: infer the nodes after it again.
        model.graph = copy_graph(model.graph, b=FoldingBuilder())


def _loop_count(model: Model) -> int:
    return sum(isinstance(node.op, ops.While) for node in model.graph.walk())


def fit(model: Model, target: Target, options: ExportOptions | None = None) -> Fitted:
    """A copy of the model that fits the target, but for the gaps."""
    log = RewriteLog()
    model = canonicalize(model, log, options)
    return Fitted(model, log, fit_canonical(model, target, log))
