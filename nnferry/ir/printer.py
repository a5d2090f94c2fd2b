"""The IR as text, one node a line."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Iterator

from nnferry.ir.graph import Graph, Value

_SHOWN_ELEMENTS = 8


def format_graph(graph: Graph) -> str:
    return "\n".join(_lines(graph, "graph", {}))


def _lines(graph: Graph, title: str, names: dict[Value, str]) -> Iterator[str]:
    def define(value: Value) -> str:
        names[value] = f"%{len(names)}"
        return f"{names[value]}: {value.type}"

    def use(value: Value) -> str:
        if value.weights is None:
            return names[value]
        small = value.rank <= 1 and sum(value.weights.shape) <= _SHOWN_ELEMENTS
        return _attribute(value.array().tolist()) if small else f"const {value.type}"

    inputs = (define(value) + (f" {json.dumps(value.name)}" if value.name else "") for value in graph.inputs)
    yield f"{title}({', '.join(inputs)})"
    for node in graph.nodes():
        operands = ", ".join([*map(use, node.inputs), *_attributes(node.op)])
        origin = f"  # {json.dumps(node.label)}" if node.sources else ""
        yield f"  {', '.join(map(define, node.outputs))} = {node.op.name}({operands}){origin}"
        for region in node.op.regions:
            yield from (f"    {line}" for line in _lines(region, "region", names))
    yield f"  return {', '.join(map(use, graph.outputs))}"


def _attributes(holder: object) -> Iterator[str]:
    """Those that are not at their defaults."""
    assert dataclasses.is_dataclass(holder)
    for field in dataclasses.fields(holder):
        value = getattr(holder, field.name)
        if field.name != "payload" and not isinstance(value, Graph) and value != field.default:
            yield f"{field.name}={_attribute(value)}"


def _attribute(value: object) -> str:
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, tuple | list):
        more = ["..."] if len(value) > _SHOWN_ELEMENTS else []
        return f"[{','.join([*map(_attribute, value[:_SHOWN_ELEMENTS]), *more])}]"
    if dataclasses.is_dataclass(value):
        return f"{type(value).__name__}({', '.join(_attributes(value))})"
    return json.dumps(value) if isinstance(value, str) else str(value)
