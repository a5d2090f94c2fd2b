"""The prior boxes of single-shot detectors, which depend only on sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.site import Site, elements, modern
from nnferry.importers.validation import paired
from nnferry.ir import Array, Builder, DType, Value, ops
from nnferry.ir.op import require

_MAX_BOXES_A_CELL = 4096
_MAX_BOXES = 2**22
# A box in a cell: the shift of its centre, its width and height, and whether it is always cut to the picture.
_Box = tuple[float, float, float, float, bool]


def _ratios(at: Site) -> list[float]:
    """The aspect ratios other than 1."""
    ratios = [1.0]
    for ratio in at.reals("aspect_ratio")[:_MAX_BOXES_A_CELL]:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if at.flag("flip") else [ratio]
    return [ratio for ratio in ratios if abs(ratio - 1) >= 1e-6]


def _dense_boxes(at: Site) -> Iterator[_Box]:
    ratios = at.reals("fixed_ratio") or [1.0, *_ratios(at)]
    for size, density in zip(at.reals("fixed_size"), map(int, at.reals("density"))):
        require(0 < density**2 <= _MAX_BOXES_A_CELL, f"the density is {density}")
        pitch = int(size / density)
        shifts = [pitch / 2 + n * pitch - int(size) // 2 for n in range(density)]
        for root in map(math.sqrt, ratios):
            yield from ((x, y, size * root, size / root, True) for y in shifts for x in shifts)


def _sized_boxes(at: Site, unit: float) -> Iterator[_Box]:
    sizes, larger = [size * unit for size in at.reals("min_size")], at.reals("max_size")
    for n, size in enumerate(sizes):
        between = [(math.sqrt(size * larger[n]),) * 2] if n < len(larger) else []
        base = size if at.flag("scale_all_sizes", True) else sizes[0] if n == len(sizes) - 1 else None
        oblong = [(base * root, base / root) for root in map(math.sqrt, _ratios(at))] if base is not None else []
        others = between + oblong if at.flag("min_max_aspect_ratios_order", True) else oblong + between
        yield from ((0, 0, width, height, False) for width, height in [(size, size), *others])


@modern("PriorBox")
def prior_box(at: Site, grid: Value, picture: Value) -> Value:
    b, step, unit = at.b, at.real("step", 0), 1
    if not at.flag("scale_all_sizes", True):
        # MXNet gives sizes as parts of the picture's height.
        unit = int(elements(b, picture)[0].array())
        step = unit / int(elements(b, grid)[0].array()) if step == -1 else step * unit
    boxes = list(islice(chain(_dense_boxes(at), _sized_boxes(at, unit)), _MAX_BOXES_A_CELL + 1))
    return _tiled(at, boxes, grid, picture, (step, step), at.real("offset", 0.5) if step else 0.5)


@modern("PriorBoxClustered")
def prior_box_clustered(at: Site, grid: Value, picture: Value) -> Value:
    sides = paired(at.reals("width"), at.reals("height"), "heights")
    step_h, step_w = (at.real(name, 0) or at.real("step", 0) for name in ("step_h", "step_w"))
    boxes = [(0.0, 0.0, width, height, False) for width, height in sides]
    return _tiled(at, boxes, grid, picture, (step_h, step_w), at.real("offset", 0.5))


def _tiled(
    at: Site, boxes: list[_Box], grid: Value, picture: Value, steps: tuple[float, float], offset: float
) -> Value:
    """[2, cells boxes 4]: the corners as parts of the picture, and their variances."""
    require(0 < len(boxes) <= _MAX_BOXES_A_CELL, f"a cell has {len(boxes)} boxes")
    variances = at.reals("variance", lengths=(1, 4)) or [0.1]
    require(len(variances) in (1, 4), "there must be one variance or four")
    b, table = at.b, np.array(boxes, np.float32)
    reach = np.concatenate([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2], axis=1)
    is_cut = table[:, 4:] > 0
    low = np.where(at.flag("clip") | (is_cut & [True, True, False, False]), 0, -np.inf)
    high = np.where(at.flag("clip") | (is_cut & [False, False, True, True]), 1, np.inf)
    counts, sides = elements(b, grid), [b.cast(side, DType.FLOAT32) for side in elements(b, picture)]
    require(len(counts) == len(sides) == 2, "the grid and the picture must have two sizes each")
    rows, columns = (
        _spread(b, axis, counts[axis], sides[axis], steps[axis] if any(steps) else None, offset, reach, low, high)
        for axis in (0, 1)
    )
    if not (rows.is_constant and columns.is_constant):
        corners = b.reshape(b.add(b.unsqueeze(rows, [1]), columns), [-1, 4])
        factors = b.expand(b.constant(variances, DType.FLOAT32), b.shape(corners))
        return b.reshape(b.stack([corners, factors], 0), [2, -1])
    # Folding would refuse to make a constant so much larger than its operands.
    if len(rows.array()) * len(columns.array()) * len(boxes) > _MAX_BOXES:
        raise UnsupportedError(f"more than {_MAX_BOXES} prior boxes")
    known = rows.array()[:, None] + columns.array()
    return b.constant(np.stack([known, np.broadcast_to(variances, known.shape)]).reshape(2, -1), DType.FLOAT32)


def _spread(
    b: Builder, axis: int, count: Value, side: Value, step: float | None, offset: float, *table: Array
) -> Value:
    """[count, boxes, 4]: the coordinates along one axis, and zeros for those along the other."""
    reach, low, high = (b.constant(part, DType.FLOAT32) for part in table)
    pitch = b.div(side, b.cast(count, DType.FLOAT32)) if step is None else step
    centres = b.mul(b.add(b.cast(b.arange(count), DType.FLOAT32), offset), pitch)
    corners = b.div(b.add(b.reshape(centres, [-1, 1, 1]), reach), side)
    is_along = b.constant(np.array([axis == 1, axis == 0] * 2))
    return b.emit(ops.Where(), is_along, b.minimum(b.maximum(corners, low), high), 0)
