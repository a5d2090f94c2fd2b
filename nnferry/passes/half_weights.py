"""Weights stored as float16, for `--fp16`. What that would harm stays float32."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from nnferry.ir import Array, DType, Model, Node, Value, Weights, ops

_HALF = np.finfo(np.float16)
# Smaller constants are settings that take no room.
_MIN_HALVED = 16
# In larger weights, a row of tiny numbers is a channel that training gave up.
_MAX_CHECKED_BY_ROW = 4096
_MAX_SEARCHED = 32
_MAX_SHIFT = 2**-7  # of an added constant, as a share of its spread and of 1
_MAX_GAIN = 16
_LAYERS = (ops.Filtering, ops.Linear, ops.MatMul, ops.Einsum, ops.Recurrent, ops.Gather)
_ADDING = (ops.Add, ops.Sub, ops.SquaredDifference, ops.Filtering, ops.Linear)
_SCALING = (ops.Mul, ops.Div, ops.PRelu)
_PASSING_ON = (ops.Add, ops.Sub, ops.Mul, ops.SquaredDifference, ops.Max, ops.Min, ops.Neg, ops.Abs, ops.Reduce)
_STEEP = (ops.Sqrt, ops.Rsqrt, ops.Reciprocal, ops.Log, ops.Pow, ops.Exp, ops.Sin, ops.Cos, ops.Tan)
_DISCONTINUOUS = (ops.Rounder, ops.Comparison, ops.Mod, ops.Rem)


def store_as_half(model: Model) -> None:
    """Round the float32 weights to float16, and say which stay as they are."""
    kept: dict[str, list[Value]] = defaultdict(list)
    for value in model.graph.constants():
        weights = value.weights
        if weights is None or weights.dtype is not DType.FLOAT32 or weights.half:
            continue
        is_parameter = any(isinstance(user.op, ops.Affine | ops.FakeQuantize) for user in value.users)
        if is_parameter or np.prod(weights.shape) < _MIN_HALVED:
            continue
        if harm := _harm(value, weights.array()):
            kept[harm].append(value)
        else:
            value.weights = _halved(weights)
            value.type = value.weights.type()
    for harm, values in kept.items():
        first = values[0].name or next((user.label for user in values[0].users), "an output")
        model.notices.append(f'{len(values)} constant(s) stay float32, first "{first}": {harm}')


def _harm(value: Value, array: Array) -> str | None:
    """Why the constant must not be rounded."""
    sizes = np.abs(array, out=np.zeros_like(array), where=np.isfinite(array))
    if sizes.max() > _HALF.max:
        return "their values are too large for float16"
    is_matrix = sum(size > 1 for size in array.shape) > 1
    if is_matrix and all(isinstance(user.op, _LAYERS) for user in value.users):
        return "their values are too small for float16" if _has_tiny_rows(sizes) else None
    errors = np.abs(sizes.astype(np.float16) - sizes)
    if not errors.any():
        return None
    is_scale = any(isinstance(user.op, _SCALING) for user in value.users)
    is_amplified = _is_amplified(value)
    if _is_tiny(sizes if is_scale or is_amplified else sizes.max()):
        return "their values are too small for float16"
    spread = array.std(where=np.isfinite(array))
    is_shifted = errors.max() > _MAX_SHIFT * min(spread, 1) and any(isinstance(u.op, _ADDING) for u in value.users)
    return "rounding them to float16 could change the result" if is_shifted or is_amplified else None


def _is_tiny(sizes: Array) -> bool:
    return bool(((sizes > 0) & (sizes < _HALF.smallest_normal)).any())


def _has_tiny_rows(sizes: Array) -> bool:
    if sizes.size > _MAX_CHECKED_BY_ROW:
        return _is_tiny(sizes.max())
    return any(_is_tiny(np.moveaxis(sizes, n, 0).reshape(count, -1).max(1)) for n, count in enumerate(sizes.shape))


def _is_amplified(constant: Value) -> bool:
    """Whether a small change of the constant reaches an operator that can make it a large one."""
    reached = [constant]
    for value in itertools.islice(reached, _MAX_SEARCHED):
        for user in value.users:
            if _amplifies(user, value):
                return True
            if value is constant or user.op.moves_data or isinstance(user.op, (*_PASSING_ON, ops.Concat)):
                reached += user.outputs
    return False


def _amplifies(node: Node, operand: Value) -> bool:
    op = node.op
    if not isinstance(op, ops.Mul | ops.Div):
        return isinstance(op, _STEEP + _DISCONTINUOUS) or (isinstance(op, ops.Cast) and not op.dtype.is_float)
    other = node.inputs[node.inputs[0] is operand]
    if isinstance(op, ops.Mul):
        return other.is_constant and bool((np.abs(other.array()) > _MAX_GAIN).any())
    return not operand.is_constant and (not other.is_constant or bool((np.abs(other.array()) < 1 / _MAX_GAIN).any()))


def _halved(weights: Weights) -> Weights:
    if weights.transposes:  # tied weights stay tied
        return _halved(weights.transposes[0]).transposed(weights.transposes[1])
    key = weights.key, "halved"
    return Weights(weights.dtype, weights.shape, lambda: weights.array().astype(np.float16), half=True, key=key)


def store_as_float32(model: Model) -> bool:
    """Undo `store_as_half`, but for its rounding. Returns whether any weights were float16."""
    halves = {value: value.weights for value in model.graph.constants() if value.weights and value.weights.half}
    for value, half in halves.items():
        value.weights = Weights(half.dtype, half.shape, half.array, key=(half.key, "float32"))
    return bool(halves)


def in_bfloat16(model: Model) -> list[Value]:
    return [value for value in model.graph.constants() if value.weights and value.weights.half is DType.BFLOAT16]


def replace_bfloat16(model: Model, target: str) -> None:
    """float16 holds every bfloat16 from 2^-17 to its own limit exactly, and smaller ones to within 2^-25."""
    for value in in_bfloat16(model):
        weights = value.weights
        assert weights is not None
        if np.prod(weights.shape) < _MIN_HALVED or _harm(value, weights.array()):
            value.weights = Weights(weights.dtype, weights.shape, weights.array, key=(weights.key, "float32"))
        else:
            value.weights = _halved(weights)
    model.notices.append(f"stored the bfloat16 weights as float16 for {target}, but for those that this would harm")
