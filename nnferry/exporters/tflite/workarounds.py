"""Ways around the faults of LiteRT's built-in kernels, and of XNNPACK, its default delegate."""

from __future__ import annotations

import numpy as np

from nnferry.executor.registry import evaluate
from nnferry.exporters.table import max_rank
from nnferry.exporters.tflite.in_place import endangered_operands
from nnferry.exporters.tflite.subgraph import Operator, Subgraph, Tensor
from nnferry.exporters.workaround import Affected, workaround
from nnferry.ir import Builder, DType, Node, Op, Value, ops
from nnferry.ir.dims import is_nonnegative
from nnferry.ir.queries import is_clipped_to
from nnferry.passes.lowering.transcendental import log1p
from nnferry.passes.refusal import Refusal
from nnferry.passes.rules import rule

_LITERT = Affected("LiteRT", ("2.4.1",))
_AVX2 = Affected("LiteRT", ("2.4.1",), "AVX2 without AVX-512")

_FLOAT = np.finfo(np.float32)
_SUMS = (ops.Einsum, ops.Reduce, ops.Linear, ops.Pad, ops.NonZero)  # these may make something out of nothing
_WITHIN_XNNPACK = max_rank(6)


def _is_empty(value: Value) -> bool:
    return 0 in value.shape and value.type.is_static


def _is_known_beforehand(node: Node) -> bool:
    """Whether empty tensors leave the node nothing to compute."""
    if not any(map(_is_empty, (*node.inputs, *node.outputs))) or isinstance(node.op, ops.Opaque) or node.op.regions:
        return False
    if all(map(_is_empty, node.outputs)) or isinstance(node.op, ops.MatMul | ops.ScatterND | ops.ScatterElements):
        return True
    return isinstance(node.op, _SUMS) and all(value.is_constant or _is_empty(value) for value in node.inputs)


@workaround(_LITERT, "XNNPACK and many kernels fail on an empty operand, as in a matrix product.")
def meets_an_empty_tensor(node: Node) -> bool:
    return _is_known_beforehand(node) or (isinstance(node.op, ops.Concat) and any(map(_is_empty, node.inputs)))


def _nothing(b: Builder, value: Value) -> Value:
    return b.constant(np.zeros(value.type.static_shape), value.dtype)


@rule(Op, order=-30)
def known_without_elements(node: Node, b: Builder) -> list[Value] | None:
    if not _is_known_beforehand(node):
        return None
    if all(map(_is_empty, node.outputs)):
        return [_nothing(b, value) for value in node.outputs]
    if isinstance(node.op, ops.ScatterND | ops.ScatterElements):
        return node.inputs[:1]
    arrays = [(value if value.is_constant else _nothing(b, value)).array() for value in node.inputs]
    return [b.constant(array, value.dtype) for array, value in zip(evaluate(node, arrays), node.outputs)]


@workaround(_LITERT, "XNNPACK takes some operators at any rank, and then fails on those above rank 6.")
def delegable_rank(node: Node) -> Refusal | None:
    return _WITHIN_XNNPACK(node)


@workaround(_LITERT, "XNNPACK reads a STRIDED_SLICE stop of 0 as the end of the axis.")
def stop_before_the_start(bound: slice) -> int | None:
    return -ops.END if bound.stop == 0 and bound.step > 0 else None


@workaround(_LITERT, "XNNPACK unpacks a float16 constant as it loads the model, and never writes it to an output.")
def is_widened_constant(tensor: Tensor) -> bool:
    producer = tensor.producer
    return producer is not None and producer.code == "DEQUANTIZE" and all(x and x.data for x in producer.inputs)


@workaround(_LITERT, "Both branches of an IF are prepared, and the one that is not taken may not suit the sizes.")
def prepares_both_branches(node: Node) -> bool:
    return not all(value.type.is_static for region in node.op.regions for value in region.inputs)


@workaround(_LITERT, "A WHILE whose carried tensor grows from size 0 to 1 is taken for a static one, and fails.")
def overlooks_growth(node: Node) -> bool:
    return any(first.shape != inner.shape for first, inner in zip(node.inputs, node.op_as(ops.While).body.inputs))


def with_hidden_sizes(subgraph: Subgraph, x: Tensor) -> Tensor:
    """x, with sizes that LiteRT learns only when the subgraph runs. This serves the two workarounds above."""
    hidden = subgraph.cast(subgraph.cast(subgraph.shape_of(x), DType.INT64), DType.INT32)
    return subgraph.emit("RESHAPE", [x, hidden], x.like())


@workaround(_LITERT, "A built-in kernel that works in place can overwrite a tensor that is still to be read.")
def keep_shared_tensors(g: Subgraph) -> None:
    """The kernel gets a copy, by a SLICE where it can, which delegates take."""
    operators = g.needed_operators()
    g.operators = []
    places: dict[Operator, list[int]] = {}
    for operator, place in endangered_operands(operators, g.outputs):
        places.setdefault(operator, []).append(place)
    for operator in operators:
        for place in places.get(operator, ()):
            operator.inputs = operands = list(operator.inputs)
            x = operands[place]
            assert x is not None
            sizes = g.shape_of(x) if x.is_static else g.constant([-1] * x.rank)
            bounds = [g.constant([0] * x.rank), sizes] if 0 < x.rank <= 5 else []
            operands[place] = g.emit("SLICE" if bounds else "CAST", [x, *bounds], x.like())
        g.operators.append(operator)


@workaround(_LITERT, "RANGE fails where it would be empty because it runs the wrong way.")
def bounded_stop(g: Subgraph, node: Node, start: Tensor, stop: Tensor, step: Tensor) -> Tensor | None:
    first, last, stride = (value.type.elements().item() for value in node.inputs)
    if not isinstance(stride, int):
        rising = g.emit("GREATER", [step, g.constant(0, node.output.dtype)], step.like(dtype=DType.BOOL))
        ends = [g.emit(name, [start, stop], stop.like()) for name in ("MAXIMUM", "MINIMUM")]
        return g.emit("SELECT_V2", [rising, *ends], stop.like())
    if first is None or last is None or not is_nonnegative((last - first) * stride):
        return g.emit("MAXIMUM" if stride > 0 else "MINIMUM", [start, stop], stop.like())
    return None


@workaround(_LITERT, "NON_MAX_SUPPRESSION_V4 drops a box whose overlap equals the threshold.")
def next_threshold(b: Builder, overlap: Value) -> Value:
    return b.add(b.mul(overlap, 1 + float(_FLOAT.eps)), float(_FLOAT.tiny))


@workaround(_LITERT, "NON_MAX_SUPPRESSION_V4 picks a box of no area again and again.")
def boxes_without_area(b: Builder, boxes: Value) -> Value:
    first, second = b.split(boxes, 1, [2, 2])
    return b.emit(ops.Equal(), b.mul(*b.split(b.sub(second, first), 1, [1, 1])), 0)


@workaround(_LITERT, "CAST of a float to a narrow or unsigned integer saturates, where other runtimes wrap.")
def before_wrapping(g: Subgraph, node: Node, x: Tensor) -> Tensor | None:
    dtype = node.output.dtype
    if not (node.inputs[0].dtype.is_float and dtype.is_integer and (dtype.bits < 32 or dtype is DType.UINT32)):
        return None
    if is_clipped_to(node.inputs[0], dtype.limits[0], dtype.limits[1] if dtype.bits < 32 else np.inf):
        return None
    return g.cast(x, DType.INT32 if dtype.bits < 32 else DType.INT64)


@rule(ops.Log1p, description="Log1p by Log", order=-1)
@workaround(_AVX2, "XNNPACK's LOG of infinity is 88.4.")
def log1p_of_infinity(node: Node, b: Builder) -> list[Value] | None:
    """A plain Log stays one operator, and so does the bounded Log1p within a Softplus."""
    (x,) = node.inputs
    if x.made_by(ops.Exp):
        return None
    excess = b.emit(ops.Relu(), b.sub(x, float(np.finfo(x.dtype.numpy).max)))
    return [b.add(y, excess) for y in log1p(node, b) or ()]


@workaround(_LITERT, "A loop whose sizes change prepares its body in every round, which starts a seed's numbers anew.")
def drops_its_seed(is_in_region: bool) -> bool:
    return is_in_region
