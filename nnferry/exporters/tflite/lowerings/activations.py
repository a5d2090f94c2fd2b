"""Activations in the forms that fuse."""

from __future__ import annotations

from nnferry.ir import Builder, Node, Value, ops
from nnferry.passes.rules import rule


@rule(ops.Clip, order=-1)
def unit_clip_by_two(node: Node, b: Builder) -> Value | None:
    """XNNPACK folds both into the operator before them. It does not take RELU_0_TO_1, nor do older runtimes."""
    (x,) = node.inputs
    if node.op != ops.Clip(0, 1) or not x.dtype.is_float:
        return None
    return b.emit(ops.Clip(-1, 1), b.emit(ops.Relu(), x))
