"""IR to ONNX."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from nnferry.errors import ArgumentError, UnsupportedError
from nnferry.exporters.interface import WriteResult
from nnferry.exporters.onnx import (
    contrib_attention,
    dynamic_quantization,
    lowerings,
    operators,
    standard_attention,
    tuning,
    workarounds,
)
from nnferry.exporters.onnx.contrib import Contrib, allows_contrib
from nnferry.exporters.onnx.dry_run import written_as
from nnferry.exporters.onnx.files import write_files
from nnferry.exporters.onnx.kernels import OLDEST_OPSET
from nnferry.exporters.onnx.operators.attention import TRANSFORMER_OPERATORS, TRANSFORMER_OPSET
from nnferry.exporters.onnx.operators.control import is_standard
from nnferry.exporters.onnx.protos import GraphEncoder, Initializer
from nnferry.exporters.onnx.steps import TABLE, Body, Emitter, Refused, Step, Tensor, steps_of
from nnferry.exporters.onnx.unsigned import avoid_signed_activations
from nnferry.exporters.onnx.weight_kernels import select_kernels
from nnferry.formats.onnx import MICROSOFT, NEWEST_OPSET, ForeignNode, ir_version_for
from nnferry.formats.onnx_messages import GraphProto, ModelProto
from nnferry.ir import Graph, Model, Node, State, Weights, ops
from nnferry.options import ExportOptions
from nnferry.passes.quantization.tidying import tidy_qdq
from nnferry.passes.refusal import Refusal
from nnferry.passes.rules import RewriteLog, rules_in
from nnferry.passes.target import Target
from nnferry.support.discovery import modules_in

__all__ = ["TABLE", "target", "write"]

DEFAULT_OPSET = 17
# The newest that a model may raise the default to, and that ONNX Runtime is known to load.
_NEWEST_LOADED = 26

modules_in(operators)  # importing them fills the table


def target(model: Model, options: ExportOptions) -> Target:
    if options.opset is not None and not OLDEST_OPSET <= options.opset <= NEWEST_OPSET:
        raise ArgumentError(f"cannot write opset {options.opset}", f"choose one from {OLDEST_OPSET} to {NEWEST_OPSET}")

    fixed, highest = _fixed_opset(model, options), _highest_opset(model)
    has_contrib = allows_contrib(model, options)
    # These operators have a decomposition, so they are no reason for a newer opset than the source's.
    transformer_opset = fixed or max(_source_opset(model), DEFAULT_OPSET)

    def refusal(node: Node) -> Refusal | None:
        try:
            steps_of(node, transformer_opset if isinstance(node.op, TRANSFORMER_OPERATORS) else fixed or highest)
        except Refused as refused:
            return refused.refusal
        return None

    def fuse(graph: Graph, log: RewriteLog) -> None:
        dynamic_quantization.join_dynamic_quantization(graph, refusal)
        tidy_qdq(graph, log, refusal)
        avoid_signed_activations(graph, fixed, model.format)

    name = f"ONNX opset {options.opset}" if options.opset else "ONNX"
    return Target(
        name,
        refusal,
        (
            *rules_in(lowerings),
            *(rules_in(standard_attention) if transformer_opset >= TRANSFORMER_OPSET else ()),
            *(rules_in(contrib_attention) if has_contrib else ()),
        ),
        (*rules_in(dynamic_quantization), *rules_in(tuning)),
        fuse,
        rules_in(workarounds),
        written_as=partial(written_as, opset=fixed or highest),
        select_kernels=partial(
            select_kernels, has_contrib=allows_contrib(model, options), asked=options.dynamic_kernels
        ),
        reads_bfloat16=fixed is None or fixed >= 13,
        folds_constants=True,
    )


def _highest_opset(model: Model) -> int:
    """The newest at which ONNX Runtime has the model's operators."""
    return min(_NEWEST_LOADED, workarounds.last_opset_with_noise(model.graph) or _NEWEST_LOADED)


def _source_opset(model: Model) -> int:
    versions = (source.version or 0 for source in model.sources if model.format == "onnx" and not source.domain)
    return min(max(versions, default=0), _highest_opset(model))


def _fixed_opset(model: Model, options: ExportOptions) -> int | None:
    """The opset asked for, or else that of the source's standard nodes that are written back as they were."""
    payloads = (node.op.payload for node in model.graph.walk() if isinstance(node.op, ops.Opaque))
    versions = [each.version for each in payloads if isinstance(each, ForeignNode) and is_standard(each)]
    return options.opset or (min(max(*versions, OLDEST_OPSET), _NEWEST_LOADED) if versions else None)


def write(model: Model, path: Path, options: ExportOptions) -> WriteResult:
    notices: list[str] = []
    w, body = _emitted(model, _fixed_opset(model, options), notices)
    graph = GraphProto(name=model.name or "model")
    encoder = GraphEncoder(graph)
    _name_interface(model, body, encoder, notices)
    encoder.encode(body)
    header = ModelProto(producer_name="nnferry", ir_version=ir_version_for(w.opset))
    header.opset_import.add(domain="", version=w.opset)
    for domain, version in encoder.domains.items():
        if domain not in ("", "ai.onnx"):
            header.opset_import.add(domain=domain, version=version)
            notices.append(_domain_notice(domain, model))
    for key, value in model.properties.items():
        header.metadata_props.add(key=key, value=value)
    if (data := write_files(header, graph, encoder.initializers, path)) is not None:
        notices.append(f"the weights are too large for one ONNX file, and are in {data.name}: keep it beside the model")
    if w.opset > _highest_opset(model):
        notices.append(f"ONNX Runtime may not load opset {w.opset} yet")
    return WriteResult(encoder.node_count, notices)


def _domain_notice(domain: str, model: Model) -> str:
    if domain == MICROSOFT and any(isinstance(node.op, Contrib) for node in model.graph.walk()):
        return f"the model has operators of {MICROSOFT}, which are for ONNX Runtime; --target onnx writes standard ones"
    return f'kept the operators of the domain "{domain}" as they were: the runtime must have them'


def _emitted(model: Model, asked: int | None, notices: list[str]) -> tuple[Emitter, Body]:
    """The graph at the opset asked for, or else at the first one from the default that has every node."""
    keeps_opset = any(isinstance(node.op, TRANSFORMER_OPERATORS) for node in model.graph.walk())
    opset, cause = asked or max(_source_opset(model) if keeps_opset else 0, DEFAULT_OPSET), None
    while True:
        w = Emitter(opset)
        inputs = [Tensor(value.type) for value in model.graph.inputs]
        try:
            outputs = w.inline(model.graph, inputs)
        except Refused as refused:
            if asked or refused.opset is None:
                raise UnsupportedError(f"cannot write ONNX opset {opset}: {refused.refusal}") from refused
            opset, cause = refused.opset, refused.refusal
            continue
        if cause:
            notices.append(f"raised the opset from {DEFAULT_OPSET}: {cause}")
        return w, Body(inputs, outputs, w.steps)


def _name_interface(model: Model, body: Body, encoder: GraphEncoder, notices: list[str]) -> None:
    """In ONNX an output's name is its tensor's: one that has a name already, or is constant, gets an Identity."""
    own_inputs, own_outputs = len(model.inputs), len(model.outputs)
    names: dict[Tensor, str] = {}
    written: dict[tuple[Tensor, str], Tensor] = {}

    def name(tensor: Tensor, preferred: str, what: str) -> str:
        names[tensor] = encoder.reserve(tensor, preferred or what)
        if names[tensor] != preferred and what != "state":
            notices.append(
                f'the {what} "{preferred}" is named "{names[tensor]}", as ONNX needs a name of its own for each'
            )
        return names[tensor]

    def name_output(index: int, preferred: str, what: str) -> str:
        source = tensor = body.outputs[index]
        if (source, preferred) not in written:
            if tensor.weights is not None or tensor in names:
                tensor = Tensor(source.type)
                body.steps.append(Step("Identity", [source], [tensor], {}))
            name(tensor, preferred, what)
            written[source, preferred] = tensor
        body.outputs[index] = written[source, preferred]
        return names[body.outputs[index]]

    for tensor, port in zip(body.inputs, model.inputs):
        name(tensor, port.name, "input")
        written[tensor, port.name] = tensor
    for index, port in enumerate(model.outputs):
        name_output(index, port.name, "output")
    for index, state in enumerate(model.states):
        before = name(body.inputs[own_inputs + index], state.ports[0] if state.ports else state.name, "state")
        name_output(own_outputs + index, state.ports[1] if state.ports else f"{before}_next", "state")
        if state.initial.array().any():
            encoder.initializers.append(Initializer(before, Weights.of(state.initial.array(), state.initial.dtype)))
    if model.states:
        notices.append(_state_notice(model.states, bool(encoder.initializers)))


def _state_notice(states: list[State], has_defaults: bool) -> str:
    count, start = len(states), "zeros, or leave out those that have a default" if has_defaults else "zeros"
    if any(0 in state.initial.shape for state in states):
        start = f"{start}, with the size 0 along an axis that grows"
    return (
        f"ONNX holds no state: the last {count} input(s) take it and the last {count} output(s) return it. "
        f"Start with {start}, and pass each call's state to the next"
    )
