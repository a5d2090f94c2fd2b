"""Lowering a few rounds must give the report that lowering all of them gives."""

import pytest

import nnferry
from nnferry.gap_report import abridging, dry_run
from nnferry.ir import DType, ops
from nnferry.passes.legalize import Target, legalize
from tests.helpers.graphs import model_of, tensor


def top(count):
    return model_of(lambda b, x: b.emit_all(ops.TopK(1), x, b.constant(count, DType.INT64)), tensor(1, 9000))


def suppression(limit):
    def build(b, boxes, scores):
        settings = b.constant(limit, DType.INT32), *(b.constant(0.5, DType.FLOAT32) for _ in range(2))
        return b.emit_all(ops.PaddedNonMaxSuppression(), boxes, scores, *settings)

    return model_of(build, tensor(1, 600, 4), tensor(1, 600))


def loop(rounds, step=lambda b, x, count, total: b.add(total, b.gather(x, count))):
    def build(b, x, start):
        def body(carried):
            return [b.add(carried[0], 1), step(b, x, *carried)]

        return b.loop([b.constant(0, DType.INT32), start], lambda c: b.emit(ops.Less(), c[0], rounds), body)[1]

    return model_of(build, tensor(rounds, 3), tensor(3))


def powers(rounds):
    return loop(rounds, lambda b, x, count, total: b.emit(ops.Pow(), total, b.cast(count, DType.FLOAT32)))


@pytest.mark.parametrize("target", ["webnn", "ort-webgl", "xnnpack"])
@pytest.mark.parametrize(
    ("make", "rounds"), [(top, 40), (top, 600), (suppression, 40), (suppression, 600), (loop, 40), (powers, 12)]
)
def test_the_report_is_that_of_all_the_rounds(make, rounds, target, monkeypatch):
    short = nnferry.gaps(make(rounds), target)
    monkeypatch.setattr(dry_run, "abridged", lambda target: target)
    assert short == nnferry.gaps(make(rounds), target)


def size_when_lowered(model, *, is_abridged):
    refused = ops.TopK | ops.While | ops.PaddedNonMaxSuppression | ops.NonMaxSuppression
    target = Target("plain", lambda node: "no such operator" if isinstance(node.op, refused) else None)
    gaps = legalize(model.graph, abridging.abridged(target) if is_abridged else target)
    return None if gaps else len(model.graph.nodes())


@pytest.mark.parametrize("make", [top, suppression, loop])
def test_few_rounds_are_built(make):
    assert size_when_lowered(make(100), is_abridged=True) < size_when_lowered(make(100), is_abridged=False) / 5


@pytest.mark.parametrize(("make", "rounds"), [(top, 600), (suppression, 600), (loop, 1100), (powers, 12)])
def test_limits_hold_and_unlike_rounds_are_all_built(make, rounds):
    assert size_when_lowered(make(rounds), is_abridged=True) == size_when_lowered(make(rounds), is_abridged=False)
