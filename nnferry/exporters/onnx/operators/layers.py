"""Matrix products, normalizations and recurrent layers."""

from __future__ import annotations

from typing import Any

from nnferry.exporters.onnx import workarounds
from nnferry.exporters.onnx.steps import TABLE, Emitter, Refused, Tensor
from nnferry.exporters.table import layout, max_rank, odd_size, picture_channels, unless
from nnferry.ir import DType, Layout, Node, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.refusal import Cause, Refusal, of_attribute

_ACTIVATIONS = (ops.Relu, ops.Tanh, ops.Sigmoid, ops.Softsign, ops.Softplus, ops.LeakyRelu, ops.Elu, ops.HardSigmoid)


@TABLE.add(ops.MatMul, "MatMul")
def _mat_mul(w: Emitter, node: Node, a: Tensor, b: Tensor) -> Tensor:
    op = node.op_as(ops.MatMul)
    if not (op.transpose_a or op.transpose_b):
        return w.emit("MatMul", a, b)
    if node.output.rank > 2 or w.opset < 11:
        raise Refused(of_attribute("a transposed operand"))
    return w.emit("Gemm", a, b, transA=int(op.transpose_a), transB=int(op.transpose_b))


@TABLE.add(ops.Linear, "Gemm", max_rank(2))
def _linear(w: Emitter, node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    if bias is None and w.opset < 11:
        bias = w.constant(0, x.dtype)
    return w.emit("Gemm", x, weights, bias, transB=1)


def _without_broadcast(node: Node) -> Refusal | None:
    op = node.op_as(ops.Einsum)
    sizes = op.sizes(node.input_types)
    pairs = [pair for term, x in zip(op.terms, node.inputs) for pair in zip(term, x.shape)]
    if any(size == 1 and sizes[letter] != 1 for letter, size in pairs):
        return Refusal(Cause.SIZE, "a size of 1 that broadcasts")
    is_plain = all(letter.isascii() and letter.isalpha() for letter in sizes) and all(op.terms)
    return None if is_plain else of_attribute("this equation")


@TABLE.add(ops.Einsum, "Einsum", _without_broadcast)
def _einsum(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    return w.emit("Einsum", *operands, equation=node.op_as(ops.Einsum).equation)


@TABLE.add(ops.Dft, "DFT")
def _dft(w: Emitter, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.Dft)
    if op.one_sided and x.type.shape[-1] == 2:
        raise Refused(of_attribute("a one-sided transform of complex numbers"))
    attributes: dict[str, Any] = {"inverse": int(op.inverse), "onesided": int(op.one_sided)}
    # ONNX Runtime takes the first axis for a batch.
    signal, axis = (x, op.axis) if op.axis else (w.with_axes("Unsqueeze", x, [0]), 1)
    if w.opset >= 20:
        result = w.emit("DFT", signal, None, w.constant(axis), **attributes)
    else:
        result = w.emit("DFT", signal, axis=axis, **attributes)
    return result if op.axis else w.with_axes("Squeeze", result, [0])


@TABLE.add(ops.Softmax, "Softmax")
@TABLE.add(ops.LogSoftmax, "LogSoftmax")
def _softmax(w: Emitter, node: Node, x: Tensor) -> Tensor:
    axis, last = node.op_as(ops.NormalizeAxis).axis, x.type.rank - 1
    if w.opset >= 13 or all(size == 1 for size in x.type.shape[axis + 1 :]):
        return w.emit(node.op.name, x, axis=axis)
    # The older operator works on all axes from the given one.
    swap = [{axis: last, last: axis}.get(n, n) for n in range(last + 1)]
    return w.emit("Transpose", w.emit(node.op.name, w.emit("Transpose", x, perm=swap), axis=last), perm=swap)


_positive = unless("a factor that is not positive", lambda op, _: op.alpha <= 0 or op.beta <= 0)


@TABLE.add(ops.LocalResponseNorm, "LRN", odd_size, _positive, picture_channels)
def _lrn(w: Emitter, node: Node, x: Tensor) -> Tensor:
    op = node.op_as(ops.LocalResponseNorm)
    return w.emit("LRN", x, size=op.size, alpha=float(op.alpha * op.size), beta=float(op.beta), bias=float(op.bias))


@TABLE.add(ops.InstanceNorm, "InstanceNormalization", layout(Layout.CHANNELS_FIRST))
def _instance_norm(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    return w.emit("InstanceNormalization", *operands, epsilon=float(node.op_as(ops.InstanceNorm).epsilon))


def _over_last_axes(node: Node) -> Refusal | None:
    axes, (x, *parameters) = node.op_as(ops.LayerNorm).axes, node.inputs
    if not axes or axes != tuple(range(axes[0], x.rank)):
        return Refusal(Cause.LAYOUT, "axes that are not the last")
    is_whole = all(parameter.shape == x.shape[axes[0] :] for parameter in parameters)
    return None if is_whole else Refusal(Cause.SIZE, "a scale that broadcasts")


@TABLE.add(ops.LayerNorm, "LayerNormalization", _over_last_axes)
def _layer_norm(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    op = node.op_as(ops.LayerNorm)
    return w.emit("LayerNormalization", *operands, axis=-len(op.axes), epsilon=float(op.epsilon))


def _is_standard_cell(node: Node) -> Refusal | None:
    op = node.op_as(ops.Recurrent)
    if isinstance(op, ops.Lstm) and op.cell_clip is not None:
        return of_attribute("a clipped cell state")
    if not isinstance(node.inputs[2].shape[2], int):
        return Refusal(Cause.FREE_DIMENSION, "a free hidden size")
    if workarounds.misreads_activations(op, node):
        return of_attribute("an activation with parameters")
    unknown = [a.name for a in op.activations if not isinstance(a, _ACTIVATIONS)]
    return of_attribute(f"the activation {unknown[0]}") if unknown else None


@TABLE.add(ops.Lstm, "LSTM", _is_standard_cell)
@TABLE.add(ops.Gru, "GRU", _is_standard_cell)
@TABLE.add(ops.Rnn, "RNN", _is_standard_cell)
def _recurrent(w: Emitter, node: Node, *operands: Tensor) -> list[Tensor]:
    op = node.op_as(ops.Recurrent)
    given = op.operands(operands)
    attributes = {
        "hidden_size": given.recurrence.type.shape[2],
        "direction": op.direction.value,
        "activations": [activation.name for activation in op.activations],
        "activation_alpha": [float(vars(a)["alpha"]) for a in op.activations if "alpha" in vars(a)] or None,
        "activation_beta": [float(vars(a)["beta"]) for a in op.activations if "beta" in vars(a)] or None,
        "clip": None if op.clip is None else float(op.clip),
        "input_forget": 1 if isinstance(op, ops.Lstm) and op.couples_gates else None,
        "linear_before_reset": 1 if isinstance(op, ops.Gru) and op.linear_before_reset else None,
    }
    states = [None if is_filled_with(v, 0) else s for v, s in zip(op.operands(node.inputs).states, given.states)]
    lengths = given.lengths and w.cast(given.lengths, DType.INT32)
    inputs = [given.x, given.weights, given.recurrence, given.bias, lengths, *states, given.peepholes]
    return w.emit_all(op.name.upper(), inputs, [None] * len(node.outputs), attributes)
