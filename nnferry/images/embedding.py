"""Builds the preprocessing into a graph, so that it takes and gives uint8 RGB pixels.

Each step stands beside the first or the last layer, where `simplify` folds it in if that is exact.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnferry.compiler.pipeline import simplified
from nnferry.errors import Error
from nnferry.executor.folding import FoldingBuilder
from nnferry.formats.preprocessing import without_preprocessing
from nnferry.formats.tflite import SUPPORT_ENTRY, Metadata
from nnferry.images.colours import LUMA
from nnferry.images.feeding import feeding
from nnferry.images.masks import find_mask
from nnferry.images.metadata import with_options
from nnferry.images.ports import PicturePort, scaling
from nnferry.images.preprocessing import PictureOptions, Preprocessing
from nnferry.images.sizing import SizedModel
from nnferry.ir import Array, Builder, DType, Model, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.ir.queries import layer_channel_axis

_WHITE = 255
_SWAP = [2, 1, 0]


def embedded(source: Model, preprocessing: Preprocessing) -> Model:
    """A model that has no file, since none computes what it does. Its layout stays, and so does a mask."""
    fed, sized = feeding(source), None
    with suppress(Error):
        sized = None if find_mask(fed) else fed.sized
    model, b = simplified(source), FoldingBuilder()
    graph, index = model.graph, next(iter(sized.feeds if sized else fed.ports))
    subject, enlarged = fed.ports[index], _enlargements(sized)
    pixels = _raw_input(graph.inputs[index], subject)
    levels = b.cast(pixels, DType.FLOAT32)
    if sized:
        old = graph.outputs[sized.output_index]
        result = _as_pixels(b, old, sized, preprocessing, levels)
        graph.sink.set_input(sized.output_index, result)
        remove_unused([old.node] if old.node else [])
    for n, port in fed.ports.items():
        if n == index or n in enlarged:
            given = levels if n == index else _bicubic(b, levels, subject, enlarged[n])
            _feed(b, graph.inputs[n], given, port, port.beside(subject, preprocessing))
        elif port.channels == 3:
            old, graph.inputs[n] = graph.inputs[n], _raw_input(graph.inputs[n], port)
            _feed(b, old, b.cast(graph.inputs[n], DType.FLOAT32), port, port.beside(subject, preprocessing))
    graph.inputs[index] = pixels
    graph.inputs[:] = [value for n, value in enumerate(graph.inputs) if n not in enlarged]
    b.discard_unused()
    notices = [f'the input "{subject.name}" now takes {pixels.type.dtype} pixels']
    notices += [f'the input "{fed.ports[n].name}" is gone, as the graph enlarges the picture itself' for n in enlarged]
    notices += [f'the output "{sized.output.name}" now gives {result.type.dtype} pixels'] if sized else []
    model = replace(
        _without_old_description(model),
        inputs=[port for n, port in enumerate(model.inputs) if n not in enlarged],
        path=None,
        import_options=None,
        specialize=None,
    )
    model.notices += notices
    output_range = (0, _WHITE) if sized else None
    return with_options(model, PictureOptions(value_range=(0, _WHITE), bgr=False, output_range=output_range))


def _enlargements(sized: SizedModel | None) -> dict[int, tuple[Fraction, Fraction]]:
    feeds = sized.feeds.items() if sized else ()
    return {n: feed.ratios for n, feed in feeds if feed.is_aligned and min(feed.ratios) > 1}


def _raw_input(old: Value, port: PicturePort) -> Value:
    type = old.type if port.channel_axis is None else old.type.with_size(port.channel_axis, 3)
    return Value(type.with_dtype(DType.UINT8), old.name)


def _without_old_description(model: Model) -> Model:
    """An app that read the old normalization would apply it a second time."""
    attachments: dict[str, object] = {}
    notices = list(model.notices)
    for name, attachment in model.attachments.items():
        if isinstance(attachment, Metadata) and SUPPORT_ENTRY in attachment.entries:
            notices.append(f"left out {SUPPORT_ENTRY}, which describes the old inputs")
            entries = {key: data for key, data in attachment.entries.items() if key != SUPPORT_ENTRY}
            attachments.update({f"metadata ({', '.join(entries)})": Metadata(entries)} if entries else {})
        else:
            attachments[name] = attachment
    return replace(model, attachments=attachments, notices=notices, properties=without_preprocessing(model.properties))


def _bicubic(b: Builder, levels: Value, port: PicturePort, scales: Sequence[Fraction]) -> Value:
    """As Pillow has it, and so `run`."""
    if all(scale == 1 for scale in scales):
        return levels
    op = ops.Resize(
        port.axes,
        ops.Interpolation.CUBIC,
        scales=tuple(map(float, scales)),
        cubic_coefficient=-0.5,
        excludes_outside=True,
        antialias=min(scales) < 1,
    )
    return b.clip(b.emit(op, levels), 0, _WHITE)


def _by_channel(b: Builder, numbers: Array, axis: int | None, rank: int) -> Value:
    if axis is None or len(set(numbers.tolist())) == 1:
        return b.constant(numbers[0], DType.FLOAT32)
    return b.along(b.constant(numbers, DType.FLOAT32), axis, rank)


def _luma(b: Builder, levels: Value, axis: int) -> Value:
    return b.reduce(ops.Reduction.SUM, b.mul(levels, _by_channel(b, LUMA[:, 0], axis, levels.rank)), [axis])


def _feed(b: Builder, old: Value, levels: Value, port: PicturePort, preprocessing: Preprocessing) -> None:
    """Makes the users of an old input read pixels in 0..255."""
    x, axis = levels, port.channel_axis
    if port.channels == 1 and axis is not None:
        x = _luma(b, x, axis)
    while old.dtype is DType.FLOAT32 and (node := old.sole_user) and node.inputs[0] is old:
        if isinstance(node.op, ops.Transpose):
            axis = None if axis is None else node.op.perm.index(axis)
        elif not _mirrors(node.op, node.inputs, axis):
            break
        x, old = b.emit(node.op, x, *node.inputs[1:]), node.output
    gain, offset = scaling(preprocessing, None)
    gain, swaps = gain / _WHITE, preprocessing.bgr and port.channels == 3
    if port.quantization is not None:
        gain, offset = gain / port.quantization[0], offset / port.quantization[0] + port.quantization[1]
    # The shift comes first: zero padding can keep it from being folded, and it would then hold up the others.
    x = b.add(x, _by_channel(b, (offset / gain)[:: -1 if swaps else 1], axis, x.rank)) if offset.any() else x
    x = b.gather(x, _SWAP, axis or 0) if swaps else x
    x = b.mul(x, _by_channel(b, gain, axis, x.rank))
    if old.dtype.is_integer:
        x = b.clip(b.emit(ops.Round(), x), *old.dtype.limits)
    replace_uses(old, b.cast(x, old.dtype))
    remove_unused([old.node] if old.node else [])


def _mirrors(op: object, operands: Sequence[Value], axis: int | None) -> bool:
    """Whether it is padding that only copies pixels."""
    if not isinstance(op, ops.Pad) or op.mode is ops.PadMode.CONSTANT:
        return False
    return all(each.type.integers and (axis is None or not each.type.integers[axis]) for each in operands[1:3])


def _as_pixels(b: Builder, y: Value, sized: SizedModel, preprocessing: Preprocessing, levels: Value) -> Value:
    port, subject = sized.output, sized.subject
    gain, offset = port.scaling(preprocessing)
    if port.quantization is not None:
        gain, offset = gain / port.quantization[0], offset / port.quantization[0] + port.quantization[1]
    swaps = preprocessing.bgr and port.channels == 3
    # The half makes the cast round.
    y = _scaled(b, y, port.channel_axis, _WHITE / gain, 0.5 - offset * _WHITE / gain, swaps)
    has_colours = subject.channel_axis is not None and (port.axes, y.rank) == (subject.axes, levels.rank)
    if has_colours and preprocessing.one_channel == "luma" and subject.channels == port.channels == 1:
        colours = _bicubic(b, levels, subject, [side.scale for side in sized.sides])
        for axis, side in zip(port.axes, sized.sides):
            colours = b.cut(colours, axis, side.lead, side.lead - side.trim or ops.END)
        y = b.add(colours, b.sub(y, _luma(b, colours, subject.channel_axis or 0)))
    return b.cast(b.clip(y, 0, _WHITE), DType.UINT8)


def _scaled(b: Builder, y: Value, axis: int | None, gain: Array, offset: Array, swaps: bool) -> Value:
    """y gain + offset, and then with its channels swapped. It moves up through what only arranges or clips values."""
    node = y.node if len(y.uses) == 1 and y.dtype is DType.FLOAT32 else None
    is_uniform = len(set(gain.tolist())) == len(set(offset.tolist())) == 1
    if node and isinstance(node.op, ops.Transpose):
        inner = None if axis is None else node.op.perm[axis]
        return b.emit(node.op, _scaled(b, node.inputs[0], inner, gain, offset, swaps))
    if node and isinstance(node.op, ops.DepthToSpace) and is_uniform and not swaps:
        return b.emit(node.op, _scaled(b, node.inputs[0], None, gain, offset, swaps))
    if node and isinstance(node.op, ops.Clip) and is_uniform and gain[0] > 0:
        low, high = (float(end * gain[0] + offset[0]) for end in (node.op.low, node.op.high))
        return b.clip(_scaled(b, node.inputs[0], axis, gain, offset, swaps), low, high)
    if swaps:
        gain, offset = gain[::-1], offset[::-1]
        is_layer = node and isinstance(node.op, ops.Conv) and node.op.groups == 1 and layer_channel_axis(node) == axis
        if node and is_layer and all(each.is_constant for each in node.inputs[1:]):
            y = b.emit(node.op, node.inputs[0], *(b.gather(each, _SWAP, 0) for each in node.inputs[1:]))
        else:
            y = b.gather(y, _SWAP, axis or 0)
    y = b.mul(b.cast(y, DType.FLOAT32), _by_channel(b, gain, axis, y.rank))
    return b.add(y, _by_channel(b, np.asarray(offset), axis, y.rank))
