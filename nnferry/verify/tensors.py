"""The inner tensors of a file at which it can be cut, and the steps that the quantized ones lie on."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nnferry.ir import Array, Model, Node, Value, ops
from nnferry.ir.queries import is_weight
from nnferry.passes.quantization.parameters import parameters_of, spread
from nnferry.passes.quantization.selection import selected_operands
from nnferry.support.records import frozen
from nnferry.verify.flow import Flow, is_decision, is_quantizer

_NEAR = 3
_MAX_ELEMENTS = 2**27  # of all the float tensors that are shown at once


@frozen
class Line:
    """start + n step. Both broadcast against the tensor."""

    start: Array
    step: Array

    @staticmethod
    def of(start: float | Array, step: float | Array) -> Line:
        arrays = (np.asarray(numbers, np.float32) for numbers in (start, step))
        return Line(*(x.ravel()[:1].reshape(()) if x.size and (x == x.flat[0]).all() else x for x in arrays))

    @property
    def is_uniform(self) -> bool:
        return self.start.size == self.step.size == 1


@frozen
class Grid:
    """Level n of a quantized tensor is the number `stored` in the runtime, and stands for the number `real`."""

    stored: Line
    real: Line
    levels: int


@dataclass(frozen=True, eq=False)
class Tensor:
    value: Value
    name: str
    names: frozenset[str]  # with those of the same numbers before Quantize and after Dequantize
    grid: Grid | None


def inner_tensors(model: Model, flow: Flow) -> list[Tensor]:
    """In order of execution. Of a layer, its activation, Quantize and Dequantize, only Quantize gives one."""
    grids, nodes = grids_of(model), model.graph.nodes()
    counts = Counter(tensor.name for source in model.sources for tensor in source.outputs if tensor)
    counts.update(name for port in model.inputs for name in port.names)
    unfinished: set[Value] = set()
    for value in (value for node in reversed(nodes) for value in node.outputs if value not in grids):
        users = [user for user in value.users if not isinstance(user.op, ops.ShapeOf)]
        if all(is_quantizer(user) or (_is_light(user) and user.outputs[0] in unfinished) for user in users):
            unfinished.add(value)
    tensors = [
        Tensor(value, value.name, frozenset(_names(value)), grids.get(value))
        for node in nodes
        for value in node.outputs
        if value.name and counts[value.name] <= 1 and value in flow.varying and value not in unfinished
        if (value.type.is_float or value in grids) and not _is_copy(node, grids)
        if any(user.outputs for user in value.users)
    ]
    sizes = (tensor.value.type.size for tensor in tensors if tensor.grid is None)
    stride = 1 + sum(size for size in sizes if isinstance(size, int)) // _MAX_ELEMENTS
    return [tensor for n, tensor in enumerate(tensors) if tensor.grid or n % stride == 0]


def near_the_end(model: Model) -> set[Value]:
    """The values from which at most a few computing nodes lead to a decision or an output."""
    steps = dict.fromkeys(model.graph.outputs, 0)
    for node in reversed(model.graph.nodes()):
        after = 0 if is_decision(node) else min(steps.get(value, _NEAR + 1) for value in node.outputs)
        for value in node.inputs:
            steps[value] = min(steps.get(value, _NEAR + 1), after + (not selected_operands(node)))
    return {value for value, count in steps.items() if count <= _NEAR}


def _is_light(node: Node) -> bool:
    return bool(node.outputs) and (isinstance(node.op, ops.Elementwise | ops.Concat) or node.op.moves_data)


def _is_copy(node: Node, grids: dict[Value, Grid]) -> bool:
    return isinstance(node.op, ops.Dequantize | ops.Cast) and node.inputs[0] in grids


def _names(value: Value) -> list[str]:
    related = [value, *(value.node.inputs[:1] if value.node and is_quantizer(value.node) else ())]
    for each in [value] if value.node and is_quantizer(value.node) else ():
        casts = [user.output for user in each.users if isinstance(user.op, ops.Cast)]
        related += [*casts, *(u.output for x in (each, *casts) for u in x.users if isinstance(u.op, ops.Dequantize))]
    return [each.name for each in related if each.name]


def grids_of(model: Model) -> dict[Value, Grid]:
    """Those of the tensors that are computed, or given as inputs."""
    grids = {value: grid for value in model.graph.inputs if (grid := _as_read(value))}
    for node in model.graph.nodes():
        for value in node.outputs if node.inputs and not all(x.is_constant for x in node.inputs) else ():
            if grid := _made_by(node, grids) or _as_read(value):
                grids[value] = grid
    return grids


def _made_by(node: Node, grids: dict[Value, Grid]) -> Grid | None:
    if isinstance(node.op, ops.Quantize):
        return _of_affine(node, is_real=False)
    if isinstance(node.op, ops.Dequantize):
        return _of_affine(node, is_real=True) if parameters_of(node) and node.inputs[0].dtype.bits <= 16 else None
    if isinstance(node.op, ops.FakeQuantize):
        return _of_fake_quantize(node)
    if isinstance(node.op, ops.Cast):
        grid = grids.get(node.inputs[0])
        return grid if grid and (grid.stored.step == 1).all() else None
    found = [grids.get(node.inputs[n]) for n in selected_operands(node) if not is_weight(node.inputs[n])]
    first = found[0] if found else None
    is_uniform = all(grid and grid.real.is_uniform and grid.stored.is_uniform for grid in found)
    return first if is_uniform and all(grid == first for grid in found) else None


def _as_read(value: Value) -> Grid | None:
    readers = (user for user in value.users if parameters_of(user, ops.Dequantize) and user.inputs[0] is value)
    return next((_of_affine(user, is_real=False) for user in readers if value.dtype.bits <= 16), None)


def _of_affine(node: Node, is_real: bool) -> Grid:
    (low, high), q, rank = node.inputs[2].dtype.limits, parameters_of(node), node.output.rank
    stored = real = Line.of(low, 1)  # where the parameters are computed, the integers stand for themselves
    if q is not None:
        scales, zero_points = (spread(q, numbers, rank) for numbers in (q.scales, q.zero_points))
        real = Line.of((low - zero_points) * scales, scales)
    return Grid(real if is_real else stored, real, high - low + 1)


def _of_fake_quantize(node: Node) -> Grid | None:
    if not all(bound.is_constant for bound in node.inputs[1:]):
        return None
    levels = node.op_as(ops.FakeQuantize).levels
    low, high, out_low, out_high = (bound.array().astype(np.float64) for bound in node.inputs[1:])
    step, out_step = (high - low) / (levels - 1), (out_high - out_low) / (levels - 1)
    unused = int(levels % 2 and (out_low < 0).any())  # as the lowest integer of a signed type is
    stored = Line.of(out_low - unused * out_step, np.where(out_step == 0, 1, out_step))
    return Grid(stored, Line.of(low - unused * step, step) if (step > 0).all() else stored, levels + unused)
