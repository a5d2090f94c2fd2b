"""Chooses the regions of a graph that run with their axes in another order: those where fewer bytes move then."""

from __future__ import annotations

import math
from collections.abc import Iterator

from nnferry.ir import Graph, Node, Perm, Value, ops
from nnferry.ir.op import Spatial
from nnferry.ir.queries import is_weight
from nnferry.ir.types import inverse, permute
from nnferry.passes.canonical import reshapes
from nnferry.passes.common import merge_common
from nnferry.passes.engine import rewrite
from nnferry.passes.layout import cleanup as layout_cleanup
from nnferry.passes.layout.regions import Region, RegionFinder, permute_region
from nnferry.passes.permuting import only_moves_unit_axes
from nnferry.passes.refusal import Check
from nnferry.passes.rules import RewriteLog, rules_in

_MAX_ROUNDS = 12
_FREE_SIZE = 32  # what a free dimension counts for
_CALL_COST = 64  # in bytes: of two choices that move as much, the one with fewer operators wins
_RESHAPE_COST = 1
_WORTH_MORE_OPERATORS = 0.8  # more transposes than before must move at most this share of the bytes


def in_wrong_layout(graph: Graph, refusal: Check) -> Region:
    """The nodes that the target refuses for their layout alone, each with its move to the other."""
    finder = RegionFinder(refusal)
    moves: Region = {}
    for node in graph.nodes():
        if isinstance(node.op, Spatial) and refusal(node) is not None:
            perm = node.op.layout.perm_to(node.op.layout.other, node.inputs[0].rank)
            if move := finder.move(node, None, perm):
                moves[node] = move
    return moves


def switch_layout(graph: Graph, wrong: Region, refusal: Check) -> None:
    """Move the nodes `in_wrong_layout`, together with what lies between them.

    Lowering them one by one gives the same, but by way of two transposes a node for `settle_layout` to cancel.
    """
    finder = RegionFinder(refusal)
    moves = {node: move for node, move in wrong.items() if not node.is_removed}
    for node, move in list(moves.items()):
        for seed in (node.inputs[0], node.outputs[0]):
            if (region := finder.grow(seed, move.results, moves)) and _pays(region, _roots(region), moves):
                moves.update(region)
    if moves:
        permute_region(moves, graph.nodes())


def settle_layout(graph: Graph, refusal: Check, log: RewriteLog) -> None:
    """Cancel the transposes of a legal graph."""
    kinds = {type(node.op) for node in graph.walk()}
    if ops.Transpose not in kinds:
        return
    tidying = rules_in(reshapes)

    def tidy() -> None:
        rewrite(graph, tidying, log, refusal)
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
    rewrite(graph, [*tidying, *rules_in(layout_cleanup)], log, refusal)
    merge_common(graph, ops.Transpose)


class _Round:
    """Grows a region from each side of each Transpose, and permutes those that pay and do not touch each other."""

    def __init__(self, refusal: Check, crosses_reshapes: bool) -> None:
        self.put_some_off = False
        self._finder = RegionFinder(refusal, crosses_reshapes=crosses_reshapes)
        self._changed: set[Value] = set()

    def run(self, graph: Graph) -> bool:
        nodes = graph.nodes()
        chosen: Region = {}
        changed_inside = False
        for node in nodes:
            for inner in node.op.regions:
                changed_inside |= self.run(inner)
            if isinstance(node.op, ops.Transpose):
                for seed in ((node.output, inverse(node.op.perm)), (node.inputs[0], node.op.perm)):
                    region = self._finder.grow(*seed)
                    roots = _roots(region)
                    if not self._changed.isdisjoint(roots):
                        self.put_some_off = True
                    elif region and _pays(region, roots, {}):
                        self._changed.update(roots)
                        chosen.update(region)
        permute_region(chosen, nodes)
        return changed_inside or bool(chosen)


def _roots(region: Region) -> dict[Value, None]:
    """The tensors that the region makes or reads, seen through any Transpose."""
    roots: dict[Value, None] = {}
    for node, move in region.items():
        for value in (*node.outputs, *(x for x, perm in zip(node.inputs, move.operands) if perm is not None)):
            transposed = value.made_by(ops.Transpose)
            if not is_weight(value):
                roots[transposed[1][0] if transposed else value] = None
    return roots


def _pays(region: Region, roots: dict[Value, None], settled: Region) -> bool:
    """Whether to permute `region`, given that the `settled` nodes move anyway."""
    after = [cost for root in roots for cost in _costs(root, region, settled)]
    if not after:
        return any(_costs(root, {}, settled) for root in roots)
    before = [cost for root in roots for cost in _costs(root, {}, settled)]
    adds_transposes = sum(cost > _RESHAPE_COST for cost in after) > sum(cost > _RESHAPE_COST for cost in before)
    return sum(after) < sum(before) * (_WORTH_MORE_OPERATORS if adds_transposes else 1)


def _costs(root: Value, region: Region, settled: Region) -> list[int]:
    """The bytes that each Transpose of `root` moves once both regions are permuted."""
    identity = tuple(range(root.rank))
    maker = root.node and (region.get(root.node) or settled.get(root.node))
    held = maker.results if maker else identity
    wanted = set()
    for node, index, order in _final_uses(root, identity):
        move = region.get(node) or settled.get(node)
        if move and (perm := move.operands[index]) is not None:
            extra = len(perm) - len(order)
            order = permute(order, tuple([axis - extra for axis in perm if axis >= extra]))
        wanted.add(order)
    wanted.discard(held)
    if not wanted:
        return []
    shape, back = permute(root.shape, held), inverse(held)
    size = math.prod([dim if isinstance(dim, int) else _FREE_SIZE for dim in shape]) * root.dtype.numpy.itemsize
    return [
        _RESHAPE_COST if only_moves_unit_axes(shape, permute(back, order)) else size + _CALL_COST for order in wanted
    ]


def _final_uses(root: Value, identity: Perm) -> Iterator[tuple[Node, int, Perm]]:
    """Each use of the elements of `root`, directly or through a Transpose, with the order that it sees."""
    for node, index in root.uses:
        if isinstance(node.op, ops.Transpose):
            perm = node.op.perm
            yield from ((user, n, perm) for user, n in node.output.uses if not isinstance(user.op, ops.ShapeOf))
        elif not isinstance(node.op, ops.ShapeOf):
            yield node, index, identity
