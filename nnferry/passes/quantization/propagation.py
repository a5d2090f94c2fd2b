"""Puts Dequantize and Quantize directly around the operators that compute, without changing any result.

Layouts and lowerings leave transposes, pads and reshapes between them. A value that is picked from quantized ones
may be quantized again, and one that will only be quantized may be quantized early.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Graph, Node, Op, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.ir.ops import Quantization
from nnferry.ir.queries import is_weight
from nnferry.passes.engine import replace
from nnferry.passes.quantization.lifting import lifted
from nnferry.passes.quantization.parameters import (
    parameters_of,
    read_as,
    real_array,
    real_range,
    round_trip,
    same_steps,
    sole_scale,
    written_as,
)
from nnferry.passes.quantization.selection import selected_operands
from nnferry.passes.refusal import Check


def propagate(graph: Graph, refusal: Check, absorbs: Callable[[Node, Op], bool]) -> None:
    """`absorbs` says whether a node's integer kernel can apply an activation itself."""
    for node in graph.nodes():
        if not node.is_removed:
            _lift(node, refusal)
    computed: set[Value] = set()  # from quantized tensors alone
    for node in graph.nodes():
        _forward(node, refusal)
        reals = [value for value in node.inputs if value.dtype.is_float and not is_weight(value)]
        if (reals and all(value in computed or value.made_by(ops.Dequantize) for value in reals)) or (
            isinstance(node.op, ops.Concat) and any(value in computed for value in reals)
        ):
            computed.update(node.outputs)
    for node in reversed(graph.nodes()):
        if not node.is_removed and node.outputs[0] in computed:
            _backward(node, refusal, absorbs)
    measure_integers(graph, refusal)


def _lift(node: Node, refusal: Check) -> None:
    b = FoldingBuilder(node.sources)
    if (results := lifted(node, b)) is not None:
        held = Graph([], results)
        created = b.discard_unused()
        if any(refusal(new) for new in created):
            remove_unused([held.sink])
        else:
            replace(node, held, created)


def measure_integers(graph: Graph, refusal: Check) -> None:
    """Take shapes from quantized tensors, so that no real one exists only to be measured."""
    for node in [node for node in graph.nodes() if isinstance(node.op, ops.ShapeOf)]:
        (real,) = node.inputs
        if dequantized := real.made_by(ops.Dequantize):
            _try_operand(node, 0, dequantized[1][0], refusal)
        elif quantizer := next((user for user in real.users if parameters_of(user, ops.Quantize)), None):
            _try_operand(node, 0, quantizer.output, refusal)


def _try_operand(node: Node, index: int, new: Value, refusal: Check) -> None:
    old = node.inputs[index]
    node.set_input(index, new)
    if refusal(node):
        node.set_input(index, old)
    remove_unused(value.node for value in (old, new) if value.node)


def _forward(node: Node, refusal: Check) -> None:
    indices = selected_operands(node)
    q = next(filter(None, (read_as(node.inputs[n]) for n in indices)), None)
    if q is None or not all(_is_on_steps(node.inputs[n], q) for n in indices):
        return
    if isinstance(node.op, ops.Relu) and written_as(node.output):
        return
    is_last = all(result.is_output and len(result.uses) == 1 for result in node.outputs)
    if is_last and not is_weight(node.inputs[indices[0]]):
        return
    if all(_round_operand(node, n, q, refusal) for n in indices):
        for result in node.outputs:
            if result.uses and written_as(result) != q:
                uses = list(result.uses)
                if (rounded := _rounded(node, result, q, refusal)) is not None:
                    for user, index in uses:
                        user.set_input(index, rounded)


def _is_on_steps(value: Value, q: Quantization) -> bool:
    if (own := read_as(value)) is not None:
        return same_steps(own, q)
    if not value.is_constant:
        return False
    (scale,), (low, high), array = q.scales, real_range(q), value.array()
    return bool((np.clip(np.rint(array / scale) * scale, low, high) == array).all())


def _backward(node: Node, refusal: Check, absorbs: Callable[[Node, Op], bool]) -> None:
    q = sole_scale(written_as(result) for result in node.outputs if result.uses)
    if q is None:
        return
    if isinstance(node.op, ops.Relu | ops.Clip):
        (x,) = node.inputs
        if x.node is not None and x.sole_user and absorbs(x.node, node.op):
            return
        if _is_implied(node.op, q):
            replace_uses(node.output, x)
            remove_unused([node])
        elif not read_as(x):
            _round_operand(node, 0, q, refusal)
        return
    indices = selected_operands(node)
    if isinstance(node.op, ops.Max | ops.Min):
        for kept, bound in (node.inputs, node.inputs[::-1]):
            if _is_idle_bound(node, kept, bound, q):
                replace_uses(node.output, kept)
                remove_unused([node])
                return
    for index in indices:
        _round_operand(node, index, q, refusal)


def _is_implied(activation: ops.Relu | ops.Clip, q: Quantization) -> bool:
    """Whether saturation does all that the activation does."""
    (least, greatest), margin = real_range(q), 0.49 * q.scales[0]
    return activation.low < least + margin and activation.high > greatest - margin


def _is_idle_bound(node: Node, kept: Value, bound: Value, q: Quantization) -> bool:
    numbers = real_array(bound) if bound.type.size == 1 and kept.type == node.output.type else None
    if numbers is None or np.isnan(limit := numbers.item()):
        return False
    return _is_implied(ops.Clip(limit, np.inf) if isinstance(node.op, ops.Max) else ops.Clip(-np.inf, limit), q)


def _round_operand(node: Node, index: int, q: Quantization, refusal: Check) -> bool:
    real = node.inputs[index]
    if read_as(real) == q:
        return True
    numbers = real_array(real)
    plain = real if numbers is None else FoldingBuilder().constant(numbers, real.dtype)
    rounded = _rounded(node, plain, q, refusal)
    if rounded is not None:
        _try_operand(node, index, rounded, refusal)
    return rounded is not None


def _rounded(beside: Node, real: Value, q: Quantization, refusal: Check) -> Value | None:
    b = FoldingBuilder(beside.sources)
    rounded = round_trip(b, real, q)
    if not any(refusal(new) for new in b.created if not (isinstance(new.op, ops.Quantize) and real.is_constant)):
        remove_unused(b.created[:-1])
        return rounded
    b.discard_unused()
    return None
