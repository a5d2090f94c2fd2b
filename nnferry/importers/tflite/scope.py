"""Converts one run of a subgraph, operator by operator."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers.session import ImportSession
from nnferry.importers.tflite.blocks import dequantized_by_blocks
from nnferry.importers.tflite.file import File, Operator, Subgraph
from nnferry.importers.tflite.lists import TensorList
from nnferry.importers.tflite.tensors import Tensor
from nnferry.importers.tflite.variables import Handle, Variables
from nnferry.ir import UNKNOWN, Node, Value, ops
from nnferry.passes.quantization.parameters import dequantize, quantize

Content: TypeAlias = Value | Handle | TensorList

_MAX_NESTING = 16
# Subgraphs that call each other several times multiply. The limit is on operators converted beyond the file's own.
_MAX_REPEATED = 200_000


def values_in(content: Content) -> list[Value]:
    """The tensor that holds it, if one does."""
    if isinstance(content, TensorList):
        return [] if content.stacked is None else [content.stacked]
    return [content] if isinstance(content, Value) else []


class Program:
    """What the scopes of one signature share."""

    def __init__(
        self,
        file: File,
        session: ImportSession,
        main: Subgraph,
        convert: Callable[[Scope, Operator], None],
        shared: Collection[str],
    ) -> None:
        self.convert = convert
        self.file = file
        self.session = session
        self.variables = Variables(file, session, main, shared)
        self.unranked: set[Tensor] = set()  # inputs whose rank neither the file nor the user gives
        self.last_skipped = ""  # the last operator that could not be read, and why
        self.budget = _MAX_REPEATED + sum(len(subgraph.operators) for subgraph in file.subgraphs)

    def note_skipped(self, operator: Operator, stand_in: Node) -> None:
        opaque = stand_in.op_as(ops.Opaque)
        if not opaque.is_consequence:
            self.last_skipped = f"{opaque.name} ({opaque.reason})"
        if not self.variables.note_skipped(operator, stand_in) and not operator.outputs and operator.is_custom:
            self.session.notices.append(f'left out {opaque.name} "{operator.source.name}", which gives no result')


class Scope:
    def __init__(self, program: Program, subgraph: Subgraph, depth: int = 0) -> None:
        if depth > _MAX_NESTING:
            raise InvalidModelError(f"subgraphs call each other more than {_MAX_NESTING} deep")
        self.program = program
        self.b = program.session.b
        self.depth = depth
        self._subgraph = subgraph
        self.contents: dict[Tensor, Content] = {}
        self._dequantized: dict[tuple[Value, ops.Quantization], Value] = {}

    def run(self, arguments: Sequence[Content]) -> list[Content]:
        if len(arguments) != len(self._subgraph.inputs):
            raise InvalidModelError(f"a subgraph has {len(self._subgraph.inputs)} inputs, not {len(arguments)}")
        self.contents.update(zip(self._subgraph.inputs, arguments))
        self.program.budget -= 1 + len(self._subgraph.operators)
        if self.program.budget < 0:
            raise InvalidModelError(f"its subgraphs expand to more than {_MAX_REPEATED} operators")
        for operator in self._subgraph.operators:
            self.program.convert(self, operator)
        return [self.content(tensor) for tensor in self._subgraph.outputs]

    def call(self, index: int, arguments: Sequence[Content]) -> list[Content]:
        return Scope(self.program, self.program.file.subgraph(index), self.depth + 1).run(arguments)

    def content(self, tensor: Tensor) -> Content:
        if tensor not in self.contents:
            self.contents[tensor] = self._unwritten(tensor)
        return self.contents[tensor]

    def value(self, tensor: Tensor) -> Value:
        content = self.content(tensor)
        if not isinstance(content, Value):
            raise UnsupportedError("a variable's handle or a list used as a tensor")
        return content

    def handle(self, tensor: Tensor) -> Handle:
        content = self.content(tensor)
        if not isinstance(content, Handle):
            raise UnsupportedError("a variable that is chosen at run time")
        return content

    def update(self, tensor: Tensor, real: Value) -> None:
        """Write to a tensor that a recurrent layer keeps from one call to the next."""
        if (q := tensor.quantization) is not None:
            real = self.dequantized(quantize(self.b, real, q), q)
        self.contents[tensor] = self.b.reshape(real, self.b.dims(self.value(tensor)))
        if tensor in self.program.variables.current:
            self.program.variables.current[tensor] = self.value(tensor)

    def dequantized(self, x: Value, q: ops.Quantization | None) -> Value:
        if q is None or x.dtype is not q.dtype:
            return x
        # A node of a branch that has been given up is removed.
        known = self._dequantized.get((x, q))
        if known is None or known.node is None or known.node.is_removed:
            known = self._dequantized[x, q] = dequantize(self.b, x, q)
        return known

    def dequantized_by_blocks(self, tensor: Tensor) -> Value:
        return dequantized_by_blocks(self.b, tensor, self.value(tensor), self._subgraph.tensors)

    def _unwritten(self, tensor: Tensor) -> Value:
        if tensor.weights is not None:
            return self.named(tensor, self.b.constant(tensor.weights, name=tensor.name))
        if tensor.unsupported:
            return self.b.emit_all(ops.Opaque("constant", tensor.unsupported, (UNKNOWN,)))[0]
        if tensor.is_variable:
            if self.depth:
                raise UnsupportedError("a stateful layer inside a loop or branch")
            return self.program.variables.declare_tensor(tensor)
        if 0 in tensor.shape:
            return self.b.constant(tensor.dtype.numpy.type(0).repeat(0).reshape(tensor.shape), tensor.dtype)
        raise InvalidModelError(f'the tensor "{tensor.name}" is used before any operator has written it')

    def named(self, tensor: Tensor, value: Value) -> Value:
        return value if self.depth else self.program.session.define([tensor.name], value)
