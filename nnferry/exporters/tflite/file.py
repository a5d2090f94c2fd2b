"""Lays a program out as a .tflite file."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.exporters.tflite.flatbuffer import Blob, Table, write_flatbuffer
from nnferry.exporters.tflite.signatures import Program, Signature
from nnferry.exporters.tflite.subgraph import ExtraType, Operator, Subgraph, Tensor
from nnferry.exporters.tflite.versions import version_of
from nnferry.formats import tflite
from nnferry.ir import Array, Dim, Free, Model, Port, Weights, ops
from nnferry.ir.dims import substitute
from nnferry.ir.packing import pack

# Past this many bytes of data, buffers lie after the flatbuffer, which cannot reach 2 GiB.
MAX_INLINE_BYTES = 2**31 - 2**27
# Smaller buffers stay inside even then, and are shared by their contents.
_SMALL_BYTES = 256
_SCHEMA_VERSION = 3
_LAST_BYTE_CODE = 127  # operators from this code on are named by the wider field alone


def write_file(program: Program, model: Model, path: Path) -> None:
    layout = _Layout(program.sizes)
    subgraphs = [layout.subgraph(subgraph) for subgraph in program.subgraphs]
    entries = _metadata_entries(model)
    is_large = sum(blob.size for blob in layout.blobs) > MAX_INLINE_BYTES
    if is_large:
        entries["buffer_location"] = b"outside flatbuffers"
    metadata = [Table("Metadata", name=name, buffer=layout.bytes_buffer(data)) for name, data in entries.items()]
    root = Table(
        "Model",
        version=_SCHEMA_VERSION,
        operator_codes=[_operator_code(*key) for key in layout.codes],
        subgraphs=subgraphs,
        description=model.name,
        buffers=[Table("Buffer"), *(_buffer(blob, is_large) for blob in layout.blobs)],
        metadata=metadata or None,
        signature_defs=[layout.signature(signature, index) for index, signature in enumerate(program.signatures)],
    )
    with path.open("wb") as file:
        write_flatbuffer(root, tflite.IDENTIFIER, file)
    for attachment in model.attachments.values():
        if isinstance(attachment, tflite.AppendedFiles):
            with zipfile.ZipFile(path, "a") as archive:
                for name, data in attachment.files.items():
                    archive.writestr(zipfile.ZipInfo(name), data)  # stored, and with a fixed date


def _metadata_entries(model: Model) -> dict[str, bytes]:
    entries: dict[str, bytes] = {}
    for attachment in model.attachments.values():
        if isinstance(attachment, tflite.Metadata):
            entries |= {name: data for name, data in attachment.entries.items() if name not in tflite.LAYOUT_ENTRIES}
    if model.properties:
        entries[tflite.PROPERTIES_ENTRY] = json.dumps(model.properties).encode()
    return entries


def _buffer(blob: Blob, is_large: bool) -> Table:
    if is_large and blob.size > _SMALL_BYTES:
        return Table("Buffer", offset=blob, size=blob.size)
    return Table("Buffer", data=blob)


def _operator_code(name: str, custom_code: str | None, version: int) -> Table:
    code = tflite.enum_value("BuiltinOperator", name)
    return Table(
        "OperatorCode",
        deprecated_builtin_code=min(code, _LAST_BYTE_CODE),
        builtin_code=code,
        custom_code=custom_code,
        version=version,
    )


def _as_table(options: tflite.Options) -> Table:
    """An empty vector is left out, as LiteRT takes one for a setting."""
    fields = {name: x for name, x in options.fields.items() if not (isinstance(x, np.ndarray) and not x.size)}
    return Table(options.kind, **fields)


def _builtin_options(options: Table | None) -> dict[str, Any]:
    """The fields of an operator that hold them. The schema has two unions, as one takes 255 members at most."""
    if options is None:
        return {}
    is_first = hasattr(tflite.schema("BuiltinOptions").BuiltinOptions, options.kind)
    union, field = ("BuiltinOptions", "builtin_options") if is_first else ("BuiltinOptions2", "builtin_options2")
    return {f"{field}_type": tflite.enum_value(union, options.kind), field: options}


class _Layout:
    """Numbers the tensors, buffers and operator codes."""

    def __init__(self, sizes: dict[Free, Dim]) -> None:
        self._sizes = sizes
        self.blobs: list[Blob] = []  # buffer 0 is the empty one, so these count from 1
        self.codes: dict[tuple[str, str | None, int], int] = {}
        self._buffers: dict[Hashable, int] = {}
        self._indices: dict[Subgraph, dict[Tensor, int]] = {}

    def subgraph(self, subgraph: Subgraph) -> Table:
        operators = subgraph.needed_operators()
        used = [tensor for operator in operators for tensor in operator.tensors]
        tensors = list(dict.fromkeys([*subgraph.inputs, *used, *subgraph.outputs]))
        indices = self._indices[subgraph] = {tensor: index for index, tensor in enumerate(tensors)}
        names = _unique_names(tensors, [*subgraph.inputs, *subgraph.outputs])
        return Table(
            "SubGraph",
            name=subgraph.name,
            tensors=[self._tensor(tensor, names[tensor], indices) for tensor in tensors],
            inputs=[indices[tensor] for tensor in subgraph.inputs],
            outputs=[indices[tensor] for tensor in subgraph.outputs],
            operators=[self._operator(operator, indices) for operator in operators],
        )

    def signature(self, signature: Signature, index: int) -> Table:
        indices = self._indices[signature.subgraph]

        def maps(ports: list[Port], tensors: list[Tensor]) -> list[Table]:
            pairs = zip(ports, tensors)
            return [Table("TensorMap", name=p.signature_name or p.name, tensor_index=indices[t]) for p, t in pairs]

        return Table(
            "SignatureDef",
            inputs=maps(signature.inputs, signature.subgraph.inputs),
            outputs=maps(signature.outputs, signature.subgraph.outputs),
            signature_key=signature.key,
            subgraph_index=index,
        )

    def _operator(self, operator: Operator, indices: dict[Tensor, int]) -> Table:
        code = operator.code
        key: tuple[str, str | None, int]
        if isinstance(code, str):
            key, options = (code, None, version_of(operator)), _builtin_options(operator.options)
        elif isinstance(code.options, bytes):
            key, options = (
                ("CUSTOM", code.code, code.version),
                {"custom_options": np.frombuffer(code.options, np.uint8)},
            )
        else:
            key = code.code, None, code.version
            options = _builtin_options(_as_table(code.options) if code.options else None)
        return Table(
            "Operator",
            opcode_index=self.codes.setdefault(key, len(self.codes)),
            inputs=[-1 if tensor is None else indices[tensor] for tensor in operator.inputs],
            outputs=[indices[tensor] for tensor in operator.outputs],
            intermediates=[indices[tensor] for tensor in operator.intermediates] or None,
            **options,
        )

    def _tensor(self, tensor: Tensor, name: str, indices: dict[Tensor, int]) -> Table:
        dtype, signature = tensor.dtype, [size if isinstance(size, int) else -1 for size in tensor.shape]
        return Table(
            "Tensor",
            name=name,
            type=dtype.value if isinstance(dtype, ExtraType) else tflite.TYPE_CODES[dtype],
            shape=[self._default_size(size) for size in tensor.shape] if -1 in signature else signature,
            shape_signature=signature if -1 in signature else None,
            has_rank=tensor.has_rank,
            is_variable=tensor.is_variable or None,
            buffer=tensor.data and self._weights_buffer(tensor.data),
            quantization=_quantization(tensor, indices),
        )

    def _default_size(self, size: Dim) -> int:
        default = substitute(size, self._sizes)
        return default if isinstance(default, int) and 0 <= default <= ops.END else 1

    def _weights_buffer(self, weights: Weights) -> int:
        size = (math.prod(weights.shape) * weights.dtype.bits + 7) // 8
        if size <= _SMALL_BYTES:
            return self.bytes_buffer(_packed(weights).tobytes())
        return self._buffer(weights.key, Blob(size, lambda: _packed(weights)))

    def bytes_buffer(self, data: bytes) -> int:
        return self._buffer(data, Blob(len(data), lambda: data)) if data else 0

    def _buffer(self, key: Hashable, blob: Blob) -> int:
        if key not in self._buffers:
            self.blobs.append(blob)
            self._buffers[key] = len(self.blobs)
        return self._buffers[key]


def _packed(weights: Weights) -> Array:
    array = weights.stored()
    return pack(array.ravel(), weights.dtype.bits) if weights.dtype.bits < 8 else array


def _quantization(tensor: Tensor, indices: dict[Tensor, int]) -> Table | None:
    if (blocks := tensor.blocks) is not None:
        details = Table(tflite.BLOCKWISE, scales=indices[blocks.scales], zero_points=-1, block_size=blocks.size)
        return Table("QuantizationParameters", details_type=tflite.BLOCKWISE_CODE, details=details)
    if (parameters := tensor.quantization) is None:
        return None
    return Table(
        "QuantizationParameters",
        scale=np.array(parameters.scales, np.float32),
        zero_point=np.array(parameters.zero_points, np.int64),
        quantized_dimension=parameters.axis,
    )


def _unique_names(tensors: Iterable[Tensor], interface: list[Tensor]) -> dict[Tensor, str]:
    """The interface keeps its names, and the others give way."""
    names = {tensor: tensor.name for tensor in interface if tensor.name is not None}
    taken = set(names.values())
    for index, tensor in enumerate(tensors):
        if tensor not in names:
            name = tensor.name or f"t{index}"
            while name in taken:
                name = f"{name}_{index}"
            names[tensor] = name
            taken.add(name)
    return names
