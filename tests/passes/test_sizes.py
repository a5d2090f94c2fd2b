import numpy as np
import pytest

from nnferry.compiler.pipeline import compile_model
from nnferry.ir import Layout, TensorType, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import READABLE, run_as
from tests.helpers.rewriting import compiled_ops, only_layout

ANY = only_layout(Layout.CHANNELS_FIRST)


def test_a_size_that_every_layer_reads_is_read_once():
    def build(b, x):
        for _ in range(4):
            x = b.add(b.emit(ops.Tanh(), x), b.cast(b.arange(b.dim(x, 1)), x.dtype))
        return x

    counts = compiled_ops(ANY, build, tensor("n", "length"))
    assert (counts["ShapeOf"], counts["Gather"], counts["Range"]) == (1, 1, 1)


def test_a_size_is_followed_to_the_axis_that_it_came_from():
    def build(b, x):
        y = b.emit(ops.Tanh(), b.unsqueeze(b.transpose(x, [1, 0]), [0]))
        return b.cut(b.shape(y), 0, 1, 2), b.dim(y, 2)

    model = model_of(build, tensor("n", "length"))
    assert {node.op.name for node in compile_model(model, ANY).model.graph.nodes()} == {"ShapeOf", "Gather"}
    assert [each.tolist() for each in run_as(model, "onnx", [noise(2, 5)])] == [[5], 2]


@pytest.mark.parametrize("format", READABLE)
def test_sizes_with_one_name_may_still_differ(format):
    def build(b, x, y):
        scores = b.emit(ops.MatMul(), x, b.transpose(y, [1, 0]))
        return b.mul(scores, b.cast(b.dim(scores, 1), x.dtype))

    kind = tensor("length", 3)
    x, y = noise(2, 3), noise(5, 3)
    (got,) = run_as(model_of(build, kind, TensorType(kind.dtype, kind.shape)), format, [x, y])
    np.testing.assert_allclose(got, x @ y.T * 5, rtol=1e-5)
