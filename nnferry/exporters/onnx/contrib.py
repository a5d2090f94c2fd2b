"""ONNX Runtime's own operators, which are outside the standard, and when a file may have them."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.exporters.onnx.steps import TABLE, Emitter, Tensor
from nnferry.formats.onnx import MICROSOFT
from nnferry.ir import Builder, Model, Node, Op, TensorType, Value
from nnferry.options import ExportOptions
from nnferry.passes.quantization.dynamic import INT8_ACCURACY
from nnferry.support.records import frozen


def allows_contrib(model: Model, options: ExportOptions) -> bool:
    """If the target is ONNX Runtime itself, or if there is none and the source has such operators."""
    if options.target is not None:
        return options.target == "onnxruntime"
    return model.format == "onnx" and any(source.domain == MICROSOFT for source in model.sources)


@frozen
class Contrib(Op):
    """One such operator, as it will be written. Only rules that `allows_contrib` turns on may make it."""

    op_type: str
    domain: str
    attributes: tuple[tuple[str, int | float], ...]
    is_given: tuple[bool, ...]  # for each of its inputs
    results: tuple[TensorType | None, ...]  # None for an output that is left out

    @property
    def rounds_its_input(self) -> bool:
        return ("accuracy_level", INT8_ACCURACY) in self.attributes

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(result for result in self.results if result is not None)


def contrib(
    b: Builder,
    op_type: str,
    inputs: Sequence[Value | None],
    results: Sequence[TensorType | None],
    domain: str = MICROSOFT,
    **attributes: int | float,
) -> list[Value]:
    op = Contrib(op_type, domain, tuple(attributes.items()), tuple(x is not None for x in inputs), tuple(results))
    return b.emit_all(op, *(x for x in inputs if x is not None))


@TABLE.add(Contrib, "an operator of ONNX Runtime")
def _contrib(w: Emitter, node: Node, *operands: Tensor) -> list[Tensor]:
    op, remaining = node.op_as(Contrib), iter(operands)
    outputs = [Tensor(result) if result else None for result in op.results]
    w.add(op.op_type, [next(remaining) if given else None for given in op.is_given], outputs, dict(op.attributes))
    w.steps[-1].domain = op.domain
    return [tensor for tensor in outputs if tensor is not None]
