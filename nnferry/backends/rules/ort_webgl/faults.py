"""Ways around the faults that no one node shows. They come from how the back end shares textures and shaders."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from nnferry.exporters.onnx.operators.elementwise import Alias
from nnferry.exporters.workaround import Affected, workaround
from nnferry.ir import Builder, DType, Graph, Node, Op, Shape, Value, ops
from nnferry.passes.rules import RewriteLog

_WEBGL = Affected("ONNX Runtime Web", ("1.31",))
_RELABELLING = (ops.Cast, Alias)
_RESHAPING = (ops.Reshape, ops.Squeeze, ops.Unsqueeze)
_FUSED = (ops.Relu, ops.Sigmoid, ops.Clip)


def work_around(graph: Graph, log: RewriteLog) -> None:
    for fix in (separate_filters, separate_outputs, separate_activations, copy_reshaped):
        fix(graph)


def _is_plain_conv(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups == 1


@workaround(_WEBGL, "A filter is kept in a packed texture, which any other user of the same constant misreads.")
def separate_filters(graph: Graph) -> None:
    """The file holds equal constants once, so the other user gets its own from half of a longer one."""
    filters: defaultdict[Shape, list[Value]] = defaultdict(list)
    for node in filter(_is_plain_conv, graph.nodes()):
        filters[node.inputs[1].shape] += [node.inputs[1]] * node.inputs[1].is_constant
    for node in graph.nodes():
        for index, x in enumerate(node.inputs):
            is_other = x.is_constant and not (index == 1 and _is_plain_conv(node))
            if is_other and any(np.array_equal(x.array(), same.array()) for same in filters.get(x.shape, ())):
                b = Builder(node.sources)
                doubled = b.constant(np.concatenate([x.array()] * 2), x.dtype)
                node.set_input(index, b.cut(doubled, 0, 0, x.type.static_shape[0]))


@workaround(_WEBGL, "Once it has fused or deleted a node, an output that has another use is mistaken for another.")
def separate_outputs(graph: Graph) -> None:
    for index, y in enumerate(list(graph.outputs)):
        if y.node is not None and len(y.uses) > 1:
            graph.sink.set_input(index, Builder(y.node.sources).emit(Alias(), y))


@workaround(_WEBGL, "Convolutions of equal sizes share one shader, with the fused activation of the first.")
def separate_activations(graph: Graph) -> None:
    activations = {node: _activation(node) for node in graph.nodes() if _is_plain_conv(node)}
    kinds: defaultdict[Hashable, set[Op | None]] = defaultdict(set)
    for node, activation in activations.items():
        kinds[_shader(node)].add(activation.op if activation else None)
    for node, activation in activations.items():
        if activation is not None and len(kinds[_shader(node)]) > 1:
            activation.set_input(0, Builder(activation.sources).emit(Alias(), node.output))


def _activation(conv: Node) -> Node | None:
    user = conv.output.sole_user
    return user if user is not None and isinstance(user.op, _FUSED) else None


def _shader(conv: Node) -> Hashable:
    return conv.inputs[1].shape, len(conv.inputs), conv.output.shape


@workaround(_WEBGL, "A Reshape keeps its operand's texture, but many operators expect the one for the new shape.")
def copy_reshaped(graph: Graph) -> None:
    copies: dict[Value, Value] = {}
    for node in graph.nodes():
        for index in _operands_read_in_place(node):
            x = node.inputs[index]
            if x not in copies and _has_another_texture(x):
                copies[x] = _copy(Builder(node.sources), x)
            node.set_input(index, copies.get(x, x))


def _operands_read_in_place(node: Node) -> Iterator[int]:
    op, shapes = node.op, [x.shape for x in node.inputs]
    if isinstance(op, (*_RELABELLING, *_RESHAPING)):
        return
    is_in_step = isinstance(op, ops.Elementwise) and shapes[0] == shapes[-1]
    for index, shape in enumerate(shapes):
        if bool(shape) if is_in_step else not shape or (index == 0 and isinstance(op, ops.Pad | ops.Softmax)):
            yield index


def _has_another_texture(x: Value) -> bool:
    """Than one of its shape would get. A scalar that a Reshape gives has no strides, and cannot be indexed."""
    origin, is_reshaped = x, False
    while (node := origin.node) is not None and isinstance(node.op, (*_RELABELLING, *_RESHAPING)):
        origin, is_reshaped = node.inputs[0], is_reshaped or isinstance(node.op, _RESHAPING)
    if is_reshaped and not x.rank:
        return True
    return bool(origin.made_by(ops.DepthToSpace)) or _texture(origin.shape) != _texture(x.shape)


def _texture(shape: Shape) -> Hashable:
    """What decides its width and height, on any GPU: the sizes above 1, but a column stays one."""
    return tuple(size for size in shape if size != 1), len(shape) == 2 and shape[1] == 1


def _copy(b: Builder, x: Value) -> Value:
    if x.dtype is DType.BOOL:
        return b.emit(ops.Greater(), _copy(b, b.cast(x, DType.FLOAT32)), 0.5)
    real = b.cast(x, DType.FLOAT32)
    copy = b.emit(ops.Concat(0), real) if x.rank else b.mul(real, 1)
    return b.cast(b.emit(ops.Floor(), copy) if x.dtype.is_integer else copy, x.dtype)
