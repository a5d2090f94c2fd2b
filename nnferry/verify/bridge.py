"""Which input or output of the second model stands for which of the first, and how arrays cross between them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnferry.errors import ArgumentError
from nnferry.feeds.matching import namesakes, stem
from nnferry.ir import Array, Layout, Perm, Port, Shape, Value
from nnferry.ir.types import differ, inverse, permute
from nnferry.support.records import frozen
from nnferry.verify.encodings import Encoding, input_encoding, output_encoding
from nnferry.verify.side import Side

_MAX_GUESSES = 12
_MAX_COMBINATIONS = 20_000
_WORST_ERROR = 10


@frozen
class Link:
    position: int  # among the second model's ports
    perm: Perm | None  # from the first model's axes to the second's; None where only axes of size 1 differ


class Bridge:
    """The guess of how inputs and outputs correspond. Names and shapes narrow it down, and the numbers decide."""

    def __init__(self, first: Side, second: Side, is_foreign: bool) -> None:
        """Unless the second model `is_foreign`, it was converted from the first, and keeps the order of both."""
        self._first, self._second = first, second
        if len(first.inputs) != len(second.inputs):
            hint = "cut one of the models with `nnferry convert --inputs`"
            raise ArgumentError(f"one model has {len(first.inputs)} inputs, and the other {len(second.inputs)}", hint)
        choose = _foreign_choices if is_foreign else _own_choices
        choices = choose(first.model.inputs, first.inputs, second.model.inputs, second.inputs)
        guesses = (links for links in _products(choices) if len({link.position for link in links}) == len(links))
        # A converter that moves one input's channels moves them all.
        self.input_guesses = sorted(guesses, key=lambda links: len({link.perm for link in links}))[:_MAX_GUESSES]
        if not self.input_guesses:
            types = (", ".join(str(value.type) for value in side.inputs) for side in (first, second))
            raise ArgumentError("the inputs do not correspond: {} against {}".format(*types), "see `nnferry inspect`")
        self.inputs = self.input_guesses[0]
        self.output_choices = choose(first.model.outputs, first.outputs, second.model.outputs, second.outputs)
        self.outputs = [choices[0] if choices else None for choices in self.output_choices]
        self._is_foreign = is_foreign

    @property
    def is_ambiguous(self) -> bool:
        return len(self.input_guesses) > 1 or any(len(choices) > 1 for choices in self.output_choices)

    def forward(self, inputs: Sequence[Array]) -> list[Array]:
        """The first model's inputs as the second's."""
        arrays = {}
        for position, (array, link) in enumerate(zip(inputs, self.inputs)):
            value = self._second.inputs[link.position]
            if self._is_foreign or value.dtype.numpy != array.dtype:
                before = input_encoding(self._first.inputs[position])
                after = input_encoding(self._second.imported.graph.inputs[link.position])
                array = _recoded(array, before, after, value)
            arrays[link.position] = _moved(array, link.perm, value.shape)
        return [arrays[position] for position in range(len(arrays))]

    def backward(self, outputs: Sequence[Array], position: int, link: Link) -> Array:
        """One of the second model's outputs as the first's at `position`."""
        array, value = outputs[link.position], self._first.outputs[position]
        if self._is_foreign or self._second.outputs[link.position].dtype is not value.dtype:
            before = output_encoding(self._second.imported.graph.outputs[link.position])
            array = _recoded(array, before, output_encoding(value), value)
        return _moved(array, None if link.perm is None else inverse(link.perm), value.shape)

    def settle_outputs(self, outputs: Sequence[Array], error: Callable[[int, Array], float]) -> float:
        """Choose the links of least error, each to another output. Returns the sum of the errors."""
        ranked = sorted(
            (error(position, self.backward(outputs, position, link)), position, rank)
            for position, choices in enumerate(self.output_choices)
            for rank, link in enumerate(choices)
        )
        self.outputs = [None] * len(self.outputs)
        total, taken = 0.0, set()
        for found, position, rank in ranked:
            link = self.output_choices[position][rank]
            if self.outputs[position] is None and link.position not in taken:
                self.outputs[position] = link
                taken.add(link.position)
                total += min(found, _WORST_ERROR)
        return total


def _products(choices: Sequence[Sequence[Link]]) -> Iterator[tuple[Link, ...]]:
    """Combinations, starting with the one that keeps the order."""
    in_place_first = [
        [link for link in links if link.position == n] + [link for link in links if link.position != n]
        for n, links in enumerate(choices)
    ]
    return itertools.islice(itertools.product(*in_place_first), _MAX_COMBINATIONS)


def _own_choices(
    ports: Sequence[Port], values: Sequence[Value], other_ports: Sequence[Port], others: Sequence[Value]
) -> list[list[Link]]:
    pairs = enumerate(zip(values, other_ports, strict=True))
    return [[Link(n, port.moved or tuple(range(value.rank)))] for n, (value, port) in pairs]


def _foreign_choices(
    ports: Sequence[Port], values: Sequence[Value], other_ports: Sequence[Port], others: Sequence[Value]
) -> list[list[Link]]:
    named = [namesakes(port.names, [other.names for other in other_ports], stem) for port in ports]
    unnamed = [n for n in range(len(others)) if not any(n in positions for positions in named)]
    choices = []
    for position, (value, positions) in enumerate(zip(values, named)):
        links = [link for n in positions or unnamed for link in _links(value.shape, others[n].shape, n)]
        # Where nothing fits, the ports that plainly belong together differ, and that is the finding.
        evident = positions or [n for n in unnamed if n == position and len(values) == len(others)]
        choices.append(links or [Link(n, tuple(range(value.rank))) for n in evident if value.node is not None])
    return choices


def _links(shape: Shape, other: Shape, position: int) -> list[Link]:
    rank = len(shape)
    perms = [tuple(range(rank)), *(layout.perm_to(layout.other, rank) for layout in Layout if rank > 2)]
    fitting = [p for p in dict.fromkeys(perms) if rank == len(other) and not any(map(differ, permute(shape, p), other))]
    if not fitting and [n for n in shape if n != 1] == [n for n in other if n != 1]:
        return [Link(position, None)]
    return [Link(position, perm) for perm in fitting]


def _moved(array: Array, perm: Perm | None, shape: Shape) -> Array:
    if perm is not None:
        return array.transpose(0, *(axis + 1 for axis in perm)) if array.ndim == len(perm) + 1 else array
    sizes = [size for size in shape if isinstance(size, int)]
    return array.reshape(len(array), *sizes) if math.prod(sizes) == array[0].size else array


def _recoded(array: Array, before: Encoding | None, after: Encoding | None, value: Value) -> Array:
    """The same real numbers in the type of `value`."""
    before = before if array.dtype.kind in "iu" else None
    after = after if value.dtype.is_integer else None
    if before and (after or value.type.is_float):
        array = before.decode(array)
    if after and array.dtype.kind == "f":
        return after.encode(array, value.dtype)
    with np.errstate(all="ignore"):
        return array.astype(value.dtype.numpy, copy=False)
