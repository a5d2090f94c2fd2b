"""XNNPACK plans with the first sizes that it sees. One interpreter must stay right as they change."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from nnferry.ir import Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.litert import assert_runs_alike
from tests.helpers.oracles import saved

NHWC = Layout.CHANNELS_LAST
SIZES = (3, 8, 2, 5)


@pytest.mark.parametrize("start", [0, 4, -4])
@pytest.mark.parametrize("stop", [0, 6, -4, ops.END])
@pytest.mark.parametrize("step", [1, 2, -1])
def test_slice_bounds_are_clamped(start, stop, step):
    def build(b, x):
        return b.concat([b.emit(ops.Exp(), b.slice(x, [1], [start], [stop], [step])), x], 1)

    assert_runs_alike(model_of(build, tensor(2, "n", 3)), sizes=SIZES)


def pooled(op):
    return lambda b, x: b.emit(op, x)


GRAPHS = {
    "mean": lambda b, x: b.sub(x, b.reduce(ops.Reduction.MEAN, x, [1, 2])),
    "outer": lambda b, x: b.mul(b.reduce(ops.Reduction.MAX, x, [1]), b.reduce(ops.Reduction.SUM, x, [2])),
    "flatten": lambda b, x: b.emit(ops.Softmax(1), b.reshape(x, [b.dim(x, 0), -1])),
    "swap": lambda b, x: b.emit(ops.Exp(), b.reshape(b.emit(ops.Tanh(), x), [b.dim(x, 2), 4, b.dim(x, 1), -1])),
    "linear": lambda b, x: b.emit(ops.Linear(), x, b.constant(noise(5, 4))),
    "attention": lambda b, x: b.emit(ops.MatMul(transpose_b=True), x, x),
    "split": lambda b, x: b.split(x, 3, [1, 3]),
    "halve": lambda b, x: b.slice(x, [1], [b.emit(ops.FloorDiv(), b.dim(x, 1), 2)], [ops.END]),
    "pad": lambda b, x: b.pad(x, [0, b.dim(x, 2), 0, 1], [0, 1, 0, 0]),
    "max": pooled(ops.MaxPool(NHWC, ops.Window.of((2, 2), (2, 2)))),
    "average": pooled(ops.AveragePool(NHWC, ops.Window.of((3, 3), (2, 2), padding=ops.Padding.SAME_UPPER))),
    "resize": lambda b, x: b.emit(ops.Resize((1, 2), ops.Interpolation.LINEAR), x, b.vector([3, 3])),
    "blocks": pooled(ops.DepthToSpace(NHWC, 2, ops.BlockOrder.DCR)),
    "update": lambda b, x: b.emit(ops.ScatterND(), x, b.constant([[1]]), b.slice(x, [0], [0], [1])),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_sizes_change_between_calls(name):
    assert_runs_alike(model_of(GRAPHS[name], tensor("n", "h", "w", 4)), sizes=SIZES)


def test_the_default_sizes_can_be_allocated(tmp_path):
    op = ops.Conv(NHWC, ops.Window.of((5, 5)))
    model = model_of(lambda b, x: b.emit(op, x, b.constant(noise(8, 5, 5, 3))), tensor("n", "h", "w", 3))
    interpreter = Interpreter(str(saved(model, "tflite", tmp_path)))
    interpreter.allocate_tensors()
    (details,) = interpreter.get_input_details()
    assert (details["shape"].tolist(), details["shape_signature"].tolist()) == ([1, 32, 32, 3], [-1, -1, -1, 3])


def test_a_branch_that_is_not_taken_need_not_fit():
    def build(b, x):
        is_pair = b.emit(ops.Equal(), b.dim(x, 0), 2)
        return b.branch(is_pair, lambda: [b.reshape(x, [6])], lambda: [b.reshape(b.emit(ops.Exp(), x), [-1])])

    assert_runs_alike(model_of(build, tensor("n", 3)), sizes=(2, 5))


def test_a_loop_may_grow_a_list_from_nothing():
    def build(b, x):
        def body(carried):
            return [b.add(carried[0], 1), b.concat([carried[1], x], 0)]

        first = [b.constant(0), b.constant(np.zeros(0, np.float32))]
        return b.loop(first, lambda carried: b.emit(ops.Less(), carried[0], 3), body)

    assert_runs_alike(model_of(build, tensor(1)))
