"""The properties that say how a picture becomes a model's input. Numbers are joined by commas."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

PRESET = "preprocessing/preset"
RANGE = "preprocessing/range"
MEAN = "preprocessing/mean"
STD = "preprocessing/std"
CHANNEL_ORDER = "preprocessing/channel_order"  # RGB or BGR
OUTPUT_RANGE = "preprocessing/output_range"
KEYS = (PRESET, RANGE, MEAN, STD, CHANNEL_ORDER, OUTPUT_RANGE)

# What other programs write: ONNX's own keys, and those of OpenVINO's Model API.
ONNX_RANGE, ONNX_PIXEL_FORMAT = "Image.NominalPixelRange", "Image.BitmapPixelFormat"
OPENVINO_MEAN, OPENVINO_SCALE = "model_info/mean_values", "model_info/scale_values"
OPENVINO_REVERSES = "model_info/reverse_input_channels"
FOREIGN_KEYS = (ONNX_RANGE, ONNX_PIXEL_FORMAT, OPENVINO_MEAN, OPENVINO_SCALE, OPENVINO_REVERSES)


def numbers_text(numbers: Iterable[float]) -> str:
    """With every digit that tells two floats apart, and no more."""
    return ",".join(repr(float(number) + 0).removesuffix(".0") for number in numbers)


def without_preprocessing(properties: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in properties.items() if key not in (*KEYS, *FOREIGN_KEYS)}
