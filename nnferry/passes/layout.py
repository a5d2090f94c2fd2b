"""Removes transposes by running whole regions of the graph with their axes in another order.

A region grows from a Transpose through every node that can follow it and that the target still accepts then.
It is permuted if fewer bytes are transposed afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import Builder, Graph, Node, Perm, Value, Weights, ops
from nnferry.ir.graph import remove_unused
from nnferry.ir.op import Follows, Permuted
from nnferry.ir.queries import is_weight, situation_of
from nnferry.ir.types import inverse, permute
from nnferry.passes import layout_cleanup
from nnferry.passes.canonical import reshapes
from nnferry.passes.common import merge_common
from nnferry.passes.engine import replace, rewrite
from nnferry.passes.permuting import across_reshape, between_transposes, only_moves_unit_axes, permuted_operands
from nnferry.passes.rules import Journal, rules_in

Refusal = Callable[[Node], str | None]

_MAX_ROUNDS = 12
_FREE_SIZE = 32  # what a free dimension counts for
_CALL_COST = 64  # in bytes: of two choices that move as much, the one with fewer operators wins
_RESHAPE_COST = 1
_WORTH_MORE_OPERATORS = 0.8  # more transposes than before must move at most this share of the bytes


def settle_layout(graph: Graph, refusal: Refusal, journal: Journal) -> None:
    """Cancel the transposes of a legal graph."""
    kinds = {type(node.op) for node in graph.walk()}
    if ops.Transpose not in kinds:
        return
    tidying = rules_in(reshapes)

    def tidy() -> None:
        rewrite(graph, tidying, journal, refusal)
        merge_common(graph, ops.Transpose)

    tidy()
    # Small regions first: one that reaches across Reshapes is permuted whole or not at all.
    for crosses_reshapes in (False, True) if ops.Reshape in kinds else (False,):
        for _ in range(_MAX_ROUNDS):
            current = _Round(refusal, crosses_reshapes)
            if current.run(graph):
                tidy()
            if not current.put_some_off:
                break
    rewrite(graph, [*tidying, *rules_in(layout_cleanup)], journal, refusal)
    merge_common(graph, ops.Transpose)


@dataclass(frozen=True)
class _Move:
    """The new order of axes of a node's operands (None for one that stays), and of its results."""

    operands: tuple[Perm | None, ...]
    results: Perm


class _Round:
    """Permutes regions that do not touch each other."""

    def __init__(self, refusal: Refusal, crosses_reshapes: bool) -> None:
        self.put_some_off = False
        self._refusal = refusal
        self._crosses_reshapes = crosses_reshapes
        self._visited: set[tuple[Value, Perm]] = set()
        self._changed: set[Value] = set()
        self._moves: dict[Hashable, _Move | None] = {}

    def run(self, graph: Graph) -> bool:
        chosen = []
        changed_inside = False
        for node in graph.nodes():
            for inner in node.op.regions:
                changed_inside |= self.run(inner)
            if isinstance(node.op, ops.Transpose):
                for seed in ((node.output, inverse(node.op.perm)), (node.inputs[0], node.op.perm)):
                    region = self._grow(*seed)
                    roots = _roots(region)
                    if not self._changed.isdisjoint(roots):
                        self.put_some_off = True
                    elif region and _pays(region, roots):
                        self._changed.update(roots)
                        chosen.append(region)
        for region in chosen:
            for node, move in region.items():
                _apply(node, move)
        return changed_inside or bool(chosen)

    def _grow(self, seed: Value, seed_perm: Perm) -> dict[Node, _Move]:
        region: dict[Node, _Move] = {}
        pending = [(seed, seed_perm)]
        while pending:
            value, perm = pending.pop()
            if (value, perm) in self._visited or value.rank != len(perm) or is_weight(value):
                continue
            self._visited.add((value, perm))
            for node, index in (*([(value.node, None)] if value.node else []), *value.uses):
                move = None if node in region else self._move(node, index, perm)
                if move is not None:
                    region[node] = move
                    pending += [(x, order) for x, order in zip(node.inputs, move.operands) if order is not None]
                    pending += [(y, move.results) for y in node.outputs]
        return region

    def _move(self, node: Node, index: int | None, perm: Perm) -> _Move | None:
        """How the node follows, if its operand `index` (or with None, its result) is transposed by `perm`."""
        if isinstance(node.op, ops.Reshape):
            return _move_reshape(node, index, perm) if self._crosses_reshapes else None
        if isinstance(node.op, ops.Transpose) or not node.outputs or node.outputs[0].rank != len(perm):
            return None
        situation = situation_of(node), perm
        if situation not in self._moves:
            self._moves[situation] = _accepted_move(node, perm, self._refusal)
        move = self._moves[situation]
        return move if move and (index is None or move.operands[index] is not None) else None


def _accepted_move(node: Node, perm: Perm, refusal: Refusal) -> _Move | None:
    permuted = node.op.permuted(perm, node.input_types)
    if permuted is None:
        return None
    b = FoldingBuilder()
    roles = zip(node.inputs, permuted.operands)
    operands = [_stand_in(x, perm) if follows is Follows.AXES else x for x, follows in roles]
    rest = tuple(Follows.NOTHING if follows is Follows.AXES else follows for follows in permuted.operands)
    trial = Node(permuted.op, permuted_operands(b, operands, Permuted(permuted.op, rest), perm))
    is_accepted = not any(refusal(new) for new in (trial, *b.discard_unused()))
    remove_unused([trial])
    move = _Move(tuple(perm if follows is Follows.AXES else None for follows in permuted.operands), perm)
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


def _move_reshape(node: Node, index: int | None, perm: Perm) -> _Move | None:
    before, after = node.inputs[0].shape, node.output.shape
    if index == 1 or not node.inputs[1].is_constant:
        return None
    other = across_reshape(after, before, perm) if index is None else across_reshape(before, after, perm)
    if other is None:
        return None
    return _Move((other, None), perm) if index is None else _Move((perm, None), other)


def _roots(region: dict[Node, _Move]) -> dict[Value, None]:
    """The tensors that the region makes or reads, seen through any Transpose."""
    roots: dict[Value, None] = {}
    for node, move in region.items():
        for value in (*node.outputs, *(x for x, perm in zip(node.inputs, move.operands) if perm is not None)):
            transposed = value.made_by(ops.Transpose)
            if not is_weight(value):
                roots[transposed[1][0] if transposed else value] = None
    return roots


def _pays(region: dict[Node, _Move], roots: dict[Value, None]) -> bool:
    before, after = ([cost for root in roots for cost in _costs(root, moves)] for moves in ({}, region))
    adds_transposes = sum(cost > _RESHAPE_COST for cost in after) > sum(cost > _RESHAPE_COST for cost in before)
    return sum(after) < sum(before) * (_WORTH_MORE_OPERATORS if adds_transposes else 1)


def _costs(root: Value, region: dict[Node, _Move]) -> list[int]:
    """The bytes that each Transpose of `root` moves once `region` is permuted."""
    identity = tuple(range(root.rank))
    held = region[root.node].results if root.node in region else identity
    shape = permute(root.shape, held)
    size = math.prod(dim if isinstance(dim, int) else _FREE_SIZE for dim in shape) * root.dtype.numpy.itemsize
    wanted = set()
    for node, index, order in _final_uses(root, identity):
        perm = region[node].operands[index] if node in region else None
        if perm is not None:
            extra = len(perm) - len(order)
            order = permute(order, tuple(axis - extra for axis in perm if axis >= extra))
        wanted.add(permute(inverse(held), order))
    return [_RESHAPE_COST if only_moves_unit_axes(shape, perm) else size + _CALL_COST for perm in wanted - {identity}]


def _final_uses(root: Value, identity: Perm) -> Iterator[tuple[Node, int, Perm]]:
    """Each use of the elements of `root`, directly or through a Transpose, with the order that it sees."""
    for node, index in root.uses:
        uses = [(node, index, identity)]
        if isinstance(node.op, ops.Transpose):
            uses = [(user, position, node.op.perm) for user, position in node.output.uses]
        yield from (use for use in uses if not isinstance(use[0].op, ops.ShapeOf))


def _apply(node: Node, move: _Move) -> None:
    b = FoldingBuilder(node.sources)
    results = (
        _reshaped(b, node, move) if isinstance(node.op, ops.Reshape) else between_transposes(b, node, move.results)
    )
    assert results is not None
    held = Graph([], results)
    replace(node, held, b.discard_unused())


def _reshaped(b: Builder, node: Node, move: _Move) -> list[Value]:
    x, sizes = node.inputs
    reshaped = b.reshape(b.transpose(x, move.operands[0] or ()), b.gather(sizes, move.results))
    return [b.transpose(reshaped, inverse(move.results))]
