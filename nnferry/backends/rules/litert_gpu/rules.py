"""All that the back end gets besides its target file."""

from __future__ import annotations

import math

from nnferry.backends.own_rules import OwnRules
from nnferry.backends.rules import tflite_integers
from nnferry.backends.rules.litert_gpu import limits, lowerings, outputs
from nnferry.exporters.tflite.tuning.arithmetic import keep_float32_between_operators
from nnferry.ir import Graph, ops
from nnferry.passes.quantization.emulation import emulate_rounding
from nnferry.passes.quantization.parameters import parameters_of
from nnferry.passes.rules import RewriteLog, rules_in


def _prepare(graph: Graph, log: RewriteLog) -> None:
    outputs.compute_constants(graph, log)
    if _has_many_ties(graph):
        emulate_rounding(graph, log)


def _has_many_ties(graph: Graph) -> bool:
    """The GPU rounds halves upwards. With scales that are powers of two, they are so many that this adds up."""
    found = [q for node in graph.walk() if (q := parameters_of(node, ops.Quantize))]
    return 2 * sum(math.frexp(q.scales[0])[0] == 0.5 for q in found) > len(found)


RULES = OwnRules(
    prepare=_prepare,
    refusal=limits.refusal,
    lowerings=(*rules_in(lowerings), *rules_in(tflite_integers)),
    tuning=(keep_float32_between_operators,),
    finish=outputs.show_copies,
    interface=limits.of_interface,
    prefers_float=True,
)
