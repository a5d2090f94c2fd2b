"""Decoding of sequences: the decoders and the loss of connectionist temporal classification, and beam search."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.importers.openvino.site import Site, modern, scalar
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import check_rank

_NEVER = -1e30  # the logarithm of a chance of 0, but finite, so that sums of such stay numbers


def _decoded(b: Builder, scores: Value, valid: Value, blank: Value, *, merges: bool) -> list[Value]:
    """From scores as [batch, time, classes]: the labels moved to the front, with -1 after them, and their counts."""
    labels = b.cast(b.squeeze(b.emit(ops.ArgReduce(2), scores), [2]), DType.INT32)
    kept = b.emit(ops.And(), valid, b.emit(ops.NotEqual(), labels, blank))
    if merges:
        kept = b.emit(ops.And(), kept, b.emit(ops.NotEqual(), labels, _delayed(b, labels, 1, -1)))
    return _packed(b, labels, kept)


def _delayed(b: Builder, x: Value, steps: int, fill: float) -> Value:
    """Along the second axis."""
    return b.cut(b.pad_axis(x, 1, steps, 0, fill), 1, 0, b.dim(x, 1))


def _packed(b: Builder, labels: Value, kept: Value) -> list[Value]:
    time = b.dim(labels, 1)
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


def _target(at: Site, labels: Value, lengths: Value) -> list[Value]:
    """The labels that count, with -1 after them, and their numbers."""
    b, places = at.b, at.b.positions(at.b.dim(labels, 1), 1, 2)
    kept = b.emit(ops.Less(), places, b.unsqueeze(b.cast(lengths, DType.INT32), [1]))
    if at.flag("unique"):
        is_same = b.emit(ops.Equal(), b.unsqueeze(labels, [2]), b.unsqueeze(labels, [1]))
        first = b.cast(b.squeeze(b.emit(ops.ArgReduce(2), b.cast(is_same, DType.FLOAT32)), [2]), DType.INT32)
        kept = b.emit(ops.And(), kept, b.emit(ops.Equal(), first, places))
    elif at.flag("preprocess_collapse_repeated"):
        kept = b.emit(ops.And(), kept, b.emit(ops.NotEqual(), labels, _delayed(b, labels, 1, -1)))
    return [b.cast(x, DType.INT32) for x in _packed(b, labels, kept)]


@modern("CTCLoss")
def ctc_loss(at: Site, logits: Value, times: Value, labels: Value, lengths: Value, blank: Value | None = None) -> Value:
    """The forward algorithm. Its states are a blank, the first label, a blank, and so on."""
    b = at.b
    check_rank(logits.type, 3, "the tensor of logits")
    check_rank(labels.type, 2, "the label tensor")
    (batch, time, classes), merges = b.dims(logits), at.flag("ctc_merge_repeated", True)
    labels, lengths = _target(at, b.cast(labels, DType.INT32), lengths)
    blanks = b.expand(scalar(b, blank or b.sub(classes, 1), DType.INT32), b.shape(labels))
    paired = b.reshape(b.stack([blanks, b.maximum(labels, 0)], 2), [batch, b.mul(b.dim(labels, 1), 2)])
    states = b.concat([paired, b.cut(blanks, 1, 0, 1)], 1)
    places = b.positions(b.dim(states, 1), 1, 2)
    is_label = b.emit(ops.Equal(), b.emit(ops.Mod(), places, 2), 1)
    may_skip = (
        b.emit(ops.And(), is_label, b.emit(ops.NotEqual(), states, _delayed(b, states, 2, -1))) if merges else is_label
    )
    chances, times = b.emit(ops.LogSoftmax(2), logits), b.unsqueeze(b.cast(times, DType.INT64), [1])

    def advance(carried: list[Value]) -> list[Value]:
        step, paths = carried
        stays = paths if merges else b.where(is_label, _NEVER, paths)
        ways = [stays, _delayed(b, paths, 1, _NEVER), b.where(may_skip, _delayed(b, paths, 2, _NEVER), _NEVER)]
        reached = b.reduce(ops.Reduction.LOG_SUM_EXP, b.stack(ways, 2), [2], keep=False)
        emitted = b.emit(ops.GatherElements(1), b.gather(chances, step, 1), states)
        return [b.add(step, 1), b.where(b.emit(ops.Less(), step, times), b.add(reached, emitted), paths)]

    start = b.where(b.emit(ops.Equal(), places, 0), b.full(b.shape(states), 0, logits.dtype), _NEVER)
    _, paths = b.loop(
        [b.constant(0, DType.INT64), start], lambda carried: b.emit(ops.Less(), carried[0], time), advance
    )
    # A path ends on the last label, or on the blank after it.
    is_end = b.emit(ops.Equal(), b.div(b.add(places, 1), 2), b.unsqueeze(lengths, [1]))
    total = b.reduce(ops.Reduction.LOG_SUM_EXP, b.where(is_end, paths, _NEVER), [1], keep=False)
    return b.where(b.emit(ops.Less(), total, _NEVER / 2), float("inf"), b.emit(ops.Neg(), total))


@modern("GatherTree")
def gather_tree(at: Site, tokens: Value, parents: Value, lengths: Value, end: Value) -> Value:
    """Follows each beam back from its last step. The axes are time, batch and beam."""
    b = at.b
    check_rank(tokens.type, 3, "the token tensor")
    (time, *others), end = b.dims(tokens), scalar(b, end, tokens.dtype)
    steps, own = b.positions(time, 0, 3), b.expand(b.positions(others[1], 1, 2), others)
    is_inside = b.emit(ops.Less(), steps, b.along(b.cast(lengths, DType.INT32), 1, 3))
    parents = b.where(is_inside, b.cast(parents, DType.INT32), own)

    def step_back(carried: list[Value]) -> list[Value]:
        step, beams, history = carried
        history = b.where(b.emit(ops.Equal(), steps, step), beams, history)
        return [b.sub(step, 1), b.emit(ops.GatherElements(1), b.gather(parents, step), beams), history]

    start = [b.cast(b.sub(time, 1), DType.INT32), own, parents]
    *_, beams = b.loop(start, lambda carried: b.emit(ops.GreaterEqual(), carried[0], 0), step_back)
    tokens = b.where(is_inside, b.emit(ops.GatherElements(2), tokens, beams), end)
    ends = b.emit(ops.Accumulate(0), b.cast(b.emit(ops.Equal(), tokens, end), DType.FLOAT32))
    return b.where(b.emit(ops.Greater(), ends, 0), end, tokens)
