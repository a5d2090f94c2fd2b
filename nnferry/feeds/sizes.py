"""Sizes to try for free dimensions. What a model needs is not declared, so these are guesses in order of promise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from nnferry.errors import Error
from nnferry.ir import Dim, Free, Model, ops
from nnferry.ir.copying import copy_graph
from nnferry.ir.dims import substitute

Shapes = tuple[tuple[int, ...], ...]

# Sizes of a first and of a second axis. The first ladder has multiples of what networks divide by; the second
# starts with sizes that are odd and unequal, which show more.
_FIRST = ((64, 64), (128, 128), (224, 224), (256, 256), (512, 512), (32, 32), (16, 16), (8, 8), (1024, 1024))
_FIRST_RARE = (4096, 16000, 28, 96, 160, 192, 300, 320, 384, 416, 640, 80, 48, 4, 3, 2, 1)
_SECOND = ((45, 37), (96, 160), (131, 75), (192, 320), (384, 256), (576, 640), (11, 7), (1500, 1100), (6000, 5000))
_MAX_ELEMENTS = 2**25
_MAX_REGROUPED = 4


def first_sizes(model: Model, known: Mapping[Free, int]) -> Iterator[Shapes]:
    ladder = [*_FIRST, *((size, size) for size in _FIRST_RARE)]
    return _candidates(model, known, [(1, pair) for pair in ladder])


def second_sizes(model: Model, known: Mapping[Free, int], first: Shapes) -> Iterator[Shapes]:
    ladder = [(batch, pair) for pair in _SECOND for batch in (2, 1)]
    ladder += [(2, pair) for pair in (*_FIRST, *((size, size) for size in _FIRST_RARE))]
    return (shapes for shapes in _candidates(model, known, ladder) if shapes != first)


def _candidates(
    model: Model, known: Mapping[Free, int], ladder: Sequence[tuple[int, tuple[int, int]]]
) -> Iterator[Shapes]:
    declared = [value.shape for value in model.graph.inputs[: len(model.inputs)]]
    fixed = {**_dictated(model), **known} if any(isinstance(n, Free) for shape in declared for n in shape) else {}
    roles = _roles(declared, fixed)
    # A batch that is not the first axis looks like a length, and the reverse: so regroup each in turn.
    regroupings = [None, *list(roles)[: _MAX_REGROUPED if len(roles) > 1 else 1]]
    seen: set[Shapes] = set()
    for (batch, pair), regrouped in itertools.product(ladder, regroupings):
        sizes: dict[Free, Dim] = {**fixed}
        for symbol, role in roles.items():
            if symbol == regrouped:
                role = 0 if role is None else None
            sizes[symbol] = batch if role is None else pair[role % 2]
        shapes = tuple(tuple(_size(dim, sizes) for dim in shape) for shape in declared)
        if shapes not in seen:
            seen.add(shapes)
            if not roles or (sum(map(math.prod, shapes)) <= _MAX_ELEMENTS and _infers(model, shapes)):
                yield shapes


def _size(dim: Dim, sizes: Mapping[Free, Dim]) -> int:
    size = substitute(dim, sizes)
    return size if isinstance(size, int) else 1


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


def _infers(model: Model, shapes: Shapes) -> bool:
    """Whether every node accepts its operands at these sizes, and none is left with nothing to do."""
    types = [value.type for value in model.graph.inputs]
    types[: len(shapes)] = [type.with_shape(shape) for type, shape in zip(types, shapes)]
    try:
        graph = copy_graph(model.graph, types)
    except Error:
        return False
    return not any(0 in new.shape and 0 not in old.shape for old, new in zip(model.graph.outputs, graph.outputs))
