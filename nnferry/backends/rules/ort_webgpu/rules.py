"""All that the back end gets besides its target file."""

from __future__ import annotations

from nnferry.backends.own_rules import OwnRules
from nnferry.backends.rules.ort_webgpu import casts, faults
from nnferry.ir import Graph
from nnferry.passes.quantization import emulation
from nnferry.passes.rules import RewriteLog


def _prepare(graph: Graph, log: RewriteLog) -> None:
    emulation.emulate_rounding(graph, log)
    casts.give_int64_by_arg_max(graph, log)


def _finish(graph: Graph, log: RewriteLog) -> None:
    casts.replace_int64_casts(graph, log)
    casts.name_outputs_by_casts(graph)
    faults.separate_dequantization(graph)
    faults.separate_activations(graph)


RULES = OwnRules(
    prepare=_prepare,
    refusal=lambda node: casts.refusal(node) or faults.refusal(node),
    lowerings=(
        *(emulation.round_by_addition, emulation.clipped_before_rounding, faults.channels_padded),
        *(casts.floats_before_moving, casts.cast_of_bytes, casts.cast_through_int32),
    ),
    workarounds=(faults.small_product_with_activation,),
    finish=_finish,
    has_integer_kernels=False,
)
