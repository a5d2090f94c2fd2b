"""The scales of a model's inputs and outputs, and changes to their types."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nnferry.errors import ArgumentError
from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Builder, DType, Graph, Model, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.ir.ops import Quantization
from nnferry.passes.quantization.parameters import dequantize, parameters_of, quantize, retyped, sole_scale
from nnferry.passes.quantization.selection import selected_operands


def input_quantization(value: Value) -> Quantization | None:
    """The one scale and zero point that an integer input is read with, or that a float input is rounded to."""
    found, pending, seen = set(), [value], {value}
    while pending:
        for user, index in pending.pop().uses:
            if index in selected_operands(user) and (value.dtype.is_float or not isinstance(user.op, ops.Relu)):
                pending += [result for result in user.outputs if result not in seen]
                seen.update(user.outputs)
            elif not isinstance(user.op, ops.ShapeOf):
                found.add(parameters_of(user) if index == 0 else None)
    return sole_scale(found)


def output_quantization(value: Value) -> Quantization | None:
    """The one scale and zero point that an integer output is written with, or that a float output is read from."""
    found, pending, seen = set(), [value], {value}
    while pending:
        node = pending.pop().node
        operands = [node.inputs[n] for n in selected_operands(node)] if node else []
        if not operands:
            found.add(parameters_of(node))
        pending += [operand for operand in operands if operand not in seen]
        seen.update(operands)
    return sole_scale(found)


def set_io_type(model: Model, dtype: DType) -> None:
    """Give the quantized and float16 inputs and outputs this type, in place. No scale changes."""
    graph, b = model.graph, FoldingBuilder()
    ports = [
        *((port.name, n, True, input_quantization(graph.inputs[n])) for n, port in enumerate(model.inputs)),
        *((port.name, n, False, output_quantization(graph.outputs[n])) for n, port in enumerate(model.outputs)),
    ]
    is_met = False
    for name, n, is_input, q in ports:
        old = graph.inputs[n] if is_input else graph.outputs[n]
        if old.dtype is dtype:
            is_met = True
        elif old.dtype is DType.FLOAT16 and dtype is DType.FLOAT32:
            is_met = True
            _retype(graph, n, is_input, dtype, b.cast)
        elif q is None or (dtype.is_integer and q.dtype.bits != dtype.bits):
            if old.dtype.bits <= 16 or old.dtype.is_float:
                model.notices.append(f'"{name}" stays {old.dtype}: it has no {"8-bit " if q else ""}scale')
        else:
            is_met = True
            _retype(graph, n, is_input, dtype, partial(_converted, b, q=q))
            if dtype.is_integer:
                (scale,), (zero,) = q.scales, retyped(q, dtype).zero_points
                model.notices.append(f'"{name}" is now {dtype}, with the scale {scale:.9g} and the zero point {zero}')
    remove_unused(b.created)
    if not is_met:
        hint = "quantize the model first, with nnferry quantize" if dtype.is_integer else None
        raise ArgumentError(f"no input or output has a scale, so none can become {dtype}", hint)


def _retype(graph: Graph, index: int, is_input: bool, dtype: DType, convert: Callable[[Value, DType], Value]) -> None:
    if is_input:
        old = graph.inputs[index]
        graph.inputs[index] = Value(old.type.with_dtype(dtype), old.name)
        replace_uses(old, convert(graph.inputs[index], old.dtype))
    else:
        graph.sink.set_input(index, convert(graph.outputs[index], dtype))


def _converted(b: Builder, x: Value, dtype: DType, q: Quantization) -> Value:
    real = x if x.dtype.is_float else dequantize(b, x, retyped(q, x.dtype))
    return real if dtype.is_float else quantize(b, real, retyped(q, dtype))
