"""Rounding moves a quantized tensor up as often as down. A wrong zero point or bias moves a channel one way."""

from __future__ import annotations

import math

import numpy as np

from nnferry.ir import Array, Node, ops
from nnferry.passes.quantization.parameters import parameters_of

# In steps. An average or a sum is often exactly halfway between two, and runtimes round such ties differently.
MAX_BIAS = 0.6
# A layer's sum seldom is, unless one unit of it is a large share of a step. LiteRT's kernels then also round twice.
MAX_LAYER_BIAS, MAX_COARSE_LAYER_BIAS, _COARSE_UNIT = 0.15, 0.35, 1 / 16
_SIGMAS = 5
_MAX_ELEMENTS = 2**19
_ROWS = 3  # an axis that is spatial in both layouts, after the extra first one


def bias_of(expected: Array, actual: Array, step: float | Array, nodes: list[Node]) -> tuple[float, float]:
    """The mean difference that chance does not explain, in steps, and its limit. `nodes` computed the tensor."""
    layers = [node for node in nodes if isinstance(node.op, ops.Filtering | ops.Linear | ops.MatMul)]
    limit = MAX_BIAS if not layers else MAX_COARSE_LAYER_BIAS if _is_coarse(layers[-1], nodes) else MAX_LAYER_BIAS
    steps = np.broadcast_to(np.float32(step), expected.shape)
    if expected.ndim > _ROWS + 1:
        rows = (slice(None),) * _ROWS + (slice(None, None, expected.size // _MAX_ELEMENTS + 1),)
        expected, actual, steps = expected[rows], actual[rows], steps[rows]
    levels = expected / steps
    differences = actual / steps - levels
    if not levels.size or np.abs(differences).max() < limit:
        return 0.0, limit
    # Saturated elements are equal whatever is wrong.
    is_free = (levels > levels.min()) & (levels < levels.max())
    channel_axes = {min(2, levels.ndim - 1), levels.ndim - 1} if layers else set()
    return max(_along(axis, levels, differences, is_free) for axis in (None, *channel_axes)), limit


def _is_coarse(layer: Node, nodes: list[Node]) -> bool:
    operands = [parameters_of(value.node, ops.Dequantize) for value in layer.inputs[:2]]
    unit = math.prod(max(q.scales) if q else 0 for q in operands)
    return any(unit > _COARSE_UNIT * min(q.scales) for node in nodes if (q := parameters_of(node, ops.Quantize)))


def _along(axis: int | None, levels: Array, differences: Array, is_free: Array) -> float:
    """The worst of the slices along `axis`, or the whole."""
    others = tuple(n for n in range(levels.ndim) if n != axis)
    # A flat area may lie near a tie, and then rounds the other way as a whole.
    for other in (n for n in others if levels.shape[n] > 1):
        is_free = is_free & (np.abs(levels - np.roll(levels, 1, other)) > 1.5)
    counts, differences = np.maximum(is_free.sum(others), 1), differences * is_free
    means, squares = differences.sum(others) / counts, np.square(differences).sum(others) / counts
    chance = _SIGMAS * np.sqrt((squares - np.square(means) + 1 / counts) / counts)
    return float(np.max(np.abs(means) - chance))
