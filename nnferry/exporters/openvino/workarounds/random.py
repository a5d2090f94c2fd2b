"""Faults of the layers that draw random numbers."""

from __future__ import annotations

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.openvino.workarounds.support import CPU
from nnferry.exporters.workaround import workaround
from nnferry.ir import Node, ops


@workaround(CPU, "RandomUniform leaves a scalar result unset.")
def draws_a_scalar(node: Node) -> bool:
    return not node.output.rank


@workaround(CPU, "Multinomial repeats its samples in every call of one second, and sets none for logits above 88.")
def samples_classes(node: Node) -> bool:
    return isinstance(node.op, ops.Multinomial)


@workaround(CPU, "RandomUniform layers with equal operands are merged, so that they give the same numbers.")
def own_lower_bound(net: Net) -> float | None:
    """One that no other layer has, and that is too small to change a number but 0."""
    return len(net.layers) * 2.0**-100


@workaround(CPU, "What follows from a RandomUniform of fixed size may be folded, as the second operand of Subtract is.")
def never_folded(net: Net, noise: Tensor) -> Tensor | None:
    """The optimizer cannot evaluate an Elu, which leaves these numbers as they are."""
    return net.add("Elu", 1, [noise], noise.type, alpha=1.0)
