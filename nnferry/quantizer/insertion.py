"""Puts Quantize and Dequantize nodes around the planned operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nnferry.ir import Array, Builder, DType, Model, Node, Value, Weights, ops
from nnferry.ir.copying import copy_model
from nnferry.ir.graph import remove_unused
from nnferry.ir.ops import Quantization
from nnferry.passes.quantization.parameters import dequantize, quantize
from nnferry.quantizer.plan import Plan, data_operands, keeps_scale, results_of, weight_operands
from nnferry.quantizer.ranges import covering, fixed_parameters
from nnferry.quantizer.weights import WeightRounder
from nnferry.support.records import frozen

# Leaves room in int32 for the sums that are added to a bias.
_MAX_BIAS = 2**30


@frozen
class Calibrated:
    """A float model, and all that is needed to quantize it."""

    model: Model
    plan: Plan
    parameters: Mapping[Value, Quantization]
    means: Mapping[Node, Array]
    rounder: WeightRounder


def quantized(calibrated: Calibrated, nodes: Sequence[Node]) -> Model:
    """A copy of the model in which `nodes`, some or all of the plan's, are quantized."""
    model = copy_model(calibrated.model)
    twins = dict(zip(calibrated.model.graph.walk(), model.graph.walk(), strict=True))
    inserter = _Inserter(calibrated)
    for node in nodes:
        inserter.quantize(node, twins[node])
    return model


class _Inserter:
    def __init__(self, calibrated: Calibrated) -> None:
        self._calibrated = calibrated
        self._b = Builder()
        self._rounded: dict[tuple[Value, Quantization], Value] = {}
        self._shared_weights: dict[Weights, Value] = {}

    def quantize(self, node: Node, twin: Node) -> None:
        """Edit `twin`, the copy of `node`. Nodes must come in an order of execution."""
        self._b.sources, parameters = node.sources, self._calibrated.parameters
        for weights in weight_operands(node):
            self._quantize_weights(node, twin, *weights)
        dtype = self._calibrated.plan.activations
        if dtype is None:
            return
        wanted, results = [parameters[value] for value in results_of(node)], results_of(twin)
        for index, operand in enumerate(data_operands(node)):
            own = wanted[0] if keeps_scale(node) else parameters.get(operand)
            own = own or covering(float(operand.array().min(initial=0)), float(operand.array().max(initial=0)), dtype)
            twin.set_input(index, self._round(twin.inputs[index], own))
        for result, own in zip(results, wanted):
            uses = list(result.uses)
            rounded = self._round(self._swish(twin, dtype) if isinstance(twin.op, ops.Swish) else result, own)
            rounded.name, result.name = result.name, None
            for user, index in uses:
                user.set_input(index, rounded)
        remove_unused([twin])

    def _swish(self, node: Node, dtype: DType) -> Value:
        """Back ends have integer kernels for its two steps only."""
        (x,) = node.inputs
        return self._b.mul(x, self._round(self._b.emit(ops.Sigmoid(), x), fixed_parameters(ops.Sigmoid, dtype)))

    def _round(self, x: Value, parameters: Quantization) -> Value:
        if (x, parameters) not in self._rounded:
            b = self._b
            if x.is_constant:
                steps = np.rint(x.array() / parameters.scales[0]) + parameters.zero_points[0]
                integers = b.constant(steps.clip(*parameters.dtype.limits), parameters.dtype, x.name)
            else:
                integers = quantize(b, x, parameters)
            rounded = dequantize(b, integers, parameters)
            self._rounded[x, parameters] = self._rounded[rounded, parameters] = rounded
        return self._rounded[x, parameters]

    def _quantize_weights(self, node: Node, twin: Node, index: int, axis: int) -> None:
        source, before = twin.inputs[index], self._calibrated.parameters.get(node.inputs[0])
        if before is None or len(node.inputs) != 3:
            # With no integer bias to make room for, layers that share weights can share the integers.
            op, (integers, *parameters) = self._calibrated.rounder.rounded(node, index, axis)
            if integers not in self._shared_weights:
                operands = self._b.constant(integers, name=source.name), *map(self._b.constant, parameters)
                self._shared_weights[integers] = self._b.emit(op, *operands)
            twin.set_input(index, self._shared_weights[integers])
            return
        real = source.array()
        scales = self._calibrated.rounder.channel_scales(node, real, axis)
        others = tuple(n for n in range(real.ndim) if n != axis)
        scales = np.maximum(scales, np.abs(node.inputs[2].array()) / np.float32(before.scales[0] * _MAX_BIAS))
        steps = np.rint(real / np.expand_dims(scales, others))
        twin.set_input(index, self._per_channel(steps, DType.INT8, scales, axis, source.name))
        bias = node.inputs[2].array() - self._drift(node, steps * np.expand_dims(scales, others) - real)
        bias_scales = scales * np.float32(before.scales[0])
        twin.set_input(2, self._per_channel(np.rint(bias / bias_scales), DType.INT32, bias_scales, 0, None))

    def _drift(self, node: Node, errors: Array) -> Array:
        """By how much the rounding of the weights moves the mean of each output channel."""
        op, means = node.op, self._calibrated.means.get(node)
        if means is None:
            return np.zeros(len(errors))
        groups = 1
        if isinstance(op, ops.Conv):
            errors, groups = errors.sum(op.layout.spatial_axes(errors.ndim)), op.groups
        return np.ravel(errors.reshape(groups, -1, errors.shape[1]) @ means.reshape(groups, -1, 1))

    def _per_channel(self, steps: Array, dtype: DType, scales: Array, axis: int, name: str | None) -> Value:
        return dequantize(self._b, self._b.constant(steps, dtype, name), Quantization.of(dtype, scales, 0, axis))
