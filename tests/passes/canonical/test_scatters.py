import numpy as np
import pytest

from nnferry.compiler.pipeline import simplified
from nnferry.ir import ops
from tests.helpers.graphs import model_of, tensor
from tests.helpers.rewriting import assert_equivalent


def grid(*positions):
    return np.stack(np.meshgrid(*positions, indexing="ij"), -1)


@pytest.mark.parametrize("combine", [ops.Combine.REPLACE, ops.Combine.ADD])
@pytest.mark.parametrize(
    ("indices", "width", "shortened"),
    [
        (grid(range(2), [1, 2], range(3)), 3, (2, 2, 2)),
        (grid([1], range(4), range(3)), 3, (1, 1)),
        (grid(range(2), range(4), range(3)), 3, (2, 1)),
        (grid(range(2), range(4)), 3, (2, 1)),
        (np.array([[1, 2, 0], [1, 2, 1], [1, 2, 2]]), 3, (2,)),
        (grid(range(2), [1, 2], range(2)), 3, None),
        (grid(range(2), [1, 2], [2, 1, 0]), 3, None),
        (np.array([[0, 0, 0], [0, 1, 1], [0, 2, 2]]), 3, None),
        (grid(range(2), [1, 2], range(3)), "width", None),
    ],
)
def test_indices_drop_the_axes_that_they_run_through(indices, width, shortened, combine):
    x = tensor(2, 4, width)
    updates = tensor(*indices.shape[:-1], *x.shape[indices.shape[-1] :])
    model = model_of(lambda b, x, new: b.emit(ops.ScatterND(combine), x, b.constant(indices), new), x, updates)
    after = simplified(model)
    assert_equivalent(model, after)
    (scatter,) = after.graph.nodes()
    assert scatter.inputs[1].shape == (shortened or indices.shape)
