"""Rules that bring a norm into the form whose statistics can be gathered over a picture in one pass."""

from __future__ import annotations

from nnferry.ir import Builder, Layout, Node, Value, ops
from nnferry.passes.affine import constant_step
from nnferry.passes.canonical import norms, reshapes
from nnferry.passes.rules import Rule, rule, rules_in


def norm_rules() -> list[Rule]:
    return [flattened_groups_with_sides, scale_after_the_root, *rules_in(norms), *rules_in(reshapes)]


@rule(ops.InstanceNorm)
def flattened_groups_with_sides(node: Node, b: Builder) -> Value | None:
    """A group norm is exported as an instance norm of [batch, groups, rest], in which no axis is the height."""
    op, (flat, scale, bias) = node.op_as(ops.InstanceNorm), node.inputs
    reshaped = flat.made_by(ops.Reshape)
    if not reshaped or op.layout is not Layout.CHANNELS_FIRST or flat.rank != 3 or not flat.type.is_static:
        return None
    x, (batch, groups, _) = reshaped[1][0], flat.type.static_shape
    if x.rank != 4 or x.shape[0] != batch or not x.type.is_static or x.type.static_shape[1] % groups:
        return None
    _, channels, height, width = x.type.static_shape
    grouped = b.emit(op, b.reshape(x, [batch, groups, channels // groups, height, width]), scale, bias)
    return b.reshape(grouped, flat.type.static_shape)


@rule(ops.Mul)
def scale_after_the_root(node: Node, b: Builder) -> Value | None:
    """TFLite gets a norm as centred (rsqrt scale), and (centred rsqrt) scale is what is recognized."""
    centred, factor = node.inputs
    step = constant_step(factor.node) if factor.node and factor.sole_user else None
    if step is None or not isinstance(step.op, ops.Mul) or not step.x.made_by(ops.Rsqrt):
        return None
    return b.mul(b.mul(centred, step.x), step.constant)
