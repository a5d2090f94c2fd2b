"""Fourier transforms and what goes with them."""

from __future__ import annotations

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.importers import composites
from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.onnx.tensors import element_type
from nnferry.ir import DType, Value, ops
from nnferry.ir.types import normalize_axis

MAX_MEL_ELEMENTS = 2**24


@converts("DFT")
def dft(call: Call) -> Value:
    b, x = call.b, call.x
    axis = call.single_setting("axis", 2, 1 if call.version < 20 else -2)
    axis, inverse, one_sided = normalize_axis(axis, x.rank), call.flag("inverse"), call.flag("onesided")
    length = call.scalar(1, DType.INT64) if call.optional(1) else None
    if inverse and one_sided:
        return composites.inverse_real_dft(b, x, axis, length)
    return b.emit(ops.Dft(axis, inverse, one_sided), composites.with_length(b, x, axis, length) if length else x)


@converts("STFT")
def stft(call: Call) -> Value:
    b, window, step = call.b, call.optional(2), call.scalar(1, DType.INT64)
    signal = b.unsqueeze(call.x, [2]) if call.x.rank == 2 else call.x
    whole = b.dim(window, 0) if window else b.dim(signal, 1)
    length = call.scalar(3, DType.INT64) if call.optional(3) else whole
    frames = composites.frames(b, signal, 1, length, step)
    if window:
        frames = b.mul(frames, b.unsqueeze(window, [1]))
    return b.emit(ops.Dft(2, one_sided=call.flag("onesided", True)), frames)


@converts("MelWeightMatrix")
def mel_weight_matrix(call: Call) -> Value:
    bands, length, rate, lowest, highest = (call.constant(index, "a setting").item() for index in range(5))
    bins = length // 2 + 1
    if min(bands, bins) < 1 or bands * bins > MAX_MEL_ELEMENTS:
        raise InvalidModelError(f"a matrix of {bins} by {bands} is empty or above {MAX_MEL_ELEMENTS} elements")
    low, high = 2595 * np.log10(1 + np.array([lowest, highest], np.float64) / 700)
    hertz = 700 * (10 ** ((low + np.arange(bands + 2) * (high - low) / (bands + 2)) / 2595) - 1)
    edges, frequency = (length + 1) * hertz // rate, np.arange(bins)[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    rising = (frequency - left) / np.maximum(centre - left, 1)
    falling = (right - frequency) / np.maximum(right - centre, 1)
    weights = np.where(frequency == centre, 1, np.maximum(np.where(frequency < centre, rising, falling), 0))
    return call.b.constant(weights, element_type(call.integer("output_datatype", 1)))
