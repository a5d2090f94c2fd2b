"""Sizes to try for free dimensions. What a model needs is not declared, so these are guesses in order of promise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nnferry.errors import Error
from nnferry.ir import Dim, Free, Graph, Model, Value, ops
from nnferry.ir.copying import copy_graph
from nnferry.ir.dims import substitute

Shapes = tuple[tuple[int, ...], ...]

# Sizes of a first and of a second axis. The first ladder has multiples of what networks divide by; the second
# starts with sizes that are odd and unequal, which show more.
_FIRST = ((64, 64), (128, 128), (224, 224), (256, 256), (512, 512), (32, 32), (16, 16), (8, 8), (1024, 1024))
_FIRST_RARE = (4096, 16000, 28, 96, 160, 192, 300, 320, 384, 416, 640, 80, 48, 4, 3, 2, 1)
_SECOND = ((45, 37), (96, 160), (131, 75), (192, 320), (384, 256), (576, 640), (11, 7), (1500, 1100), (6000, 5000))
_LONG = (8200, 2100, 512, 130)
_MAX_ELEMENTS = 2**25
_MAX_REGROUPED = 4
_MAX_SMALL = 12
_MAX_STRIDE = 32
_LANDMARKS = range(16, 2**17)


def first_sizes(model: Model, known: Mapping[Free, int]) -> Iterator[Shapes]:
    ladder = [*_FIRST, *((size, size) for size in _FIRST_RARE)]
    return _candidates(model, known, [(1, pair) for pair in ladder])


def second_sizes(model: Model, known: Mapping[Free, int], first: Shapes) -> Iterator[Shapes]:
    ladder = [(batch, pair) for pair in _SECOND for batch in (3, 2, 1)]
    ladder += [(2, pair) for pair in (*_FIRST, *((size, size) for size in _FIRST_RARE))]
    return (shapes for shapes in _candidates(model, known, ladder) if shapes != first)


class Resizer:
    """Sizes that follow from a model's own kernels, strides and constants, given `first`, at which it runs."""

    def __init__(self, model: Model, known: Mapping[Free, int], first: Shapes) -> None:
        self._model, self._declared = model, _declared(model)
        pairs = (pair for shapes in zip(self._declared, first) for pair in zip(*shapes))
        self._first = {dim: size for dim, size in pairs if isinstance(dim, Free) and dim.is_symbol}
        self._roles = _roles(self._declared, {**_dictated(model), **known} if self._first else {})
        self._windows = [window for node in model.graph.walk() if (window := getattr(node.op, "window", None))]

    def small(self) -> list[Shapes]:
        """From 1 to beyond the largest kernel."""
        reaches = (k * d + s for w in self._windows for k, d, s in zip(w.kernel, w.dilations, w.strides))
        top = min(max([5, *reaches]), _MAX_SMALL)
        crossed = ((1 + n % 4, n + 1, top - n) for n in range(top))
        return self._shapes([(1, 1, 1), (1, 2, 2), *crossed, (1, top, 1)])

    def remainders(self) -> list[Shapes]:
        """Each remainder of the strides, taken together."""
        strides: dict[Value, int] = {}
        for node in self._model.graph.nodes():
            own = max(window.strides) if (window := getattr(node.op, "window", None)) else 1
            before = max((strides.get(value, 1) for value in node.inputs), default=1)
            strides.update(dict.fromkeys(node.outputs, min(own * before, _MAX_STRIDE)))
        stride = max([4, *strides.values()])
        base = stride * max(math.ceil(_MAX_SMALL / stride), 2)
        return self._shapes((1, base + rest, base + stride - 1 - rest) for rest in range(stride))

    def long(self, others: Iterable[Model]) -> list[Shapes]:
        """One axis at a time: beyond the numbers that either model holds, where a position may be cut off."""
        numbers = {n for model in (self._model, *others) for n in _landmarks(model.graph)} if self._roles else set()
        lengths = sorted({*_LONG, *(n + more for n in sorted(numbers)[-3:] for more in (0, 3))})
        sizes = [{**self._first, symbol: length} for length in lengths for symbol in self._roles]
        return [_filled(self._declared, each) for each in sizes]

    def _shapes(self, triples: Iterable[tuple[int, int, int]]) -> list[Shapes]:
        found = (
            {
                symbol: batch if self._first[symbol] == 1 else sides[(role or 0) % 2]
                for symbol, role in self._roles.items()
            }
            for batch, *sides in triples
        )
        return list(dict.fromkeys(_filled(self._declared, {**self._first, **sizes}) for sizes in found if sizes))


def graph_at(model: Model, shapes: Shapes) -> Graph | None:
    """The graph at these sizes, if every node accepts its operands and none is left with nothing to do."""
    types = [value.type for value in model.graph.inputs]
    if all(type.is_static for type in types):
        return model.graph
    if sum(map(math.prod, shapes)) > _MAX_ELEMENTS:
        return None
    types[: len(shapes)] = [type.with_shape(shape) for type, shape in zip(types, shapes)]
    try:
        graph = copy_graph(model.graph, types)
    except Error:
        return None
    is_emptied = any(0 in new.shape and 0 not in old.shape for old, new in zip(model.graph.outputs, graph.outputs))
    return None if is_emptied else graph


def _candidates(
    model: Model, known: Mapping[Free, int], ladder: Sequence[tuple[int, tuple[int, int]]]
) -> Iterator[Shapes]:
    declared = _declared(model)
    fixed = {**_dictated(model), **known} if any(isinstance(n, Free) for shape in declared for n in shape) else {}
    roles = _roles(declared, fixed)
    # A batch that is not the first axis looks like a length, and the reverse: so regroup each in turn.
    regrouped_ones = list(roles)[: _MAX_REGROUPED if len(roles) > 1 else 1]
    regroupings = [None, *sorted(regrouped_ones, key=lambda symbol: roles[symbol] is None)]  # large batches last
    seen: set[Shapes] = set()
    for (batch, pair), regrouped in itertools.product(ladder, regroupings):
        sizes = dict(fixed)
        for symbol, role in roles.items():
            if symbol == regrouped:
                role = 0 if role is None else None
            sizes[symbol] = batch if role is None else pair[role % 2]
        if (shapes := _filled(declared, sizes)) not in seen:
            seen.add(shapes)
            if not roles or graph_at(model, shapes) is not None:
                yield shapes


def _declared(model: Model) -> list[Sequence[Dim]]:
    return [value.shape for value in model.graph.inputs[: len(model.inputs)]]


def _filled(declared: Sequence[Sequence[Dim]], sizes: Mapping[Free, int]) -> Shapes:
    filled = ((substitute(dim, sizes) for dim in shape) for shape in declared)
    return tuple(tuple(size if isinstance(size, int) else 1 for size in shape) for shape in filled)


def _landmarks(graph: Graph) -> Iterator[int]:
    """Whole numbers that a position or a size may be held against, and the lengths of tables."""
    for node in graph.walk():
        numbers: list[object] = [node.op.high] if isinstance(node.op, ops.Clip) else []
        if isinstance(node.op, ops.Comparison | ops.Min | ops.Mod | ops.Rem | ops.Slice | ops.Gather):
            for value in (value for value in node.inputs if value.is_constant):
                numbers += value.type.contents or value.shape
        yield from (int(n) for n in numbers if isinstance(n, int | float) and _LANDMARKS.start <= n < _LANDMARKS.stop)


def _roles(shapes: Sequence[Sequence[Dim]], fixed: Mapping[Free, int]) -> dict[Free, int | None]:
    """For each unknown: None for a batch, or which of its input's other free axes it is."""
    roles: dict[Free, int | None] = {}
    for shape in shapes:
        others = itertools.count()
        for axis, dim in enumerate(shape):
            if isinstance(dim, Free) and dim.is_symbol and dim not in fixed:
                is_batch = "batch" in (dim.name or "").lower() or (axis == 0 and len(shape) > 1)
                roles.setdefault(dim, None if is_batch else next(others))
    return roles


def _dictated(model: Model) -> dict[Free, int]:
    """Free sizes that weights leave no choice about, such as the channels of a first convolution."""
    sizes: dict[Free, int] = {}
    for node in model.graph.nodes():
        op, pairs = node.op, []
        if isinstance(op, ops.Conv):
            x, weights = (op.layout.split(value.shape)[1] for value in node.inputs[:2])
            pairs = [(x, weights * op.groups)]
        elif isinstance(op, ops.Linear):
            pairs = [(node.inputs[0].shape[-1], node.inputs[1].shape[-1])]
        elif isinstance(op, ops.MatMul) and node.inputs[1].rank > 1:
            pairs = [(node.inputs[0].shape[-1], node.inputs[1].shape[-2])]
        elif isinstance(op, ops.Binary):
            a, b = (value.shape[::-1] for value in node.inputs)
            pairs = [(m, n) for m, n in (*zip(a, b), *zip(b, a)) if n != 1]
        for dim, size in pairs:
            if isinstance(dim, Free) and dim.is_symbol and isinstance(size, int):
                sizes.setdefault(dim, size)
    return sizes
