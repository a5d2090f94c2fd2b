"""What a source file said, kept so that messages and reports can speak in its terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from nnferry.ir.types import TensorType
from nnferry.ir.weights import Weights


@dataclass(unsafe_hash=True, slots=True)  # frozen, it would take four times as long to make
class SourceTensor:
    """An operand or result as the file has it: a quantized tensor has its integer type and its parameters."""

    name: str
    type: TensorType
    weights: Weights | None = None
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()


@dataclass(eq=False, slots=True)
class Source:
    """A node of the source file, in its format's own words."""

    name: str
    op: str
    domain: str = ""  # empty for the format's standard operators
    version: int | None = None  # the model's ONNX opset, TFLite's operator version, or OpenVINO's opset
    attributes: Mapping[str, object] = field(default_factory=dict)
    inputs: tuple[SourceTensor | None, ...] = ()  # None stands for an omitted operand
    outputs: tuple[SourceTensor | None, ...] = ()
    payload: object = None  # of a custom operator that the IR has in parts: what writes it back as it was

    @property
    def qualified_op(self) -> str:
        return f"{self.domain}::{self.op}" if self.domain else self.op
