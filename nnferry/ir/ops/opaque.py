"""A stand-in for a source operator that has no meaning in the IR."""

from __future__ import annotations

from nnferry.ir.op import Op
from nnferry.ir.types import TensorType
from nnferry.support.records import frozen


@frozen
class Opaque(Op):
    """Keeps the graph whole, so that reports work on any model. The result types are the file's, or UNKNOWN."""

    source_op: str
    reason: str
    results: tuple[TensorType, ...]
    # Set when the operator itself is known, and only the type of an operand is not.
    is_consequence: bool = False
    # What the exporter of the source's own format needs to write the node back, if that is possible.
    payload: object = None
    is_undefined: bool = False  # nothing is known of the operator, so that the user may define it
    has_runtime_fault: bool = False  # the source's runtime takes the node, and computes it wrongly
    runs_in_source: bool = False  # the source's runtime has been seen to open its file

    is_pure = False

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def name(self) -> str:
        return self.source_op

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results
