"""int64 becomes int32 exactly where the values allow it."""

import numpy as np
import pytest

from nnferry.compiler.pipeline import compile_model
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, ops
from nnferry.passes.bounds import Bounds
from nnferry.passes.refusal import of_type
from nnferry.passes.target import Target
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.operator_cases import CASES
from tests.helpers.oracles import run_as

I32, I64, F32 = DType.INT32, DType.INT64, DType.FLOAT32


def wide_values(node):
    return [x for x in (*node.inputs, *node.outputs) if x.dtype is I64 and not x.is_constant]


def back_end(*takes):
    """It has int64 only in the operators given."""
    return Target(
        "narrow",
        lambda node: of_type(I64) if wide_values(node) and not isinstance(node.op, takes) else None,
        base=Target("format", lambda node: None),
    )


def compiled(build, *arrays, takes=()):
    """The names of the operators that still touch int64, and of those refused."""
    model = model_of(build, *(tensor(*x.shape, dtype=x.dtype.name) for x in arrays))
    result = compile_model(model, back_end(*takes))
    for got, want in zip(run_as(result.model, "onnx", arrays), execute(model.graph, arrays), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    wide = [node.op.name for node in result.model.graph.walk() if wide_values(node)]
    return sorted(wide), [gap.node.op.name for gap in result.gaps]


def rows_and_columns(b, x):
    place = b.emit(ops.ArgReduce(1), x)
    row = b.emit(ops.FloorDiv(), place, 6)
    return b.cast(b.concat([row, b.sub(place, b.mul(row, 6))], 1), F32)


def test_arithmetic_on_positions_needs_one_cast():
    assert compiled(rows_and_columns, noise(3, 48), takes=(ops.ArgReduce, ops.Cast)) == (["ArgReduce", "Cast"], [])


def test_a_lowering_may_give_int64_that_is_then_removed():
    assert compiled(rows_and_columns, noise(3, 48)) == ([], [])


def test_inputs_and_outputs_keep_their_types():
    def build(b, ids):
        return b.add(b.gather(b.constant(np.arange(20) * 3), b.reshape(b.add(ids, 2), [-1])), 1)

    assert compiled(build, noise(2, 3, dtype="int64"), takes=(ops.Cast,)) == (["Cast", "Cast"], [])


@pytest.mark.parametrize(("factor", "refused"), [(2**23, []), (2**24, ["Mul"])])
def test_a_product_that_may_overflow_stays(factor, refused):
    def build(b, x):
        return b.cast(b.mul(b.cast(x, I64), factor), F32)

    assert compiled(build, np.array([0, 1, 255], np.uint8), takes=(ops.Cast,))[1] == refused


def test_an_input_of_unknown_range_stays():
    ids = np.array([0, 2**32, 5])
    assert "Equal" in compiled(lambda b, x: b.emit(ops.Equal(), x, 0), ids, takes=(ops.Cast,))[1]


@pytest.mark.parametrize(("high", "wide"), [(47.0, []), (2.0**31, ["Cast", "Cast"])])
def test_a_float_is_cast_to_int32_only_if_it_is_bounded(high, wide):
    def build(b, x):
        return b.cast(b.cast(b.emit(ops.Clip(0.0, high), x), I64), F32)

    assert compiled(build, np.array([-1, 2.5, 1e12], np.float32))[0] == wide


def test_what_the_back_end_takes_is_left_alone():
    takes = (ops.ArgReduce, ops.Add)
    build = lambda b, x: b.add(b.emit(ops.ArgReduce(1), x), 1)  # noqa: E731
    assert compiled(build, noise(2, 5), takes=takes) == (["Add", "ArgReduce"], [])


@pytest.mark.parametrize("name", CASES)
def test_the_bounds_hold_every_result(name):
    """With the inputs known to be within their least and greatest elements."""
    graph, bounds = CASES[name].model().graph, Bounds()
    for value, array in zip(graph.inputs, CASES[name].inputs):
        if array.size and not np.isnan(array).any():
            bounds.assume(value, (array.min().item(), array.max().item()))
    for value, array in zip(graph.outputs, execute(graph, CASES[name].inputs)):
        low, high = bounds.of(value)
        assert all(low <= item <= high for item in array.ravel().tolist() if item == item)
