"""Runs a pass on a model, and holds the result against the checker and against the model as it was."""

import numpy as np

from nnferry.compiler.pipeline import compile_model, simplified
from nnferry.executor.scheduler import execute
from nnferry.ir import Layout, ops
from nnferry.ir.op import Spatial
from nnferry.passes.legalize import Legalizer
from nnferry.passes.refusal import NO_SUCH_OPERATOR, Cause, Refusal
from nnferry.passes.rules import RewriteLog
from nnferry.passes.target import Target
from tests.helpers.checker import check
from tests.helpers.graphs import model_of, noise, op_counts, sample_inputs


def assert_equivalent(before, after, free_size=6):
    check(after.graph)
    inputs = list(sample_inputs(before, free_size).values())
    for want, got in zip(execute(before.graph, inputs), execute(after.graph, inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def canonical_ops(build, *types):
    """The operator counts of a model's canonical form, which must compute the same."""
    model = model_of(build, *types)
    after = simplified(model)
    assert_equivalent(model, after)
    return op_counts(after.graph)


def only_layout(layout, refuses=lambda node: None):
    def refusal(node):
        if isinstance(node.op, Spatial) and node.op.layout is not layout:
            return Refusal(Cause.LAYOUT, str(node.op.layout))
        return NO_SUCH_OPERATOR if refuses(node) else None

    return Target(str(layout), refusal)


def compiled_ops(target, build, *types):
    model = model_of(build, *types)
    result = compile_model(model, target)
    assert not result.gaps
    assert_equivalent(model, result.model)
    return op_counts(result.model.graph)


def conv(b, x, outputs, kernel=3, *, layout=Layout.CHANNELS_FIRST, groups=1, bias=False, pad=None, stride=1, seed=0):
    rank, pad = x.rank - 2, kernel // 2 if pad is None else pad
    shape = layout.join(outputs, layout.split(x.shape)[1] // groups, [kernel] * rank)
    weights = [b.constant(noise(*shape, seed=seed) / 4), *([b.constant(noise(outputs, seed=seed))] if bias else [])]
    window = ops.Window.of([kernel] * rank, [stride] * rank, pads=[(pad, pad)] * rank)
    return b.emit(ops.Conv(layout, window, groups), x, *weights)


def legalize(graph, refuses, lowerings=(), log=None):
    """Lower the nodes that `refuses` is true of, and list the gaps."""
    legalizer = Legalizer(lambda node: NO_SUCH_OPERATOR if refuses(node) else None, lowerings, log or RewriteLog())
    return legalizer.run(graph)
