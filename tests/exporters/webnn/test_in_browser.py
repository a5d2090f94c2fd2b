"""Modules in a real browser."""

from dataclasses import replace

import numpy as np
import pytest

import nnferry
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Layout, Port, State, Weights, ops
from tests.helpers.browser import in_browser, installed_browser, run_in_browser
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.operator_cases import CASES, assert_matches
from tests.helpers.rewriting import conv

pytestmark = pytest.mark.browser


def fits_webnn(case):
    """Whether its sizes are known at every step, and its types are WebNN's."""
    graph = case.model().graph
    (*_, node) = graph.nodes()
    ports = (*graph.inputs, *graph.outputs)
    is_adaptive = isinstance(node.op, ops.RoiAlign) and node.op.samples == 0
    needs_int64_division = isinstance(node.op, ops.ShiftRight) and node.output.dtype is DType.UINT32
    return not (is_adaptive or needs_int64_division) and all(
        x.type.is_static and x.type.size != 0 and x.dtype is not DType.UINT64 for x in ports
    )


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if fits_webnn(case)])
def test_every_operator(name):
    case = CASES[name]
    assert_matches(run_in_browser(case.model(), case.inputs), execute(case.model().graph, case.inputs))


def test_outputs_that_are_inputs_constants_or_repeated():
    def build(b, x, unused):
        doubled = b.mul(x, 2)
        return [x, b.constant([1, 2], DType.INT64), doubled, doubled, b.constant(3, DType.UINT32), b.add(doubled, 1)]

    model, inputs = model_of(build, tensor(3), tensor(2)), [noise(3), noise(2)]
    assert_matches(run_in_browser(model, inputs), execute(model.graph, inputs))


def test_an_integer_convolution_with_asymmetric_weights():
    def build(b, x):
        scale, zero = b.constant(0.25, DType.FLOAT32), b.constant(0, DType.INT8)
        filters = b.emit(ops.Dequantize(), b.constant([[[[2, -7]]]], DType.INT8), scale, b.constant(-3, DType.INT8))
        op = ops.Conv(Layout.CHANNELS_LAST, ops.Window.of([1, 1]))
        result = b.emit(op, b.emit(ops.Dequantize(), x, scale, zero), filters, b.constant([1], DType.FLOAT32))
        return b.emit(ops.Quantize(), result, scale, zero)

    (result,) = run_in_browser(model_of(build, tensor(1, 1, 1, 2, dtype="int8")), [np.int8([[[[8, 4]]]])])
    assert result.item() == 10


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantized_depthwise_convolution_and_a_padded_pool(dtype):
    def snapped(b, x):
        parameters = b.constant(0.125, DType.FLOAT32), b.constant(100, DType(dtype))
        return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), x, *parameters), *parameters)

    def build(b, x):
        scales, zeros = b.constant([0.25, 0.5, 0.125], DType.FLOAT32), b.constant([0, 0, 0], DType.INT8)
        filters = b.emit(ops.Dequantize(0), b.constant(noise(3, 1, 3, 3, dtype="int8")), scales, zeros)
        window = ops.Window.of([3, 3], [2, 2], pads=[(1, 1)] * 2)
        filtered = snapped(b, b.emit(ops.Conv(Layout.CHANNELS_FIRST, window, 3), snapped(b, x), filters))
        return snapped(b, b.emit(ops.MaxPool(Layout.CHANNELS_FIRST, window), filtered))

    model, inputs = model_of(build, tensor(1, 3, 8, 8)), [noise(1, 3, 8, 8) - 0.5]
    np.testing.assert_allclose(run_in_browser(model, inputs)[0], execute(model.graph, inputs)[0], atol=0.125)


def test_names_stay_data():
    names = ["__proto__", '"; throw 1; //\n*/ ${x} `', "</script>\u2028\\ \U0001f600"]
    model = model_of(lambda b, x, y: b.sub(x, y), tensor(2), tensor(2))
    with in_browser(replace(model, inputs=[*map(Port, names[:2])], outputs=[Port(names[2])])) as runtime:
        assert [port.names[0] for port in (*runtime.inputs, *runtime.outputs)] == names
        assert runtime.run([np.float32([5, 7]), np.float32([1, 2])])[0].tolist() == [4, 5]


def test_state_lasts_until_it_is_reset():
    model = model_of(lambda b, x, total: [b.add(x, total)] * 2, tensor(2), tensor(2))
    state = State("total", Weights.of(np.float32([10, 20])))
    with in_browser(replace(model, inputs=model.inputs[:1], outputs=model.outputs[:1], states=[state])) as runtime:
        ones = [np.ones(2, np.float32)]
        assert [runtime.run(ones)[0].tolist() for _ in range(3)] == [[11, 21], [12, 22], [13, 23]]
        runtime.reset()
        assert runtime.run(ones)[0].tolist() == [11, 21]


def test_an_input_of_the_wrong_length_is_named():
    with pytest.raises(nnferry.Error, match='"x0" must be a Float32Array of 3 elements'):
        run_in_browser(model_of(lambda b, x: b.add(x, 1), tensor(3)), [noise(4)])


@pytest.mark.parametrize("fp16", [False, True])
def test_convert_verifies_in_the_browser(tmp_path, fp16):
    source, destination = tmp_path / "net.onnx", tmp_path / "my net#1.mjs"
    nnferry.save(model_of(lambda b, x: conv(b, conv(b, x, 32), 32, groups=32), tensor(1, 8, 9, 9)), source)
    result = nnferry.convert(source, destination, verify="strict", browser=installed_browser(), fp16=fp16)
    assert "WebNN" in str(result.verification)
