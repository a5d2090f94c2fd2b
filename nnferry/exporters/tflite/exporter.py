"""IR to TFLite, with built-in operators only."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nnferry.exporters.interface import WriteResult
from nnferry.exporters.tflite import lowerings, operators, tuning, workarounds
from nnferry.exporters.tflite.dry_run import joined_as, written_as
from nnferry.exporters.tflite.file import write_file
from nnferry.exporters.tflite.lowerings.recurrent import keeping_source_lstms
from nnferry.exporters.tflite.signatures import translate
from nnferry.exporters.tflite.translation import TABLE
from nnferry.exporters.tflite.weight_kernels import select_kernels
from nnferry.formats.tflite import TYPE_CODES
from nnferry.ir import Model, Node, Value, ops
from nnferry.options import ExportOptions
from nnferry.passes.quantization.fusion import fuse_integer_kernels
from nnferry.passes.refusal import Cause, Refusal
from nnferry.passes.rules import rules_in
from nnferry.passes.target import Gap, Target
from nnferry.support.discovery import modules_in

__all__ = ["TABLE", "target", "write"]

_MAX_SIZE = 2**31 - 1

list(modules_in(operators))  # importing them fills the table


def target(model: Model, options: ExportOptions) -> Target:
    return Target(
        "TFLite",
        _refusal,
        (*rules_in(lowerings), *rules_in(workarounds), keeping_source_lstms(model)),
        rules_in(tuning),
        partial(fuse_integer_kernels, refusal=_refusal, keeps_hybrid=options.dynamic_kernels is not False),
        interface_gaps=tuple(Gap(None, refusal) for refusal in _interface_refusals(model)),
        written_as=written_as,
        joined_as=joined_as,
        reads_bfloat16=False,  # XNNPACK leaves a layer on such weights to a slow kernel
        select_kernels=partial(select_kernels, asked=options.dynamic_kernels),
    )


def _interface_refusals(model: Model) -> Iterator[Refusal]:
    graph = model.graph
    for port, value in zip(model.inputs, graph.inputs):
        if not value.type.is_known and not any(isinstance(user.op, ops.Opaque) for user in value.users):
            yield Refusal(Cause.TYPE, f'the input "{port.name}" is a string, or has no declared rank')
    for port, value in [*zip(model.inputs, graph.inputs), *zip(model.outputs, graph.outputs)]:
        if value.type.is_known and (value.dtype not in TYPE_CODES or value.dtype.bits < 8):
            yield Refusal(Cause.TYPE, f'TFLite cannot take or give a tensor of type {value.dtype}, as "{port.name}" is')
        if _is_oversized(value):
            yield Refusal(Cause.SIZE, f'"{port.name}" is {value.type}, and TFLite keeps sizes in 32 bits')


def write(model: Model, path: Path, options: ExportOptions) -> WriteResult:
    program = translate(model)
    write_file(program, model, path)
    return WriteResult(sum(len(subgraph.needed_operators()) for subgraph in program.subgraphs), program.notices)


def _refusal(node: Node) -> Refusal | None:
    if any(map(_is_oversized, node.outputs)):
        return Refusal(Cause.SIZE, "a size above 32 bits")
    if workarounds.meets_an_empty_tensor(node):
        return Refusal(Cause.SIZE, "an empty tensor")
    return TABLE.refusal(node)


def _is_oversized(value: Value) -> bool:
    return bool([size for size in value.shape if isinstance(size, int) and size > _MAX_SIZE])
