"""The scales and zero points that let quantized tensors be compared as real numbers."""

from __future__ import annotations

import numpy as np

from nnferry.ir import Array, DType, Model, Value, ops
from nnferry.passes.quantization.interface import input_quantization, output_quantization
from nnferry.passes.quantization.parameters import parameters_of
from nnferry.support.records import frozen


@frozen
class Encoding:
    """How a quantized tensor's integers stand for real numbers."""

    scale: float
    zero_point: int

    def decode(self, integers: Array) -> Array:
        return (integers.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    def encode(self, reals: Array, dtype: DType) -> Array:
        integers: Array = np.clip(np.rint(reals / np.float32(self.scale)) + self.zero_point, *dtype.limits)
        return integers.astype(dtype.numpy)


def _encoding(q: ops.Quantization | None) -> Encoding | None:
    return Encoding(q.scales[0], q.zero_points[0]) if q is not None and q.axis is None else None


def input_encoding(value: Value) -> Encoding | None:
    return _encoding(input_quantization(value))


def output_encoding(value: Value) -> Encoding | None:
    return _encoding(output_quantization(value))


def inner_encodings(model: Model) -> dict[str, Encoding]:
    """Those of the file's quantized tensors, by name."""
    values = (value for node in model.graph.nodes() for value in node.outputs if value.dtype.is_integer)
    found = {v.name: encoding for v in values if v.name and (encoding := _encoding(parameters_of(v.node)))}
    tensors = (tensor for source in model.sources for tensor in source.outputs if tensor and len(tensor.scales) == 1)
    return found | {t.name: Encoding(t.scales[0], t.zero_points[0] if t.zero_points else 0) for t in tensors}


def real_values(array: Array, encoding: Encoding | None) -> Array:
    return encoding.decode(array) if encoding is not None and array.dtype.kind in "iu" else array
