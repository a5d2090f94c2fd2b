"""The subgraphs on scalars that StableHLO's reductions, scatters and sorts take, applied to whole tensors."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call
from nnferry.ir import Builder, DType, Graph, Op, TensorType, Value, ops, regions
from nnferry.ir.copying import inline
from nnferry.ir.op import require

_REDUCTIONS: dict[Op, ops.Reduction] = {
    ops.Add(): ops.Reduction.SUM,
    ops.Mul(): ops.Reduction.PROD,
    ops.Max(): ops.Reduction.MAX,
    ops.Min(): ops.Reduction.MIN,
    ops.Or(): ops.Reduction.MAX,
    ops.And(): ops.Reduction.MIN,
}


def body_of(call: Call, option: str, dtypes: Sequence[DType], results: int) -> Graph:
    def build(scalars: list[Value]) -> list[Value]:
        return [each for each in call.scope.call(call.option(option), scalars) if isinstance(each, Value)]

    graph = regions.trace(call.scope.b.created, [TensorType(dtype, ()) for dtype in dtypes], build).graph
    require(len(graph.outputs) == results, f"its subgraph has {len(graph.outputs)} results, not {results}")
    if not all(isinstance(node.op, ops.Elementwise) for node in graph.nodes()):
        raise UnsupportedError("a subgraph that is not elementwise")
    return graph


def applied(b: Builder, body: Graph, operands: Sequence[Value]) -> list[Value]:
    """Each result has the shape of the last operand, to which the others broadcast."""
    return [b.expand(result, b.shape(operands[-1])) for result in inline(body, b, operands)]


def only_operator(body: Graph) -> Op | None:
    """The operator, if the body just applies one to its first two inputs."""
    node = body.outputs[0].node
    return node.op if node and len(body.outputs) == 1 and node.inputs == body.inputs[:2] else None


def reduction_in(body: Graph) -> ops.Reduction | None:
    node = body.outputs[0].node
    is_plain = node is not None and len(body.outputs) == 1 and set(node.inputs) == set(body.inputs)
    return _REDUCTIONS.get(node.op) if node and is_plain else None
