import pytest

from nnferry import Error
from nnferry.ir import ops
from nnferry.passes.engine import rewrite
from nnferry.passes.rules import RewriteLog, rule
from tests.helpers.graphs import model_of, op_counts, tensor


@rule(ops.Sin)
def sine_as_cosine(node, b):
    return b.emit(ops.Cos(), b.sub(node.inputs[0], 1.5707964))


@rule(ops.Cos)
def cosine_as_sine(node, b):
    return b.emit(ops.Sin(), b.add(node.inputs[0], 1.5707964))


@rule(ops.Abs)
def absorb_negation(node, b):
    negated = node.inputs[0].made_by(ops.Neg)
    return b.emit(ops.Abs(), *negated[1]) if negated else None


def sine():
    return model_of(lambda b, x: b.emit(ops.Sin(), x), tensor(3)).graph


def test_a_loop_of_rules_is_an_error_that_names_them():
    with pytest.raises(Error, match=r"without end \(cosine-as-sine, sine-as-cosine\)\nhint: .*--skip-pass"):
        rewrite(sine(), [sine_as_cosine, cosine_as_sine, absorb_negation])


def test_skipping_one_of_them_ends_the_loop():
    graph = sine()
    rewrite(graph, [sine_as_cosine, cosine_as_sine], RewriteLog(frozenset(["cosine-as-sine"])))
    assert op_counts(graph) == {"Sub": 1, "Cos": 1}


def test_a_rule_that_works_along_a_long_chain_is_no_loop():
    def build(b, x):
        for _ in range(1000):
            x = b.emit(ops.Neg(), x)
        return b.emit(ops.Abs(), x)

    graph = model_of(build, tensor(3)).graph
    rewrite(graph, [absorb_negation])
    assert op_counts(graph) == {"Abs": 1}
