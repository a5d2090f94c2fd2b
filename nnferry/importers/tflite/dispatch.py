"""Hands an operator to its converter, and checks the results."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tflite import TYPE_CODES, SourceOperator
from nnferry.importers.tflite import operators
from nnferry.importers.tflite.call import CONVERTERS, Call, Entry
from nnferry.importers.tflite.custom_options import custom_option
from nnferry.importers.tflite.file import Operator
from nnferry.importers.tflite.lists import TensorList
from nnferry.importers.tflite.scope import Content, Scope, values_in
from nnferry.importers.tflite.tensors import Tensor
from nnferry.importers.tflite.unread import UNREAD
from nnferry.importers.tflite.variables import Handle
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value
from nnferry.support.discovery import modules_in

modules_in(operators)
_WRITABLE = {dtype.name for dtype in TYPE_CODES}


def convert_operator(scope: Scope, operator: Operator) -> None:
    session = scope.program.session
    if operator.kind == "VAR_HANDLE" and not operator.is_custom:
        session.sources.append(operator.source)
        scope.contents.update(dict.fromkeys(operator.outputs, Handle.of(operator)))
        return
    contents = [
        scope.content(tensor) for tensor in operator.inputs if tensor and not _is_foreign_constant(scope, tensor)
    ]
    converted: list[Content] | None = None

    def build() -> list[Value]:
        nonlocal converted
        converted = _results(scope, operator)
        return []

    stand_ins = session.convert(
        operator.source,
        [value for content in contents for value in values_in(content)],
        build,
        lambda: [tensor.result_type() for tensor in operator.outputs],
        lambda: _payload(scope, operator),
        is_known=not operator.is_custom or _entry(scope, operator) is not None,
        obstacle=_obstacle(scope, operator),
    )
    if converted is None:
        scope.program.note_skipped(operator, session.b.created[-1])
    elif operator.is_custom and not operator.kind.startswith("Flex"):
        operator.source.payload = _payload(scope, operator)
    for tensor, result in zip(operator.outputs, converted or stand_ins):
        scope.contents[tensor] = scope.named(tensor, result) if isinstance(result, Value) else result


def _is_foreign_constant(scope: Scope, tensor: Tensor) -> bool:
    return (
        tensor.unsupported is not None and tensor not in scope.contents and not (tensor.is_resource or tensor.is_list)
    )


def _obstacle(scope: Scope, operator: Operator) -> str | None:
    """Why the operator cannot be tried at all."""
    for tensor in filter(None, (*operator.inputs, *operator.outputs)):
        if tensor.unsupported and not (tensor.is_resource or tensor.is_list):
            return tensor.unsupported
        if tensor in scope.program.unranked:
            return f'the input "{tensor.name}" has no declared rank; give it with --shape {tensor.name}=SIZE,SIZE,...'
    if _entry(scope, operator) is None:
        return "a custom operator" if operator.is_custom else UNREAD.get(operator.kind, "not implemented")
    return None


def _entry(scope: Scope, operator: Operator) -> Entry | None:
    """Our converter, or else the user's definition."""
    entry = CONVERTERS.get(operator.source.qualified_op)
    definition = None if entry else scope.program.session.definition(operator.kind)
    if definition is None:
        return entry

    def convert(call: Call, b: Builder) -> list[Value]:
        operands = [call.input(index) if call.has(index) else None for index in range(len(operator.inputs))]
        return definition.apply(operands, partial(custom_option, operator.custom_options), len(operator.outputs))

    return Entry(convert, copies=False, takes_complex=False)


def _results(scope: Scope, operator: Operator) -> list[Content]:
    entry = _entry(scope, operator)
    assert entry is not None
    if not entry.takes_complex and any(t and t.is_complex for t in (*operator.inputs, *operator.outputs)):
        raise UnsupportedError("complex tensors")
    call = Call(operator, scope, copies=entry.copies)
    converted = entry.convert(call, scope.b)
    results = list(converted) if isinstance(converted, Sequence) else [converted]
    exactly(len(results), operator.outputs, "results")
    for n, (result, tensor) in enumerate(zip(results, operator.outputs)):
        if isinstance(result, Value) and result.dtype is DType.UNKNOWN:
            continue
        if (isinstance(result, Handle), isinstance(result, TensorList)) != (tensor.is_resource, tensor.is_list):
            raise InvalidModelError(f'the result "{tensor.name}" has the wrong type')
        if isinstance(result, Value):
            results[n] = call.stored(result, tensor)
    return results


def _payload(scope: Scope, operator: Operator) -> SourceOperator | None:
    """What writes the operator back on its own, if it needs nothing but tensors that the IR holds as the file does."""
    tensors = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor]
    if operator.subgraphs or "intermediates" in operator.options or operator.kind.startswith("BUILTIN_"):
        return None
    if any(t.unsupported or t.is_variable or t.is_complex or t.blocks or t.type_name not in _WRITABLE for t in tensors):
        return None
    if any(t in scope.program.unranked or (t.quantization and t.quantization.axis) for t in tensors):
        return None
    omitted = tuple(n for n, tensor in enumerate(operator.inputs) if tensor is None)
    dtypes = tuple(tensor.dtype for tensor in operator.outputs)
    return SourceOperator(operator.kind, operator.stored_options, operator.version, omitted, dtypes)
