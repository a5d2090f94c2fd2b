"""IR to OpenVINO IR, version 11.

The files are written directly. The `openvino` package would need a second copy of the graph and of every weight,
takes longer to load than most models take to write, and numbers layers by a counter that the process shares.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from nnferry.exporters.interface import WriteResult
from nnferry.exporters.openvino import lowerings, operators, tuning, workarounds
from nnferry.exporters.openvino.dry_run import written_as
from nnferry.exporters.openvino.files import fits_xml, write_files
from nnferry.exporters.openvino.net import TABLE, Net, Tensor, shape_text, type_name
from nnferry.exporters.openvino.operators.attention import continues_a_cache
from nnferry.exporters.openvino.translation import inline
from nnferry.exporters.openvino.weight_kernels import select_kernels
from nnferry.exporters.openvino.wide_integers import narrowing_gaps
from nnferry.exporters.openvino.workarounds import is_integer_sum
from nnferry.ir import DType, Model, Node, State, TensorType, free, ops
from nnferry.options import ExportOptions
from nnferry.passes.quantization.tidying import tidy_qdq
from nnferry.passes.refusal import Cause, Refusal
from nnferry.passes.rules import rules_in
from nnferry.passes.target import Target
from nnferry.support.discovery import modules_in

__all__ = ["TABLE", "target", "write"]

modules_in(operators)


def target(model: Model, options: ExportOptions) -> Target:
    has_cache = options.stateful or any(0 in state.initial.shape for state in model.states)

    def refusal(node: Node) -> Refusal | None:
        if isinstance(node.op, ops.Attention) and not (has_cache and continues_a_cache(node)):
            return Refusal(Cause.ATTRIBUTE, "keys that are not in a state, for which matrix products are faster")
        return _refusal(node)

    return Target(
        "OpenVINO IR",
        refusal,
        (*rules_in(lowerings), *rules_in(workarounds)),  # these too are lowerings, of nodes that the table refuses
        rules_in(tuning),
        partial(tidy_qdq, refusal=_refusal),
        precision_gaps=narrowing_gaps,
        workarounds=(workarounds.scalar_as_float, workarounds.division_by_bits),
        written_as=written_as,
        select_kernels=partial(select_kernels, asked=options.dynamic_kernels),
        folds_constants=True,
    )


def _refusal(node: Node) -> Refusal | None:
    if workarounds.needs_float64(node):
        return Refusal(Cause.TYPE, "log(1 + x) of a float64 input, which OpenVINO rounds to float32 first")
    return TABLE.refusal(node)


def write(model: Model, path: Path, options: ExportOptions) -> WriteResult:
    net, graph = Net(), model.graph
    inputs = [net.parameter(value.type) for value in graph.inputs[: len(model.inputs)]]
    for x, port in zip(inputs, model.inputs):
        x.layer.name, x.names = port.name, [port.name, *port.aliases]
    variables = _variable_ids(model.states)
    named = {port.name: x for port, x in zip(model.inputs, inputs)}
    for state, variable, value in zip(model.states, variables, graph.inputs[len(model.inputs) :]):
        inputs.append(_read(net, state, variable, value.type, named))
    outputs = inline(net, graph, inputs)
    for x, value, port in zip(outputs, graph.outputs, model.outputs):
        x = workarounds.separate_output(net, value, x) or x
        result = net.result(x)
        result.name, result.result_names = f"{port.name}/sink", (port.name, *port.aliases)
        if x.layer.type != "Parameter":
            x.names = list(dict.fromkeys([*x.names, *result.result_names]))
    for x, variable in zip(outputs[len(model.outputs) :], variables):
        net.add("Assign", 6, [x], x.type, variable_id=variable)
    return WriteResult(write_files(net, model.name, model.properties, path), _notices(model, net))


def _variable_ids(states: list[State]) -> list[str]:
    names = [state.name for state in states]
    return names if all(names) and len(set(names)) == len(names) else [f"{name}#{n}" for n, name in enumerate(names)]


def _read(net: Net, state: State, variable: str, type: TensorType, inputs: Mapping[str, Tensor]) -> Tensor:
    described = {"variable_type": type_name(type.dtype), "variable_shape": shape_text(type.shape)}
    value = net.add("ReadValue", 6, [_first_value(net, state, inputs)], type, variable_id=variable, **described)
    value.layer.tensor_names = state.ports[:1] if state.ports else ()
    return value


def _first_value(net: Net, state: State, inputs: Mapping[str, Tensor]) -> Tensor:
    initial, given = state.initial, {axis: (inputs[name], n) for axis, name, n in state.follows if name in inputs}
    if not given and 0 not in initial.shape:
        return net.weights(initial)
    sizes = [net.dim(*given[axis]) if axis in given else net.constant([n]) for axis, n in enumerate(initial.shape)]
    shape = net.add("Concat", 1, sizes, TensorType(DType.INT64, (len(sizes),)), axis=0)
    fill = net.constant(0, initial.dtype) if 0 in initial.shape else net.weights(initial)
    type = TensorType(initial.dtype, tuple(free() if axis in given else n for axis, n in enumerate(initial.shape)))
    return net.add("Broadcast", 3, [fill, shape], type, mode="numpy")


def _notices(model: Model, net: Net) -> list[str]:
    notices = []
    texts = [port.name for port in (*model.inputs, *model.outputs)]
    if not all(map(fits_xml, [*texts, *model.properties, *model.properties.values()])):
        notices.append("XML cannot hold control characters: those in names and properties became U+FFFD")
    if extensions := sorted({layer.type for layer in net.layers if not layer.version.startswith("opset")}):
        notices.append(f"kept the layers {', '.join(extensions)} as they were: the runtime must have their extension")
    if wide := next((node for node in model.graph.walk() if _has_float64(node)), None):
        notices.append(
            f'on a processor, OpenVINO computes float64 as float32, as in "{wide.label}", '
            "and takes or gives an infinity as the greatest float32"
        )
    if rounded := next(filter(_is_rounded, model.graph.walk()), None):
        notices.append(
            f'on a processor, OpenVINO divides and reduces integers as float32: "{rounded.label}" is exact up to 2^24'
        )
    return notices


def _is_rounded(node: Node) -> bool:
    """Arithmetic on sizes stays far below the limit."""
    if not isinstance(node.op, ops.Div | ops.FloorDiv | ops.Mod | ops.Rem | ops.Reduce):
        return False
    x = node.inputs[0]
    return x.dtype.is_integer and x.type.contents is None and not (x.made_by(ops.Cast) or is_integer_sum(node))


def _has_float64(node: Node) -> bool:
    return DType.FLOAT64 in [value.type.dtype for value in node.inputs + node.outputs]
