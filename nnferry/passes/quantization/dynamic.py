"""Dynamic quantization: a product whose weights are integers, and whose input is rounded to 8 bits as it runs."""

from __future__ import annotations

import math

from nnferry.ir import Builder, DType, Graph, Node, Op, Source, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.passes.engine import rewrite
from nnferry.passes.rules import RewriteLog, rule

# TFLite's operators that do so when their input is float and their weights are not.
_HYBRID = frozenset({"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"})
INT8_ACCURACY = 4  # the accuracy_level at which MatMulNBits does so


def was_hybrid(source: Source) -> bool:
    x, weights = (*source.inputs, None, None)[:2]
    return source.op in _HYBRID and bool(x and x.type.is_float and weights and weights.type.dtype.is_integer)


def was_rounding_nbits(source: Source) -> bool:
    return source.op == "MatMulNBits" and source.attributes.get("accuracy_level") == INT8_ACCURACY


def is_dynamic(node: Node, asked: bool | None) -> bool:
    """Whether a layer is to get a dynamic kernel: as the user asks, or else as in the source."""
    return any(was_hybrid(each) or was_rounding_nbits(each) for each in node.sources) if asked is None else asked


def note_rounding(log: RewriteLog, count: int, runtime: str) -> None:
    """Tell the user that so many products now round in a way that the source's did not."""
    if count:
        log.notices.append(
            f"{count} product(s) use {runtime}'s dynamic kernels, which round their inputs to int8 in their own way: "
            "the results differ slightly from the source's. --no-dynamic-kernels avoids them"
        )


def replace_spelled_out_rounding(graph: Graph, log: RewriteLog, asked: bool | None) -> int:
    """Only on request, as ONNX rounds a tensor as a whole and other kernels each row. Returns how many products."""
    if asked:
        rewrite(graph, [_leave_rounding_to_the_kernel], log)
    elif asked is None and any(isinstance(node.op, ops.Linear) and _rounded(node.inputs[0]) for node in graph.walk()):
        log.notices.append(
            "the source's rounding of activations is spelled out in float, which is exact. "
            "--dynamic-kernels leaves it to the runtime's own kernels, which are faster and round in their own way"
        )
    return log.applied.count(_leave_rounding_to_the_kernel.name)


@rule(ops.Linear, ops.Mul)
def _leave_rounding_to_the_kernel(node: Node, b: Builder) -> Value | None:
    """ONNX spells the rounding out, and may scale the sums afterwards. Other runtimes round inside the product."""
    if isinstance(node.op, ops.Linear):
        rounded = _rounded(node.inputs[0])
        is_whole = rounded and rounded[1] is rounded[2] and _is_quantized_matrix(node.inputs[1])
        return b.emit(node.op, rounded[0], *node.inputs[1:]) if rounded and is_whole else None
    for sums, factor in (node.inputs, node.inputs[::-1]):
        operands = _operands(sums, ops.Linear())
        rounded = _rounded(operands[0]) if len(operands) == 2 and _is_quantized_matrix(operands[1]) else None
        factors = _operands(factor, ops.Mul())
        if rounded is None or not is_filled_with(rounded[2], 1) or rounded[1] not in factors or not sums.sole_user:
            continue
        scale, rows = factors[1 - factors.index(rounded[1])], operands[1].shape[0]
        made = operands[1].made_by(ops.Dequantize)
        assert made is not None
        integers, one, zero_point = made[1]
        fits = scale.type.size in (1, rows) and scale.shape[-1:] in ((), (scale.type.size,))
        if scale.is_constant and fits and is_filled_with(one, 1) and node.output.type == sums.type:
            parameters = (b.expand(b.reshape(each, [-1]), [b.size(integers, 0)]) for each in (scale, zero_point))
            return b.emit(ops.Linear(), rounded[0], b.emit(ops.Dequantize(0), integers, *parameters))
    return None


def _is_quantized_matrix(weights: Value) -> bool:
    made = weights.made_by(ops.Dequantize)
    return made is not None and not made[0].axis and not made[0].block and all(x.is_constant for x in made[1])


def _rounded(real: Value) -> tuple[Value, Value, Value] | None:
    """The tensor that was rounded over its own range, the scale of that, and the scale that it is read with."""
    read = _operands(real, ops.Dequantize())
    written = _operands(read[0], ops.Quantize()) if read else []
    if not written or read[2] is not written[2] or not spans_its_input(*written):
        return None
    return written[0], written[1], read[1]


def _operands(value: Value, op: Op) -> list[Value]:
    return value.node.inputs if value.node is not None and value.node.op == op else []


def spans_its_input(x: Value, scale: Value, zero_point: Value) -> bool:
    """Whether the parameters are computed from x by DynamicQuantizeLinear's formulas."""
    choice = _operands(scale, ops.Where())
    bounds = _operands(choice[0], ops.Equal()) if choice and is_filled_with(choice[1], 1) else []
    step = _operands(choice[2], ops.Div()) if bounds else []
    if not step or not is_filled_with(step[1], 255) or _operands(step[0], ops.Sub()) != bounds[::-1]:
        return False
    low, high = (ops.Clip(-math.inf, 0), ops.Reduction.MIN), (ops.Relu(), ops.Reduction.MAX)
    for bound, (with_zero, kind) in zip(bounds, (low, high)):
        extreme = _behind(bound, with_zero, ops.Reshape())
        made = extreme.made_by(ops.Reduce) if extreme else None
        if (
            not made
            or made[0] != ops.Reduce(tuple(range(made[1][0].rank)), kind)
            or _unmoved(made[1][0]) is not _unmoved(x)
        ):
            return False
    unrounded = _behind(zero_point, ops.Cast(DType.UINT8), ops.Round(), ops.Clip(0, 255))
    ratio = _operands(unrounded, ops.Div()) if unrounded else []
    return bool(ratio) and ratio[1] is scale and _behind(ratio[0], ops.Neg()) is bounds[0]


def _unmoved(x: Value) -> Value:
    """The tensor that has the same elements: a reduction over all of them may have been put before a Reshape."""
    while x.node is not None and isinstance(x.node.op, ops.Reshape | ops.Transpose):
        x = x.node.inputs[0]
    return x


def _behind(value: Value, *chain: Op) -> Value | None:
    """The first operand of a chain of operators, given from the last to the first, that ends in `value`."""
    for op in chain:
        operands = _operands(value, op)
        if not operands:
            return None
        value = operands[0]
    return value
