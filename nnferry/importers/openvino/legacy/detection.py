"""Detection layers, which take tensors where their successors take sizes."""

from __future__ import annotations

import numpy as np

from nnferry.importers.openvino.layers import detection, priors, suppression
from nnferry.importers.openvino.site import Site, legacy
from nnferry.ir import Layout, Value, ops
from nnferry.ir.types import fixed

legacy("DetectionOutput")(detection.detection_output)
legacy("NonMaxSuppression")(suppression.non_max_suppression)
legacy("RegionYolo")(detection.region_yolo)
legacy("ReorgYolo")(detection.reorg_yolo)


@legacy("PriorBox", "PriorBoxClustered")
def prior_box(at: Site, features: Value, picture: Value) -> Value:
    b = at.b
    sides = b.dims(picture)[2:]
    if at.layer.type.lower() == "priorbox":
        return b.unsqueeze(priors.prior_box(at, b.vector(b.dims(features)[2:]), b.vector(sides)), [0])
    stated = [at.integer(name, 0) or side for name, side in zip(("img_h", "img_w"), sides)]
    return b.unsqueeze(priors.prior_box_clustered(at, b.vector(b.dims(features)[2:]), b.vector(stated)), [0])


@legacy("SpatialTransformer")
def spatial_transformer(at: Site, x: Value, theta: Value) -> Value:
    """An affine map of each picture. Its first row gives the row to read, and its positions stop short of 1."""
    b, (height, width) = at.b, fixed(x.shape[2:])
    rows, columns = (b.sub(b.mul(b.cast(b.arange(size), x.dtype), 2 / size), 1) for size in (height, width))
    parts = [b.expand(part, [height, width]) for part in (b.unsqueeze(rows, [1]), columns, b.constant(1, x.dtype))]
    positions = b.emit(
        ops.MatMul(transpose_b=True), b.reshape(b.stack(parts, 2), [-1, 3]), b.reshape(theta, [-1, 2, 3])
    )
    # Position p is pixel (p + 1) size / 2, which GridSample has half a pixel further on.
    grid = b.add(b.emit(ops.Reverse((2,)), positions), b.constant(1 / np.array([width, height]), x.dtype))
    op = ops.GridSample(Layout.CHANNELS_FIRST, ops.Interpolation.LINEAR, ops.Border.ZEROS, aligns_corners=False)
    return b.emit(op, x, b.reshape(grid, [-1, height, width, 2]))
