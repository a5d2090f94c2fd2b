"""Branches, loops, and layers of an OpenVINO source that are written back as they were."""

from __future__ import annotations

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.net import TABLE, Body, Net, Tensor
from nnferry.exporters.openvino.translation import inline
from nnferry.exporters.table import unless
from nnferry.formats.openvino import ForeignLayer
from nnferry.ir import Graph, Node, ops
from nnferry.passes.refusal import Cause

_has_no_idle_tensor = unless(
    "an unused result", lambda _, node: workarounds.carries_idle_tensor(node), Cause.WRONG_RESULT
)


def _branch(prefix: str, graph: Graph) -> Body:
    net = Net()
    parameters = [net.parameter(value.type) for value in graph.inputs]
    results = [net.result(x) for x in inline(net, graph, parameters)]
    return Body(prefix, net, [(place, x.layer) for place, x in enumerate(parameters, 1)], results)


@TABLE.add(ops.If, "If", _has_no_idle_tensor)
def branch(net: Net, node: Node, *operands: Tensor) -> list[Tensor]:
    op, layer = node.op_as(ops.If), net.add_all("If", 8, operands, [value.type for value in node.outputs])
    layer.bodies = _branch("then_", op.then), _branch("else_", op.otherwise)
    return layer.outputs


@TABLE.add(ops.While, "Loop", _has_no_idle_tensor)
def loop(net: Net, node: Node, *operands: Tensor) -> list[Tensor]:
    """A Loop asks after each round whether to go on, so the condition stands both before it and in its body."""
    op, inner = node.op_as(ops.While), Net()
    (starts,) = inline(net, op.condition, operands)
    layer = net.add_all("Loop", 5, [net.constant(-1), starts, *operands], [value.type for value in node.outputs])
    parameters = [inner.parameter(value.type) for value in op.body.inputs]
    carried = inline(inner, op.body, parameters)
    (goes_on,) = inline(inner, op.condition, [*carried, *parameters[len(carried) :]])
    for place, value in enumerate(op.body.outputs):
        x, others = carried[place], {*op.body.inputs[: len(carried)]} - {op.body.inputs[place]}
        carried[place] = workarounds.separate_back_edge(inner, value, others, x, goes_on) or x
    results, layers = [inner.result(x) for x in carried], [x.layer for x in parameters]
    layer.bodies = [
        Body("", inner, list(enumerate(layers, 2)), results, list(zip(results, layers)), inner.result(goes_on))
    ]
    return layer.outputs


def _is_unwritable(op: ops.Opaque, node: Node) -> bool:
    return not isinstance(op.payload, ForeignLayer) or not all(x.type.is_known for x in (*node.inputs, *node.outputs))


@TABLE.add(ops.Opaque, "the source's own layer", unless("no such operator", _is_unwritable, Cause.OPERATOR))
def foreign(net: Net, node: Node, *operands: Tensor) -> list[Tensor]:
    op = node.op_as(ops.Opaque)
    assert isinstance(op.payload, ForeignLayer)
    return net.add_all(op.payload.type, op.payload.version, operands, op.results, **op.payload.attributes).outputs
