"""Operators that draw random numbers."""

from __future__ import annotations

from nnferry.exporters.onnx.steps import TABLE, Emitter, Tensor
from nnferry.exporters.table import constant, dtypes, unless
from nnferry.ir import DType, Node, ops
from nnferry.passes.refusal import Cause

_has_no_samples = unless("no samples", lambda _, node: 0 in node.output.shape, Cause.SIZE)


def _seed(node: Node) -> dict[str, float]:
    """The attribute is one float32, which holds 24 bits."""
    seed = node.op_as(ops.Random).seed
    if seed is None:
        return {}
    return {"seed": float((seed[0] + 1_000_003 * seed[1]) % 2**24 if seed[1] else seed[0])}


@TABLE.add(ops.RandomNormal, "RandomNormalLike")
@TABLE.add(ops.RandomUniform, "RandomUniformLike")
def _filled(w: Emitter, node: Node, shape: Tensor) -> Tensor:
    type, result = node.output.type, Tensor(node.output.type)
    if type.is_static and type.rank:
        w.add(node.op.name, [], [result], {"dtype": type.dtype, "shape": list(type.static_shape), **_seed(node)})
    else:
        zero = w.constant(0, type.dtype)
        w.add(f"{node.op.name}Like", [w.emit("Expand", zero, shape) if type.rank else zero], [result], _seed(node))
    return result


@TABLE.add(ops.Multinomial, "Multinomial", constant(1, what="a count"), _has_no_samples, dtypes(DType.FLOAT32))
def _multinomial(w: Emitter, node: Node, logits: Tensor, count: Tensor) -> Tensor:
    result, size = Tensor(node.output.type), int(node.inputs[1].array())
    w.add("Multinomial", [logits], [result], {"dtype": DType.INT64, "sample_size": size, **_seed(node)})
    return result
