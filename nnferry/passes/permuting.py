"""Builds a node again for tensors whose axes are in another order."""

from __future__ import annotations

from nnferry.ir import Builder, Dim, Node, Perm, Shape, Value, ops
from nnferry.ir.op import Follows
from nnferry.ir.types import inverse, permute


def permuted_operand(b: Builder, value: Value, follows: Follows, perm: Perm) -> Value:
    if follows is Follows.ORDER:
        return b.gather(value, perm)
    if follows is Follows.NOTHING or (value.rank < len(perm) and value.type.size == 1):
        return value
    if value.rank == len(perm) and (inner := value.made_by(ops.Transpose)):
        return b.transpose(inner[1][0], permute(inner[0].perm, perm))
    return b.transpose(b.with_rank(value, len(perm)), perm)


def between_transposes(b: Builder, node: Node, perm: Perm) -> list[Value] | None:
    """The node's results, computed on tensors transposed by `perm` and then transposed back."""
    permuted = node.op.permuted(perm, node.input_types)
    if permuted is None:
        return None
    roles = zip(node.inputs, permuted.operands, strict=True)
    results = b.emit_all(permuted.op, *[permuted_operand(b, x, follows, perm) for x, follows in roles])
    return [b.transpose(result, inverse(perm)) for result in results]


def only_moves_unit_axes(shape: Shape, perm: Perm) -> bool:
    """Whether the transposition leaves the elements in their order."""
    others = [axis for axis in perm if shape[axis] != 1]
    return others == sorted(others)


def across_reshape(before: Shape, after: Shape, perm: Perm) -> Perm | None:
    """The transposition of a Reshape's result that a plain Reshape makes of its operand transposed by `perm`."""
    groups = axis_groups(before, after)
    if groups is None:
        return None
    order = [axis for axis in perm if before[axis] != 1]
    placed = []
    for old, new in groups:
        solid = [axis for axis in old if before[axis] != 1]
        start = order.index(solid[0]) if solid else 0
        if order[start : start + len(solid)] != solid:
            return None
        placed.append((perm.index((solid or old)[0]) if old else -1, new))
    return tuple(axis for _, new in sorted(placed) for axis in new)


def axis_groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of axes of the two shapes that hold the same elements."""
    if 0 in before:
        return None
    ends: dict[Dim, int] = {}
    size: Dim = 1
    for axis, dim in enumerate(after):
        size = size * dim
        ends.setdefault(size, axis + 1)
    groups: list[tuple[list[int], list[int]]] = []
    size, old_start, new_start = 1, 0, 0
    for axis, dim in enumerate(before):
        size = size * dim
        if ends.get(size, 0) > new_start:
            groups.append((list(range(old_start, axis + 1)), list(range(new_start, ends[size]))))
            old_start, new_start = axis + 1, ends[size]
    if not groups or any(dim != 1 for dim in (*before[old_start:], *after[new_start:])):
        return None
    groups[-1][0].extend(range(old_start, len(before)))
    groups[-1][1].extend(range(new_start, len(after)))
    return groups
