"""Places a graph's nodes in layers, from the top down, with Graphviz's `dot`. It gets numbers, and never a name."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeAlias

import pygraphviz

from nnferry.support.records import frozen

Edge: TypeAlias = tuple[int, int]

NODE_HEIGHT = 40
_POINTS_PER_INCH = 72
_LAYER_GAP = 26
# dot's time grows with the square of the layers that edges cross. An attention mask that goes to every block of a
# transformer crosses tens of thousands.
_MAX_CROSSED_LAYERS = 3000
_SETTINGS = f"""
    nslimit=4; mclimit=0.5; nodesep=0.3; ranksep={_LAYER_GAP / _POINTS_PER_INCH};
    node [shape=box, label="", fixedsize=true, height={NODE_HEIGHT / _POINTS_PER_INCH}];
    edge [dir=none];
"""


@frozen
class Layout:
    """In pixels from the top left."""

    width: int
    height: int
    centres: list[tuple[int, int]]
    routes: dict[Edge, list[int]]  # x, y... of a Bézier curve, for each edge that is led around other nodes


def lay_out(widths: Sequence[int], edges: Sequence[Edge], aside: Collection[int] = ()) -> Layout:
    """The edges from the nodes in `aside` bend, so that the others stay straight."""
    nodes = "".join(f"{index} [width={width / _POINTS_PER_INCH:.3f}];" for index, width in enumerate(widths))
    routed = _shortest(len(widths), edges)
    links = "".join(f"{a} -> {b} [weight={1 if a in aside else 4}];" for a, b in routed)
    graph = pygraphviz.AGraph(string=f"digraph {{{_SETTINGS}{nodes}{links}}}")
    graph.layout("dot")
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> tuple[int, int]:
        x, y = map(float, text.split(","))
        return round(x - left), round(top - y)

    centres = [point(graph.get_node(index).attr["pos"]) for index in range(len(widths))]
    routes = {}
    for a, b in routed:
        if centres[b][1] - centres[a][1] > 1.5 * (NODE_HEIGHT + _LAYER_GAP):
            curve = graph.get_edge(a, b).attr["pos"] or ""
            routes[a, b] = [number for text in curve.split() for number in point(text)]
    return Layout(round(right - left), round(top - bottom), centres, routes)


def _shortest(count: int, edges: Sequence[Edge]) -> list[Edge]:
    """All the edges, but for the longest where there are too many long ones."""
    forward = sorted((a, b) for a, b in edges if a < b)
    layers = [0] * count
    for a, b in forward:
        layers[b] = max(layers[b], layers[a] + 1)
    # As in dot, weights and the like sink to just above their first user.
    has_sunk: set[int] = set()
    for a, b in reversed(forward):
        layers[a] = min(layers[a], layers[b] - 1) if a in has_sunk else layers[b] - 1
        has_sunk.add(a)
    crossed = {(a, b): max(layers[b] - layers[a] - 1, 0) for a, b in edges}
    kept, total = [], 0
    for edge in sorted(edges, key=crossed.__getitem__):
        total += crossed[edge]
        if total <= _MAX_CROSSED_LAYERS:
            kept.append(edge)
    return sorted(kept)
