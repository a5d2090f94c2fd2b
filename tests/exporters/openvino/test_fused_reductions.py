import numpy as np
import pytest

from nnferry.ir import ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import run_as


@pytest.mark.parametrize("axis", [0, 2])
def test_factors_by_channel_after_a_reduction_of_rank_three(axis):
    x, factors = noise(2, 3, 4), noise(1, 3, 1)

    def build(b, x):
        return b.mul(b.emit(ops.Relu(), b.reduce(ops.Reduction.MAX, x, [axis])), b.constant(factors))

    (got,) = run_as(model_of(build, tensor(2, 3, 4)), "openvino", [x])
    np.testing.assert_allclose(got, np.maximum(x.max(axis, keepdims=True), 0) * factors, rtol=1e-6)
