"""Operators that pick or place elements by index."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.tflite.call import Call, converts
from nnferry.ir import Array, Builder, DType, Value, Weights, ops
from nnferry.ir.op import check_rank, require
from nnferry.ir.types import normalize_axis


def _indices(call: Call, b: Builder, index: int) -> Value:
    value = call.raw(index)
    require(value.dtype.is_integer, f"the indices are {value.type}")
    return value if value.dtype in (DType.INT32, DType.INT64) else b.cast(value, DType.INT32)


@converts("GATHER", copies=True)
def gather(call: Call, b: Builder) -> Value:
    x, indices = call.input(0), _indices(call, b, 1)
    axis = normalize_axis(call.option("axis", 0), x.rank)
    return composites.gather_in_batches(b, x, indices, axis, call.option("batch_dims", 0), wraps=False)


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(call: Call, b: Builder) -> Value:
    if call.tensor(1).blocks:
        return b.gather(call.weights(1), _indices(call, b, 0))
    table, ids = call.raw(1), _indices(call, b, 0)
    if not call.result_dtype.is_float:
        return b.gather(table, ids)
    if table.weights is None or math.prod(table.weights.shape[1:]) * table.dtype.bits % 8 == 0:
        return b.gather(call.weights(1), ids)
    if table.dtype.bits != 4:
        raise UnsupportedError("2-bit rows that do not fill whole bytes, which LiteRT misreads")
    call.note("LiteRT reads each odd 4-bit row from the start of its byte, one element early, and so does nnferry")
    shifted = b.constant(_from_whole_bytes(table.weights))
    return b.gather(call.scope.dequantized(shifted, call.tensor(1).quantization), ids)


def _from_whole_bytes(table: Weights) -> Weights:
    count, width = table.shape[0], math.prod(table.shape[1:])

    def load() -> Array:
        starts = np.arange(count) * width // 2 * 2
        return np.lib.stride_tricks.sliding_window_view(table.array().ravel(), width)[starts]

    return Weights(table.dtype, table.shape, load)


@converts("GATHER_ND", copies=True)
def gather_nd(call: Call, b: Builder) -> Value:
    return b.emit(ops.GatherND(), call.input(0), _indices(call, b, 1))


@converts("SCATTER_ND")
def scatter_nd(call: Call, b: Builder) -> Value:
    updates = call.raw(1)
    combine = ops.Combine.MAX if updates.dtype is DType.BOOL else ops.Combine.ADD
    return b.emit(ops.ScatterND(combine), b.full(call.sizes(2), 0, updates.dtype), _indices(call, b, 0), updates)


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(call: Call, b: Builder) -> Value:
    indices = _indices(call, b, 0)
    indices = indices if indices.rank == 2 else b.reshape(indices, [-1, 1])
    background = b.expand(b.reshape(call.raw(3), []), call.sizes(1))
    return b.emit(ops.ScatterND(), background, indices, b.expand(call.raw(2), [b.dim(indices, 0)]))


@converts("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{kind}" for kind in ("SUM", "PROD", "MAX", "MIN")))
def segments(call: Call, b: Builder) -> Value:
    x, ids = call.raw(0), b.cast(call.raw(1), DType.INT64)
    if call.kind == "SEGMENT_SUM":
        count = b.add(b.reduce(ops.Reduction.MAX, ids, [0], keep=False), 1)
    else:
        count = b.cast(call.scalar(2), DType.INT64)
    largest = float(np.finfo(x.dtype.numpy).max) if x.dtype.is_float else x.dtype.limits[1]
    combine, start = {
        "SUM": (ops.Combine.ADD, 0),
        "PROD": (ops.Combine.MUL, 1),
        "MAX": (ops.Combine.MAX, -largest if x.dtype.is_float else x.dtype.limits[0]),
        "MIN": (ops.Combine.MIN, largest),
    }[call.kind.rpartition("_")[2]]
    # Elements with a negative id go to a further segment, which is dropped.
    ids = b.unsqueeze(b.where(b.emit(ops.Less(), ids, 0), count, ids), [-1])
    empty = b.full([b.add(count, 1), *b.dims(x)[ids.rank - 1 :]], start, x.dtype)
    return b.slice(b.emit(ops.ScatterND(combine), empty, ids, x), [0], [0], [-1])


@converts("ONE_HOT")
def one_hot(call: Call, b: Builder) -> Value:
    is_hot = composites.is_hot(b, call.raw(0), b.cast(call.scalar(1), DType.INT64), call.option("axis", 0))
    return b.where(is_hot, b.reshape(call.raw(2), []), b.reshape(call.raw(3), []))


@converts("WHERE")
def where(call: Call, b: Builder) -> Value:
    return b.emit(ops.NonZero(), call.raw(0))


@converts("UNIQUE")
def unique(call: Call, b: Builder) -> list[Value]:
    check_rank(call.raw(0).type, 1, "the operand")
    values, _, inverse, _ = b.emit_all(ops.Unique(0, is_sorted=False), call.raw(0))
    return [values, inverse]


@converts("TOPK_V2", copies=True)
def top_k(call: Call, b: Builder) -> list[Value]:
    x = call.input(0)
    return b.emit_all(ops.TopK(x.rank - 1), x, b.cast(b.reshape(call.raw(1), []), DType.INT64))


@converts("REVERSE_SEQUENCE", copies=True)
def reverse_sequence(call: Call, b: Builder) -> Value:
    x = call.input(0)
    time, batch = (normalize_axis(call.option(name, 0), x.rank) for name in ("seq_dim", "batch_dim"))
    return composites.reversed_sequences(b, x, call.raw(1), time, batch)


@converts("MATRIX_DIAG")
def matrix_diag(call: Call, b: Builder) -> Value:
    x = call.raw(0)
    steps = b.arange(b.dim(x, -1))
    return b.where(b.emit(ops.Equal(), b.unsqueeze(steps, [1]), steps), b.unsqueeze(x, [-1]), 0)


@converts("MATRIX_SET_DIAG")
def matrix_set_diag(call: Call, b: Builder) -> Value:
    x, diagonal = call.raw(0), call.raw(1)
    missing = b.sub(b.dim(x, -2), b.dim(diagonal, -1))
    by_row = b.pad_axis(diagonal, diagonal.rank - 1, 0, missing)
    is_diagonal = b.emit(ops.Equal(), composites.positions(b, x, -2), composites.positions(b, x, -1))
    return b.where(is_diagonal, b.unsqueeze(by_row, [-1]), x)


@converts("DYNAMIC_UPDATE_SLICE", copies=True)
def dynamic_update_slice(call: Call, b: Builder) -> Value:
    return updated_slice(b, call.input(0), call.input(1), call.sizes(2))


def updated_slice(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    """The start is moved back as far as the update needs to fit."""
    require(update.rank == x.rank and starts.shape == (x.rank,), "the operands differ in rank")
    if x.dtype.bits == 4:
        raise UnsupportedError("4-bit integers")
    inside = None
    for axis in [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]:
        length = b.dim(update, axis)
        start = b.minimum(b.maximum(b.gather(starts, axis), 0), b.sub(b.dim(x, axis), length))
        offsets = b.sub(b.arange(b.dim(x, axis)), start)
        clamped = b.minimum(b.maximum(offsets, 0), b.sub(length, 1))
        update = update if update.shape[axis] == 1 else b.gather(update, clamped, axis)
        within = b.along(b.emit(ops.Equal(), offsets, clamped), axis, x.rank)
        inside = within if inside is None else b.emit(ops.And(), inside, within)
    return update if inside is None else b.where(inside, update, x)
