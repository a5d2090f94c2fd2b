"""What the table and the workarounds both know of convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.ir import Dim, Node, Perm, TensorType, ops
from nnferry.ir.ops.window import Pads
from nnferry.passes.lowering.windows import windowed
from nnferry.support.records import frozen

SWAP_ENDS = (3, 1, 2, 0)


@frozen
class DepthwiseConv(ops.Conv):
    """A convolution with channels last and one filter a channel, laid out as [1, height, width, channels]."""

    def infer(self, x: TensorType, filters: TensorType, bias: TensorType | None = None) -> TensorType:
        return super().infer(x, ops.Transpose(SWAP_ENDS).infer(filters), bias)

    def permuted(self, perm: Perm, inputs: Sequence[TensorType]) -> None:
        return None

    def multiply_adds(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * math.prod(self.window.kernel)


def floored_pads(node: Node) -> Pads:
    """The padding that gives the node's windows with floor rounding."""
    op = windowed(node)
    floored = op.window.floored(op.layout.split(node.inputs[0].shape)[2])
    assert floored is not None
    return floored.pads


def has_tflite_padding(node: Node, sizes: tuple[int, ...]) -> bool:
    """Whether the padding is one of the two that Chromium's back end, TFLite, has of its own."""
    same = replace(windowed(node).window, padding=ops.Padding.SAME_UPPER)
    return not np.any(floored_pads(node)) or floored_pads(node) == same.explicit_pads(sizes)
