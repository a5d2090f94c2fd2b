"""The entries of the table, one file a family, and what they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.table import Condition, dtypes, layout
from nnferry.ir import DType, Layout, Node, ops

FLOATS = (DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)
floats = dtypes(*FLOATS)
# Arithmetic on narrower integers saturates on a processor, where ours wraps.
wide_numbers = dtypes(*FLOATS, DType.INT32, DType.INT64)
channels_first = layout(Layout.CHANNELS_FIRST)


def unless(problem: str, has_it: Callable[[Any, Node], object]) -> Condition:
    """`has_it` gets the operator and the node."""
    return lambda node: problem if has_it(node.op, node) else None


def unpacked(node: Node) -> str | None:
    """Only Const and Convert take 4-bit elements."""
    return next((f"type {x.dtype}" for x in (*node.inputs, *node.outputs) if x.dtype.bits == 4), None)


numbers = unless("type bool", lambda op, node: node.inputs[0].dtype is DType.BOOL)


def fenced(net: Net, x: Tensor) -> Tensor:
    """x, through a layer that the plug-in neither drops nor fuses, as it has two computed operands."""
    return net.binary(ops.Or() if x.type.dtype is DType.BOOL else ops.Max(), x, x)
