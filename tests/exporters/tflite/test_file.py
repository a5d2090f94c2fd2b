"""The interface, control flow, state and metadata of a written file."""

import json
import zipfile

import numpy as np
import pytest
import tflite
from ai_edge_litert.interpreter import Interpreter

import nnferry
from nnferry.compiler.writing import write_model
from nnferry.exporters.tflite import file
from nnferry.formats.tflite import AppendedFiles, Metadata, SourceOperator
from nnferry.ir import DType, Layout, Port, State, Weights, ops
from nnferry.options import ExportOptions
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.litert import assert_runs_alike, operator_names
from tests.helpers.oracles import open_file, run_file, saved

NHWC = Layout.CHANNELS_LAST


def conv(b, x, groups=1, **window):
    filters = b.constant(noise(8, 3, 3, x.shape[3] // groups))
    return b.emit(ops.Conv(NHWC, ops.Window.of((3, 3), **window), groups), x, filters, b.constant(noise(8)))


def parsed(path):
    return tflite.Model.GetRootAs(path.read_bytes())


def versions(path):
    model = parsed(path)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    return {tflite.opcode2name(code.BuiltinCode()): code.Version() for code in codes}


def test_outputs_may_be_inputs_constants_or_repeated(tmp_path):
    def build(b, x, unused):
        y = b.emit(ops.Exp(), x)
        return [x, b.constant(noise(3)), y, y, b.constant(Weights.of(np.ones(2, np.float16)).widened()), b.constant(3)]

    model = model_of(build, tensor("n", "m"), tensor(dtype="bool"))
    assert_runs_alike(model, sizes=(2, 4))
    runtime = open_file(saved(model, "tflite", tmp_path))
    assert [port.names for port in runtime.inputs] == [("x0",), ("x1",)]
    assert [port.names for port in runtime.outputs] == [(f"y{n}",) for n in range(6)]
    assert runtime.inputs[0].shape == (None, None)


def test_a_type_that_the_format_lacks_is_named(tmp_path):
    with pytest.raises(nnferry.Error, match='uint4, as "x0" is'):
        saved(model_of(lambda b, x: x, tensor(2, dtype="uint4")), "tflite", tmp_path)


def test_an_activation_is_fused_only_where_nothing_else_sees_its_operand(tmp_path):
    def names(build):
        model = model_of(lambda b, x: build(b, conv(b, x)), tensor(1, 5, 5, 4))
        assert_runs_alike(model)
        return operator_names(saved(model, "tflite", tmp_path))

    assert names(lambda b, y: b.emit(ops.Clip(0, 6), y)) == ["CONV_2D"]
    assert names(lambda b, y: [b.emit(ops.Relu(), y), y]) == ["CONV_2D", "RELU"]
    assert names(lambda b, y: b.mul(b.emit(ops.Relu(), y), y)) == ["CONV_2D", "RELU", "MUL"]


def test_half_weights_are_transposed_as_they_are_stored(tmp_path):
    model = model_of(lambda b, x: conv(b, x, groups=8), tensor(1, 5, 5, 8))
    assert_runs_alike(model, tolerance=1e-2, fp16=True)
    assert set(versions(saved(model, "tflite", tmp_path, fp16=True)).items()) == {
        ("DEQUANTIZE", 3),
        ("DEPTHWISE_CONV_2D", 1),
    }


@pytest.mark.parametrize(
    ("build", "operand", "expected"),
    [
        (conv, tensor(1, 5, 5, 4), {"CONV_2D": 1}),
        (lambda b, x: conv(b, x, groups=2), tensor(1, 5, 5, 4), {"CONV_2D": 6}),
        (lambda b, x: conv(b, x, groups=8, dilations=(2, 1)), tensor(1, 5, 5, 8), {"DEPTHWISE_CONV_2D": 2}),
        (lambda b, x: b.transpose(x, [4, 3, 2, 1, 0]), tensor(2, 3, 4, 5, 6), {"TRANSPOSE": 4}),
        (lambda b, x: b.add(x, 3), tensor(2, dtype="int64"), {"ADD": 4}),
        (lambda b, x: b.cast(x, DType.FLOAT16), tensor(2), {"CAST": 5}),
        (lambda b, x: b.expand(x, [3, 2]), tensor(2, dtype="int32"), {"BROADCAST_TO": 2}),
    ],
)
def test_operator_versions(tmp_path, build, operand, expected):
    assert versions(saved(model_of(build, operand), "tflite", tmp_path)) == expected


def test_branches_and_loops():
    def build(b, x, count):
        def body(carried):
            index, total, history = carried
            is_odd = b.emit(ops.Equal(), b.emit(ops.Mod(), index, 2), 1)
            total, same = b.branch(is_odd, lambda: [b.mul(total, x), x], lambda: [b.add(total, 1), total])
            return [b.add(index, 1), total, b.concat([history, same], 0)]

        return b.loop([b.constant(0, DType.INT32), x, x], lambda carried: b.emit(ops.Less(), carried[0], count), body)

    model = model_of(build, tensor("n", 2), tensor(dtype="int32"))
    for count in (0, 1, 5):
        assert_runs_alike(model, [noise(3, 2), np.array(count, np.int32)])


def test_a_loop_may_swap_what_it_carries():
    def build(b, x, y):
        def body(carried):
            return [b.add(carried[0], 1), carried[2], carried[1], b.constant(noise(2))]

        return b.loop([b.constant(0), x, y, x], lambda carried: b.emit(ops.Less(), carried[0], 3), body)

    assert_runs_alike(model_of(build, tensor(2), tensor(2)))


def accumulator(size=2):
    """Gives the sum of the earlier inputs, from 10."""
    model = model_of(lambda b, x, total: [total, b.add(total, x)], tensor(size), tensor(size))
    model.inputs, model.outputs = model.inputs[:1], model.outputs[:1]
    model.states = [State("total", Weights.of(np.full(2, 10, np.float32)))]
    return model


@pytest.mark.parametrize("plain", [False, True])
def test_state_lasts_over_five_calls(tmp_path, plain):
    runtime = open_file(saved(accumulator(), "tflite", tmp_path), plain=plain)
    assert len(runtime.inputs) == len(runtime.outputs) == 1
    totals = [runtime.run([np.full(2, call, np.float32)])[0][0] for call in range(1, 6)]
    assert totals == [10, 11, 13, 16, 20]


def test_state_with_a_free_size_becomes_an_input_and_an_output(tmp_path):
    written = write_model(accumulator("n"), tmp_path / "model.tflite", ExportOptions())
    runtime = open_file(tmp_path / "model.tflite")
    assert [port.names[0] for port in (*runtime.inputs, *runtime.outputs)] == ["x0", "total_in", "y0", "total_out"]
    assert any('"total_in"' in notice for notice in written.notices)


def test_signatures_keep_their_keys_and_share_state(tmp_path):
    model, other = accumulator(), accumulator()
    model.signature, other.signature, model.other_signatures = "first", "second", [other]
    other.inputs = [Port("tensor:0", signature_name="step")]
    interpreter = Interpreter(str(saved(model, "tflite", tmp_path)))
    ones = np.ones(2, np.float32)
    assert interpreter.get_signature_runner("first")(x0=ones)["y0"][0] == 10
    assert interpreter.get_signature_runner("second")(step=ones)["y0"][0] == 11


def test_metadata_and_appended_files_survive(tmp_path):
    model = model_of(conv, tensor(1, 5, 5, 4))
    model.format, model.properties = "tflite", {"author": "é"}
    model.attachments = {
        "metadata": Metadata({"TFLITE_METADATA": b"abc", "min_runtime_version": b"1.5"}),
        "files": AppendedFiles({"labels.txt": b"cat\ndog"}),
    }
    path = saved(model, "tflite", tmp_path)
    written = parsed(path)
    entries = map(written.Metadata, range(written.MetadataLength()))
    found = {entry.Name(): written.Buffers(entry.Buffer()).DataAsNumpy().tobytes() for entry in entries}
    assert json.loads(found.pop(b"properties")) == {"author": "é"}
    assert found == {b"TFLITE_METADATA": b"abc"}
    with zipfile.ZipFile(path) as archive:
        assert archive.read("labels.txt") == b"cat\ndog"
    assert operator_names(path) == ["CONV_2D"]
    first = path.read_bytes()
    assert saved(model, "tflite", tmp_path).read_bytes() == first


def test_a_custom_operator_is_written_back(tmp_path):
    op = ops.Opaque("Acme", "unknown", (tensor(2),), payload=SourceOperator("Acme", b"\1\2\3", 2))
    written = parsed(saved(model_of(lambda b, x: b.emit(op, x), tensor(2)), "tflite", tmp_path))
    assert (written.OperatorCodes(0).CustomCode(), written.OperatorCodes(0).Version()) == (b"Acme", 2)
    assert written.Subgraphs(0).Operators(0).CustomOptionsAsNumpy().tolist() == [1, 2, 3]


def test_large_buffers_lie_after_the_flatbuffer(tmp_path, monkeypatch):
    model, inputs = model_of(conv, tensor(1, 5, 5, 4)), [noise(1, 5, 5, 4)]
    (expected,) = run_file(saved(model, "tflite", tmp_path), inputs)
    monkeypatch.setattr(file, "MAX_INLINE_BYTES", 100)
    path = saved(model, "tflite", tmp_path)
    written = parsed(path)
    offsets = [written.Buffers(index).Offset() for index in range(written.BuffersLength())]
    assert any(offsets) and all(offset % 16 == 0 for offset in offsets)
    np.testing.assert_array_equal(run_file(path, inputs)[0], expected)
