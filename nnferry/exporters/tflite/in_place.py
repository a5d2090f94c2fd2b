"""Finds the operands that LiteRT would overwrite while another operator still needs them.

A view shares its operand's memory, and some kernels write their result over an operand that has no other reader.
LiteRT counts the readers of the first and the last tensor of such a chain, and not of those between.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from nnferry.exporters.tflite.subgraph import Operator, Tensor
from nnferry.ir.types import differ

_VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BITCAST")
# How many of its first operands each may overwrite.
_OVERWRITING = {"ADD": 2, "SUB": 2, "MUL": 2, "DIV": 2, "SOFTMAX": 1, "DYNAMIC_UPDATE_SLICE": 1}


def endangered_operands(operators: Sequence[Operator], outputs: Sequence[Tensor]) -> Iterator[tuple[Operator, int]]:
    readers = Counter([*outputs, *(x for each in operators if each.code != "SHAPE" for x in each.inputs)])
    # The tensors that may lie in an earlier one's memory, and whether one before them has another reader.
    is_needed: dict[Tensor, bool] = {}
    for operator in operators:
        if operator.code in _VIEWS and (x := operator.inputs[0]) and x.producer:
            if x in is_needed or readers[x] == 1:
                is_needed[operator.outputs[0]] = is_needed.get(x, False) or readers[x] > 1
        elif isinstance(operator.code, str) and operator.code in _OVERWRITING and operator.outputs[0] not in outputs:
            y = operator.outputs[0]
            for place, x in enumerate(operator.inputs[: _OVERWRITING[operator.code]]):
                if x and x.producer and readers[x] == 1 and not differ(math.prod(x.shape), math.prod(y.shape)):
                    is_needed[y] = False
                    if is_needed.get(x):
                        yield operator, place
