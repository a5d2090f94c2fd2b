"""The file around the operators: versions, the interface, weights, state and the source's own nodes."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import nnferry
from nnferry.compiler.writing import write_model
from nnferry.exporters.onnx import files
from nnferry.ir import DType, Layout, Port, State, Weights, ops
from nnferry.options import ExportOptions
from tests.helpers.graphs import model_of, noise, sample_inputs, tensor
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file, saved


def layer(weights=None):
    def build(b, x):
        return b.emit(ops.Linear(), x, b.constant(weights or noise(40, 30)), b.constant(noise(40)))

    return model_of(build, tensor("batch", 30))


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def after_optimization(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path.with_name("optimized.onnx")), 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.x64quantprecision", "1")
    onnxruntime.InferenceSession(path, options)
    return op_types(options.optimized_model_filepath)


def assert_same_results(model, path, **options):
    inputs = sample_inputs(model)
    for got, expected in zip(run_file(path, inputs, **options), nnferry.run(model, inputs).values(), strict=True):
        np.testing.assert_allclose(got, expected, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize(("asked", "versions"), [(None, (17, 8)), (7, (7, 4)), (12, (12, 7)), (21, (21, 10))])
def test_the_ir_version_matches_the_opset(asked, versions, tmp_path):
    file = onnx.load(saved(layer(), "onnx", tmp_path, opset=asked))
    assert (file.opset_import[0].version, file.ir_version) == versions


def test_the_opset_rises_only_as_far_as_an_operator_needs(tmp_path):
    model = model_of(lambda b, x: b.emit(ops.BitAnd(), x, 5), tensor(3, dtype="int32"))
    result = write_model(model, tmp_path / "m.onnx", ExportOptions())
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 18
    assert any("BitwiseAnd needs opset 18" in notice for notice in result.notices)


def test_an_opset_that_is_too_old_or_does_not_exist_is_an_error(tmp_path):
    model = model_of(lambda b, x: b.emit_all(ops.Unique(0, True), x), tensor(5))
    with pytest.raises(nnferry.Error, match="Unique needs opset 11"):
        saved(model, "onnx", tmp_path, opset=9)
    with pytest.raises(nnferry.Error, match="choose one from 7"):
        saved(model, "onnx", tmp_path, opset=99)


def test_outputs_may_be_inputs_constants_and_repeats(tmp_path):
    def build(b, x):
        y = b.emit(ops.Relu(), x)
        y.name = "y0"  # the name of another output
        return [x, y, y, b.constant(noise(2)), b.add(y, 1)]

    model = model_of(build, tensor("n", 2))
    path = saved(model, "onnx", tmp_path)
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    assert [output.name for output in graph.output] == ["y0", "y1", "y2", "y3", "y4"]
    assert [each.type.tensor_type.shape.dim[0].dim_param for each in (graph.input[0], graph.output[4])] == ["n", "n"]
    assert_same_results(model, path)


def test_ports_that_share_a_name_get_their_own_and_a_notice(tmp_path):
    model = replace(model_of(lambda b, x: b.add(x, 1), tensor(2)), outputs=[Port("x0")])
    result = write_model(model, tmp_path / "m.onnx", ExportOptions())
    assert 'the output "x0" is named "x0_1"' in result.notices[0]
    assert_same_results(model, tmp_path / "m.onnx")


def test_half_weights_stay_half_and_the_bytes_repeat(tmp_path):
    model = replace(layer(Weights.of(noise(40, 30, dtype="float16")).widened()), properties={"labels": "a,b"})
    first = saved(model, "onnx", tmp_path).read_bytes()
    file = onnx.load_from_string(first)
    assert sorted(len(each.raw_data) for each in file.graph.initializer) == [40 * 4, 40 * 30 * 2]
    assert {entry.key: entry.value for entry in file.metadata_props} == {"labels": "a,b"}
    assert saved(model, "onnx", tmp_path).read_bytes() == first
    assert_same_results(model, tmp_path / "model.onnx")


def test_weights_past_the_limit_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_EMBEDDED", 2000)
    model = layer()
    path = saved(model, "onnx", tmp_path)
    assert path.stat().st_size < 1000
    assert (tmp_path / "model.onnx.data").read_bytes() == noise(40, 30).tobytes()
    assert_same_results(model, path)


def test_four_bit_weights_are_packed(tmp_path):
    def build(b, x):
        integers = b.constant(np.arange(-8, 7).reshape(5, 3), DType.INT4)
        parameters = b.constant(noise(3, 3)), b.constant(np.ones((3, 3)), DType.INT4)
        return b.add(x, b.emit(ops.Dequantize(0, 2), integers, *parameters))

    model = model_of(build, tensor(5, 3))
    path = saved(model, "onnx", tmp_path)
    assert [len(each.raw_data) for each in onnx.load(path).graph.initializer if list(each.dims) == [5, 3]] == [8]
    assert_same_results(model, path)


@pytest.mark.parametrize("start", [0.0, 3.0])
def test_state_follows_the_interface_and_carries_over(start, tmp_path):
    model = model_of(lambda b, x, total: [b.mul(total, 2), b.add(total, x)], tensor(2), tensor(2))
    state = State("total", Weights.of(np.full(2, start, np.float32)))
    model = replace(model, inputs=model.inputs[:1], outputs=model.outputs[:1], states=[state])
    assert "ONNX holds no state" in write_model(model, tmp_path / "m.onnx", ExportOptions()).notices[0]
    import onnxruntime

    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    carried = {} if start else {"total": np.zeros(2, np.float32)}
    for call in range(5):
        y, carried["total"] = session.run(["y0", "total_next"], {"x0": np.ones(2, np.float32), **carried})
        assert y.tolist() == [2 * (start + call)] * 2


def test_the_sources_custom_operators_are_written_back(tmp_path):
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) {
        t = com.microsoft.MurmurHash3<seed = 7>(x)
        f = Cast<to = 1>(t)
        y = Sqrt(f)
    }"""
    source = written(tmp_path, text, opset=15).rename(tmp_path / "source.onnx")
    path = saved(nnferry.load(source), "onnx", tmp_path)
    x = [noise(1, 2, 4, 4)]
    np.testing.assert_array_equal(run_file(path, x), run_file(source, x))


def quantized_network(b, x):
    def rounded(value):
        parameters = b.constant(0.05, DType.FLOAT32), b.constant(-3, DType.INT8)
        return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), value, *parameters), *parameters)

    for _ in range(2):
        stored = b.constant(noise(4, 1, 1, 4, dtype="int8")), b.constant([0.01, 0.02, 0.03, 0.04], DType.FLOAT32)
        filters = b.emit(ops.Dequantize(0), *stored, b.constant([0] * 4, DType.INT8))
        conv = ops.Conv(Layout.CHANNELS_LAST, ops.Window.of([1, 1]))
        shortcut = rounded(x)
        x = b.add(shortcut, rounded(b.emit(conv, shortcut, filters, b.constant(noise(4)))))
    return b.emit(ops.Linear(), b.reshape(rounded(x), [1, 100]), b.constant(noise(3, 100)))


@pytest.mark.parametrize("opset", [None, 21])
def test_onnx_runtime_fuses_our_qdq(opset, tmp_path):
    model = model_of(quantized_network, tensor(1, 5, 5, 4))
    path = saved(model, "onnx", tmp_path, opset=opset)
    assert after_optimization(path).count("QLinearConv") == 2
    inputs = sample_inputs(model)
    np.testing.assert_allclose(run_file(path, inputs)[0], nnferry.run(model, inputs)["y0"], atol=0.2)


def test_dynamic_quantization_fuses_again(tmp_path):
    text = """g (float[n,3,16] x) => (float[n,3,8] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero, w_zero)
        real = Cast<to = 1>(sums)
        both = Mul(scale, w_scale)
        y = Mul(real, both)
    }"""
    weights = {"w": noise(16, 8, dtype="int8"), "w_zero": np.int8(0), "w_scale": np.float32(0.1)}
    source = written(tmp_path, text, opset=13, **weights).rename(tmp_path / "source.onnx")
    path = saved(nnferry.load(source), "onnx", tmp_path)
    assert after_optimization(path) == ["DynamicQuantizeMatMul"]
    np.testing.assert_array_equal(run_file(path, [noise(2, 3, 16)]), run_file(source, [noise(2, 3, 16)]))


@pytest.mark.parametrize("interpolation", [ops.Interpolation.LINEAR, ops.Interpolation.CUBIC])
@pytest.mark.parametrize("perm", [(0, 2, 3, 1), (0, 3, 1, 2)])
def test_a_resize_between_transposes_survives_the_optimizer(interpolation, perm, tmp_path):
    def build(b, x):
        resized = b.emit(ops.Resize((2, 3), interpolation, scales=(2.0, 2.0)), b.transpose(x, perm))
        return b.transpose(resized, perm)

    model = model_of(build, tensor(2, 3, 4, 5))
    assert_same_results(model, saved(model, "onnx", tmp_path))
