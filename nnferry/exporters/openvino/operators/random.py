"""Layers that draw random numbers."""

from __future__ import annotations

from nnferry.exporters.openvino import workarounds
from nnferry.exporters.openvino.net import TABLE, Net, Tensor
from nnferry.exporters.table import dtypes, unless
from nnferry.ir import DType, Node, ops
from nnferry.passes.refusal import Cause


def _seeds(node: Node) -> dict[str, int]:
    """Two zeros mean no seed."""
    seed = node.op_as(ops.Random).seed
    first, second = (0, 1) if seed == (0, 0) else seed or (0, 0)
    return {"global_seed": first % 2**63, "op_seed": second % 2**63}


@TABLE.add(
    ops.RandomUniform,
    "RandomUniform",
    unless("type float64", lambda op, _: op.dtype is not DType.FLOAT32, Cause.TYPE),
    unless("a scalar", lambda _, node: workarounds.draws_a_scalar(node), Cause.RANK),
)
def uniform(net: Net, node: Node, shape: Tensor) -> Tensor:
    low, high = (net.constant(bound, DType.FLOAT32) for bound in (workarounds.own_lower_bound(net) or 0, 1))
    noise = net.add("RandomUniform", 8, [shape, low, high], node.output.type, output_type="f32", **_seeds(node))
    return workarounds.never_folded(net, noise) or noise


@TABLE.add(
    ops.Multinomial,
    "",
    unless("OpenVINO draws its samples wrongly", lambda _, node: workarounds.samples_classes(node), Cause.WRONG_RESULT),
    dtypes(DType.FLOAT32),
)
def multinomial(net: Net, node: Node, logits: Tensor, count: Tensor) -> Tensor:
    attributes = {"convert_type": "i64", "with_replacement": True, "log_probs": True, **_seeds(node)}
    return net.add("Multinomial", 13, [logits, count], node.output.type, **attributes)
