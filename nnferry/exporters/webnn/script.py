"""A graph as JavaScript statements, with its weights streamed to a file."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import numpy as np

from nnferry.exporters.webnn.calls import MOVABLE, TABLE, Call, Shaped, data_type, held_in
from nnferry.ir import Array, DType, Graph, Value

_ALIGNMENT = 16
_MAX_EXACT_INTEGER = 2**53


def literal(data: object) -> str:
    """Plain data as JavaScript. Text is all ASCII, and cannot close a script element."""
    if isinstance(data, str):
        return json.dumps(data).replace("<", "\\u003c")
    if isinstance(data, Mapping):
        return "{ " + ", ".join(f"{key}: {literal(item)}" for key, item in data.items()) + " }"
    if isinstance(data, list | tuple):
        return f"[{', '.join(map(literal, data))}]"
    if isinstance(data, float | np.floating) and math.isfinite(data):
        # The fewest digits that give the same float32, if they survive the way through a double. Those of the greatest
        # float32 are a little more than it, which WebNN casts to infinity.
        short = float(str(data))
        is_same = type(data)(short) == data and abs(short) <= float(np.finfo(type(data)).max)
        return repr(short if is_same else float(data)).removesuffix(".0")
    if isinstance(data, np.integer | np.bool_):
        return f"{int(data)}{'n' if abs(int(data)) > _MAX_EXACT_INTEGER else ''}"
    return json.dumps(data.item() if isinstance(data, np.generic) else data)


def file_url(path: Path) -> str:
    """The address of a file, from one beside it."""
    return f"./{quote(path.name, errors='surrogateescape')}"


class Script:
    """The body of a function of `builder`, `input`, `constant` and `scalar`, which the module defines."""

    def __init__(self, weights: BinaryIO) -> None:
        self.lines: list[str] = []
        self.operators = 0
        self._weights = weights
        self._names: dict[Value | Shaped, str] = {}
        self._counts: Counter[str] = Counter()

    def store(self, array: Array) -> int:
        """Add to the weights, and give the offset."""
        self._weights.write(bytes(-self._weights.tell() % _ALIGNMENT))
        offset = self._weights.tell()
        self._weights.write(
            np.ascontiguousarray(array, held_in(DType.of(array.dtype)).numpy).reshape(-1).view(np.uint8).data
        )
        return offset

    def add_graph(self, graph: Graph) -> None:
        for index, value in enumerate(graph.inputs):
            if value.uses:
                self._names[value] = self._declare("input", f"input({index})")
        for node in graph.nodes():
            entry = TABLE.find(node)
            assert entry is not None, f"{node} was not legalized"
            call = entry.write(node)
            if node.sources:
                call.options["label"] = node.label
            code = self._code(call)
            self._names.update((result, self._fresh(call.method)) for result in node.outputs)
            names = [self._names[node.outputs[n]] for n in call.order or [0]]
            self.lines.append(f"const {names[0] if call.order is None else '[' + ', '.join(names) + ']'} = {code};")
        self.lines.append(f"return {self._code(self._distinct_results(graph))};")

    def _distinct_results(self, graph: Graph) -> list[Value | Call]:
        """Every output of a WebNN graph must be the result of an operator of its own."""
        results: list[Value | Call] = []
        seen = set()
        for value in graph.outputs:
            copy = Call("identity", value) if value.dtype in MOVABLE else Call("reshape", value, value.shape)
            results.append(copy if value.node is None or value in seen else value)
            seen.add(value)
        return results

    def _fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem]}"

    def _declare(self, stem: str, code: str) -> str:
        name = self._fresh(stem)
        self.lines.append(f"const {name} = {code};")
        return name

    def _code(self, item: object) -> str:
        if isinstance(item, Call):
            self.operators += 1
            arguments = [*item.arguments, *([item.options] if item.options else [])]
            return f"builder.{item.method}({', '.join(map(self._code, arguments))})"
        if isinstance(item, Value):
            return self._names.get(item) or self._constant(Shaped(item, item.type.static_shape))
        if isinstance(item, Shaped):
            if item.value.is_constant:
                return self._constant(item)
            return self._code(item.value if item.shape == item.value.shape else Call("reshape", item.value, item.shape))
        if isinstance(item, dict):
            return "{ " + ", ".join(f"{key}: {self._code(part)}" for key, part in item.items()) + " }"
        if isinstance(item, list | tuple):
            return f"[{', '.join(map(self._code, item))}]"
        return literal(item)

    def _constant(self, operand: Shaped) -> str:
        weights = operand.value.weights
        assert weights is not None
        if math.prod(operand.shape) == 1 and not (operand.shape and weights.dtype is DType.FLOAT16):
            shape = [operand.shape] if operand.shape else []
            return f"scalar({_arguments(data_type(weights.dtype), weights.array().ravel()[0], *shape)})"
        if operand not in self._names:
            place = operand.shape, self.store(weights.stored())
            stored = ("float32", *place, "float16") if weights.half else (data_type(weights.dtype), *place)
            self._names[operand] = self._declare("weights", f"constant({_arguments(*stored)})")
        return self._names[operand]


def _arguments(*items: object) -> str:
    return ", ".join(map(literal, items))
