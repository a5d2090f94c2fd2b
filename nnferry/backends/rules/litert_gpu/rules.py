"""All that the back end gets besides its target file."""

from __future__ import annotations

from nnferry.backends.own_rules import OwnRules
from nnferry.backends.rules import tflite_integers
from nnferry.backends.rules.litert_gpu import limits, lowerings, outputs
from nnferry.exporters.tflite.tuning.arithmetic import keep_float32_between_operators
from nnferry.ir import Graph
from nnferry.passes.rules import RewriteLog, rules_in


def _prepare(graph: Graph, log: RewriteLog) -> None:
    outputs.compute_constants(graph, log)
    tflite_integers.round_ties_exactly(graph, log)


RULES = OwnRules(
    prepare=_prepare,
    refusal=limits.refusal,
    lowerings=(*rules_in(lowerings), *rules_in(tflite_integers)),
    tuning=(keep_float32_between_operators,),
    finish=outputs.show_copies,
    interface=limits.of_interface,
    prefers_float=True,
)
