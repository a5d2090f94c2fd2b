"""Valid inputs for a language model with a cache, whose masks, positions and lengths depend on each other."""

from __future__ import annotations

import enum

import numpy as np

from nnferry.ir import Array, Model, TensorType
from nnferry.passes.caches import BEAM_INDEX, find_caches
from nnferry.support.records import frozen


class Role(enum.Enum):
    """What an input is for, by a part of its name as Transformers has it."""

    MASK = "mask"
    POSITIONS = "pos"
    BEAM = BEAM_INDEX
    TOKENS = ""


@frozen
class Step:
    """One call: the new tokens, and the mask of all so far."""

    tokens: Array
    mask: Array
    order: Array  # for each sequence, the one whose cache it continues


@frozen
class Decoder:
    """The interface of a language model, without its state."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    types: tuple[TensorType, ...]  # of the inputs
    roles: dict[int, Role]
    caches: dict[int, tuple[int, int]]  # by input: the output that continues it, and the axis that grows
    logits: int  # among the outputs
    words: int

    @property
    def tokens(self) -> TensorType:
        return next(self.types[n] for n, role in self.roles.items() if role is Role.TOKENS)

    def with_cache_inside(self, model: Model) -> Decoder | None:
        """The interface of what `--stateful` made of this model."""
        inputs, outputs = (tuple(port.name for port in ports) for ports in (model.inputs, model.outputs))
        known = {BEAM_INDEX: Role.BEAM} | {self.inputs[n]: role for n, role in self.roles.items()}
        if not known.keys() >= set(inputs) or self.outputs[self.logits] not in outputs:
            return None
        types = tuple(value.type for value in model.graph.inputs[: len(inputs)])
        roles = {n: known[name] for n, name in enumerate(inputs)}
        return Decoder(inputs, outputs, types, roles, {}, outputs.index(self.outputs[self.logits]), self.words)

    def feed(self, step: Step, before: list[Array] | None) -> list[Array]:
        """The inputs of a step, given the outputs of the one before."""
        (batch, new), total = step.tokens.shape, step.mask.shape[1]
        positions = np.tile(np.arange(total - new, total), (batch, 1))
        values = {Role.TOKENS: step.tokens, Role.MASK: step.mask, Role.POSITIONS: positions, Role.BEAM: step.order}
        arrays = {n: values[role] for n, role in self.roles.items()}
        for n, (output, axis) in self.caches.items():
            sizes = [size if isinstance(size, int) else batch for size in self.types[n].with_size(axis, 0).shape]
            arrays[n] = np.zeros(sizes) if before is None else before[output]
        return [np.asarray(arrays[n], type.dtype.numpy) for n, type in enumerate(self.types)]


def decoder_of(model: Model) -> Decoder | None:
    """None unless the model has a cache, takes tokens, and has no input that would need more knowledge."""
    graph, count = model.graph, len(model.inputs)
    found = find_caches(graph)
    caches = {cache.input: (cache.output, cache.axis) for cache in found if cache.input < count}
    if not found or any(output >= len(model.outputs) for output, _ in caches.values()):
        return None
    types = [value.type.without_contents() for value in graph.inputs[:count]]
    roles = {
        n: next(role for role in Role if role.value in port.name.lower())
        for n, port in enumerate(model.inputs)
        if n not in caches
    }
    tokens = [types[n] for n, role in roles.items() if role is Role.TOKENS]
    if len(tokens) != 1 or not tokens[0].dtype.is_integer:
        return None
    if any(types[n].rank != (1 if role is Role.BEAM else 2) for n, role in roles.items()):
        return None
    for n, value in enumerate(graph.outputs[: len(model.outputs)]):
        words = value.shape[-1] if value.rank in (2, 3) else None
        if value.type.is_float and isinstance(words, int) and words > 1 and all(n != cache.output for cache in found):
            inputs, outputs = (tuple(port.name for port in ports) for ports in (model.inputs, model.outputs))
            return Decoder(inputs, outputs, tuple(types), roles, caches, n, words)
    return None
