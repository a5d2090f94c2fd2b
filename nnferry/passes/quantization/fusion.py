"""Makes one integer operator of Dequantize, an operator and Quantize, where the conditions allow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Builder, DType, Graph, Node, Op, Value, ops
from nnferry.ir.graph import remove_unused, replace_uses
from nnferry.ir.ops import Quantization
from nnferry.ir.queries import is_weight, uniform_value
from nnferry.passes.common import merge_common
from nnferry.passes.engine import merged_sources, rewrite
from nnferry.passes.quantization import absorption, requantization
from nnferry.passes.quantization.conditions import ACTIVATIONS, Candidate, Kernel, kernel_for
from nnferry.passes.quantization.dynamic import was_hybrid
from nnferry.passes.quantization.layers import Layer, centred, integer_bias, shifted, stored_weights
from nnferry.passes.quantization.parameters import (
    BYTES,
    Stored,
    dequantize,
    parameters_of,
    quantize,
    read_as,
    retyped,
    stored,
    written_as,
)
from nnferry.passes.quantization.propagation import measure_integers, propagate
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog, rule, rules_in

_MAX_NAMED = 3


def fuse_integer_kernels(graph: Graph, log: RewriteLog, refusal: Check, *, keeps_hybrid: bool = True) -> None:
    """Form `ops.Fused` nodes that `refusal` accepts, and tell the log which nodes stay in float and why."""
    if not any(isinstance(node.op, ops.Dequantize) for node in graph.walk()):
        return
    rewrite(graph, rules_in(absorption), log, refusal)
    fusion = _Fusion(_usual_type(graph), refusal, keeps_hybrid)
    for each in graphs_in(graph):
        propagate(each, refusal, _absorbs)
        merge_common(each, ops.Quantize)
        for node in each.nodes():
            if not node.is_removed:
                fusion.visit(node)
        measure_integers(each, refusal)
    rewrite(graph, rules_in(requantization), log, refusal)
    merge_common(graph, ops.Affine)
    rewrite(graph, [_requantize], log, refusal)
    for (name, reason), labels in fusion.in_float.items():
        named = ", ".join(f'"{label}"' for label in labels[:_MAX_NAMED])
        more = f" and {len(labels) - _MAX_NAMED} more" if len(labels) > _MAX_NAMED else ""
        log.notices.append(f"{name} {named}{more} {'stay' if len(labels) > 1 else 'stays'} in float: {reason}")


def graphs_in(graph: Graph) -> Iterator[Graph]:
    yield graph
    yield from [region for node in graph.walk() for region in node.op.regions]


def _absorbs(node: Node, activation: Op) -> bool:
    kernel = kernel_for(node)
    return kernel is not None and kernel.activates and activation in ACTIVATIONS and not isinstance(node.op, ops.Pool)


def _usual_type(graph: Graph) -> DType | None:
    """The 8-bit type that most layers need. Using it throughout spares conversions."""
    weights = [found.q for node in graph.walk() if (found := stored_weights(node)) and read_as(node.inputs[0])]
    votes = Counter(q.axis is None and retyped(q, DType.INT8).zero_points != (0,) for q in weights if q.dtype in BYTES)
    return (DType.UINT8 if votes[True] > votes[False] else DType.INT8) if votes else None


class _Fusion:
    def __init__(self, usual_type: DType | None, refusal: Check, keeps_hybrid: bool) -> None:
        self._keeps_hybrid = keeps_hybrid
        self.in_float: dict[tuple[str, str], list[str]] = {}
        self._usual_type = usual_type
        self._refusal = refusal

    def visit(self, node: Node) -> None:
        if isinstance(node.op, ops.Affine | ops.Fused | ops.Opaque) or node.op.regions:
            return
        reals = [value for value in node.inputs if value.dtype.is_float]
        is_layer = isinstance(node.op, Layer) and not node.inputs[1].is_constant and is_weight(node.inputs[1])
        computed = [value for value in reals if not is_weight(value)] or reals[:1]
        if not computed or not all(value.made_by(ops.Dequantize) for value in computed):
            if (self._keeps_hybrid and self._fuse_hybrid(node)) or not is_layer:
                return
            if (joined := node.inputs[0].made_by(ops.Concat)) and all(map(stored, joined[1])):
                self._leave(node, "its input joins tensors that differ in scale or zero point")
            elif _is_quantized(self._last(node)):
                self._leave(node, "its input is not quantized")
            return
        b = FoldingBuilder(node.sources)
        try:
            self._fuse(node, b)
        except UnsupportedError as obstacle:
            if is_layer or _is_quantized(self._last(node)):
                self._leave(node, obstacle.message)
        b.discard_unused()

    def _leave(self, node: Node, reason: str) -> None:
        self.in_float.setdefault((node.op.name, reason), []).append(node.label)

    @staticmethod
    def _last(node: Node) -> Node:
        """The activation that the node's kernel would apply, or else the node."""
        user = node.outputs[0].sole_user
        return user if user and isinstance(user.op, ops.Relu | ops.Clip) and _absorbs(node, user.op) else node

    def _fuse(self, node: Node, b: Builder) -> None:
        kernel, last = kernel_for(node), self._last(node)
        if kernel is None:
            raise UnsupportedError("there is no integer kernel")
        results = [_result_parameters(value, node) if value.dtype.is_float else None for value in last.outputs]
        dtype, operands = self._operands(node, kernel, next(filter(None, results), None), b)
        if any(q and q.dtype.bits != dtype.bits for q in results):
            raise UnsupportedError("its operands and result differ in width")
        inputs = tuple(each.q if isinstance(each, Stored) else None for each in operands)
        outputs = tuple(q and retyped(q, dtype) for q in results)
        if dtype is DType.INT16 and any(q and any(q.zero_points) for q in (*inputs, *outputs)):
            raise UnsupportedError("int16 kernels take no zero point")
        candidate = Candidate(node, [q for q in inputs if q], [q for q in outputs if q])
        for condition in kernel.conditions:
            if (reason := condition(candidate)) is not None:
                raise UnsupportedError(reason)
        op = ops.Fused(node.op, inputs, outputs, None if last is node else last.op)
        integers = [each.integers if isinstance(each, Stored) else each for each in operands]
        fused = Node(op, integers, merged_sources([node, last]))
        b.created.append(fused)
        if refusal := self._refusal(fused):
            raise UnsupportedError(refusal.detail)
        # Quantize nodes stay, to change the type back. Most then have nothing to do, and a later step removes them.
        for old, new, q in zip(last.outputs, fused.outputs, outputs):
            named = old.sole_user.output if q and old.sole_user else old
            new.name, new.type = named.name, new.type.with_shape(old.shape)
            replace_uses(old, dequantize(b, new, q) if q else new)
        remove_unused([last])

    def _operands(
        self, node: Node, kernel: Kernel, result: Quantization | None, b: Builder
    ) -> tuple[DType, list[Stored | Value]]:
        """The kernel's type, and the operands in it."""
        first = next(filter(None, map(read_as, node.inputs[:1] if isinstance(node.op, Layer) else node.inputs)), None)
        if first is None:
            raise UnsupportedError("its input has no single scale in 8 or 16 bits")
        wanted = (self._usual_type, first.dtype, *BYTES) if first.dtype in BYTES else (first.dtype,)
        dtype = next((dtype for dtype in wanted if dtype in kernel.dtypes), None)
        if dtype is None:
            raise UnsupportedError(f"there is no kernel for {first.dtype}")
        if not isinstance(node.op, Layer):
            return dtype, [_operand(b, value, dtype) if value.dtype.is_float else value for value in node.inputs]
        weights = _weights(b, node, dtype)
        beside_weights = weights.q.dtype if weights.q.dtype in BYTES else DType.INT8
        x = _operand(b, node.inputs[0], dtype if dtype is DType.INT16 else beside_weights)
        assert result is not None
        return x.q.dtype, [x, weights, *(integer_bias(b, bias, x.q, weights.q, result) for bias in node.inputs[2:])]

    def _fuse_hybrid(self, node: Node) -> bool:
        """Only where the source did so: rounding the activations changes the results."""
        if not isinstance(node.op, ops.Conv | ops.Linear | ops.MatMul) or not any(map(was_hybrid, node.sources)):
            return False
        (x, _, *bias), weights = node.inputs, stored(node.inputs[1])
        if weights is None or weights.q.dtype not in (DType.INT8, DType.INT4) or any(weights.q.zero_points):
            return False
        if weights.q.axis is not None and stored_weights(node) is None:
            return False
        op = ops.Fused(node.op, (None, weights.q, *[None] * len(bias)), (None,))
        fused = Node(op, [x, weights.integers, *bias], node.sources)
        is_accepted = self._refusal(fused) is None
        if is_accepted:
            replace_uses(node.output, fused.output)
        remove_unused([node, fused])
        return is_accepted


def _is_quantized(node: Node) -> bool:
    return any(isinstance(user.op, ops.Quantize) for value in node.outputs for user in value.users)


def _result_parameters(real: Value, node: Node) -> Quantization:
    if not real.uses and (q := read_as(node.inputs[0])) is not None:
        return q
    if (q := written_as(real)) is not None:
        return q
    others = [user for user in real.users if not isinstance(user.op, ops.Quantize | ops.ShapeOf)]
    if not others:
        raise UnsupportedError("its result has no single scale in 8 or 16 bits")
    user = others[0]
    while user.op.moves_data and (following := user.outputs[0].users):
        user = following[0]
    if not user.outputs:
        raise UnsupportedError("its result is a float output, so it has no scale")
    raise UnsupportedError(f"its result goes to {user.op.name} before it is quantized, so it has no scale")


def _operand(b: Builder, real: Value, dtype: DType) -> Stored:
    found = stored(real)
    if found is None:
        return _uniform_constant(b, real, dtype)
    if found.q.axis is not None:
        raise UnsupportedError("an operand has scales by channel")
    if found.q.dtype.bits != dtype.bits:
        raise UnsupportedError("its operands differ in width")
    if found.integers.is_constant:
        return shifted(b, found, dtype)
    q = retyped(found.q, dtype)
    return found if q == found.q else Stored(quantize(b, real, q), q)


def _uniform_constant(b: Builder, real: Value, dtype: DType) -> Stored:
    """One number is held exactly by a scale of its own."""
    number, steps = uniform_value(real), 64
    if number is None or not (number == 0 or 1e-30 < abs(number) < 1e30):
        raise UnsupportedError("an operand is not quantized")
    zero_point = 128 * dtype.is_unsigned
    integers = np.full(real.type.static_shape, int(np.sign(number)) * steps + zero_point)
    return Stored(b.constant(integers, dtype), Quantization.of(dtype, abs(number) / steps or 1.0, zero_point))


def _weights(b: Builder, node: Node, dtype: DType) -> Stored:
    """Kernels on signed types take weights with the zero point 0. Those on uint8 take any, but one scale only."""
    weights = stored_weights(node)
    if weights is None:
        raise UnsupportedError("its weights are not constants with one scale, or one for each output channel")
    can_be_unsigned = weights.q.axis is None and weights.q.dtype in BYTES and dtype in BYTES
    signed = None if can_be_unsigned and dtype is DType.UINT8 else centred(b, weights)
    if signed is None and not can_be_unsigned:
        raise UnsupportedError("its weights have zero points that int8 kernels do not take")
    return signed or shifted(b, weights, DType.UINT8)


@rule(ops.Quantize)
def _requantize(node: Node, b: Builder) -> Value | None:
    before, after = read_as(node.inputs[0]), parameters_of(node)
    found = stored(node.inputs[0])
    if not (found and before and after) or after.axis is not None or found.integers.is_constant:
        return None
    types = {before.dtype, after.dtype}
    if not (types <= set(BYTES) or types <= {DType.INT8, DType.INT16}):
        return None
    ratio = before.scales[0] / after.scales[0]
    was_so = any(source.op == "QUANTIZE" for source in node.sources)
    if was_so or not types <= set(BYTES) or (256 * ratio).is_integer() or not 2**-16 <= ratio < 256:
        return b.emit(ops.Fused(ops.Identity(), (before,), (after,)), found.integers)
    # XNNPACK's QUANTIZE rounds the ratio of the scales to 1/256, and its MUL does not.
    x, q, unit = found.integers, retyped(before, after.dtype), Quantization.of(after.dtype, 1, 0)
    x = x if q == before else b.emit(ops.Fused(ops.Identity(), (before,), (q,)), x)
    return b.emit(ops.Fused(ops.Mul(), (q, unit), (after,)), x, b.constant(1, after.dtype))
