"""Runs a graph's nodes in order, and frees each tensor after its last use."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nnferry.errors import ArgumentError, Error, UnsupportedError
from nnferry.executor.registry import evaluate, has_kernel
from nnferry.ir import Array, DType, Graph, Node, Value, ops
from nnferry.ir.packing import bfloat16_bits, from_bfloat16_bits
from nnferry.support.records import frozen

# Sees every input and every computed value, those inside regions each time. It must not write to the array.
Observer = Callable[[Value, Array], object]


@frozen
class _Step:
    node: Node
    regions: list[Schedule]
    frees: list[Value]  # the values that no later step needs


class Schedule:
    """A graph that is ready to run any number of times. The graph must not change meanwhile.

    With `keeps_constants`, weights are loaded once. Without, each is loaded for its node, so that they are never
    all in memory together.
    """

    def __init__(self, graph: Graph, *, keeps_constants: bool = False) -> None:
        self.graph = graph
        self._constants: dict[Value, Array] | None = {} if keeps_constants else None
        self._steps: list[_Step] = []
        needed = set(graph.outputs)
        for node in reversed(graph.nodes()):
            if not node.op.regions and not has_kernel(node.op):
                reason = node.op.reason if isinstance(node.op, ops.Opaque) else "no kernel"
                raise UnsupportedError(f"{_describe(node)} cannot run: {reason}")
            frees = [v for v in dict.fromkeys([*node.inputs, *node.outputs]) if v not in needed and not v.is_constant]
            needed.update(frees)
            # A loop would load its weights in every round.
            keeps = keeps_constants or isinstance(node.op, ops.While)
            self._steps.append(_Step(node, [Schedule(r, keeps_constants=keeps) for r in node.op.regions], frees))
        self._steps.reverse()

    def run(self, arrays: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        """The graph's outputs. They may share memory with the inputs, the weights or each other."""
        inputs = [_as_type(array, value.dtype) for value, array in zip(self.graph.inputs, arrays, strict=True)]
        return self._run(inputs, observe)

    def _run(self, arrays: Sequence[Array], observe: Observer | None) -> list[Array]:
        live = dict(zip(self.graph.inputs, arrays))
        if observe:
            for value, array in live.items():
                observe(value, array)
        for step in self._steps:
            operands = [live[value] if value.weights is None else self._load(value) for value in step.node.inputs]
            live.update(zip(step.node.outputs, _compute(step, operands, observe), strict=True))
            if observe:
                for value in step.node.outputs:
                    observe(value, live[value])
            for value in step.frees:
                del live[value]
        return [live[value] if value.weights is None else self._load(value) for value in self.graph.outputs]

    def _load(self, constant: Value) -> Array:
        if self._constants is None:
            return constant.array()
        if constant not in self._constants:
            # BLAS needs aligned elements, which weights in a mapped file may not be.
            self._constants[constant] = np.require(constant.array(), requirements=["C", "A"])
        return self._constants[constant]


def _as_type(array: Array, dtype: DType) -> Array:
    return from_bfloat16_bits(bfloat16_bits(array)) if dtype is DType.BFLOAT16 else np.asarray(array, dtype.numpy)


def execute(graph: Graph, arrays: Sequence[Array], observe: Observer | None = None) -> list[Array]:
    """Run the graph once, as it is: one array for each input, and one for each output."""
    return Schedule(graph).run(arrays, observe)


def _compute(step: _Step, operands: list[Array], observe: Observer | None) -> list[Array]:
    node, op = step.node, step.node.op
    if isinstance(op, ops.If):
        return step.regions[0 if operands[0] else 1]._run(operands[1:], observe)
    if isinstance(op, ops.While):
        (condition, body), count = step.regions, len(node.outputs)
        while condition._run(operands, observe)[0]:
            operands[:count] = body._run(operands, observe)
        return operands[:count]
    try:
        return evaluate(node, operands)
    except (ValueError, IndexError, ArithmeticError, MemoryError, Error) as error:
        shapes = ", ".join(str(list(operand.shape)) for operand in operands)
        cause = str(error).strip() or "there is not enough memory"
        raise ArgumentError(f"{_describe(node)} fails on operands of shape {shapes}: {cause}") from error


def _describe(node: Node) -> str:
    return f'{node.sources[0].op} "{node.label}"' if node.sources else node.op.name
