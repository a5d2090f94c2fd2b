"""Resource variables and the tensors that recurrent layers keep, as the model's state."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.executor.registry import evaluate
from nnferry.importers.session import ImportSession
from nnferry.importers.tflite.file import File, Operator, Subgraph
from nnferry.importers.tflite.tensors import Tensor
from nnferry.ir import DType, Node, TensorType, Value, Weights, ops
from nnferry.support.records import frozen

_MAX_STATE_ELEMENTS = 2**30


@frozen
class Handle:
    """Which variable a resource tensor means."""

    name: str

    @staticmethod
    def of(operator: Operator) -> Handle:
        parts = (operator.options.get(key) for key in ("container", "shared_name"))
        return Handle("/".join(filter(None, parts)))


class Variables:
    def __init__(self, file: File, session: ImportSession, main: Subgraph, shared: Collection[str]) -> None:
        """`shared` names the variables that other signatures of the same result assign."""
        self._shared = shared
        self.current: dict[Handle | Tensor, Value] = {}
        self._file = file
        self._session = session
        self._main = main
        self._states: dict[Handle | Tensor, TensorType] = {}
        # State is shared by name, and tensors' names need not differ.
        tensors = [tensor for subgraph in file.subgraphs for tensor in subgraph.tensors if tensor.is_variable]
        counts = Counter(tensor.name for tensor in tensors)
        self._names: dict[Handle | Tensor, str] = {
            tensor: f"{tensor.name}#{n}" for n, tensor in enumerate(tensors) if counts[tensor.name] > 1
        }

    def declare_tensor(self, tensor: Tensor) -> Value:
        """State that starts at zero. A quantized one is held as real numbers."""
        dtype = DType.FLOAT32 if tensor.quantization else tensor.dtype
        if min(tensor.shape, default=0) < 0 or math.prod(tensor.shape) > _MAX_STATE_ELEMENTS:
            raise InvalidModelError(f'the state "{tensor.name}" has the shape {list(tensor.shape)}')
        return self._declare(tensor, Weights(dtype, tensor.shape, lambda: np.zeros(tensor.shape, dtype.numpy)))

    @cached_property
    def used(self) -> set[Handle]:
        return self._used_by(self._main)

    @property
    def private(self) -> set[str]:
        """The names of the variables that no other signature uses, such as the seeds of Keras' dropout."""
        others = {each.subgraph for each in self._file.signatures if self.used} - {self._main}
        return {handle.name for handle in self.used.difference(*map(self._used_by, others))}

    def _used_by(self, subgraph: Subgraph) -> set[Handle]:
        return {Handle.of(op) for op in self._operators(subgraph) if op.kind == "VAR_HANDLE"}

    def declare_initialized(self) -> None:
        """After the subgraph that runs once: what may be assigned becomes state, and the rest stays constant."""
        changing = self.used & {*self.assigned_by(self._main), *map(Handle, self._shared)}
        for key, value in list(self.current.items()):
            if key in changing and key not in self._states:
                self._declare(key, _evaluated(value))

    def assigned_by(self, subgraph: Subgraph) -> set[Handle]:
        """The variables that a subgraph, or one that it calls, may write."""
        operators = list(self._operators(subgraph))
        handles = {t: Handle.of(op) for op in operators if op.kind == "VAR_HANDLE" for t in op.outputs}
        writers = [op for op in operators if op.kind == "ASSIGN_VARIABLE" or op.is_custom]
        targets = [tensor for op in writers for tensor in op.inputs if tensor and tensor.is_resource]
        if all(tensor in handles for tensor in targets):
            return {handles[tensor] for tensor in targets}
        return {key for key in self.current if isinstance(key, Handle)}

    def read(self, handle: Handle) -> Value:
        if handle not in self.current:
            raise UnsupportedError(f'the variable "{handle.name}" has no initial value')
        return self.current[handle]

    def next_states(self) -> list[Value]:
        for key, type in self._states.items():
            if not type.admits(after := self.current[key].type) and after.is_known:
                raise UnsupportedError(f'the variable "{key.name}" changes from {type} to {after}')
        return [self.current[key] for key in self._states]

    def note_skipped(self, operator: Operator, opaque: Node) -> bool:
        """An operator that could not be converted may have written any variable: they now depend on it."""
        touches = any(tensor and (tensor.is_resource or tensor.is_variable) for tensor in operator.inputs)
        if operator.kind.startswith("HASHTABLE") or not (touches or operator.subgraphs):
            return False
        blocker = opaque.op_as(ops.Opaque)
        for key, value in self.current.items():
            stand_in = replace(blocker, results=(value.type,), payload=None)
            node = Node(stand_in, opaque.inputs, opaque.sources)
            self._session.b.created.append(node)
            self.current[key] = node.output
        return True

    def _declare(self, key: Handle | Tensor, initial: Weights) -> Value:
        self.current[key] = self._session.add_state(self._names.get(key, key.name), initial)
        self._states[key] = self.current[key].type
        return self.current[key]

    def _operators(self, subgraph: Subgraph) -> Iterator[Operator]:
        """Those of the subgraph and of all that it calls, but for the one that runs once."""
        seen, pending = {subgraph}, [subgraph]
        while pending:
            for operator in pending.pop().operators:
                yield operator
                for index in operator.subgraphs if operator.kind != "CALL_ONCE" else ():
                    called = self._file.subgraph(index)
                    pending += [called] if called not in seen else []
                    seen.add(called)


def _evaluated(value: Value) -> Weights:
    if value.weights is not None:
        return value.weights
    dequantized = value.made_by(ops.Dequantize)
    if dequantized is None or not all(operand.is_constant for operand in dequantized[1]):
        raise UnsupportedError("a variable whose initial value is not a constant")
    assert value.node is not None
    return Weights.of(evaluate(value.node, [operand.array() for operand in dequantized[1]])[0])
