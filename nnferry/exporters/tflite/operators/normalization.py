"""Normalizations along the last axis, and the Fourier transform."""

from __future__ import annotations

import numpy as np

from nnferry.exporters.table import has, max_rank, odd_size, spatial_rank, static_shapes, unless
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.conditions import F32, FLOAT, last_axis
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.subgraph import ExtraType
from nnferry.exporters.tflite.translation import TABLE, Call, plain
from nnferry.ir import Node, ops
from nnferry.passes.refusal import Cause, Refusal, of_attribute

# The float kernel's own bound on the norm.
_L2_EPSILON = np.float32(1e-6)


@TABLE.add(ops.Softmax, "SOFTMAX", FLOAT, workarounds.delegable_rank, last_axis)
def softmax(call: Call) -> None:
    call.emit(options=Table("SoftmaxOptions", beta=1.0))


plain(ops.LogSoftmax, "LOG_SOFTMAX", FLOAT, last_axis)


_has_kernel_epsilon = unless("epsilon is not 1e-6", lambda op, _: np.float32(op.epsilon) != _L2_EPSILON)


@TABLE.add(ops.L2Normalize, "L2_NORMALIZATION", FLOAT, _has_kernel_epsilon, max_rank(4), last_axis)
def l2_normalize(call: Call) -> None:
    call.emit(options=Table("L2NormOptions"))


@TABLE.add(ops.LocalResponseNorm, "LOCAL_RESPONSE_NORMALIZATION", FLOAT, odd_size, spatial_rank(2), last_axis)
def local_response_norm(call: Call) -> None:
    op = call.node.op_as(ops.LocalResponseNorm)
    fields = {"radius": op.size // 2, "bias": op.bias, "alpha": op.alpha, "beta": op.beta}
    call.emit(options=Table("LocalResponseNormalizationOptions", **fields))


def _is_real_power_of_two(node: Node) -> Refusal | None:
    x = node.inputs[0]
    if x.shape[-1] != 1 or node.op_as(ops.Dft).axis != x.rank - 2:
        return of_attribute("not a real signal on the last axis")
    length = x.type.static_shape[-2]
    return None if length > 1 and length.bit_count() == 1 else Refusal(Cause.SIZE, "a length that is no power of two")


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
