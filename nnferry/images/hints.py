"""What a model suggests of its pictures without being run: by its quantizer, its ends, and the converter's notes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nnferry.images.ports import PicturePort
from nnferry.images.preprocessing import CONVENTIONS, Preprocessing, Range
from nnferry.ir import Array, Model, Node, Op, Value, ops
from nnferry.ir.ops import Quantization
from nnferry.passes.affine import Step, constant_step
from nnferry.passes.quantization.interface import input_quantization, output_quantization
from nnferry.support.records import frozen

# How far an end of a range may lie from a convention's, as a share of its width. Calibration and overshoot move them.
_NEAR = 0.15
_KEEP_VALUES = (ops.Cast, ops.Pad, ops.Reshape, ops.Squeeze, ops.Unsqueeze, ops.DepthToSpace, ops.Resize, ops.Slice)
_BOUNDED: dict[type, Range] = {ops.Sigmoid: (0, 1), ops.Tanh: (-1, 1)}


@frozen
class Hints:
    """Each is a reason to prefer some candidates, which a trial can outweigh."""

    inputs: Sequence[Preprocessing] = ()  # the conventions that suit the input
    bgr: bool | None = None
    output: Range | None = None  # the least and the greatest value that the output can have


def hints(model: Model, port: PicturePort, output: Value | None) -> Hints:
    """`output` is the picture that the model gives, if it gives one."""
    value = model.graph.inputs[[each.name for each in model.inputs].index(port.name)]
    gain, offset, is_reversed = _first_steps(value, port)
    span = _span(input_quantization(value))
    inputs = [each for each in CONVENTIONS if span and is_near(span, each)]
    inputs = inputs or [each for each in CONVENTIONS if _is_normalized(each, gain, offset)]
    bgr = _order_of_mean(-offset / gain)
    if bgr is None and is_reversed:
        bgr = True
    if _takes_opencv_pixels(model.properties):
        inputs, bgr = inputs or [Preprocessing((0, 255))], True
    return Hints(inputs, bgr, last_bounds(output) if output else None)


def is_near(bounds: Range, convention: Preprocessing) -> bool:
    low, high = convention.extremes
    return max(abs(bounds[0] - low), abs(bounds[1] - high)) < _NEAR * abs(high - low)


def _span(q: Quantization | None) -> Range | None:
    if q is None:
        return None
    low, high = ((limit - q.zero_points[0]) * q.scales[0] for limit in q.dtype.limits)
    return low, high


def _first_steps(value: Value, port: PicturePort) -> tuple[Array, Array, bool]:
    """The gain and offset that each of the input's channels gets before anything else, and whether they swap."""
    gain, offset, is_reversed, axis = np.ones(port.channels), np.zeros(port.channels), False, port.channel_axis
    while users := [user for user in value.users if not isinstance(user.op, ops.ShapeOf)]:
        node = users[0]
        step = constant_step(node)
        if step and step.constant.is_constant and step.constant.array().size in (1, port.channels):
            gain, offset = _stepped(step, gain, offset, step.constant.array().ravel()[:: -1 if is_reversed else 1])
        elif _reverses(node, axis):
            is_reversed = not is_reversed
        elif isinstance(node.op, ops.Transpose):
            axis = None if axis is None else node.op.perm.index(axis)
        elif not isinstance(node.op, ops.Cast):
            break
        if len(users) > 1 or not gain.all():
            return np.ones(port.channels), np.zeros(port.channels), False
        value = node.output
    return gain, offset, is_reversed


def _stepped(step: Step, gain: Array, offset: Array, constant: Array) -> tuple[Array, Array]:
    if step.scales:
        factor = constant.astype(float) ** (1 if isinstance(step.op, ops.Mul) else -1)
        return gain * factor, offset * factor
    return gain, offset + (constant if isinstance(step.op, ops.Add) else -constant)


def _reverses(node: Node, axis: int | None) -> bool:
    if isinstance(node.op, ops.Gather) and node.op.axis == axis:
        return node.inputs[1].is_constant and node.inputs[1].array().tolist() == [2, 1, 0]
    return isinstance(node.op, ops.Reverse) and node.op.axes == (axis,)


def _is_normalized(convention: Preprocessing, gain: Array, offset: Array) -> bool:
    """Whether the first steps turn this convention into another, or centre it."""
    if np.all(gain == 1) and not offset.any():
        return False
    low, high = (float(np.mean(end * gain + offset)) for end in convention.extremes)
    is_centred = offset.any() and abs(low + high) < 2 * _NEAR * abs(high - low)
    if min(convention.extremes) < 0:  # it is centred already, so only an exact change of range tells
        return any(np.allclose((low, high), other.extremes, atol=0.01 * other.extremes[1]) for other in CONVENTIONS[:3])
    return bool(is_centred) or any(is_near((low, high), other) for other in CONVENTIONS[:2])


def _order_of_mean(mean: Array) -> bool | None:
    """Whether a mean that the graph subtracts is in BGR. Photographs have more red than blue."""
    if len(mean) != 3 or mean.min() <= 0 or math.isclose(mean[0], mean[2], rel_tol=0.02):
        return None
    return bool(mean[0] < mean[2])


def _takes_opencv_pixels(properties: Mapping[str, str]) -> bool:
    """OpenVINO's Model Optimizer builds normalization into a graph so that it takes BGR in 0..255, and notes that."""
    sections = ("cli_parameters/", "conversion_parameters/")
    told = {key.partition("/")[2]: text for key, text in properties.items() if key.startswith(sections)}
    numbers = "".join(told.get(name, "") for name in ("mean_values", "scale_values", "scale"))
    return told.get("reverse_input_channels") == "True" or any(map(str.isdigit, numbers))


def last_bounds(value: Value) -> Range | None:
    """From the output's quantizer, or from a saturating operator and the constant steps after it."""
    if span := _span(output_quantization(value)):
        return span
    steps: list[Step] = []
    while (node := value.node) is not None:
        bounds = (node.op.low, node.op.high) if isinstance(node.op, ops.Clip) else _BOUNDED.get(type(node.op))
        if bounds:
            gain, offset = np.ones(1), np.zeros(1)
            for each in reversed(steps):
                gain, offset = _stepped(each, gain, offset, each.constant.array().mean(keepdims=True).ravel())
            low, high = sorted(float(gain[0]) * end + float(offset[0]) for end in bounds)
            return low, high
        step = constant_step(node)
        if step and step.constant.is_constant:
            steps.append(step)
        elif not isinstance(node.op, (ops.Transpose, *_KEEP_VALUES)):
            break
        value = step.x if step else node.inputs[0]
    return None


def last_operator(value: Value) -> Op | None:
    """The last one that does more than move, scale or round the values."""
    while (node := value.node) is not None:
        step = constant_step(node)
        if not step and not isinstance(node.op, (ops.Transpose, ops.Affine, *_KEEP_VALUES)):
            return node.op
        value = step.x if step else node.inputs[0]
    return None
