from nnferry.ir import ops
from nnferry.passes.rules import RewriteLog, rule
from tests.helpers.checker import check
from tests.helpers.graphs import model_of, op_counts, tensor
from tests.helpers.rewriting import legalize


@rule(ops.Det, description="dead end")
def by_refused_operator(node, b):
    return b.emit(ops.Det(), b.emit(ops.Neg(), node.inputs[0]))


@rule(ops.Det, description="one element")
def of_one_element(node, b):
    return b.reshape(node.inputs[0], []) if node.inputs[0].shape == (1, 1) else None


def legalized(size):
    graph, log = model_of(lambda b, x: b.emit(ops.Det(), x), tensor(size, size)).graph, RewriteLog()
    gaps = legalize(graph, lambda node: isinstance(node.op, ops.Det), (by_refused_operator, of_one_element), log)
    check(graph)
    return op_counts(graph), [gap.op for gap in gaps], log.counts()


def test_a_lowering_that_leads_nowhere_leaves_no_trace():
    assert legalized(1) == ({"Reshape": 1}, [], {"one element": 1})


def test_what_nothing_lowers_is_a_gap():
    assert legalized(40) == ({"Det": 1}, ["Det"], {})
