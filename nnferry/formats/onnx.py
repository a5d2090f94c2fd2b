"""Facts about ONNX that its importer and its exporter share."""

from __future__ import annotations

import functools
from dataclasses import replace

from nnferry.formats.onnx_messages import NodeProto, TensorProto
from nnferry.ir import DType, Source
from nnferry.support.records import frozen

MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own operators
ML = "ai.onnx.ml"  # that of the classical models
# What may follow a label of text, which is read as its position.
PASSING_LABELS_ON = ("Identity", "Reshape", "Flatten", "Squeeze")
# The newest opset that nnferry was written to know.
NEWEST_OPSET = 29
# By version of the file format, the first opset that needs it. Before 4, every initializer had to be an input too.
_FIRST_OPSETS = {4: 1, 5: 10, 6: 11, 7: 12, 8: 15, 9: 19, 10: 21, 11: 23, 12: 24, 13: 25, 14: 28}

ELEMENT_TYPES: dict[int, DType] = {
    TensorProto.BOOL: DType.BOOL,
    25: DType.UINT2,  # onnx has names for these two from version 1.20
    26: DType.INT2,
    TensorProto.INT4: DType.INT4,
    TensorProto.UINT4: DType.UINT4,
    TensorProto.INT8: DType.INT8,
    TensorProto.UINT8: DType.UINT8,
    TensorProto.INT16: DType.INT16,
    TensorProto.UINT16: DType.UINT16,
    TensorProto.INT32: DType.INT32,
    TensorProto.UINT32: DType.UINT32,
    TensorProto.INT64: DType.INT64,
    TensorProto.UINT64: DType.UINT64,
    TensorProto.BFLOAT16: DType.BFLOAT16,
    TensorProto.FLOAT16: DType.FLOAT16,
    TensorProto.FLOAT: DType.FLOAT32,
    TensorProto.DOUBLE: DType.FLOAT64,
}
ELEMENT_CODES: dict[DType, int] = {dtype: code for code, dtype in ELEMENT_TYPES.items()}


@frozen
class ForeignNode:
    """The payload of an Opaque node that came from ONNX, and that needs nothing else from its file.

    The Opaque node has one operand for each name in `node.input` that is not empty, and one result for each
    name in `node.output`.
    """

    node: NodeProto
    version: int  # of the node's domain


def ir_version_for(opset: int) -> int:
    return max(version for version, first in _FIRST_OPSETS.items() if first <= opset)


def with_defaults(source: Source) -> Source:
    """A node, with the attributes that it leaves to its schema."""
    defaults = _defaults(source.op, source.version, source.domain) if source.version else {}
    return replace(source, attributes={**defaults, **source.attributes}) if defaults else source


@functools.cache
def _defaults(op: str, version: int, domain: str) -> dict[str, object]:
    from onnx import defs, helper

    declared = defs.get_schema(op, version, domain).attributes if defs.has(op, version, domain) else {}
    values = {name: helper.get_attribute_value(a.default_value) for name, a in declared.items() if a.default_value.type}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
