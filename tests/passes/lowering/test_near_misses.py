"""What the lowerings must leave alone, and the forms that they must prefer."""

import numpy as np
import pytest

from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Layout, ops
from nnferry.passes.lowering import arithmetic, control, element_types, logic, padding, resize, windows
from tests.helpers.graphs import model_of, noise, op_counts, tensor
from tests.helpers.operator_cases import CASES, Case, assert_matches, case, given, ints, x
from tests.helpers.rewriting import legalize
from tests.passes.lowering.test_every_lowering import applied

FIRST, Window = Layout.CHANNELS_FIRST, ops.Window.of
NEAREST, LINEAR = ops.Interpolation.NEAREST, ops.Interpolation.LINEAR


def guarded_gather(b, condition, index):
    table = b.constant(noise(3))
    return b.branch(condition, lambda: [b.gather(table, index)], lambda: [b.constant(0, DType.FLOAT32)])


def counted_loop(b, count):
    return b.loop([b.constant(0, DType.INT32)], lambda c: b.emit(ops.Less(), c[0], count), lambda c: [b.add(c[0], 1)])


@pytest.mark.parametrize(
    ("rule", "near_miss"),
    [
        (arithmetic.pow_as_root, case(ops.Pow(), x(3), np.float32(0.5000001))),
        (arithmetic.pow_as_root, case(ops.Pow(), x(3), np.full((2, 3), 0.5, np.float32))),
        (arithmetic.pow_as_products, case(ops.Pow(), x(3), np.float32(2.5))),
        (arithmetic.pow_by_exp, case(ops.Pow(), np.float32(-2), x(3))),
        (arithmetic.division_without_signs, case(ops.Div(), x(3, dtype="int32"), np.int32(2))),
        (arithmetic.div_as_product, case(ops.Div(), x(3), np.float32(1e-40))),
        (arithmetic.mod_by_floor, case(ops.Mod(), x(3), np.float32(0.1))),
        (logic.negated_comparison, case(ops.LessEqual(), x(3), x(3))),
        (logic.where_as_arithmetic, case(ops.Where(), x(3, dtype="bool"), x(3), np.float32(0))),
        (element_types.in_int32, case(ops.Max(), x(3, dtype="int64"), np.int64(1))),
        (element_types.narrow_selection, case(ops.Max(), x(3, dtype="int32"), np.int32(1))),
        (element_types.as_signed, case(ops.Less(), x(3, dtype="uint64"), np.uint64(1))),
        (windows.equal_implicit_padding, case(ops.MaxPool(FIRST, Window([3], [2], pads=[(1, 1)])), x(1, 1, 8))),
        (windows.equal_implicit_padding, case(ops.AveragePool(FIRST, Window([3], pads=[(1, 1)]), True), x(1, 1, 8))),
        (padding.single_edge_as_mirror, case(ops.Pad(ops.PadMode.EDGE), x(4), ints(2), ints(1), np.float32(0))),
        (resize.as_asymmetric, case(ops.Resize((0,), NEAREST), x(4), ints(7))),
        (resize.as_asymmetric, case(ops.Resize((0,), NEAREST), x(4, free=(0,)), ints(8))),
        (resize.as_aligned_corners, case(ops.Resize((0,), LINEAR), x(4), ints(8))),
        (resize.as_half_pixel, case(ops.Resize((0,), LINEAR, antialias=True), x(8), ints(4))),
        (resize.as_half_pixel, case(ops.Resize((0,), LINEAR, scales=(1.6,)), x(4))),
        (control.both_branches, Case("If", guarded_gather, (given(False, "bool"), given(9, "int32")))),
        (control.unrolled_loop, Case("While", counted_loop, (given(3, "int32"),))),
    ],
    ids=lambda item: item.name if isinstance(item, Case) else item.function.__name__,
)
def test_near_misses_are_left_alone(rule, near_miss):
    assert not applied(rule, near_miss.model().graph)


def lowered(model, refuses):
    assert legalize(model.graph, refuses) == []
    return model.graph


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize(
    "op",
    [
        ops.Conv(FIRST, Window([3, 3]), groups=2),
        ops.Conv(FIRST, Window([3, 3], dilations=[2, 2])),
        ops.ConvTranspose(FIRST, Window([3, 3], [2, 2])),
    ],
)
def test_quantized_filters_stay_quantized(op, axis):
    def build(b, picture):
        shape = () if axis is None else (6,)
        integers = b.constant(noise(6, 4 // op.groups, 3, 3, dtype="int8"))
        parameters = b.constant(np.abs(noise(*shape))), b.constant(np.full(shape, 3, np.int8))
        return b.emit(op, picture, b.emit(ops.Dequantize(axis), integers, *parameters))

    model, inputs = model_of(build, tensor(1, 4, 6, 6)), [noise(1, 4, 6, 6)]
    expected = execute(model.graph, inputs)
    graph = lowered(model, lambda node: node.op == op or isinstance(node.op, ops.ConvTranspose))
    for node in graph.nodes():
        if isinstance(node.op, ops.Conv):
            assert node.inputs[1].made_by(ops.Dequantize)[1][0].is_constant
    assert_matches(execute(graph, inputs), expected)


@pytest.mark.parametrize("name", [name for name, each in CASES.items() if name.endswith("Chain")])
def test_a_chain_leaves_no_tensor_of_high_rank(name):
    model = CASES[name].model()
    expected = execute(model.graph, CASES[name].inputs)
    graph = lowered(model, lambda node: max(value.rank for value in (*node.inputs, *node.outputs)) > 4)
    assert_matches(execute(graph, CASES[name].inputs), expected)


def test_padding_that_equals_same_needs_no_pad():
    op = ops.MaxPool(FIRST, Window([3, 3], [2, 2], rounding=ops.Rounding.CEIL))
    model = model_of(lambda b, picture: b.emit(op, picture), tensor(1, 1, 8, 8))
    graph = lowered(
        model, lambda node: isinstance(node.op, ops.Pool) and node.op.window.padding is ops.Padding.EXPLICIT
    )
    assert op_counts(graph).keys() <= {"MaxPool", "Transpose"}


@pytest.mark.parametrize(("op", "reach"), [(ops.Erf(), 6), (ops.Atan(), 100), (ops.Log1p(), 0.9), (ops.Asinh(), 1e3)])
def test_approximations_are_as_accurate_as_float32(op, reach):
    half = np.geomspace(1e-8, reach, 5000)
    values = np.concatenate([-half, half]).astype(np.float32)
    exact = execute(model_of(lambda b, v: b.emit(op, v), tensor(10000, dtype="float64")).graph, [values.astype(float)])
    model = model_of(lambda b, v: b.emit(op, v), tensor(10000))
    graph = lowered(model, lambda node: isinstance(node.op, type(op) | ops.Atan2))
    np.testing.assert_allclose(execute(graph, [values])[0], exact[0], rtol=5e-7)
