"""The rewrites that belong to one back end. A target file names its own with the setting "rules"."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable

from nnferry.ir import Graph, Model
from nnferry.passes.refusal import Check, Refusal
from nnferry.passes.rules import RewriteLog, Rule
from nnferry.support.records import frozen


@frozen
class OwnRules:
    """The format's lowerings and workarounds apply too. Its tuning does not, as that is for its usual runtime."""

    prepare: Callable[[Graph, RewriteLog], None] | None = None  # changes the whole graph, before legalization
    refusal: Check = lambda node: None  # the limits and faults that no condition of a target file can state
    lowerings: tuple[Rule, ...] = ()  # for the nodes that it refuses
    tuning: tuple[Rule, ...] = ()  # for speed only
    workarounds: tuple[Rule, ...] = ()  # for faults that no one node shows; they run last
    finish: Callable[[Graph, RewriteLog], None] | None = None  # the same, for those that need the whole graph
    interface: Callable[[Model], list[Refusal]] = lambda model: []  # what it cannot take or give
    has_signatures: bool = True  # if not, a file gets only the chosen one
    prefers_float: bool = False  # to an integer kernel that it would leave to the CPU
    has_integer_kernels: bool = True  # if not, nothing is fused, and Quantize is lowered like any other node


# By name: the format that they are for, and the module in `rules` whose RULES they are.
SHIPPED_RULES = {
    "litert-gpu": ("tflite", "litert_gpu.rules"),
    "ort-webgl": ("onnx", "ort_webgl.rules"),
    "ort-webgpu": ("onnx", "ort_webgpu.rules"),
    "tflite-micro": ("tflite", "tflite_micro"),
    "xnnpack": ("tflite", "xnnpack"),
}


def own_rules(name: str | None) -> OwnRules:
    if name is None:
        return OwnRules()
    rules: OwnRules = pkgutil.resolve_name(f"{__package__}.rules.{SHIPPED_RULES[name][1]}:RULES")
    return rules
