"""Weights as integers, where no activation's scale bears on them. Each tensor is rounded only once."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir import Array, Node, Weights, ops
from nnferry.quantizer.blocks import in_blocks
from nnferry.quantizer.plan import Plan
from nnferry.quantizer.ranges import MIN_SCALE

_CHUNK = 2**20  # in elements
# Without VNNI, x86 kernels add two products of a uint8 and a weight in 16 bits. With this limit they always fit.
_REDUCED_LIMIT = 2**15 // (2 * 255)

Rounded = tuple[ops.Dequantize, tuple[Weights, Weights, Weights]]


class WeightRounder:
    """To int8 by channel, or with `block`, to 4 bits where a matrix suits that."""

    def __init__(self, plan: Plan, block: int | None = None, reduce_range: bool = False) -> None:
        self.energies: dict[Node, Array] = {}  # of a layer's inputs, where they were measured
        self._block, self._limit = block, _REDUCED_LIMIT if reduce_range else 127
        tables = (node.inputs[0].weights for node in plan.layers if isinstance(node.op, ops.Gather))
        self._tables = {table.key for table in tables if table}
        self._rounded: dict[Hashable, Rounded] = {}

    def has_blocks(self, layer: Node) -> bool:
        """An embedding table, and the product that is tied to it, lose too much in 4 bits."""
        weights = layer.inputs[1].weights if isinstance(layer.op, ops.Linear) else None
        return bool(self._block and weights and weights.shape[1] % self._block == 0 and weights.key not in self._tables)

    def channel_scales(self, layer: Node, real: Array, axis: int) -> Array:
        """Those of symmetric int8."""
        others = tuple(n for n in range(real.ndim) if n != axis)
        scales = np.maximum(real.max(others), -real.min(others)) / self._limit
        if not np.isfinite(scales).all():
            raise UnsupportedError(f'the weights of "{layer.label}" hold NaN or infinity', "spare it with --keep-float")
        return np.where(scales > 0, np.maximum(scales, MIN_SCALE), scales.max() or 1).astype(np.float32)

    def rounded(self, layer: Node, index: int, axis: int) -> Rounded:
        """The Dequantize that stands for an operand of the layer, and its operands."""
        weights, block = layer.inputs[index].weights, self._block if self.has_blocks(layer) else None
        assert weights is not None
        key = weights.key, weights.shape, axis, block
        if key not in self._rounded:
            real = weights.array()
            scales = self.channel_scales(layer, real, axis)
            if block:
                energies = self.energies.get(layer, np.ones(real.shape[1]))
                self._rounded[key] = ops.Dequantize(1, block), in_blocks(real, block, energies)
            else:
                self._rounded[key] = ops.Dequantize(axis), _by_channel(real, scales, axis)
        return self._rounded[key]


def _by_channel(real: Array, scales: Array, axis: int) -> tuple[Weights, Weights, Weights]:
    integers = np.empty(real.shape, np.int8)
    source, target = (np.moveaxis(array, axis, -1) for array in (real, integers))
    step = max(_CHUNK * len(scales) // real.size, 1)
    for start in range(0, len(scales), step):
        part = slice(start, start + step)
        target[..., part] = np.rint(source[..., part] / scales[part])
    return Weights.of(integers), Weights.of(scales), Weights.of(np.zeros(len(scales), np.int8))
