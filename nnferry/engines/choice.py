"""Which engines `auto` takes for a model."""

from __future__ import annotations

from nnferry.engines.registry import ENGINES, engine_for
from nnferry.ir import DType, Model, ops
from nnferry.ir.queries import is_weight

# On convolutional networks, as benchmarks/pictures.py measures it.
_FASTEST_FIRST = ("openvino", "litert", "onnxruntime")


def fastest_engines(model: Model, *, runs_once: bool) -> list[str]:
    """The installed runtimes that compute the model as it is meant, from the fastest on, and then our executor.

    For one run, loading a second format's libraries would take longer than they save.
    """
    names = [engine_for(model.format).name] if runs_once else list(_FASTEST_FIRST)
    nodes = list(model.graph.walk())
    if any(isinstance(node.op, ops.Opaque) for node in nodes):
        names = []
    if any(isinstance(node.op, ops.Affine | ops.FakeQuantize) and not is_weight(node.outputs[0]) for node in nodes):
        # The int8 kernels of the other two overflow on a processor without VNNI.
        names = [name for name in names if name == "litert"]
    if "openvino" in names and _is_too_wide_for_openvino(model):
        names.remove("openvino")
    return list(dict.fromkeys([*(name for name in names if ENGINES[name].is_installed), "numpy"]))


def describe_engine(name: str) -> str:
    return f"ran on {ENGINES[name].title} (--engine {name})"


def _is_too_wide_for_openvino(model: Model) -> bool:
    """It computes 64-bit numbers in 32 bits."""
    from nnferry.exporters.openvino.wide_integers import narrowing_gaps

    graph = model.graph
    has_float64 = any(value.dtype is DType.FLOAT64 for node in graph.walk() for value in node.outputs)
    return has_float64 or any(value.dtype.bits == 64 for value in graph.inputs) or bool(narrowing_gaps(graph))
