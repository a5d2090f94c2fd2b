"""From what was observed to a scale and a zero point for each activation."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

import numpy as np

from nnferry.executor.registry import kernel_of
from nnferry.ir import Array, DType, Node, Op, Value, ops
from nnferry.ir.ops import Quantization
from nnferry.quantizer.plan import Plan, data_operands, keeps_scale, results_of
from nnferry.quantizer.statistics import BINS, Statistics

Method: TypeAlias = Literal["mse", "minmax", "percentile"]
METHODS = get_args(Method)
Activations: TypeAlias = Literal["int8", "int16"]
ACTIVATIONS = get_args(Activations)

STEPS = 255
# Below this, a product of two scales leaves float32's normal numbers.
MIN_SCALE = 2.0**-40
# Rounding errors cancel in the next layer's sums. What is clipped is always missing, and is often what matters.
_CLIPPING_WEIGHT = 16
_CLIPPED_SHARE = 1e-4  # at each end, by the percentile method
# int16 has steps to spare, so it leaves this much room for inputs unlike the samples.
_HEADROOM = 2
_FRACTIONS = np.geomspace(1, 1 / 64, 64)
_SATURATING = (ops.Sigmoid, ops.Tanh, ops.Swish, ops.HardSwish, ops.HardSigmoid, ops.Relu, ops.Clip)


def covering(low: float, high: float, dtype: DType) -> Quantization:
    """The parameters of a tensor that holds this range, and 0. int16 kernels take no zero point."""
    low, high = min(low, 0), max(high, 0)
    if dtype is DType.INT16:
        reach = max(-low, high) or 1
        return Quantization.of(dtype, max(_HEADROOM * reach / dtype.limits[1], MIN_SCALE), 0)
    scale = float(np.float32(max((high - low) / STEPS, MIN_SCALE))) if high > low else 1 / STEPS
    return Quantization(DType.INT8, (scale,), (round(-low / scale) - 128,))


# What integer kernels require of these operators' results.
_FIXED: dict[type[Op], Quantization] = {
    ops.Sigmoid: Quantization.of(DType.INT8, 1 / 256, -128),
    ops.Softmax: Quantization.of(DType.INT8, 1 / 256, -128),
    ops.Tanh: Quantization.of(DType.INT8, 1 / 128, 0),
}


def fixed_parameters(op: type[Op], dtype: DType) -> Quantization:
    return Quantization.of(dtype, 2**-15, 0) if dtype is DType.INT16 else _FIXED[op]


def choose_parameters(plan: Plan, statistics: Statistics, method: Method) -> dict[Value, Quantization]:
    dtype = plan.activations
    if dtype is None:
        return {}
    fixed = {n.outputs[0]: fixed_parameters(type(n.op), dtype) for n in plan.nodes if type(n.op) in _FIXED}
    # A result that only repeats its operands' elements says nothing new about the range.
    derived = {value for node in plan.nodes if keeps_scale(node) for value in node.outputs}
    constants: dict[Value, list[Value]] = {}
    for node in filter(keeps_scale, plan.nodes):
        constants[node.outputs[0]] = [value for value in data_operands(node) if value.is_constant]
    chosen = {}
    for group in _sharing_groups(plan, fixed):
        ranges = [_range_of(value, statistics, method) for value in group if value not in derived or _joins(value)]
        ranges += [(c.array().min(initial=0), c.array().max(initial=0)) for v in group for c in constants.get(v, [])]
        shared = covering(float(min(low for low, _ in ranges)), float(max(high for _, high in ranges)), dtype)
        chosen.update(dict.fromkeys(group, next((fixed[value] for value in group if value in fixed), shared)))
    return chosen


def _joins(value: Value) -> bool:
    return value.node is not None and len(data_operands(value.node)) > 1


def _sharing_groups(plan: Plan, fixed: dict[Value, Quantization]) -> list[list[Value]]:
    """An operand of a join that has other users keeps its own, finer scale, and is requantized for the join."""
    groups = {value: [value] for value in plan.tensors()}
    for node in filter(keeps_scale, plan.nodes):
        operands = [value for value in data_operands(node) if not value.is_constant]
        if len(data_operands(node)) > 1:
            operands = [v for v in operands if all(len(w.uses) == 1 and w not in fixed for w in groups[v])]
        first, *others = [*operands, *results_of(node)]
        for other in others:
            smaller, larger = sorted((groups[first], groups[other]), key=len)
            if smaller is not larger:
                larger += smaller
                groups.update(dict.fromkeys(smaller, larger))
    return list({id(group): group for group in groups.values()}.values())


def _range_of(value: Value, statistics: Statistics, method: Method) -> tuple[float, float]:
    low, high = statistics.bounds[value]
    if value not in statistics.histograms or value.is_output:
        return low, high
    counts = statistics.histograms[value]
    if method == "mse":
        return _least_error(counts, low, high, value.sole_user)
    first, last = np.searchsorted(counts.cumsum() / counts.sum(), [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE])
    return float(low + first * (high - low) / BINS), float(low + (last + 1) * (high - low) / BINS)


def _least_error(counts: Array, low: float, high: float, user: Node | None) -> tuple[float, float]:
    """The range of the least squared error; after the activation, if the tensor feeds nothing else."""
    centres = low + (np.arange(BINS) + 0.5) * (high - low) / BINS

    def effect(x: Array) -> Array:
        if user is None or not isinstance(user.op, _SATURATING):
            return x
        with np.errstate(over="ignore"):
            return np.asarray(kernel_of(user.op)(user.op, x.copy()))

    exact = effect(centres)
    sensitivity = counts @ np.gradient(exact, centres) ** 2

    def clipping(clipped: Array) -> Array:
        return np.asarray(_CLIPPING_WEIGHT * (effect(clipped) - exact) ** 2 @ counts)

    lows, highs = low * _FRACTIONS[:, None], high * _FRACTIONS[:, None]
    rounding = sensitivity * ((highs.T - lows) / STEPS) ** 2 / 12
    total = rounding + clipping(np.maximum(centres, lows))[:, None] + clipping(np.minimum(centres, highs))
    best_low, best_high = np.unravel_index(total.argmin(), total.shape)
    return float(lows[best_low, 0]), float(highs[best_high, 0])
