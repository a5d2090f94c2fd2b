import numpy as np
import pytest

from nnferry.errors import InvalidModelError
from nnferry.executor.folding import MAX_GROWTH
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Value, Weights, ops
from nnferry.ir.copying import copy_graph
from nnferry.ir.printer import format_graph
from tests.helpers.checker import check
from tests.helpers.graphs import model_of, noise, op_counts, tensor


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda b, x: b.add(x, b.constant(noise(4))), "do not broadcast"),
        (lambda b, x: b.add(x, b.constant(np.int32(1))), "types differ"),
        (lambda b, x: b.reshape(x, [4, -1]), "cannot reshape"),
        (lambda b, x: b.transpose(x, (0, 0)), "no order of the axes"),
        (lambda b, x: b.gather(x, [3], 1), "outside axis 1"),
        (lambda b, x: b.emit(ops.MatMul(), x, x), "inner sizes"),
        (lambda b, x: b.emit(ops.Max()), "lacks an operand"),
        (lambda b, x: b.constant(Weights(DType.INT8, (0, 2**31, 2**31), list)), "impossible shape"),
    ],
)
def test_malformed_node_fails_where_it_is_built(build, problem):
    with pytest.raises(InvalidModelError, match=problem):
        model_of(build, tensor(2, 3))


def test_sizes_flow_through_shape_arithmetic():
    model = model_of(lambda b, x: b.reshape(x, [b.mul(b.dim(x, 0), 2), -1, b.dim(x, 2)]), tensor("n", 6, "w"))
    assert str(model.graph.outputs[0].type) == "float32[2*n,3,w]"


def test_text_form():
    model = model_of(lambda b, x: b.emit(ops.Softmax(1), b.add(x, 1.5)), tensor("n", 3))
    assert format_graph(model.graph).splitlines() == [
        'graph(%0: float32[n,3] "x0")',
        "  %1: float32[n,3] = Add(%0, 1.5)",
        "  %2: float32[n,3] = Softmax(%1, axis=1)",
        "  return %2",
    ]


def test_regions_capture_outer_values_and_survive_a_copy():
    def build(b, x, flag):
        twice = b.add(x, x)

        def step(carried):
            (row,) = b.branch(flag, lambda: [twice], lambda: [x])
            return b.add(carried[0], 1), b.concat([carried[1], row], 0)

        return b.loop([b.constant(0, DType.INT64), x], lambda carried: b.emit(ops.Less(), carried[0], 2), step)[1]

    graph = copy_graph(model_of(build, tensor(1), tensor(dtype="bool")).graph)
    check(graph)
    assert not graph.outputs[0].type.is_static
    assert execute(graph, [np.float32([3]), np.array(True)])[0].tolist() == [3, 6, 6]


def test_checker_finds_a_value_from_outside():
    graph = model_of(lambda b, x: b.add(x, x), tensor(2)).graph
    graph.nodes()[0].set_input(1, Value(tensor(2)))
    with pytest.raises(AssertionError, match="from outside"):
        check(graph)


def test_folding_neither_grows_a_tensor_nor_expands_compressed_weights():
    def build(b, x):
        half = b.transpose(b.constant(Weights.of(noise(100, 100, dtype="float16")).widened()), (1, 0))
        integers = b.constant(noise(2, 3, dtype="int8")), b.constant(noise(2)), b.constant([0, 0], DType.INT8)
        quantized = b.transpose(b.emit(ops.Dequantize(0), *integers), (1, 0))
        assert half.weights.half
        assert quantized.node.op == ops.Dequantize(1)
        return b.mul(half, 0.3), quantized, b.full([MAX_GROWTH + 1], 1, DType.FLOAT32), b.full([9], 1, DType.FLOAT32)

    assert op_counts(model_of(build, tensor(1)).graph) == {"Mul": 1, "Dequantize": 1, "Expand": 1}


def test_the_order_of_nodes_follows_edits():
    graph = model_of(lambda b, x: b.emit(ops.Tanh(), b.emit(ops.Relu(), x)), tensor(2)).graph
    relu, tanh = graph.nodes()
    graph.nodes().clear()
    assert graph.nodes() == [relu, tanh]
    tanh.set_input(0, graph.inputs[0])
    assert graph.nodes() == [tanh]
