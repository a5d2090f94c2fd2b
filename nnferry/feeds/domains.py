"""Which values an input may take, read from what the graph does with it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from nnferry.ir import Dim, Free, Node, Value, ops
from nnferry.ir.dims import substitute
from nnferry.ir.queries import is_weight, uniform_value
from nnferry.passes.quantization.parameters import parameters_of, real_range
from nnferry.support.records import frozen

_MAX_VISITS = 400
_MAX_COUNT = 4  # for an input that sets a size
_NMS_SETTINGS = ((1, 20), (0.05, 0.95), (0.05, 0.6))  # the most boxes, the overlap and the least score
_SIZED_BY_OPERANDS = (ops.Expand, ops.Pad, ops.Range, ops.Reshape, ops.Resize, ops.Slice, ops.Tile, ops.TopK)


@dataclass
class Domain:
    """`low` and `high`, both included, are None where the graph does not tell."""

    low: float | None = None
    high: float | None = None
    is_exact: bool = False  # indices, lengths or counts: only whole numbers within the bounds are valid
    is_bounded: bool = False  # no number outside the bounds is valid
    rows: int = 0  # of the constant table that it indexes
    constants: list[float] = field(default_factory=list)  # constants that it is tested for being equal to
    # Upper bounds that depend on free sizes, each with the offset and scale that lead back to the input.
    limits: list[tuple[Dim, float, float]] = field(default_factory=list)

    def restrict(self, low: float, high: float, is_exact: bool = True) -> None:
        if self.is_bounded and self.low is not None and self.high is not None:
            low, high = max(low, self.low), min(high, self.high)
        self.low, self.high, self.is_bounded = low, max(low, high), True
        self.is_exact |= is_exact

    def at(self, sizes: Mapping[Free, Dim]) -> Domain:
        """The domain once the free sizes are chosen."""
        domain = replace(self, limits=[])
        for limit, offset, scale in self.limits:
            size = substitute(limit, sizes)
            domain.restrict(-math.inf, (size - offset) / scale if isinstance(size, int) else -math.inf)
        return domain


@frozen
class _Image:
    """A value whose elements are `scale` times the input's, plus `offset`."""

    value: Value
    scale: float = 1.0
    offset: float = 0.0

    def before(self, low: float, high: float) -> tuple[float, float]:
        first, second = ((bound - self.offset) / self.scale for bound in (low, high))
        return min(first, second), max(first, second)


def domain_of(value: Value) -> Domain:
    domain, pending, seen = Domain(), deque([_Image(value)]), {value}
    while pending and len(seen) < _MAX_VISITS:
        image = pending.popleft()
        for node, index in image.value.uses:
            _note(domain, image, node, index, value.dtype.is_integer)
            for later in _images(image, node, index):
                if later.value not in seen:
                    seen.add(later.value)
                    pending.append(later)
    return domain


def _note(domain: Domain, image: _Image, node: Node, index: int, is_integer: bool) -> None:
    if isinstance(node.op, ops.NonMaxSuppression | ops.PaddedNonMaxSuppression) and index > 1:
        domain.restrict(*image.before(*_NMS_SETTINGS[index - 2]), is_exact=index == 2)
    elif (valid := _valid_operands(node, index)) is not None:
        low, high = valid
        if isinstance(high, Free) and image.scale > 0:
            domain.limits.append((high, image.offset, image.scale))
            domain.restrict(*image.before(low, math.inf))
        else:
            domain.restrict(*image.before(low, high if isinstance(high, int) else low))
        if isinstance(node.op, ops.Gather) and is_weight(node.inputs[0]) and isinstance(high, int):
            domain.rows = max(domain.rows, high + 1)
    elif is_integer and index == 1 and isinstance(node.op, ops.Sub) and uniform_value(node.inputs[0]) == 1:
        if (image.scale, image.offset) == (1, 0) and not domain.is_bounded:  # the complement of a mask
            domain.low, domain.high = 0, 1
    elif index == 0 and domain.low is None and (grid := _quantized_range(node)) is not None:
        domain.low, domain.high = image.before(*grid)
    elif isinstance(node.op, ops.Equal | ops.NotEqual):
        other = node.inputs[1 - index]
        if other.is_constant and other.type.size == 1:
            domain.constants.append((float(other.array().item()) - image.offset) / image.scale)


def _valid_operands(node: Node, index: int) -> tuple[int, Dim] | None:
    op = node.op
    if index == 1 and isinstance(op, ops.Gather | ops.GatherElements | ops.ScatterElements):
        return 0, node.inputs[0].shape[op.axis] - 1
    if index == 1 and isinstance(op, ops.GatherND | ops.ScatterND):
        start = op.batch_axes if isinstance(op, ops.GatherND) else 0
        depth = node.inputs[1].shape[-1]
        assert isinstance(depth, int)
        sizes = node.inputs[0].shape[start : start + depth]
        return min(((0, size - 1 if isinstance(size, int) else 0) for size in sizes), default=None)
    if not node.inputs[index].dtype.is_integer:
        return None
    if isinstance(op, ops.Recurrent):
        return 1, node.inputs[0].shape[0]
    if isinstance(op, ops.RoiAlign):
        return 0, node.inputs[0].shape[0] - 1
    if index == 1 and isinstance(
        op, ops.Div | ops.FloorDiv | ops.Mod | ops.Rem | ops.Pow | ops.ShiftLeft | ops.ShiftRight
    ):
        return 1, _MAX_COUNT
    if isinstance(op, _SIZED_BY_OPERANDS) and (index > 0 or isinstance(op, ops.Range)):
        return 1, _MAX_COUNT
    return None


def _quantized_range(node: Node) -> tuple[float, float] | None:
    if (q := parameters_of(node, ops.Quantize)) and q.axis is None:
        return real_range(q)
    if isinstance(node.op, ops.FakeQuantize) and all(bound.is_constant for bound in node.inputs[1:3]):
        low, high = (float(np.median(bound.array())) for bound in node.inputs[1:3])
        return (low, high) if low < high else None
    return None


def _images(image: _Image, node: Node, index: int) -> list[_Image]:
    """The values that the node makes of the input's elements, while the way back to these stays known."""
    op, scale, offset = node.op, image.scale, image.offset
    if isinstance(op, ops.If):
        return [_Image(region.inputs[index - 1], scale, offset) for region in op.regions if index > 0]
    if isinstance(op, ops.While):
        return [_Image(region.inputs[index], scale, offset) for region in op.regions]
    if (
        (index == 0 and op.moves_data)
        or isinstance(op, ops.Concat | ops.Cast)
        or (index > 0 and isinstance(op, ops.Where))
    ):
        return [_Image(value, scale, offset) for value in node.outputs]
    if not isinstance(op, ops.Add | ops.Sub | ops.Mul | ops.Div):
        return []
    other = node.inputs[1 - index]
    if not other.is_constant or other.type.size == 0:
        # Indices often pass through arithmetic with sizes, such as the wrapping of negative ones.
        return [] if other.type.is_float else [_Image(node.output, scale, offset)]
    number = float(other.array().mean() if other.type.is_float else other.array().max())
    if isinstance(op, ops.Add):
        offset += number
    elif isinstance(op, ops.Sub):
        scale, offset = (scale, offset - number) if index == 0 else (-scale, number - offset)
    elif isinstance(op, ops.Mul):
        scale, offset = scale * number, offset * number
    elif index == 0 and number:
        scale, offset = scale / number, offset / number
    else:
        return []
    return [_Image(node.output, scale, offset)] if scale and np.isfinite([scale, offset]).all() else []
