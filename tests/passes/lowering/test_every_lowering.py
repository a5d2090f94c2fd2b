"""Each lowering, by itself, on every case that it takes; then all together, for a back end with few operators."""

import functools

import pytest

from nnferry.errors import UnsupportedError
from nnferry.executor.folding import FoldingBuilder
from nnferry.executor.scheduler import execute
from nnferry.ir import Graph, ops
from nnferry.passes import lowering
from nnferry.passes.engine import replace
from nnferry.passes.rules import RuleIndex, rules_in
from tests.helpers.checker import check
from tests.helpers.operator_cases import CASES, assert_matches
from tests.helpers.oracles import run_as
from tests.helpers.rewriting import legalize

TESTED_ELSEWHERE = ("blocks", "detection", "layout", "quantization", "random")
RULES = [rule for rule in rules_in(lowering) if rule.function.__module__.split(".")[-1] not in TESTED_ELSEWHERE]
INDEX = RuleIndex(RULES)


@functools.cache
def expected(name):
    return execute(CASES[name].model().graph, CASES[name].inputs)


def applied(rule, graph):
    """Whether the rule took the graph's last node."""
    node, b = graph.nodes()[-1], FoldingBuilder()
    try:
        results = rule(node, b)
    except UnsupportedError:
        results = None
    if results is None:
        b.discard_unused()
        return False
    held = Graph([], results)
    replace(node, held, b.discard_unused())
    return True


@functools.cache
def rules_that_hold(name):
    case, fired = CASES[name], []
    graph = case.model().graph
    for rule in INDEX[graph.nodes()[-1].op]:
        if applied(rule, graph):
            check(graph)
            try:
                assert_matches(execute(graph, case.inputs), expected(name))
            except AssertionError as error:
                raise AssertionError(f"{rule.function.__name__} changes the result") from error
            fired.append(rule)
            graph = case.model().graph
    return fired


@pytest.mark.parametrize("name", CASES)
def test_no_lowering_changes_the_result(name):
    rules_that_hold(name)


def test_the_cases_reach_every_lowering():
    fired = {rule for name in CASES for rule in rules_that_hold(name)}
    assert [rule.function.__name__ for rule in RULES if rule not in fired] == []


PRIMITIVES = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Max, ops.Min, ops.Pow, ops.Floor, ops.Exp, ops.Log, ops.Sin, ops.Tanh),
    *(ops.Less, ops.Equal, ops.Not, ops.And, ops.Or, ops.BitXor, ops.Where, ops.Cast, ops.NonZero, ops.While),
    *(ops.Reshape, ops.Transpose, ops.Concat, ops.Tile, ops.ShapeOf, ops.Range, ops.Gather, ops.MatMul, ops.TopK),
)


def refusal_of_a_small_back_end(node):
    op = node.op
    if isinstance(op, ops.Conv):
        return None if op == ops.Conv(op.layout, ops.Window.of(op.window.kernel[:2])) else "not plain"
    if isinstance(op, ops.Slice):
        return None if set(op.steps) == {1} else "steps"
    if isinstance(op, ops.Reduce):
        return None if op.kind in (ops.Reduction.SUM, ops.Reduction.MAX) else op.kind.value
    if isinstance(op, ops.Pad):
        return None if op.mode is ops.PadMode.CONSTANT else op.mode.value
    if getattr(op, "wraps", False) or (
        max(value.rank for value in node.outputs) > 4 and not isinstance(op, ops.Reshape)
    ):
        return "negative indices or a high rank"
    return None if isinstance(op, PRIMITIVES) else "no such operator"


@pytest.mark.parametrize("name", list(CASES)[::3])
def test_lowered_to_primitives_it_matches_in_onnx_runtime(name):
    model = CASES[name].model()
    assert legalize(model.graph, refusal_of_a_small_back_end) == []
    assert_matches(run_as(model, "onnx", CASES[name].inputs), expected(name))
