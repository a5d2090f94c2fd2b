import numpy as np
import pytest

from nnferry.ir import Layout, Weights, ops
from tests.helpers.graphs import noise, tensor
from tests.helpers.rewriting import canonical_ops, conv

FIRST, LAST = Layout
IMAGE = tensor(1, 4, 4, 4)


def batch_norm(b, x, shape=(4, 1, 1)):
    return b.add(b.div(b.sub(x, b.constant(noise(*shape))), b.constant(noise(*shape) + 5)), 2)


@pytest.mark.parametrize(("layout", "shape"), [(FIRST, (4, 1, 1)), (LAST, (4,))])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_batch_norm_folds_on_either_side(layout, shape, groups):
    def build(b, x):
        return batch_norm(b, conv(b, batch_norm(b, x, shape), 4, layout=layout, groups=groups, pad=0), shape)

    assert canonical_ops(build, IMAGE) == {"Conv": 1}


def test_shift_before_padding_stays():
    assert canonical_ops(lambda b, x: conv(b, b.mul(b.add(x, 1), 3), 2), IMAGE) == {"Add": 1, "Conv": 1}


@pytest.mark.parametrize("shape", [(4,), (4, 1), (2, 4, 1, 1)])
def test_scale_along_another_axis_stays(shape):
    assert canonical_ops(lambda b, x: b.mul(conv(b, x, 4), b.constant(noise(*shape))), IMAGE) == {"Conv": 1, "Mul": 1}


def test_result_with_another_user_stays():
    def build(b, x):
        y = conv(b, x, 4)
        return y, b.mul(y, 2)

    assert canonical_ops(build, IMAGE) == {"Conv": 1, "Mul": 1}


@pytest.mark.parametrize(
    ("sizes", "shape", "is_folded"),
    [
        ([-1, 4, 16], (4, 1), True),
        ([-1, 1, 4, 2, 8], (4, 1, 1), True),
        ([-1, 16, 4], (4,), False),
        ([-1, 4, 4, 2, 2], (4, 1, 1), False),
        ([-1, 2, 32], (2, 1), False),
    ],
)
def test_batch_norm_folds_across_a_reshape_that_keeps_the_channels(sizes, shape, is_folded):
    counts = canonical_ops(lambda b, x: batch_norm(b, b.reshape(conv(b, x, 4), sizes), shape), tensor("n", 4, 4, 4))
    assert (counts == {"Conv": 1, "Reshape": 1}) is is_folded


def test_reshaped_result_with_another_user_stays():
    def build(b, x):
        y = conv(b, x, 4)
        return y, b.add(b.reshape(y, [1, 4, 16]), 2)

    assert canonical_ops(build, IMAGE) == {"Conv": 1, "Reshape": 1, "Add": 1}


def test_half_weights_take_a_bias_but_no_scale():
    def build(b, x):
        filters = b.constant(Weights.of(noise(4, 4, 1, 1, dtype="float16")).widened())
        return b.mul(b.add(b.emit(ops.Conv(FIRST, ops.Window.of([1, 1])), x, filters), 2), 0.3)

    assert canonical_ops(build, IMAGE) == {"Conv": 1, "Mul": 1}


def test_matrix_product_and_shift_become_linear():
    def build(b, x):
        return b.add(b.constant(noise(3)), b.emit(ops.MatMul(), x, b.constant(noise(4, 3))))

    assert canonical_ops(build, tensor("n", 2, 4)) == {"Linear": 1}


@pytest.mark.parametrize(
    ("before", "mode", "fill", "pads_left"),
    [
        ([0, 0, 1, 2], "constant", 0, 0),
        ([0, 0, 1, 2], "constant", 1, 1),
        ([0, 0, 1, 2], "reflect", 0, 1),
        ([0, 1, 1, 2], "constant", 0, 1),
    ],
)
def test_zero_pad_folds(before, mode, fill, pads_left):
    def build(b, x):
        return conv(b, b.pad(x, before, [0, 0, 2, 0], ops.PadMode(mode), fill), 2, stride=2)

    assert canonical_ops(build, tensor(1, 4, "h", "w"))["Pad"] == pads_left


@pytest.mark.parametrize(("crops", "is_raised"), [(((0, 1), (0, 0)), True), (((3, 0), (0, 0)), False)])
def test_space_to_batch_sandwich(crops, is_raised):
    def build(b, x):
        spread = b.emit(ops.SpaceToBatch(LAST, (2, 3), ((2, 3), (3, 3))), x)
        return b.emit(ops.BatchToSpace(LAST, (2, 3), crops), conv(b, spread, 2, layout=LAST, pad=0))

    assert (canonical_ops(build, tensor(1, 7, 6, 3)) == {"Conv": 1}) is is_raised


def test_infinite_scale_stays():
    assert canonical_ops(lambda b, x: b.mul(conv(b, x, 2), np.inf), IMAGE) == {"Conv": 1, "Mul": 1}
