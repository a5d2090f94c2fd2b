"""Facts about ONNX that its importer and its exporter share."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from nnferry.ir import DType

ELEMENT_TYPES: dict[int, DType] = {
    TensorProto.BOOL: DType.BOOL,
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
    TensorProto.FLOAT16: DType.FLOAT16,
    TensorProto.FLOAT: DType.FLOAT32,
    TensorProto.DOUBLE: DType.FLOAT64,
}
ELEMENT_CODES: dict[DType, int] = {dtype: code for code, dtype in ELEMENT_TYPES.items()}


@dataclass(frozen=True)
class ForeignNode:
    """The payload of an Opaque node that came from ONNX, and that needs nothing else from its file.

    The Opaque node has one operand for each name in `node.input` that is not empty, and one result for each
    name in `node.output`.
    """

    node: NodeProto
    version: int  # of the node's domain
