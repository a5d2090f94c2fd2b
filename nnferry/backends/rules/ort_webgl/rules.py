"""All that the back end gets besides its target file."""

from __future__ import annotations

from nnferry.backends.own_rules import OwnRules
from nnferry.backends.rules.ort_webgl import faults, integers, limits, lowerings
from nnferry.ir import Graph
from nnferry.passes.engine import rewrite
from nnferry.passes.quantization import emulation
from nnferry.passes.rules import RewriteLog, rules_in


def _prepare(graph: Graph, log: RewriteLog) -> None:
    rewrite(graph, [lowerings.weights_computed_once], log)
    emulation.emulate_rounding(graph, log)
    integers.compute_in_floats(graph, log)


def _finish(graph: Graph, log: RewriteLog) -> None:
    integers.remove_casts(graph)
    faults.work_around(graph, log)


RULES = OwnRules(
    prepare=_prepare,
    refusal=limits.refusal,
    lowerings=(
        *(emulation.round_by_addition, emulation.clipped_before_rounding),
        *rules_in(integers),
        *rules_in(lowerings),
    ),
    finish=_finish,
    interface=limits.of_interface,
    has_integer_kernels=False,
)
