from nnferry.ir import ops
from nnferry.verify.flow import Flow
from tests.helpers.graphs import model_of, tensor
from tests.helpers.rewriting import conv


def test_only_a_decision_before_a_layer_spreads():
    def binarized(b, x):
        return b.cast(b.emit(ops.Greater(), x, 0), x.dtype)

    assert Flow(model_of(lambda b, x: conv(b, binarized(b, x), 2), tensor(1, 2, 4, 4))).has_decided_layers
    assert not Flow(model_of(lambda b, x: binarized(b, conv(b, x, 2)), tensor(1, 2, 4, 4))).has_decided_layers
