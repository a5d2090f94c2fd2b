"""Segmentation: a mask is computed at the model's size, and enlarged to the picture's."""

from __future__ import annotations

import functools

import numpy as np
from PIL import Image

from nnferry.compiler.pipeline import simplified
from nnferry.engines.runner import Runner
from nnferry.errors import Error
from nnferry.executor.folding import FoldingBuilder
from nnferry.images.colours import resampled, to_bytes, to_unit
from nnferry.images.feeding import Feeding
from nnferry.images.geometry import Placement, trace
from nnferry.images.hints import last_bounds, last_operator
from nnferry.images.ports import port_quantization
from nnferry.images.preprocessing import Preprocessing, Range, range_text
from nnferry.images.rendering import Report
from nnferry.images.tiling import Size
from nnferry.ir import Array, Value, ops
from nnferry.ir.copying import copy_graph
from nnferry.options import Progress
from nnferry.support.records import frozen

# A model that takes any size gets at most this, and a multiple that every usual stride divides.
_MAX_SIDE, _MULTIPLE = 1024, 32
_PROBE = 384
# A graph that shrinks a picture this far recognizes objects, and so needs them at the size that it learnt.
_OBJECT_STRIDE = 8
_MAX_LISTED = 6
_TINT = 0, 255, 96  # of a single mask on the photograph


@frozen
class Mask:
    index: int  # among the outputs
    axes: tuple[int, int]
    channel_axis: int | None
    has_labels: bool  # it holds the number of a class, and not scores
    quantization: tuple[float, int] | None
    bounds: Range | None


def find_mask(fed: Feeding, *, is_asked: bool = False) -> Mask | None:
    """The model's first output that lies over the picture, if that is a mask, or with `is_asked`, can be one."""
    index, port = next(iter(fed.ports.items()))
    size = port.size[0] or _PROBE, port.size[1] or _PROBE
    types = [fed.types.get(n, value.type) for n, value in enumerate(fed.model.graph.inputs)]
    for n, each in fed.ports.items():
        types[n] = each.type.with_shape(each.shape_at((each.size[0] or _PROBE, each.size[1] or _PROBE)))
    try:
        graph = copy_graph(simplified(fed.model).graph, types, FoldingBuilder())
    except Error:
        return None
    found, outputs = trace(graph, graph.inputs[index], port.axes), graph.outputs[: len(fed.model.outputs)]
    for number, value in enumerate(outputs):
        if (axes := _sides(value, found.placements.get(value), size)) is None:
            continue
        shape, last = value.type.static_shape, last_operator(value)
        channel_axis = max((axis for axis, n in enumerate(shape) if axis not in axes and n != 1), default=None)
        channels, has_labels = 1 if channel_axis is None else shape[channel_axis], isinstance(last, ops.ArgReduce)
        if len(outputs) > 1 and channels not in (1, 3) and shape[axes[0]] != size[0]:
            continue  # the several coarse outputs of a detector are no masks
        is_mask = has_labels or isinstance(last, ops.Softmax) or channels not in (1, 3)
        if channels == 1 < port.channels and shape[axes[0]] <= size[0]:
            is_mask |= isinstance(last, ops.Sigmoid) or found.stride(0) >= _OBJECT_STRIDE
        is_mask |= is_asked and channels == 1
        mask = Mask(number, axes, channel_axis, has_labels, port_quantization(value), last_bounds(value))
        return mask if is_mask else None
    return None


def _sides(value: Value, placement: Placement | None, size: Size) -> tuple[int, int] | None:
    """The axes of height and width: as traced, or else two in a row that have the input's sizes."""
    if not value.type.is_static:
        return None
    if placement is not None:
        return placement[0].axis, placement[1].axis
    return next(((n, n + 1) for n in range(value.rank - 1) if value.shape[n : n + 2] == size), None)


class MaskRenderer:
    """`output_range` is that of a single mask, if it is stated."""

    def __init__(self, fed: Feeding, mask: Mask, engine: str, output_range: Range | None, overlay: bool) -> None:
        (subject, self.subject), *_ = fed.ports.items()
        for index in range(len(fed.model.inputs)):
            if index != subject and index not in fed.arrays and index not in fed.pictures:
                raise fed.missing(index)
        self._fed, self._mask, self._range, self._overlay = fed, mask, output_range, overlay
        self._runner, self._name = Runner(fed.model, engine), fed.model.outputs[mask.index].name
        self._meaning = ""

    def result_size(self, size: Size) -> Size:
        return size

    def report(self, size: Size) -> Report:
        """On the last picture."""
        height, width = self._model_size(size)
        notice = f'the output "{self._name}" is taken for a mask, computed at {width}x{height}, with {self._meaning}'
        return Report(1, self._runner.engine, [notice], [])

    def _model_size(self, size: Size) -> Size:
        shrink = min(_MAX_SIDE / max(size), 1)
        height, width = (
            fixed or max(round(length * shrink / _MULTIPLE), 1) * _MULTIPLE
            for fixed, length in zip(self.subject.size, size)
        )
        return height, width

    def render(self, pixels: Array, preprocessing: Preprocessing, progress: Progress | None = None) -> Array:
        size = pixels.shape[0], pixels.shape[1]
        values = self._values(pixels, preprocessing)
        if values.shape[-1] == 1 and not self._mask.has_labels:
            cover = resampled(to_bytes(self._probabilities(values)), size, Image.Resampling.BILINEAR)
            return _tinted(pixels, _TINT, cover) if self._overlay else cover
        labels = _enlarged_labels(values, self._mask.has_labels, size)
        self._meaning = _shares(labels)
        colours = _palette(values.shape[-1] == 2)[labels % 256]
        if not self._overlay:
            return np.asarray(colours)
        return _tinted(pixels, _TINT if values.shape[-1] == 2 else colours, (labels > 0)[..., None] * np.uint8(255))

    def _values(self, pixels: Array, preprocessing: Preprocessing) -> Array:
        """The output's real values, as [height, width, channels]."""
        fed, mask, size = self._fed, self._mask, self._model_size((pixels.shape[0], pixels.shape[1]))
        tensors = fed.tensors
        for index, port in fed.ports.items():
            unit = to_unit(
                resampled(fed.pictures.get(index, pixels), (port.size[0] or size[0], port.size[1] or size[1]))
            )
            tensors[port.name] = port.encode(unit, port.beside(self.subject, preprocessing))
        output = list(self._runner.run(tensors).values())[mask.index]
        if mask.channel_axis is None:
            values = np.moveaxis(output, mask.axes, (-2, -1))[..., None]
        else:
            values = np.moveaxis(output, (*mask.axes, mask.channel_axis), (-3, -2, -1))
        scale, zero_point = mask.quantization or (1, 0)
        return np.asarray((np.nan_to_num(values[(0,) * (values.ndim - 3)].astype(np.float32)) - zero_point) * scale)

    def _probabilities(self, values: Array) -> Array:
        low, high = float(values.min()), float(values.max())
        bounds = self._range or (self._mask.bounds if self._mask.bounds and self._mask.bounds[0] >= 0 else None)
        if bounds is None and low < -0.5:
            self._meaning = "logits, shown as probabilities"
            return np.asarray(0.5 + 0.5 * np.tanh(values / 2))
        bounds = bounds or ((0, 1) if high < 1.5 else (0, high))
        self._meaning = f"values in {range_text(bounds)}, shown from black to white"
        return np.asarray((values - bounds[0]) / (bounds[1] - bounds[0]))


def _enlarged_labels(values: Array, has_labels: bool, size: Size) -> Array:
    """The scores are enlarged and not the labels, so that outlines are smooth."""
    small = values[..., 0].astype(int) if has_labels else values.argmax(-1)
    labels, best = np.zeros(size, np.uint16), np.full(size, -np.inf, np.float32)
    for label in np.unique(small):
        scores = (small == label).astype(np.float32) if has_labels else np.ascontiguousarray(values[..., label])
        large = np.asarray(Image.fromarray(scores).resize(size[::-1], Image.Resampling.BILINEAR))
        labels[large > best] = label
        np.maximum(best, large, out=best)
    return labels


def _shares(labels: Array) -> str:
    found, counts = np.unique(labels[:: -(-len(labels) // 512), :: -(-labels.shape[1] // 512)], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    listed = ", ".join(f"{found[n]} ({counts[n] / counts.sum():.0%})" for n in order[:_MAX_LISTED])
    more = f" and {len(found) - _MAX_LISTED} more" * (len(found) > _MAX_LISTED)
    return f"the class{'es' * (len(found) > 1)} {listed}{more}"


@functools.cache
def _palette(is_binary: bool) -> Array:
    """That of PASCAL VOC, which deals a label's bits out to red, green and blue, from their highest bits down."""
    labels = np.arange(256)[:, None]
    colours = sum((labels >> 3 * place + np.arange(3) & 1) << 7 - place for place in range(3))
    return np.asarray(np.where(labels, 255, 0).repeat(3, 1) if is_binary else colours, np.uint8)


def _tinted(pixels: Array, colours: Array | tuple[int, int, int], cover: Array) -> Array:
    """The photograph, half covered with the colours where `cover` is white."""
    levels = resampled(pixels, (pixels.shape[0], pixels.shape[1]))
    photograph = Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels).convert("RGB")
    photograph.paste(colours if isinstance(colours, tuple) else Image.fromarray(colours), None, _half(cover))
    return np.asarray(photograph)


def _half(cover: Array) -> Image.Image:
    return Image.fromarray(cover[..., 0] // 2)
