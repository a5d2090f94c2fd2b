"""Walks graphs, subgraphs and function bodies, and hands each node to its converter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx import ELEMENT_TYPES, PASSING_LABELS_ON, ForeignNode
from nnferry.formats.onnx_messages import AttributeProto, FunctionProto, GraphProto, ModelProto, TensorProto, TypeProto
from nnferry.importers.onnx import branches, operators, schemas
from nnferry.importers.onnx.call import Call, attribute_value, find_converter
from nnferry.importers.onnx.ordering import Step, in_execution_order, steps_of
from nnferry.importers.onnx.scope import ForeignConstant, Item, Scope, domain_name, opsets_of, tensors_in
from nnferry.importers.onnx.tensors import NARROW_FLOATS, TensorStore, declared_shape, element_type
from nnferry.importers.session import Definition, ImportSession
from nnferry.ir import UNKNOWN, Dim, Source, SourceTensor, TensorType, Value, free, ops
from nnferry.support.discovery import modules_in

modules_in(operators)

MAX_NESTING = 32  # of subgraphs and function calls
MAX_EXPANDED_NODES = 500_000  # converted inside them, counting each call and round
_MAX_SETTING = 1024

_PLAIN_ATTRIBUTES = frozenset(
    getattr(AttributeProto, kind) for kind in ("FLOAT", "INT", "STRING", "FLOATS", "INTS", "STRINGS")
)


class LimitExceeded(Exception):
    """Passes the handlers that try another way of importing a node."""


class GraphReader:
    def __init__(self, session: ImportSession, store: TensorStore, model: ModelProto) -> None:
        self.session = session
        self.store = store
        self.forks = 0
        self.last_refusal = ""  # explains a subgraph whose results have no known type
        # The integer results of MatMulInteger and ConvInteger, computed in float for a Cast that follows.
        self.float_twins: dict[Value, Value] = {}
        self.properties = {entry.key: entry.value for entry in model.metadata_props}
        self.label_positions: set[Value] = set()  # tensors that stand for a classifier's labels of text
        self._functions = {(domain_name(f.domain), f.name, f.overload): f for f in model.functions}
        self._input_dims: dict[str | None, Dim] = {}
        self._declared: dict[str, TypeProto] | None = None
        self._steps: dict[int, tuple[GraphProto | FunctionProto, list[Step]]] = {}
        self._sources: dict[tuple[str, int], Source] = {}
        self._applying: list[str] = []
        self._depth = 0
        self._expanded = 0

    def input_dim(self, name: str | None) -> Dim:
        self._input_dims[name] = size = self.session.dim(name)
        return size

    def constant(self, tensor: TensorProto) -> Item:
        try:
            element_type(tensor.data_type)
        except UnsupportedError as error:
            is_float = tensor.data_type in NARROW_FLOATS
            texts = tuple(text.decode(errors="replace") for text in tensor.string_data if len(tensor.dims) == 1)
            return ForeignConstant(error.message, self.store.widened(tensor) if is_float else None, texts)
        return self.session.b.constant(self.store.weights(tensor))

    def add_initializers(self, graph: GraphProto, scope: Scope) -> None:
        for tensor in graph.initializer:
            self._define(scope, str(tensor.name), self.constant(tensor))
        for sparse in graph.sparse_initializer:
            self._define(scope, str(sparse.values.name), self.session.b.constant(self.store.dense(sparse)))

    def run(self, graph: GraphProto, scope: Scope) -> list[Item]:
        """Convert the main graph."""
        if not scope.opsets:
            raise InvalidModelError("the model does not declare its opset")
        try:
            return self._run(graph, scope, [output.name for output in graph.output])
        except LimitExceeded as error:
            raise InvalidModelError(str(error)) from None

    def run_subgraph(self, graph: GraphProto, outer: Scope, arguments: Sequence[Item | None]) -> list[Item]:
        scope = outer.nested()
        self.add_initializers(graph, scope)
        names = [declared.name for declared in graph.input if declared.name not in scope.items]
        if len(names) != len(arguments):
            raise InvalidModelError(f"its subgraph has {len(names)} inputs, but is given {len(arguments)}")
        scope.items.update(zip(names, arguments))
        with self._nested(len(graph.node)):
            return self._run(graph, scope, [output.name for output in graph.output])

    def run_steps(self, steps: Sequence[Step], scope: Scope, outputs: Sequence[str]) -> list[Item]:
        for position, step in enumerate(steps):
            call = Call(self, scope, step, domain_name(step.node.domain))
            try:
                results = self._results(call)
            except branches.RanksDiffer:
                chosen = branches.only_workable_branch(call, steps[position + 1 :], outputs)
                forked = None if chosen else branches.fork(call, steps[position + 1 :], outputs)
                if forked is not None:
                    return forked
                results = call.run(chosen) if chosen else self._results(call, branches.RANKS_DIFFER)
            for name, result in zip(step.outputs, results):
                self._define(scope, name, result)
        found = [scope[name] for name in outputs]
        if None in found:
            raise InvalidModelError("an output is an operand that was omitted")
        return [item for item in found if item is not None]

    def as_tensor(self, item: Item, name: str) -> Value:
        if isinstance(item, Value):
            return item
        reason = item.reason if isinstance(item, ForeignConstant) else "an output that is not a plain tensor"
        opaque = ops.Opaque("Output", f'{reason}: "{name}"', (UNKNOWN,))
        return self.session.b.emit_all(opaque, *tensors_in([item]))[0]

    @contextmanager
    def _nested(self, node_count: int) -> Iterator[None]:
        self._expanded += node_count + 1
        if self._depth >= MAX_NESTING:
            raise LimitExceeded(f"subgraphs and function calls are nested deeper than the limit of {MAX_NESTING}")
        if self._expanded > MAX_EXPANDED_NODES:
            raise LimitExceeded(f"subgraphs and functions expand past the limit of {MAX_EXPANDED_NODES} nodes")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _run(self, graph: GraphProto | FunctionProto, scope: Scope, outputs: Sequence[str]) -> list[Item]:
        if scope.is_hidden:
            return self.run_steps(in_execution_order(steps_of(graph), scope), scope, outputs)
        # Holding a message keeps its identity, so that a body that is converted again has the same steps.
        if id(graph) not in self._steps:
            self._steps[id(graph)] = graph, in_execution_order(steps_of(graph), scope)
            self._declared = None
        return self.run_steps(self._steps[id(graph)][1], scope, outputs)

    def _define(self, scope: Scope, name: str, item: Item) -> None:
        if not name:
            return
        if isinstance(item, Value) and scope.is_main:
            item = self.session.define([name], item)
        elif isinstance(item, Value) and not scope.is_hidden and not scope.caller:
            item.name = item.name or name
        scope.items[name] = item

    def _results(self, call: Call, refusal: str | None = None) -> Sequence[Item]:
        function = self._functions.get((call.domain, call.op, call.step.node.overload)) if self._functions else None
        if function is not None and not find_converter(call.domain, call.op, call.version):
            return self._inline(function, call, is_hidden=call.scope.is_hidden)
        if call.scope.is_hidden:
            if refusal:
                raise UnsupportedError(refusal)
            try:
                return self._build(call)
            except UnsupportedError as error:
                error.message = f"{call.op}: {error.message}" if self._applying else error.message
                raise
        built: list[Item] = []

        def build() -> list[Value]:
            if refusal:
                raise UnsupportedError(refusal)
            built.extend(self._build(call))
            return []

        source = self._source(call)
        operands = tensors_in([*call.items, *(call.scope[name] for name in call.step.captured)])
        is_known = bool(find_converter(call.domain, call.op, call.version) or self._definition(call))
        is_known = is_known or schemas.has_function_body(call)
        opaque = self.session.convert(
            source,
            operands,
            build,
            lambda: self._declared_types(call),
            is_known=is_known,
            why_unknown=lambda: schemas.why_unknown(call),
        )
        if opaque and (node := opaque[0].node) is not None:
            op = node.op_as(ops.Opaque)
            if not op.is_consequence:
                self.last_refusal = f'{source.qualified_op} "{source.name}": {op.reason}'
            if self._can_write_back(call):
                node.op = replace(op, payload=ForeignNode(schemas.resolved_node(call), call.version))
        results = built or opaque
        source.outputs = _source_tensors(call.step.outputs, results)
        return results

    def _build(self, call: Call) -> Sequence[Item]:
        if call.version < schemas.OLDEST_OPSET and not call.domain:
            schemas.check_is_unchanged(call)
        has_labels = bool(self.label_positions) and not self.label_positions.isdisjoint(tensors_in(call.items))
        if has_labels and call.op not in PASSING_LABELS_ON:
            raise UnsupportedError("element type string")
        converter = find_converter(call.domain, call.op, call.version)
        if converter is None and (definition := self._definition(call)):
            operands = [call.optional(index) for index in range(len(call.items))]
            return definition.apply(operands, call.any_attribute, len(call.step.outputs))
        if converter is None:
            return self.inline_definition(call)
        converted = converter(call)
        if has_labels and isinstance(converted, Value):
            self.label_positions.add(converted)
        if call.unread:
            schemas.check_attributes_are_known(call)
        results = converted if isinstance(converted, Sequence) else [converted]
        if any(call.step.outputs[len(results) :]):
            raise UnsupportedError(f"more than {len(results)} result(s)")
        return results

    def _definition(self, call: Call) -> Definition | None:
        """One of the user's may not call itself, but for the standard operator of its name."""
        if not self.session.definitions or call.op in self._applying or schemas.has_function_body(call):
            return None
        return self.session.definition(call.op, call.domain)

    def apply(
        self, function: FunctionProto, operands: Sequence[Value | None], given: Mapping[str, AttributeProto], count: int
    ) -> list[Value]:
        """The first `count` results of a function of the user's, which counts as the node that it defines."""
        scope = Scope(
            opsets_of(function.opset_import),
            is_hidden=True,
            arguments={**{default.name: default for default in function.attribute_proto}, **given},
            items=dict(zip_longest(function.input, operands)),
        )
        self._applying.append(function.name)
        try:
            with self._nested(len(function.node)):
                return branches.plain_tensors(self._run(function, scope, function.output[:count]))
        except LimitExceeded as error:
            raise InvalidModelError(str(error)) from None
        finally:
            self._applying.pop()

    def inline_definition(self, call: Call) -> list[Item]:
        """The node's results by the function body in its schema."""
        return self._inline(schemas.function_body(call), call, is_hidden=True)

    def _inline(self, function: FunctionProto, call: Call, *, is_hidden: bool) -> list[Item]:
        if len(call.items) > len(function.input) or len(call.step.outputs) > len(function.output):
            raise InvalidModelError(f'{call.op} "{call.step.name}" has more operands or results than its function')
        scope = Scope(
            {**call.scope.opsets, **opsets_of(function.opset_import)},
            is_hidden=is_hidden,
            caller=f"{call.scope.caller}{call.step.name}/",
            arguments={**{default.name: default for default in function.attribute_proto}, **call.attributes},
            items={name: call.item(index) for index, name in enumerate(function.input)},
        )
        wanted = {formal: actual for formal, actual in zip(function.output, call.step.outputs) if actual}
        with self._nested(len(function.node)):
            results = dict(zip(wanted.values(), self._run(function, scope, list(wanted))))
        return [results.get(name, ForeignConstant("an unnamed result")) for name in call.step.outputs]

    def _source(self, call: Call) -> Source:
        key = call.scope.caller, id(call.step)
        if key not in self._sources:
            plain = {name: attribute_value(a) for name, a in call.attributes.items() if _is_setting(a)}
            self._sources[key] = Source(call.scope.caller + call.step.name, call.op, call.domain, call.version, plain)
        source = self._sources[key]
        source.inputs = _source_tensors(call.step.inputs, call.items)
        return source

    def _can_write_back(self, call: Call) -> bool:
        return all(item is None or isinstance(item, Value) for item in call.items) and all(
            a.type in _PLAIN_ATTRIBUTES or (a.type == AttributeProto.TENSOR and not a.t.external_data)
            for a in call.attributes.values()
        )

    def _declared_types(self, call: Call) -> list[TensorType | None]:
        if self._declared is None:
            graphs = [graph for graph, _ in self._steps.values() if isinstance(graph, GraphProto)]
            self._declared = {info.name: info.type for graph in graphs for info in (*graph.value_info, *graph.output)}
        inferred, declared = schemas.inferred_types(call), {} if call.scope.caller else self._declared
        return [self._type(inferred.get(name)) or self._type(declared.get(name)) for name in call.step.outputs]

    def _type(self, declared: TypeProto | None) -> TensorType | None:
        if declared is None or declared.tensor_type.elem_type not in ELEMENT_TYPES:
            return None
        shape = declared_shape(declared, lambda name: self._input_dims.get(name, free(name)) if name else free())
        return None if shape is None else TensorType(ELEMENT_TYPES[declared.tensor_type.elem_type], tuple(shape))


def _is_setting(attribute: AttributeProto) -> bool:
    """The long lists of a classical model are its weights."""
    lengths = len(attribute.floats), len(attribute.ints), len(attribute.strings)
    return attribute.type in _PLAIN_ATTRIBUTES and max(lengths) <= _MAX_SETTING


def _source_tensors(names: Sequence[str], items: Sequence[Item | None]) -> tuple[SourceTensor | None, ...]:
    return tuple(map(_source_tensor, names, items))


def _source_tensor(name: str, item: Item | None) -> SourceTensor | None:
    if not name or item is None:
        return None
    return SourceTensor(name, item.type, item.weights) if isinstance(item, Value) else SourceTensor(name, UNKNOWN)
