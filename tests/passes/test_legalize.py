from nnferry.ir import ops
from nnferry.ir.checker import check
from nnferry.passes.legalize import Target, legalize
from nnferry.passes.rules import Journal, rule
from tests.support.graphs import model_of, op_counts, tensor


@rule(ops.Det, says="dead end")
def by_refused_operator(node, b):
    return b.emit(ops.Det(), b.emit(ops.Neg(), node.inputs[0]))


@rule(ops.Det, says="one element")
def of_one_element(node, b):
    return b.reshape(node.inputs[0], []) if node.inputs[0].shape == (1, 1) else None


TARGET = Target(
    "test", lambda node: "no Det" if isinstance(node.op, ops.Det) else None, (by_refused_operator, of_one_element)
)


def legalized(size):
    graph, journal = model_of(lambda b, x: b.emit(ops.Det(), x), tensor(size, size)).graph, Journal()
    gaps = legalize(graph, TARGET, journal)
    check(graph)
    return op_counts(graph), [gap.reason for gap in gaps], journal.counts()


def test_a_lowering_that_leads_nowhere_leaves_no_trace():
    assert legalized(1) == ({"Reshape": 1}, [], {"one element": 1})


def test_what_nothing_lowers_is_a_gap():
    assert legalized(40) == ({"Det": 1}, ["no Det"], {})
