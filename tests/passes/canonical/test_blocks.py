import itertools

import numpy as np
import pytest

from nnferry.compiler.pipeline import simplified
from nnferry.ir import Layout, ops
from nnferry.ir.copying import copy_graph
from tests.helpers.graphs import model_of, tensor
from tests.helpers.rewriting import assert_equivalent, canonical_ops

FIRST, LAST = Layout
DCR, CRD = ops.BlockOrder


def shuffle(split, perm, result):
    return lambda b, x: b.reshape(b.transpose(b.reshape(x, split), perm), result)


@pytest.mark.parametrize(
    ("shape", "split", "perm", "result", "op"),
    [
        ((1, 18, 4, 5), (1, 2, 3, 3, 4, 5), (0, 1, 4, 2, 5, 3), (1, 2, 12, 15), ops.DepthToSpace(FIRST, 3, CRD)),
        ((1, 18, 4, 5), (1, 3, 3, 2, 4, 5), (0, 3, 4, 1, 5, 2), (1, 2, 12, 15), ops.DepthToSpace(FIRST, 3, DCR)),
        ((2, 4, 5, 12), (2, 4, 5, 2, 2, 3), (0, 1, 3, 2, 4, 5), (2, 8, 10, 3), ops.DepthToSpace(LAST, 2, DCR)),
        ((2, 4, 5, 12), (2, 4, 5, 3, 2, 2), (0, 1, 4, 2, 5, 3), (2, 8, 10, 3), ops.DepthToSpace(LAST, 2, CRD)),
        ((1, 8, 2, 2), (2, 2, 2, 2, 2), (0, 3, 1, 4, 2), (1, 2, 4, 4), ops.DepthToSpace(FIRST, 2, CRD)),
        ((1, 3, 4, 6), (1, 3, 2, 2, 3, 2), (0, 1, 3, 5, 2, 4), (1, 12, 2, 3), ops.SpaceToDepth(FIRST, 2, CRD)),
        ((1, 4, 6, 3), (1, 2, 2, 3, 2, 3), (0, 1, 3, 2, 4, 5), (1, 2, 3, 12), ops.SpaceToDepth(LAST, 2, DCR)),
    ],
)
def test_shuffle_is_raised(shape, split, perm, result, op):
    model = model_of(shuffle(split, perm, result), tensor(*shape))
    after = simplified(model)
    assert [node.op for node in after.graph.nodes()] == [op]
    assert_equivalent(model, after)


@pytest.mark.parametrize(
    ("split", "result"),
    [
        ((1, 2, 3, 3, 5, 4), (1, 2, 12, 15)),  # height and width swapped in the split
        ((1, 3, 2, 3, 4, 5), (1, 3, 8, 15)),  # blocks of 2 by 3
        ((1, 2, 3, 3, 4, 5), (1, 2, 15, 12)),  # joined otherwise
    ],
)
def test_near_miss_stays(split, result):
    build = shuffle(split, (0, 1, 4, 2, 5, 3), result)
    assert canonical_ops(build, tensor(1, 18, 4, 5)) == {"Reshape": 2, "Transpose": 1}


def test_every_permutation_keeps_its_values_where_all_sizes_are_equal():
    for perm in itertools.permutations(range(1, 6)):
        canonical_ops(shuffle((1, 2, 2, 2, 2, 2), (0, *perm), (1, 2, 4, 4)), tensor(1, 8, 2, 2))


def test_shuffle_with_sizes_from_run_time():
    def build(b, x):
        n, _, h, w = b.dims(x)
        return shuffle([n, 2, 2, 2, h, w], (0, 1, 4, 2, 5, 3), [n, 2, b.mul(h, 2), b.mul(w, 2)])(b, x)

    assert canonical_ops(build, tensor("n", 8, "h", "w")) == {"DepthToSpace": 1}


@pytest.mark.parametrize(("sizes", "at_other_size"), [((8, 12), (1, 1, 10, 15)), ((8, 10), (1, 1, 8, 10))])
def test_resize_to_whole_multiples_follows_the_input(sizes, at_other_size):
    resize = ops.Resize((2, 3), ops.Interpolation.LINEAR)
    model = model_of(lambda b, x: b.emit(resize, x, b.constant(np.int64(sizes))), tensor(1, 1, 4, 4))
    after = simplified(model)
    assert_equivalent(model, after)
    assert copy_graph(after.graph, [tensor(1, 1, 5, 5)]).outputs[0].shape == at_other_size
