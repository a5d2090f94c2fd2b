"""Greedy decoders for connectionist temporal classification."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.site import Site, modern, scalar
from nnferry.ir import Builder, DType, Value, ops


def _decoded(b: Builder, scores: Value, valid: Value, blank: Value, *, merges: bool) -> list[Value]:
    """From scores as [batch, time, classes]: the labels moved to the front, with -1 after them, and their counts."""
    labels = b.cast(b.squeeze(b.emit(ops.ArgReduce(2), scores), [2]), DType.INT32)
    kept = b.emit(ops.And(), valid, b.emit(ops.NotEqual(), labels, blank))
    time = b.dim(labels, 1)
    if merges:
        previous = b.slice(b.pad(labels, [0, 1], [0, 0], fill=-1), [1], [0], [time])
        kept = b.emit(ops.And(), kept, b.emit(ops.NotEqual(), labels, previous))
    # Floats hold these small numbers exactly, and every target sums them.
    ones = b.cast(kept, DType.FLOAT32)
    places = b.mul(b.emit(ops.Accumulate(1), ones), ones)
    slots = b.reshape(b.add(b.cast(b.arange(time), DType.FLOAT32), 1), [1, -1, 1])
    hits = b.cast(b.emit(ops.Equal(), b.unsqueeze(places, [1]), slots), DType.FLOAT32)
    raised = b.unsqueeze(b.add(b.cast(labels, DType.FLOAT32), 1), [1])
    packed = b.sub(b.reduce(ops.Reduction.SUM, b.mul(hits, raised), [2], keep=False), 1)
    return [packed, b.reduce(ops.Reduction.SUM, ones, [1], keep=False)]


@modern("CTCGreedyDecoder")
def ctc_greedy_decoder(at: Site, scores: Value, mask: Value) -> Value:
    b = at.b
    if mask.rank != 2 or scores.rank != 3:
        raise UnsupportedError(f"a mask of {mask.type} for scores of {scores.type}")
    # A sequence ends at its first zero. The Inference Engine did not look at the first step.
    zeros = b.cast(b.emit(ops.Equal(), b.transpose(mask, [1, 0]), 0), DType.FLOAT32)
    if at.context.is_legacy:
        zeros = b.pad(b.slice(zeros, [1], [1], [ops.END]), [0, 1], [0, 0])
    valid = b.emit(ops.Equal(), b.emit(ops.Accumulate(1), zeros), 0)
    blank = b.cast(b.sub(b.dim(scores, 2), 1), DType.INT32)
    labels, _ = _decoded(b, b.transpose(scores, [1, 0, 2]), valid, blank, merges=at.flag("ctc_merge_repeated", True))
    return b.unsqueeze(b.cast(labels, scores.dtype), [2, 3])


@modern("CTCGreedyDecoderSeqLen")
def ctc_greedy_decoder_lengths(at: Site, scores: Value, lengths: Value, blank: Value | None = None) -> list[Value]:
    b = at.b
    valid = b.emit(ops.Less(), b.cast(b.arange(b.dim(scores, 1)), lengths.dtype), b.unsqueeze(lengths, [1]))
    blank = scalar(b, blank or b.sub(b.dim(scores, 2), 1), DType.INT32)
    labels, counts = _decoded(b, scores, valid, blank, merges=at.flag("merge_repeated", True))
    return [
        b.cast(labels, at.dtype("classes_index_type", "i32")),
        b.cast(counts, at.dtype("sequence_length_type", "i32")),
    ]
