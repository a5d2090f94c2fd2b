"""Operators that draw random numbers."""

from __future__ import annotations

from nnferry.exporters.table import unless
from nnferry.exporters.tflite import workarounds
from nnferry.exporters.tflite.conditions import F32, FLOAT, I32
from nnferry.exporters.tflite.flatbuffer import Table
from nnferry.exporters.tflite.translation import TABLE, Call
from nnferry.ir import ops
from nnferry.passes.refusal import Cause

_gives_float = unless("type float64", lambda op, _: op.dtype is not F32, Cause.TYPE)
_has_axes = unless("a scalar", lambda _, node: not node.output.rank, Cause.RANK)


def _options(call: Call) -> Table:
    """Two zeros mean no seed."""
    seed = None if workarounds.drops_its_seed(call.translation.is_region) else call.node.op_as(ops.Random).seed
    first, second = ((part + 2**63) % 2**64 - 2**63 for part in ((0, 1) if seed == (0, 0) else seed or (0, 0)))
    return Table("RandomOptions", seed=first, seed2=second)


@TABLE.add(ops.RandomNormal, "RANDOM_STANDARD_NORMAL", _gives_float, _has_axes)
@TABLE.add(ops.RandomUniform, "RANDOM_UNIFORM", _gives_float, _has_axes)
def noise(call: Call) -> None:
    call.emit([call.sizes(0)], _options(call))


@TABLE.add(ops.Multinomial, "MULTINOMIAL", FLOAT)
def multinomial(call: Call) -> None:
    count, subgraph = call.node.inputs[1], call.subgraph
    narrow = subgraph.constant(count.array()) if count.is_constant else subgraph.cast(call.inputs[1], I32)
    call.emit([call.inputs[0], narrow], _options(call))
