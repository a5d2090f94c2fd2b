"""A page that runs a model on a picture as `nnferry run` would: in WebNN, or else in ONNX Runtime Web."""

from __future__ import annotations

import base64
import html
import math
import shutil
import string
from dataclasses import asdict, replace
from pathlib import Path

from nnferry.compiler.writing import write_model
from nnferry.errors import ArgumentError, UnsupportedError
from nnferry.exporters.webnn.script import file_url, literal
from nnferry.images.demo_page.runtime import find_runtime
from nnferry.images.detection import find_preprocessing
from nnferry.images.feeding import feeding
from nnferry.images.masks import find_mask
from nnferry.images.ports import PicturePort, open_picture_inputs, picture_output
from nnferry.images.preprocessing import PRESETS, PictureOptions, Preprocessing
from nnferry.images.sizing import SizedModel
from nnferry.images.tiling import Side
from nnferry.images.trial import SAMPLE
from nnferry.ir import Model, Port, Value
from nnferry.options import ExportOptions, PathLike
from nnferry.support.records import frozen

_HINT = "--demo is for models that turn one picture into another"


@frozen
class Fallback:
    """The ONNX file that the page runs where there is no WebNN."""

    model: Model  # as it was written
    path: Path
    options: ExportOptions


@frozen
class Demo:
    fallback: Fallback | None
    notices: list[str]
    warnings: list[str]


def write_demo(
    source: Model,
    written: Model,
    module: Path,
    writing: ExportOptions,
    pictures: PictureOptions,
    web_runtime: PathLike | None,
) -> Demo:
    """Write the page and what it needs beside `module`, which holds `written`."""
    sized, runtime = _sized(source), find_runtime(web_runtime)
    found = find_preprocessing(source, pictures)
    notices, warnings = list(found.notices), list(found.warnings)
    try:
        fallback = _write_fallback(source, module, writing)
    except UnsupportedError as error:
        fallback = None
        warnings.append(f"the page needs a browser with WebNN: {error.message}")
    else:
        notices += runtime.notices
        for file in runtime.files:
            shutil.copyfile(file, module.with_name(file.name))
    description = {
        "module": file_url(module),
        "onnx": fallback and {"file": file_url(fallback.path), "inputs": list(map(_type, fallback.model.graph.inputs))},
        **_geometry(sized, written),
        "fits": sized.is_global or find_mask(feeding(source)) is not None,
        **_presets(sized.subject, found.preprocessing),
        "sample": base64.b64encode(SAMPLE.read_bytes()).decode(),
    }
    text = string.Template(_text("page.html")).substitute(
        title=html.escape(module.stem),
        runtime=html.escape(runtime.address),
        style=_text("page.css"),
        description=literal(description),
        script="\n".join(map(_text, ("pictures.js", "runtimes.js", "page.js"))),
    )
    module.with_suffix(".html").write_text(text, "utf-8", errors="replace", newline="\n")
    return Demo(fallback, notices, warnings)


def _text(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _sized(source: Model) -> SizedModel:
    try:
        sized = SizedModel(source, open_picture_inputs(source, (), len(source.inputs)), {}, smallest_first=True)
    except ArgumentError as error:
        raise ArgumentError(error.message, _HINT) from error
    for feed in list(sized.feeds.values())[1:]:
        if not feed.is_aligned or min(feed.ratios) <= 1:
            raise ArgumentError(f'the input "{feed.port.name}" takes a second picture', _HINT)
    return sized


def _write_fallback(source: Model, module: Path, writing: ExportOptions) -> Fallback:
    if source.states:
        raise UnsupportedError("ONNX holds no state")
    # Not NAME.onnx, which is often the source.
    path, options = module.with_suffix(".demo.onnx"), replace(writing, target=None, dump_passes=None)
    return Fallback(write_model(source, path, options).model, path, options)


def _type(value: Value) -> dict[str, object]:
    return {"dataType": str(value.dtype), "shape": value.type.static_shape}


def _geometry(sized: SizedModel, written: Model) -> dict[str, object]:
    inputs = {n: _as_written(feed.port, written.inputs[n], written.graph.inputs[n]) for n, feed in sized.feeds.items()}
    index = sized.output_index
    _, sides, overlaps = sized.at_own_size()
    return {
        "feeds": [_layout(n, port) for n, port in inputs.items()],
        "output": _layout(index, _as_written(sized.output, written.outputs[index], written.graph.outputs[index])),
        "sides": list(map(_side, sides, overlaps)),
    }


def _presets(port: PicturePort, first: Preprocessing) -> dict[str, object]:
    """Those that suit the input, and the model's own preprocessing under the options that give it."""
    presets = {name: asdict(preset) for name, preset in PRESETS.items() if _suits(name, port)}
    name = first.flags(port.channels).removeprefix("--preset ")
    return {"presets": list((presets | {name: asdict(first)}).items()), "preset": name}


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
