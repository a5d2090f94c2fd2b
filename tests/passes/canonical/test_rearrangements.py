import pytest

from nnferry.ir import ops
from tests.helpers.graphs import tensor
from tests.helpers.rewriting import canonical_ops, conv


def test_enlargement_by_copies():
    def build(b, x):
        column = b.reshape(x, [-1, 1])
        rows = b.reshape(b.concat([column, column], 1), [-1, 8])
        return b.reshape(b.concat([rows, rows], 1), [1, 2, 6, 8])

    assert canonical_ops(build, tensor(1, 2, 3, 4)) == {"Resize": 1}


def test_tiling_is_no_enlargement():
    def build(b, x):
        wide = b.concat([x, x], 3)
        return b.concat([wide, wide], 2)

    assert canonical_ops(build, tensor(1, 2, 3, 4)) == {"Concat": 2}


@pytest.mark.parametrize(
    ("corners", "steps", "left"),
    [
        ([(0, 0), (1, 0), (0, 1), (1, 1)], 2, {"SpaceToDepth": 1, "Conv": 1}),
        ([(0, 0), (0, 2), (2, 0), (2, 2)], 1, {"Slice": 4, "Concat": 1, "Conv": 1}),
    ],
)
def test_strided_slices_before_a_convolution(corners, steps, left):
    def build(b, x):
        parts = [b.slice(x, [2, 3], corner, [n + 2 * steps for n in corner], [steps] * 2) for corner in corners]
        return conv(b, b.concat(parts, 1), 2)

    assert canonical_ops(build, tensor(1, 3, 4, 4)) == left


@pytest.mark.parametrize(
    ("merged", "left"), [([1, 3, 1, 16], {"Reduce": 1}), ([1, 3, 8, 2], {"Reshape": 1, "Reduce": 1})]
)
def test_reduction_of_merged_axes(merged, left):
    assert (
        canonical_ops(lambda b, x: b.reduce(ops.Reduction.MEAN, b.reshape(x, merged), [3]), tensor(1, 3, 4, 4)) == left
    )
