"""Quantize and Dequantize in test graphs. Parameters are (scale, zero point), with the type and an axis if needed."""

import numpy as np

from nnferry.compiler.pipeline import compile_model
from nnferry.exporters.interface import exporter_for
from nnferry.ir import DType, ops
from nnferry.options import ExportOptions
from nnferry.passes.quantization import parameters


def steps(scale, zero_point=0, dtype="int8", axis=None):
    return ops.Quantization.of(DType(dtype), scale, zero_point, axis)


def snap(b, x, *settings):
    return parameters.round_trip(b, x, steps(*settings))


def quantized_weights(b, shape, scale=None, zero_point=0, dtype="int8", axis=0):
    """Random integers, by default with a scale for each output channel."""
    low, high = DType(dtype).limits
    integers = np.random.default_rng(shape).integers(low + 1, high + 1, shape)
    scale = np.linspace(0.2, 0.6, shape[0]) / high if scale is None else scale
    q = steps(scale, zero_point, dtype, axis if np.ndim(scale) else None)
    return parameters.dequantize(b, b.constant(integers, q.dtype), q)


def fitted(model, format="tflite", **options):
    settings = ExportOptions(**options)
    result = compile_model(model, exporter_for(format).target(model, settings), settings)
    assert not result.gaps
    return result
