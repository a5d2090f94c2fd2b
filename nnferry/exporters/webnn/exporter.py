"""IR to a JavaScript module that builds the graph with WebNN, with its weights and its types beside it."""

from __future__ import annotations

import string
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nnferry.errors import UnsupportedError
from nnferry.exporters.interface import WriteResult
from nnferry.exporters.webnn import elementwise, layers, movement, tuning, workarounds  # noqa: F401  (some fill the table)
from nnferry.exporters.webnn.calls import STORABLE, TABLE, data_type, held_in, tensor_problem
from nnferry.exporters.webnn.script import Script, file_url, literal
from nnferry.ir import Graph, Model, Port, Value
from nnferry.options import ExportOptions
from nnferry.passes.quantization.tidying import tidy_qdq
from nnferry.passes.refusal import Refusal, free_inputs, of_type
from nnferry.passes.rules import RewriteLog, rules_in
from nnferry.passes.target import Gap, Target

__all__ = ["TABLE", "target", "write"]

_MAX_ARRAY_BUFFER = 2**31 - 2**21


def _arrange_quantization(graph: Graph, log: RewriteLog) -> None:
    tidy_qdq(graph, log, TABLE.refusal)
    tuning.sign_activations(graph)


def target(model: Model, options: ExportOptions) -> Target:
    return Target(
        "WebNN",
        TABLE.refusal,
        rules_in(elementwise),
        rules_in(tuning),
        _arrange_quantization,
        rules_in(workarounds),
        interface_gaps=tuple(Gap(None, refusal) for refusal in _interface_refusals(model)),
        written_as=TABLE.written_as,
        reads_bfloat16=False,
    )


def _interface_refusals(model: Model) -> Iterator[Refusal]:
    yield from free_inputs(model, "WebNN")
    states = [Port(state.name) for state in model.states]
    names = [port.name for ports in (model.inputs, model.outputs) for port in (*ports, *states)]
    for name, value in zip(names, (*model.graph.inputs, *model.graph.outputs)):
        if value.type.is_known and value.type.is_static:
            problem = tensor_problem(value) if value.dtype in STORABLE else of_type(value.dtype)
            if problem is not None:
                yield Refusal(problem.cause, f'WebNN cannot take or give "{name}", which is {value.type}: {problem}')


def write(model: Model, path: Path, options: ExportOptions) -> WriteResult:
    graph, weights_path = model.graph, path.with_suffix(".bin")
    inputs, outputs = _described(model.inputs, graph.inputs), _described(model.outputs, graph.outputs)
    with weights_path.open("wb") as weights:
        script = Script(weights)
        script.add_graph(graph)
        states = _described([Port(state.name) for state in model.states], graph.inputs[len(inputs) :])
        for description, state in zip(states, model.states):
            description["offset"] = script.store(state.initial.array())
        length = weights.tell()
    if length > _MAX_ARRAY_BUFFER:
        raise UnsupportedError("the weights take 2 GB or more, which a browser cannot load", "try --fp16")
    module = _template("module.mjs").substitute(
        inputs=_block("[]", (f"{literal(port)}," for port in inputs)),
        outputs=_block("[]", (f"{literal(port)}," for port in outputs)),
        properties=_block("[]", (f"{literal(pair)}," for pair in model.properties.items())),
        states=_block("[]", (f"{literal(port)}," for port in states)),
        weights_file=literal(file_url(weights_path)),
        weights_length=length,
        graph="\n".join(f"  {line}" for line in script.lines),
    )
    path.write_text(module, "ascii", newline="\n")
    types = _template("module.d.ts").substitute(inputs=_fields(inputs), outputs=_fields(outputs))
    # TypeScript looks for the types of an .mjs file in a .d.mts file; other tools in a .d.ts file.
    for suffix in (".d.ts", ".d.mts"):
        path.with_suffix(suffix).write_text(types, "ascii", newline="\n")
    ports = zip((*model.inputs, *model.outputs), (*graph.inputs[: len(inputs)], *graph.outputs))
    notices = [
        f'WebNN has no {x.dtype}, so "{port.name}" is {held_in(x.dtype)}'
        for port, x in ports
        if held_in(x.dtype) is not x.dtype
    ]
    return WriteResult(script.operators, notices)


def _described(ports: Sequence[Port], values: Sequence[Value]) -> list[dict[str, object]]:
    """The keys of an object must differ, so a name that comes again gets a number."""
    described: dict[str, dict[str, object]] = {}
    for port, value in zip(ports, values):
        name = port.name
        while name in described:
            name += f"_{len(described)}"
        described[name] = {"name": name, "dataType": data_type(value.dtype), "shape": value.type.static_shape}
    return list(described.values())


def _fields(ports: Sequence[dict[str, object]]) -> str:
    def array_type(dtype: object) -> str:
        return f"{'Big' if str(dtype).endswith('64') else ''}{str(dtype).capitalize()}Array"

    return _block("{}", (f"{literal(p['name'])}: {array_type(p['dataType'])}; // {literal(p['shape'])}" for p in ports))


def _block(brackets: str, lines: Iterable[str]) -> str:
    body = "".join(f"\n  {line}" for line in lines)
    return f"{brackets[0]}{body}\n{brackets[1]}" if body else brackets


def _template(name: str) -> string.Template:
    return string.Template(Path(__file__).with_name(name).read_text("ascii"))
