"""Hands an operator to its converter, and checks the results."""

from __future__ import annotations

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tflite import CustomOperator
from nnferry.importers.tflite import operators
from nnferry.importers.tflite.call import CONVERTERS, Call
from nnferry.importers.tflite.file import Operator
from nnferry.importers.tflite.scope import Scope
from nnferry.importers.tflite.tensors import Tensor
from nnferry.importers.tflite.variables import Handle
from nnferry.importers.validation import exactly
from nnferry.ir import DType, Value
from nnferry.support.discovery import modules_in

modules_in(operators)


def convert_operator(scope: Scope, operator: Operator) -> None:
    session, tensors = scope.program.session, [tensor for tensor in operator.inputs if tensor]
    if operator.kind == "VAR_HANDLE" and not operator.is_custom:
        session.sources.append(operator.source)
        scope.contents.update(dict.fromkeys(operator.outputs, Handle.of(operator)))
        return
    obstacles = [t.unsupported for t in (*tensors, *operator.outputs) if t.unsupported and not t.is_resource]
    contents = [scope.content(t) for t in tensors if t.is_resource or not t.unsupported]
    handles: dict[Tensor, Handle] = {}
    is_converted = False

    def build() -> list[Value]:
        nonlocal is_converted
        if obstacles:
            raise UnsupportedError(obstacles[0])
        results = _results(scope, operator, handles)
        is_converted = True
        return results

    written = [tensor for tensor in operator.outputs if not tensor.is_resource]
    results = session.convert(
        operator.source,
        [content for content in contents if isinstance(content, Value)],
        build,
        lambda: [tensor.declared_type() for tensor in operator.outputs],
        lambda: _payload(operator) if operator.is_custom and not obstacles else None,
        is_known=operator.source.qualified_op in CONVERTERS,
    )
    if not is_converted:
        scope.program.variables.note_skipped(operator, session.b.created[-1])
        written = operator.outputs
    elif operator.is_custom:
        operator.source.payload = _payload(operator)
    scope.contents.update(handles)
    for tensor, result in zip(written, results):
        scope.contents[tensor] = scope.named(tensor, result)


def _results(scope: Scope, operator: Operator, handles: dict[Tensor, Handle]) -> list[Value]:
    """The operator's tensors. Handles that it passes on go into `handles`."""
    entry = CONVERTERS.get(operator.source.qualified_op)
    if entry is None:
        raise UnsupportedError("a custom operator" if operator.is_custom else "no equivalent")
    if not entry.takes_complex and any(t and t.is_complex for t in (*operator.inputs, *operator.outputs)):
        raise UnsupportedError("complex tensors")
    call = Call(operator, scope, copies=entry.copies)
    converted = entry.convert(call, scope.b)
    results = [converted] if isinstance(converted, Value) else converted
    exactly(len(results), operator.outputs, "results")
    values = []
    for result, tensor in zip(results, operator.outputs):
        if isinstance(result, Handle) != tensor.is_resource:
            raise InvalidModelError(f'the result "{tensor.name}" has the wrong type')
        if isinstance(result, Handle):
            handles[tensor] = result
        else:
            values.append(result if result.dtype is DType.UNKNOWN else call.stored(result, tensor))
    return values


def _payload(operator: Operator) -> CustomOperator | None:
    tensors = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor]
    if None in operator.inputs or any(t.is_variable or t.is_complex or t.is_resource for t in tensors):
        return None
    return CustomOperator(operator.kind, operator.custom_options, operator.version)
