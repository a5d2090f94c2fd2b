"""A TFLite file as plain records, with every index checked."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tflite import Options
from nnferry.importers.files import map_file
from nnferry.importers.tflite.external import ExternalBuffers
from nnferry.importers.tflite.flatbuffer import Bytes, Table, damaged
from nnferry.importers.tflite.schema import OPERATOR_NAMES, item, read_options, with_names
from nnferry.importers.tflite.tensors import Tensor, read_tensor
from nnferry.ir import Array, Source

_SCHEMA_VERSION = 3


@dataclass(eq=False)
class Operator:
    kind: str
    is_custom: bool
    version: int
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]
    stored_options: bytes | Options | None  # bytes for a custom operator

    @property
    def custom_options(self) -> bytes:
        return self.stored_options if isinstance(self.stored_options, bytes) else b""

    @property
    def subgraphs(self) -> list[int]:
        """The numbers of those that it calls."""
        single = [index for name, index in self.options.items() if name.endswith(("subgraph_index", "subgraph"))]
        return [*single, *self.options.get("branch_subgraph_indices", ()), *self.options.get("called_computations", ())]

    @cached_property
    def source(self) -> Source:
        """TFLite's operators have no names, so each goes by its first result."""
        named = next(filter(None, (*self.outputs, *self.inputs)), None)
        return Source(
            named.name if named else self.kind,
            self.kind,
            "custom" if self.is_custom else "",
            self.version,
            self.options,
            tuple([tensor.source if tensor else None for tensor in self.inputs]),
            tuple([tensor.source for tensor in self.outputs]),
        )


@dataclass(eq=False)
class Subgraph:
    name: str
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass
class Signature:
    key: str | None
    subgraph: Subgraph
    input_names: list[tuple[str, Tensor]]
    output_names: list[tuple[str, Tensor]]


class File:
    def __init__(self, path: Path) -> None:
        self._path, self._bytes = path, Bytes(map_file(path))
        try:
            self._read(self._bytes.root("Model"))
        except struct.error as error:
            raise damaged("an offset points outside it") from error

    def _read(self, model: Table) -> None:
        if (version := model.number("Version")) != _SCHEMA_VERSION:
            raise UnsupportedError(f"it has version {version} of TFLite's schema, and only {_SCHEMA_VERSION} is known")
        self._buffers = [self._data(buffer, "Data", "Offset", "Size") for buffer in model.tables("Buffers", "Buffer")]
        self.external = ExternalBuffers(model, self._path)
        self._codes = [_operator_code(code) for code in model.tables("OperatorCodes", "OperatorCode")]
        self.subgraphs = [self._subgraph(table) for table in model.tables("Subgraphs", "SubGraph")]
        if not self.subgraphs:
            raise InvalidModelError("the model has no graph")
        # Writers that came before the field leave it out everywhere.
        self.declares_ranks = any(tensor.has_rank for subgraph in self.subgraphs for tensor in subgraph.tensors)
        self.signatures = [self._signature(table) for table in model.tables("SignatureDefs", "SignatureDef")]
        self.description = model.text("Description")
        self.metadata: dict[str, Array] = {
            entry.text("Name"): item(self._buffers, entry.number("Buffer"), "buffer")
            for entry in model.tables("Metadata", "Metadata")
        }

    def subgraph(self, index: int) -> Subgraph:
        return item(self.subgraphs, index, "subgraph")

    def _data(self, table: Table, inline: str, offset: str, size: str) -> Array:
        """Bytes inside the flatbuffer, or in a file above 2 GB, after it. An offset of 1 is a placeholder."""
        start = table.number(offset)
        return self._bytes.view(start, table.number(size)) if start > 1 else table.view(inline)

    def _contents(self, tensor: Table) -> Array | None:
        if external := tensor.number("ExternalBuffer"):
            return self.external.data(external)
        buffer = tensor.number("Buffer")
        return item(self._buffers, buffer, "buffer") if buffer else None

    def _subgraph(self, table: Table) -> Subgraph:
        tensors = [read_tensor(t, n, self._contents(t)) for n, t in enumerate(table.tables("Tensors", "Tensor"))]
        inputs, outputs = ([item(tensors, n, "tensor") for n in table.numbers(side)] for side in ("Inputs", "Outputs"))
        operators = [self._operator(each, tensors) for each in table.tables("Operators", "Operator")]
        return Subgraph(table.text("Name"), tensors, inputs, outputs, operators)

    def _operator(self, table: Table, tensors: list[Tensor]) -> Operator:
        kind, is_custom, version = item(self._codes, table.number("OpcodeIndex"), "operator code")
        inputs = [None if n == -1 else item(tensors, n, "tensor") for n in table.numbers("Inputs")]
        outputs = [item(tensors, n, "tensor") for n in table.numbers("Outputs")]
        custom = b""
        if is_custom:
            custom = self._data(table, "CustomOptions", "LargeCustomOptionsOffset", "LargeCustomOptionsSize").tobytes()
            self._bytes.spend(len(custom))
        stored = read_options(table)
        options = with_names(stored)
        if intermediates := table.numbers("Intermediates"):
            options["intermediates"] = tuple(item(tensors, n, "tensor").source for n in intermediates)
        return Operator(kind, is_custom, version, inputs, outputs, options, custom if is_custom else stored)

    def _signature(self, table: Table) -> Signature:
        subgraph = self.subgraph(table.number("SubgraphIndex"))
        inputs, outputs = (
            [
                (entry.text("Name"), item(subgraph.tensors, entry.number("TensorIndex"), "tensor"))
                for entry in table.tables(side, "TensorMap")
            ]
            for side in ("Inputs", "Outputs")
        )
        return Signature(table.text("SignatureKey") or None, subgraph, inputs, outputs)


def _operator_code(table: Table) -> tuple[str, bool, int]:
    number = max(table.number("BuiltinCode"), table.number("DeprecatedBuiltinCode"))
    is_custom = OPERATOR_NAMES.get(number) == "CUSTOM"
    kind = table.text("CustomCode") if is_custom else OPERATOR_NAMES.get(number, f"BUILTIN_{number}")
    return kind, is_custom, table.number("Version")
