"""Quantized networks are compared a layer at a time, so that a fault far below their noise shows."""

import shlex

import numpy as np
import pytest

import nnferry
from nnferry.ir import ops
from nnferry.verify.results import VerificationError
from tests.helpers.commands import nnferry_command, write_onnx
from tests.verify.test_faults import attributes, inject, network, operand
from tests.verify.test_pairs import BRANCH

DEPTH = 8
SUFFIXES = [".onnx", ".tflite", ".xml"]


def deep(path, prefix="t", zero_point_error=0):
    """Each layer about doubles a change of its operand."""
    rng, lines, constants = np.random.default_rng(0), [], {"zero": np.int8(0), "w_scale": np.float32(0.002)}
    for n in range(DEPTH):
        t, before = f"{prefix}{n}", f"{prefix}{n - 1}" if n else "x"
        lines += [
            f"{t}q = QuantizeLinear({before}, s{n}, zero)",
            f"{t}d = DequantizeLinear({t}q, s{n}, z{n})",
            f"{t}w = DequantizeLinear(w{n}, w_scale, zero)",
            f"{t} = Conv<pads=[1,1,1,1]>({t}d, {t}w)",
        ]
        constants[f"w{n}"] = rng.integers(-127, 127, (8, 8, 3, 3), np.int8)
        constants[f"s{n}"] = np.float32(0.011 * 1.2**n)
        constants[f"z{n}"] = np.int8(zero_point_error * (n == 5))
    text = f"(float[1,8,16,16] x) => (float[1,8,16,16] y) {{ {' '.join(lines)} y = Identity({t}) }}"
    return write_onnx(path, text, **constants)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_quantized_network_has_the_tolerance_of_a_float_one(tmp_path, suffix):
    found = nnferry.convert(deep(tmp_path / "a.onnx"), tmp_path / f"b{suffix}").verification
    assert (found.status, len(found.layers)) == ("verified", DEPTH)
    assert {tensor.tolerance for tensor in (*found.outputs, *found.layers)} == {1e-3}
    assert f"compared in {DEPTH + 1} parts" in str(found)
    assert f"the end-to-end error is {found.outputs[0].end_to_end:.2g}" in str(found)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_zero_point_that_is_off_by_one_is_found(tmp_path, monkeypatch, suffix):
    inject(monkeypatch, "t5d", operand(2, lambda zero: zero + 1))
    with pytest.raises(VerificationError) as caught:
        nnferry.convert(deep(tmp_path / "a.onnx"), tmp_path / f"b{suffix}")
    found = caught.value.comparison.divergence
    assert {"t5d_node", "t5q_node"} & {found.node, *found.other_suspects}


@pytest.mark.parametrize(("error", "status"), [(0, "verified"), (1, "mismatch")])
def test_layers_are_paired_without_any_common_name(tmp_path, error, status):
    nnferry.convert(deep(tmp_path / "b.onnx", "other", error), tmp_path / "b.tflite", verify=False)
    assert nnferry.compare(deep(tmp_path / "a.onnx"), tmp_path / "b.tflite").status == status


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_activations_that_are_quantized_as_the_model_runs(tmp_path, monkeypatch, suffix):
    layers = (
        f"""q{n}, s{n}, z{n} = DynamicQuantizeLinear(h{n})
        i{n} = MatMulInteger(q{n}, w{n}, z{n})
        f{n} = Cast<to=1>(i{n})
        k{n} = Mul(s{n}, scale)
        m{n} = Mul(f{n}, k{n})
        h{n + 1} = Sin(m{n})"""
        for n in range(6)
    )
    weights = {f"w{n}": np.random.default_rng(n).integers(-127, 127, (64, 64), np.int8) for n in range(6)}
    text = f"(float[200,64] h0) => (float[200,64] h6) {{ {' '.join(layers)} }}"
    source = write_onnx(tmp_path / "a.onnx", text, scale=np.float32(0.01), **weights)
    assert nnferry.convert(source, tmp_path / f"b{suffix}").verification.status == "verified"
    inject(monkeypatch, "k3", operand(1, lambda scale: scale * 1.06))
    with pytest.raises(VerificationError):
        nnferry.convert(source, tmp_path / f"b{suffix}")


def test_a_branch_that_no_input_takes_is_converted_on_its_own(tmp_path, monkeypatch):
    from nnferry.compiler import writing
    from nnferry.ir.copying import copy_model

    source = write_onnx(tmp_path / "a.onnx", BRANCH % ("Equal", "Sin"), bound=np.float32(0.123))
    assert nnferry.convert(source, tmp_path / "b.tflite").verification.on_their_own == ['the then branch of "y_node"']
    compile_model = writing.compile_model

    def with_cosines(model, *arguments):
        model = copy_model(model)
        for node in model.graph.walk():
            node.op = ops.Cos() if node.op == ops.Sin() else node.op
        return compile_model(model, *arguments)

    monkeypatch.setattr(writing, "compile_model", with_cosines)
    with pytest.raises(VerificationError, match="which no input reached, differs on its own"):
        nnferry.convert(source, tmp_path / "b.tflite")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_reproducer_is_the_failing_node_with_its_input(tmp_path, monkeypatch, suffix):
    from nnferry.compiler import writing
    from nnferry.ir.copying import copy_model

    source, compile_model = tmp_path / f"a{suffix}", writing.compile_model
    nnferry.convert(network(tmp_path), source, verify=False)

    def with_another_slope(model, *arguments):
        model = copy_model(model)
        for node in model.graph.nodes():
            if isinstance(node.op, ops.LeakyRelu):
                attributes(alpha=0.1)(node, model.graph)
            elif isinstance(node.op, ops.PRelu):
                operand(1, lambda slope: slope / 2)(node, model.graph)
        return compile_model(model, *arguments)

    monkeypatch.setattr(writing, "compile_model", with_another_slope)
    result = nnferry_command("convert", source, tmp_path / "b.onnx", "--opset", "17", "--reproducer", tmp_path / "out")
    assert result.exit_code == 1 and "has a part with 1 of the" in result.stderr
    assert len(nnferry.load(tmp_path / "out" / f"part{suffix}").sources) == 1
    monkeypatch.chdir(tmp_path / "out")
    _, *command = shlex.split((tmp_path / "out" / "command.txt").read_text())
    assert command[-2:] == ["--opset", "17"] and "mismatch" in nnferry_command(*command).stderr


def test_no_reproducer_is_written_without_a_mismatch(tmp_path):
    nnferry.convert(network(tmp_path), tmp_path / "b.onnx", reproducer=tmp_path / "out")
    assert not (tmp_path / "out").exists()
