"""The ONNX nodes that an IR node would be written as."""

from __future__ import annotations

from nnferry.exporters.onnx.steps import steps_of
from nnferry.ir import Node, Source, SourceTensor


def written_as(node: Node, opset: int) -> list[Source]:
    """`node` must be legal at the opset."""
    written = []
    for step in steps_of(node, opset):
        inputs, outputs = (
            tuple(SourceTensor("", x.type, x.weights) if x else None for x in tensors)
            for tensors in (step.inputs, step.outputs)
        )
        domain, version = (step.original.node.domain, step.original.version) if step.original else (step.domain, opset)
        written.append(Source(node.label, step.op, domain, version, step.attributes, inputs, outputs))
    return written
