"""Branches, loops and variables, against OpenVINO."""

import numpy as np
import pytest

import nnferry
from nnferry.formats.openvino_library import openvino
from tests.helpers.graphs import noise
from tests.helpers.openvino_files import (
    as_output,
    assert_same,
    in_executor,
    in_openvino,
    layer,
    ov,
    parameter,
    request_for,
    written,
)


def check(path, *inputs):
    """The executor on the file, and OpenVINO on our copy of it, give what OpenVINO does on the file."""
    expected = in_openvino(path, inputs)
    assert_same(in_executor(path, inputs), expected)
    nnferry.save(nnferry.load(path), path.with_name("copy.xml"))
    assert_same(in_openvino(path.with_name("copy.xml"), inputs), expected)


def test_if(tmp_path):
    x = noise(2, 3)

    def build(condition, outer):
        node, inner = ov.op.if_op(condition), [parameter(x), parameter(x)]
        results = [ov.op.Result(layer(name, 1, each).output(0)) for name, each in zip(["Relu", "Negative"], inner)]
        node.set_then_body(ov.Model(results[:1], inner[:1]))
        node.set_else_body(ov.Model(results[1:], inner[1:]))
        node.set_input(outer.output(0), *inner)
        return [node.set_output(*results)]

    path = written(tmp_path, build, np.array(True), x)
    for condition in (True, False):
        check(path, np.array(condition), x)


@pytest.mark.parametrize(
    ("bounds", "free"), [((0, 1, 1, -1), ()), ((-1, -1, 1, 0), ()), ((0, 2, 2, -1), ()), ((0, 1, 1, -1), [1])]
)
def test_tensor_iterator(tmp_path, bounds, free):
    x, part = noise(2, 6, 3), noise(2, bounds[2], 3)

    def build(outer):
        step, state = parameter(part), parameter(part)
        after = layer("Tanh", 1, layer("Add", 1, step, state))
        results = [ov.op.Result(each.output(0)) for each in (after, layer("Negative", 1, after))]
        node = ov.op.tensor_iterator()
        node.set_body(ov.Model(results, [step, state]))
        node.set_sliced_input(step, outer.output(0), *bounds, 1)
        node.set_merged_input(state, as_output(part), results[0].output(0))
        last = [node.get_iter_value(result.output(0), -1) for result in results]
        return [*last, node.get_concatenated_slices(results[1].output(0), *bounds, 1)]

    check(written(tmp_path, build, x, free=free), x)


@pytest.mark.parametrize(("trips", "bound"), [(4, 1000.0), (-1, 20.0), (2, 20.0)])
def test_loop(tmp_path, trips, bound):
    x = np.float32([1])

    def build(outer):
        number, state = parameter(np.int64([0])), parameter(x)
        after = layer("Add", 1, layer("Add", 1, state, state), layer("Convert", 1, number, destination_type="f32"))
        results = [ov.op.Result(each.output(0)) for each in (layer("Less", 1, after, bound), after)]
        node = ov.op.loop(as_output(trips), as_output(True))
        node.set_function(ov.Model(results, [number, state]))
        node.set_special_body_ports([0, 0])
        node.set_merged_input(state, outer.output(0), results[1].output(0))
        return [
            node.get_iter_value(results[1].output(0), -1),
            node.get_concatenated_slices(results[1].output(0), 0, 1, 1, -1, 0),
        ]

    check(written(tmp_path, build, x), x)


def test_a_variable_lasts_between_calls(tmp_path):
    util, opset = openvino("op.util"), openvino("opset15")
    info, x = util.VariableInfo(), parameter(noise(2))
    info.data_shape, info.data_type, info.variable_id = ov.PartialShape([2]), ov.Type.f32, "total"
    variable = util.Variable(info)
    total = layer("Add", 1, opset.read_value(opset.constant(noise(2, seed=9)), variable), x)
    ov.save_model(ov.Model([opset.result(total)], [opset.assign(total, variable)], [x]), tmp_path / "m.xml", False)
    model = nnferry.load(tmp_path / "m.xml")
    nnferry.save(model, tmp_path / "copy.xml")
    original, copy, state = request_for(tmp_path / "m.xml"), request_for(tmp_path / "copy.xml"), noise(2, seed=9)
    np.testing.assert_array_equal(model.states[0].initial.array(), state)
    for call in range(5):
        given = noise(2, seed=call)
        expected = original.infer([given]).to_tuple()
        assert_same(copy.infer([given]).to_tuple(), expected)
        *results, state = nnferry.run(model, {model.inputs[0].name: given, "total": state}).values()
        assert_same(results, expected)
