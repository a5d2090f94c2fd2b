"""Reads the range of a network's input from its first convolution, for networks whose result is no picture.

Training, and batch normalization above all, leaves a layer's biases such that the average picture gives values near
zero. So the grey that comes nearest to that is the middle of the range that the network was trained on.
"""

from __future__ import annotations

import math

import numpy as np

from nnferry.compiler.pipeline import simplified
from nnferry.errors import Error
from nnferry.executor.folding import FoldingBuilder
from nnferry.executor.scheduler import Schedule
from nnferry.images.ports import PicturePort
from nnferry.images.preprocessing import Preprocessing
from nnferry.images.trial import sample
from nnferry.ir import Array, Graph, Model, ops
from nnferry.ir.copying import copy_graph
from nnferry.ir.graph import dependencies
from nnferry.ir.queries import layer_channel_axis
from nnferry.support.records import frozen

_FREE_SIDE = 128
_AVERAGE_GREY, _GREY_SPREAD = 0.45, 0.2  # over sets of photographs
_CLEAR, _UNUSUAL = 1, 3  # in units of log-likelihood
_MEDIAN_TO_DEVIATION = 1.48
_LARGE = 16  # halfway from 1 to 255


@frozen
class FirstLayer:
    centre: float  # the input's value that brings the layer nearest to zero
    error: float  # the standard error of that
    scale: float  # the width of the range at which a photograph moves the layer as far as its biases do
    is_channels_last: bool  # as TensorFlow has it

    def cost(self, candidate: Preprocessing) -> float:
        """The negative log-likelihood of a range, but for a constant."""
        low, high = candidate.extremes
        width = abs(high - low)
        offset = (self.centre - low - _AVERAGE_GREY * (high - low)) / math.hypot(self.error, _GREY_SPREAD * width)
        # A mean for each colour is Caffe's and PyTorch's habit, and Caffe's is seldom left to the caller.
        is_unusual = len(candidate.mean) > 1 and (self.is_channels_last or candidate.std == (1,))
        return min(offset**2, 9) / 2 + math.log(self.scale / width) ** 2 / 2 + _UNUSUAL * is_unusual


class FirstLayerTrial:
    """With `keeps_unit`, 0..1 gives way only to a range of another order of size."""

    source = "the first layer suggests"

    def __init__(self, layer: FirstLayer, *, keeps_unit: bool) -> None:
        self._layer, self._keeps_unit = layer, keeps_unit

    def beats(self, candidate: Preprocessing, other: Preprocessing) -> bool:
        return self._layer.cost(candidate) + _CLEAR < self._layer.cost(other)

    def displaces(self, candidate: Preprocessing, usual: Preprocessing) -> bool:
        return not self._keeps_unit or (candidate.extremes[1] > _LARGE and self.beats(candidate, usual))

    def differ(self, candidate: Preprocessing, other: Preprocessing) -> bool:
        return not np.allclose(candidate.extremes, other.extremes)

    def misfit(self, candidate: Preprocessing) -> tuple[float, ...]:
        return (self._layer.cost(candidate),)


def first_layer(model: Model, port: PicturePort) -> FirstLayer | None:
    """None where there is no such layer, or it has no biases."""
    index = [each.name for each in model.inputs].index(port.name)
    size = port.size[0] or _FREE_SIDE, port.size[1] or _FREE_SIDE
    types = [value.type for value in model.graph.inputs]
    types[index] = port.type.with_shape(port.shape_at(size))
    try:
        graph = copy_graph(simplified(model).graph, types, FoldingBuilder())
    except Error:
        return None
    layer = next((node for node in graph.nodes() if isinstance(node.op, ops.Conv)), None)
    if layer is None or any(isinstance(user.op, ops.InstanceNorm) for user in layer.output.users):
        return None
    nodes = dependencies([layer.output])
    used = {value for node in nodes for value in node.inputs}.intersection(graph.inputs)
    if used != {graph.inputs[index]} or any(isinstance(node.op, ops.Opaque) for node in nodes):
        return None
    schedule = Schedule(Graph(used, [layer.output]), keeps_constants=True)

    def response(unit: Array, width: float) -> Array:
        """By channel, and without the edges, where padding shows."""
        (values,) = schedule.run([port.encode(unit, Preprocessing((0, width)))])
        values = np.moveaxis(values, layer_channel_axis(layer), -1)[0].astype(float)
        inner = values[tuple(slice(n // 8, n - n // 8) for n in values.shape[:-1])]
        return np.asarray(inner.reshape(-1, values.shape[-1]))

    photograph = sample(size)
    biases = response(np.zeros_like(photograph), 1).mean(0)
    slopes = (response(np.ones_like(photograph), 100).mean(0) - biases) / 100
    spreads = response(photograph, 100).std(0) / 100
    is_live = spreads > spreads.max() / 1000
    if not biases[is_live].any() or not slopes[is_live].any():
        return None
    slopes, biases = slopes[is_live] / spreads[is_live], biases[is_live] / spreads[is_live]
    # A median, since a few channels lie far off.
    roots, weights = -biases / np.where(slopes, slopes, np.inf), slopes**2
    centre = float(np.quantile(roots, 0.5, weights=weights, method="inverted_cdf"))
    residuals = np.abs(biases + centre * slopes)
    error = float(np.median(residuals) * _MEDIAN_TO_DEVIATION / np.sqrt(weights.sum()))
    is_last = port.channel_axis == len(port.type.shape) - 1
    return FirstLayer(centre, error, float(np.median(np.abs(biases[biases != 0]))), is_last)
