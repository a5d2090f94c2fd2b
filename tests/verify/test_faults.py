"""Faults are put into the pipeline, between import and the passes. Verification must catch each, and find it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import nnferry
from nnferry.compiler import writing
from nnferry.ir import Builder, ops
from nnferry.ir.copying import copy_model
from nnferry.ir.graph import replace_uses
from nnferry.verify.results import VerificationError
from tests.helpers.commands import contents, nnferry_command, write_onnx

NETWORK = """(float[1,3,12,12] x) => (float[1,2,24,24] y, float[1,2,24,24] z) {
    conv = Conv<pads=[1,1,1,1]>(x, w1, bias)
    relu = Relu(conv)
    pad = Pad(relu, pads)
    wide = Conv(pad, w2)
    leaky = LeakyRelu<alpha=0.2>(wide)
    pool = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(leaky)
    shuffle = DepthToSpace<blocksize=2, mode="DCR">(pool)
    small = Conv(x, w3)
    resize = Resize<mode="linear">(small, , scales)
    difference = Sub(shuffle, resize)
    y = Softmax<axis=1>(difference)
    z = Clip(resize, low, high)
}"""
QUANTIZED = """(float[1,3,8,8] x) => (float[1,4,8,8] y) {
    xq = QuantizeLinear(x, x_scale, zero)
    xd = DequantizeLinear(xq, x_scale, zero)
    wd = DequantizeLinear(w, w_scale, zero)
    conv = Conv<pads=[1,1,1,1]>(xd, wd)
    cq = QuantizeLinear(conv, c_scale, c_zero)
    cd = DequantizeLinear(cq, c_scale, c_zero)
    y = Tanh(cd)
}"""


def network(folder):
    weights = {"w1": (4, 3, 3, 3), "bias": (4,), "w2": (8, 4, 3, 3), "w3": (2, 3, 1, 1)}
    settings = {
        "pads": [0, 0, 1, 1] * 2,
        "scales": np.float32([1, 1, 2, 2]),
        "low": np.float32(-1),
        "high": np.float32(1),
    }
    return write_onnx(folder / "source.onnx", NETWORK, **weights, **settings)


def quantized(folder):
    weights = np.random.default_rng(0).integers(-127, 127, (4, 3, 3, 3), np.int8)
    scales = {"x_scale": np.float32(1 / 128), "w_scale": np.float32(0.002), "c_scale": np.float32(0.015)}
    return write_onnx(folder / "source.onnx", QUANTIZED, w=weights, zero=np.int8(0), c_zero=np.int8(-10), **scales)


def attributes(**changes):
    return lambda node, graph: setattr(node, "op", replace(node.op, **changes))


def operand(index, change):
    def fault(node, graph):
        value = node.inputs[index]
        node.set_input(index, Builder().constant(change(value.array()), value.dtype))

    return fault


def shifted_pad(node, graph):
    operand(1, lambda before: np.array([0, 0, 2, 1]))(node, graph)
    operand(2, lambda after: np.array([0, 0, 0, 1]))(node, graph)


def dropped(node, graph):
    replace_uses(node.output, node.inputs[0])


def swapped(node):
    first, second = node.inputs
    node.set_input(0, second)
    node.set_input(1, first)


FAULTS = {
    "CRD for DCR": (network, "shuffle", attributes(order=ops.BlockOrder.CRD)),
    "a pad off by one": (network, "pad", shifted_pad),
    "a dropped activation": (network, "relu", dropped),
    "swapped outputs": (network, "y", lambda node, graph: swapped(graph.sink)),
    "swapped operands": (network, "difference", lambda node, graph: swapped(node)),
    "a transposed kernel": (network, "wide", operand(1, lambda weights: weights.swapaxes(2, 3))),
    "a dropped bias": (network, "conv", operand(2, np.zeros_like)),
    "a default slope": (network, "leaky", attributes(alpha=0.01)),
    "padding in an average": (network, "pool", attributes(counts_padding=True)),
    "aligned corners": (network, "resize", attributes(coordinates=ops.Coordinates.ALIGN_CORNERS)),
    "a wrong axis": (network, "y", attributes(axis=3)),
    "a bound that only large inputs reach": (network, "z", attributes(high=6.0)),
    "a wrong zero point": (quantized, "cd", operand(2, lambda zero: zero + 10)),
    "a wrong scale": (quantized, "cd", operand(1, lambda scale: scale * 1.2)),
}


def inject(monkeypatch, tensor, fault):
    compile_model = writing.compile_model

    def faulty(model, *arguments):
        model = copy_model(model)
        fault(next(node for node in model.graph.nodes() if node.outputs[0].name == tensor), model.graph)
        return compile_model(model, *arguments)

    monkeypatch.setattr(writing, "compile_model", faulty)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
@pytest.mark.parametrize("source", [network, quantized])
def test_without_a_fault_there_is_no_alarm(tmp_path, source, suffix):
    found = nnferry.convert(source(tmp_path), tmp_path / f"result{suffix}").verification
    assert (found.status, found.weaker) == ("verified", None)


@pytest.mark.parametrize(("kind", "suffix"), list(zip(FAULTS, itertools.cycle([".tflite", ".onnx", ".xml"]))))
def test_a_fault_is_caught_and_named(tmp_path, monkeypatch, kind, suffix):
    source, tensor, fault = FAULTS[kind]
    path = source(tmp_path)
    inject(monkeypatch, tensor, fault)
    with pytest.raises(VerificationError) as caught:
        nnferry.convert(path, tmp_path / f"result{suffix}")
    found = caught.value.comparison.divergence
    # The Pad before this convolution becomes a part of it, so that the file has no tensor between the two.
    assert f"{tensor}_node" in (found.other_suspects if kind == "a transposed kernel" else [found.node])
    assert list(tmp_path.iterdir()) == [path]


def test_a_mismatch_exits_1_and_leaves_the_destination(tmp_path, monkeypatch):
    source, destination = network(tmp_path), tmp_path / "result.onnx"
    destination.write_text("an earlier result")
    before = contents(tmp_path)
    inject(monkeypatch, "z", attributes(high=1.01))
    result = nnferry_command("convert", source, destination)
    assert result.exit_code == 1
    assert 'the first tensor that diverges is "z", of the Clip node "z_node"' in result.stderr
    assert contents(tmp_path) == before
    assert "verified: error" in nnferry_command("convert", source, destination, "--tolerance", "0.1").stdout
    assert "verified" not in nnferry_command("convert", source, destination, "--no-verify").stdout


def test_a_fault_at_the_second_size_only(tmp_path, monkeypatch):
    text = "(float[n,6] x) => (float[n,6] y) { y = Softmax<axis=1>(x) }"

    def over_the_batch_too(node, graph):
        b = Builder()
        flat = b.emit(ops.Softmax(0), b.reshape(node.inputs[0], [-1]))
        replace_uses(node.output, b.reshape(flat, [-1, 6]))

    inject(monkeypatch, "y", over_the_batch_too)
    with pytest.raises(VerificationError) as caught:
        nnferry.convert(write_onnx(tmp_path / "a.onnx", text), tmp_path / "b.onnx")
    assert caught.value.comparison.sizes == [{"x": [3, 6]}]


def test_a_fault_is_no_tie(tmp_path, monkeypatch):
    text = "(float[50,6] x) => (int64[50,1] y) { y = ArgMax<axis=1>(x) }"
    inject(monkeypatch, "y", attributes(largest=False))
    with pytest.raises(VerificationError, match="y_node"):
        nnferry.convert(write_onnx(tmp_path / "a.onnx", text), tmp_path / "b.onnx")


def test_a_fault_behind_a_constant_output(tmp_path, monkeypatch):
    text = "(float[4,6] x) => (int64[4,1] y) { h = LeakyRelu<alpha=0.3>(x) s = Add(h, bias) y = ArgMax<axis=1>(s) }"
    source = write_onnx(tmp_path / "a.onnx", text, bias=np.float32([0, 0, 3000, 0, 0, 0]))
    inject(monkeypatch, "h", attributes(alpha=1.5))
    with pytest.raises(VerificationError, match="h_node"):
        nnferry.convert(source, tmp_path / "b.onnx")


def test_a_result_that_does_not_load(tmp_path, monkeypatch):
    from nnferry.exporters.interface import WriteResult
    from nnferry.exporters.onnx import exporter

    monkeypatch.setattr(
        exporter, "write", lambda model, path, options: path.write_bytes(b"rubbish") and WriteResult(0, [])
    )
    with pytest.raises(VerificationError, match=r"ONNX Runtime cannot open b\.onnx"):
        nnferry.convert(network(tmp_path), tmp_path / "b.onnx")
