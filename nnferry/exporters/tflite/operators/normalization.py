"""Normalizations along the last axis, and the Fourier transform."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.table import max_rank, spatial_rank, static_shapes
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.subgraph import ExtraType
from nnferry.exporters.tflite.table import DELEGABLE_RANK, F32, FLOAT, TABLE, Call, has, last_axis, plain
from nnferry.ir import Node, ops

# The float kernel's own bound on the norm.
_L2_EPSILON = np.float32(1e-6)


@TABLE.add(ops.Softmax, "SOFTMAX", FLOAT, DELEGABLE_RANK, last_axis)
def softmax(call: Call) -> None:
    call.emit(options=Table("SoftmaxOptions", beta=1.0))


plain(ops.LogSoftmax, "LOG_SOFTMAX", FLOAT, last_axis)


def _has_kernel_epsilon(node: Node) -> str | None:
    return None if np.float32(node.op_as(ops.L2Normalize).epsilon) == _L2_EPSILON else "epsilon is not 1e-6"


@TABLE.add(ops.L2Normalize, "L2_NORMALIZATION", FLOAT, _has_kernel_epsilon, max_rank(4), last_axis)
def l2_normalize(call: Call) -> None:
    call.emit(options=Table("L2NormOptions"))


def _is_centred(node: Node) -> str | None:
    return None if node.op_as(ops.LocalResponseNorm).size % 2 else "an even size"


@TABLE.add(ops.LocalResponseNorm, "LOCAL_RESPONSE_NORMALIZATION", FLOAT, _is_centred, spatial_rank(2), last_axis)
def local_response_norm(call: Call) -> None:
    op = call.node.op_as(ops.LocalResponseNorm)
    fields = {"radius": op.size // 2, "bias": op.bias, "alpha": op.alpha, "beta": op.beta}
    call.emit(options=Table("LocalResponseNormalizationOptions", **fields))


def _is_real_power_of_two(node: Node) -> str | None:
    x = node.inputs[0]
    if x.shape[-1] != 1 or node.op_as(ops.Dft).axis != x.rank - 2:
        return "not a real signal on the last axis"
    length = x.type.static_shape[-2]
    return None if length > 1 and length.bit_count() == 1 else "a length that is no power of two"


@TABLE.add(ops.Dft, "RFFT2D", FLOAT, has("two-sided", one_sided=True), static_shapes, _is_real_power_of_two)
def real_fft(call: Call) -> None:
    g, x, y = call.subgraph, call.inputs[0], call.output
    *batch, length, _ = call.node.inputs[0].type.static_shape
    rows = g.reshape(x, x.like((*batch, 1, length)))
    spectrum = x.like((*batch, 1, y.shape[-2]), ExtraType.COMPLEX64)
    g.emit(call.name, [rows, g.constant([1, length])], spectrum)
    parts = [g.emit(name, [spectrum], spectrum.like(dtype=F32)) for name in ("REAL", "IMAG")]
    options = Table("PackOptions", values_count=2, axis=spectrum.rank)
    g.reshape(g.emit("PACK", parts, y.like((*spectrum.shape, 2)), options), y)
