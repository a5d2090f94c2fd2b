"""Regions of a graph that can run with their axes in another order: finding one, and rebuilding it that way."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable
from typing import TypeAlias

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Builder, Node, Perm, Value, Weights, ops
from nnferry.ir.graph import keep_known_sizes, remove_unused, replace_uses
from nnferry.ir.op import Follows, Permuted
from nnferry.ir.queries import is_weight, situation_of
from nnferry.ir.types import inverse, permute
from nnferry.passes.permuting import across_reshape, permuted_operand
from nnferry.passes.refusal import Check
from nnferry.support.records import frozen


@frozen
class Move:
    """The new form of a node, the new order of axes of its operands (None for one that stays), and of its results."""

    form: Permuted
    operands: tuple[Perm | None, ...]
    results: Perm


Region: TypeAlias = dict[Node, Move]


class RegionFinder:
    """Grows regions through the nodes that can follow a permutation, and that the target still accepts then."""

    def __init__(self, refusal: Check, *, crosses_reshapes: bool = False) -> None:
        self._refusal = refusal
        self._crosses_reshapes = crosses_reshapes
        self._visited: set[tuple[Value, Perm]] = set()
        self._moves: dict[Hashable, Move | None] = {}

    def grow(self, seed: Value, seed_perm: Perm, barred: Container[Node] = ()) -> Region:
        """The nodes that follow if `seed` is transposed. A region is found once, and is empty from then on."""
        region: Region = {}
        pending = [(seed, seed_perm)]
        while pending:
            value, perm = reached = pending.pop()
            if reached in self._visited or value.rank != len(perm) or is_weight(value):
                continue
            self._visited.add(reached)
            for node, index in (*([(value.node, None)] if value.node else []), *value.uses):
                move = None if node in region or node in barred else self.move(node, index, perm)
                if move is not None:
                    region[node] = move
                    pending += [(x, order) for x, order in zip(node.inputs, move.operands) if order is not None]
                    pending += [(y, move.results) for y in node.outputs]
        return region

    def move(self, node: Node, index: int | None, perm: Perm) -> Move | None:
        """How the node follows, if its operand `index` (or with None, its result) is transposed by `perm`."""
        if isinstance(node.op, ops.Reshape):
            return _move_reshape(node, index, perm) if self._crosses_reshapes else None
        if isinstance(node.op, ops.Transpose) or not node.outputs or node.outputs[0].rank != len(perm):
            return None
        if isinstance(node.op, ops.Affine) and self._has_fixed_edge(node, perm):
            return None
        situation = situation_of(node), perm
        try:
            move = self._moves[situation]
        except KeyError:
            move = self._moves[situation] = _accepted_move(node, perm, self._refusal)
        return move if move and (index is None or move.operands[index] is not None) else None

    def _has_fixed_edge(self, node: Node, perm: Perm) -> bool:
        """Whether its integers are an input or output of the graph, of a type that the target cannot transpose."""
        if isinstance(node.op, ops.Dequantize):
            integers = node.inputs[0]
            is_edge = integers.node is None and not integers.is_constant
        else:
            integers = node.output
            is_edge = integers.is_output
        return is_edge and self._refusal(Node(ops.Transpose(perm), [Value(integers.type)])) is not None


def _accepted_move(node: Node, perm: Perm, refusal: Check) -> Move | None:
    form = node.op.permuted(perm, node.input_types)
    if form is None:
        return None
    b = FoldingBuilder()
    operands = [
        _stand_in(x, perm) if follows is Follows.AXES else permuted_operand(b, x, follows, perm)
        for x, follows in zip(node.inputs, form.operands, strict=True)
    ]
    trial = Node(form.op, operands)
    is_accepted = not any(refusal(new) for new in (trial, *b.discard_unused()))
    remove_unused([trial])
    move = Move(form, tuple(perm if follows is Follows.AXES else None for follows in form.operands), perm)
    return move if is_accepted else None


def _stand_in(value: Value, perm: Perm) -> Value:
    """A value like `value` transposed, made without moving any data."""
    if value.rank < len(perm) and value.type.size == 1:
        return value
    type = value.type.with_shape(permute((1,) * (len(perm) - value.rank) + value.shape, perm))
    source = value.weights
    if source is None:
        return Value(type)
    full = permute(type.static_shape, inverse(perm))
    moved = Weights(
        type.dtype, type.static_shape, lambda: source.array().reshape(full).transpose(perm), half=source.half
    )
    return Value(type, weights=moved)


def _move_reshape(node: Node, index: int | None, perm: Perm) -> Move | None:
    before, after = node.inputs[0].shape, node.output.shape
    if index == 1:
        return None
    other = across_reshape(after, before, perm) if index is None else across_reshape(before, after, perm)
    if other is None:
        return None
    form = Permuted(node.op, (Follows.AXES, Follows.ORDER))
    return Move(form, (other, None), perm) if index is None else Move(form, (perm, None), other)


def permute_region(region: Region, in_order: Iterable[Node]) -> None:
    """Rebuild the region's nodes as they move, with transposes only at its edge. `in_order` is the graph's nodes."""
    b = FoldingBuilder()
    nodes = [node for node in in_order if node in region]
    transposed: dict[tuple[Value, Perm], Value] = {}
    for node in nodes:
        b.sources, move = node.sources, region[node]
        for old, new in zip(node.outputs, _rebuilt(b, node, move, transposed), strict=True):
            if not (new.shape == (shape := permute(old.shape, move.results)) or new.node is None):
                keep_known_sizes(new, old.type.with_shape(shape))
            transposed[old, move.results] = new
    for node in nodes:
        b.sources, perm = node.sources, region[node].results
        for old in node.outputs:
            if not all(user in region for user, _ in old.uses):
                replace_uses(old, b.transpose(transposed[old, perm], inverse(perm)))
    remove_unused([*b.created, *nodes])


def _rebuilt(b: Builder, node: Node, move: Move, transposed: dict[tuple[Value, Perm], Value]) -> list[Value]:
    operands = []
    for x, follows, perm in zip(node.inputs, move.form.operands, move.operands):
        if perm is None:
            operands.append(permuted_operand(b, x, follows, move.results))
            continue
        if (x, perm) not in transposed:
            transposed[x, perm] = permuted_operand(b, x, follows, perm)
        operands.append(transposed[x, perm])
    return b.emit_all(move.form.op, *operands)
