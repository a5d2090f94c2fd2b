"""A page that runs a WebNN module on a picture, as `nnferry run` would."""

from __future__ import annotations

import html
import math
import string
from dataclasses import asdict, replace
from pathlib import Path

from nnferry.errors import ArgumentError
from nnferry.exporters.webnn.script import file_url, literal
from nnferry.images.ports import PicturePort, open_picture_inputs, picture_output
from nnferry.images.preprocessing import PRESETS, PictureOptions
from nnferry.images.sizing import SizedModel
from nnferry.images.tiling import Side
from nnferry.ir import Model, Port, Value

_HINT = "--demo is for models that turn one picture into another"


def write_demo(source: Model, written: Model, module: Path, options: PictureOptions | None = None) -> Path:
    """Write the page beside `module`, which holds `written`. `options` are the page's first settings."""
    options = options or PictureOptions()
    try:
        sized = SizedModel(source, open_picture_inputs(source, (), len(source.inputs)), {}, smallest_first=True)
    except ArgumentError as error:
        raise ArgumentError(error.message, _HINT) from error
    for feed in list(sized.feeds.values())[1:]:
        if not feed.is_aligned or min(feed.ratios) <= 1:
            raise ArgumentError(f'the input "{feed.port.name}" takes a second picture', _HINT)
    inputs = {n: _as_written(feed.port, written.inputs[n], written.graph.inputs[n]) for n, feed in sized.feeds.items()}
    index = sized.output_index
    output = _as_written(sized.output, written.outputs[index], written.graph.outputs[index])
    first = next(iter(inputs.values())).preprocessing(options)
    if options.preset is None and options.output_range is None:
        first = replace(first, output_range=output.natural_range())
    presets = {name: asdict(preset) for name, preset in PRESETS.items() if _suits(name, sized.subject)}
    if first != PRESETS.get(options.preset or ""):
        presets = {"default" if options == PictureOptions() else "as converted": asdict(first), **presets}
    _, sides, overlaps = sized.at_own_size()
    description = {
        "module": file_url(module),
        "feeds": [_layout(n, port) for n, port in inputs.items()],
        "output": _layout(index, output),
        "sides": list(map(_side, sides, overlaps)),
        "isGlobal": sized.is_global,
        "presets": list(presets.items()),
        "preset": next(name for name, preset in presets.items() if preset == asdict(first)),
    }
    page, pictures = (Path(__file__).with_name(name).read_text("utf-8") for name in ("page.html", "pictures.js"))
    title = html.escape(module.stem)
    text = string.Template(page).substitute(title=title, description=literal(description), pictures=pictures)
    path = module.with_suffix(".html")
    path.write_text(text, "utf-8", errors="replace", newline="\n")
    return path


def _suits(preset: str, port: PicturePort) -> bool:
    try:
        port.preprocessing(PictureOptions(preset))
    except ArgumentError:
        return False
    return True


def _as_written(picture: PicturePort, port: Port, value: Value) -> PicturePort:
    """--io-layout and --io-type change a port, but not the picture in it."""
    moved = port.moved or tuple(range(value.rank))
    height, width = (moved.index(axis) for axis in picture.axes)
    found = picture_output(port.name, value, (height, width))
    channels = None if picture.channel_axis is None else moved.index(picture.channel_axis)
    return PicturePort(port.name, value.type, (height, width), channels, found.quantization if found else None)


def _layout(index: int, port: PicturePort) -> dict[str, object]:
    shape, dtype = port.type.static_shape, port.type.dtype
    strides = [0 if axis is None else math.prod(shape[axis + 1 :]) for axis in (*port.axes, port.channel_axis)]
    return {
        "index": index,
        "size": port.size,
        "channels": port.channels,
        "strides": strides,
        "quantization": port.quantization or (1, 0),
        "limits": dtype.limits if dtype.is_integer else None,
    }


def _side(side: Side, overlap: int) -> dict[str, object]:
    return {
        "scale": [side.scale.numerator, side.scale.denominator],
        "stride": side.stride,
        "trim": side.trim,
        "margin": side.margin,
        "overlap": overlap,
    }
