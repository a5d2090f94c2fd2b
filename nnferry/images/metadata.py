"""Picture options as a model's properties, which every format carries in its own metadata."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from nnferry.errors import ArgumentError
from nnferry.formats import preprocessing as keys
from nnferry.images.preprocessing import PictureOptions

if TYPE_CHECKING:
    from nnferry.ir import Model

_ONNX_RANGES = {
    "nominalrange_0_255": (0, 255),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
    "nominalrange_16_235": (16, 235),
}


def stored_options(model: Model) -> PictureOptions:
    """What the model's metadata says of its pictures. Raises an error if that cannot be read."""
    properties = model.properties
    try:
        options = _own(properties) if any(key in properties for key in keys.KEYS) else _foreign(properties)
        options.resolved()
    except (ValueError, ArgumentError) as error:
        problem = error.message if isinstance(error, ArgumentError) else error
        hint = "give the preprocessing with --preset, which replaces it"
        raise ArgumentError(f"the preprocessing in the metadata of {model.label} is wrong: {problem}", hint) from error
    return options


def stated_options(model: Model, options: PictureOptions) -> PictureOptions:
    """The user's options over the model's own."""
    return options if options.preset else options.over(stored_options(model))


def with_options(model: Model, options: PictureOptions) -> Model:
    """The model with these options in its metadata, over those that it had. A preset is also spelt out."""
    if options == PictureOptions():
        return model
    options = stated_options(model, options)
    resolved = options.resolved()
    if options.preset:
        options = resolved.as_options(options.preset)
    numbers = {
        keys.RANGE: options.value_range,
        keys.MEAN: options.mean,
        keys.STD: options.std,
        keys.OUTPUT_RANGE: options.output_range,
    }
    added = {
        keys.PRESET: options.preset,
        **{key: keys.numbers_text(values) for key, values in numbers.items() if values is not None},
        keys.CHANNEL_ORDER: None if options.bgr is None else "BGR" if options.bgr else "RGB",
    }
    kept = {key: text for key, text in model.properties.items() if key not in keys.KEYS}
    return replace(model, properties=kept | {key: text for key, text in added.items() if text})


def _own(properties: Mapping[str, str]) -> PictureOptions:
    order = properties.get(keys.CHANNEL_ORDER, "").upper()
    if order not in ("", "RGB", "BGR"):
        raise ValueError("the channel order must be RGB or BGR")
    value_range, mean, std, output_range = (
        _numbers(properties, key) for key in (keys.RANGE, keys.MEAN, keys.STD, keys.OUTPUT_RANGE)
    )
    bgr = order == "BGR" if order else None
    return PictureOptions(properties.get(keys.PRESET), value_range, mean, std, bgr, output_range)


def _foreign(properties: Mapping[str, str]) -> PictureOptions:
    mean, scale = _numbers(properties, keys.OPENVINO_MEAN), _numbers(properties, keys.OPENVINO_SCALE)
    reverses = properties.get(keys.OPENVINO_REVERSES, "").lower()
    if mean or scale or reverses:
        # These describe what is done to OpenCV's pictures, which are BGR in 0..255.
        return PictureOptions(None, (0, 255), mean, scale, reverses not in ("true", "yes", "1"))
    pixel_format = properties.get(keys.ONNX_PIXEL_FORMAT, "").lower()
    value_range = _ONNX_RANGES.get(properties.get(keys.ONNX_RANGE, "").lower())
    return PictureOptions(value_range=value_range, bgr={"rgb": False, "bgr": True}.get(pixel_format[:3]))


def _numbers(properties: Mapping[str, str], key: str) -> tuple[float, ...] | None:
    return tuple(map(float, re.findall(r"[^\s,\[\]()]+", properties.get(key, "")))) or None
