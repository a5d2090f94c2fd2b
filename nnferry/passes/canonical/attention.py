"""Recognises attention in its written-out forms."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from nnferry.ir import Builder, DType, Node, Shape, Value, ops
from nnferry.ir.queries import is_filled_with, uniform_value
from nnferry.passes.heads import is_alike
from nnferry.passes.rules import rule

_LOWEST = float(np.finfo(np.float32).min)
_LAST_TWO = (0, 1, 3, 2)


def _number(value: Value) -> float | None:
    return uniform_value(value) if value.type.size == 1 else None


def _unscaled(x: Value) -> tuple[Value, float]:
    """What x is a constant multiple of, and the factor."""
    if x.node is None or not x.sole_user or not isinstance(x.node.op, ops.Mul | ops.Div):
        return x, 1
    divides = isinstance(x.node.op, ops.Div)
    for operand, constant in (x.node.inputs, x.node.inputs[::-1])[: 1 if divides else 2]:
        if operand.type == x.type and (number := _number(constant)) and 0 < number < math.inf:
            inner, factor = _unscaled(operand)
            return inner, factor / number if divides else factor * number
    return x, 1


def _at_rank(x: Value, rank: int) -> Value:
    """The same matrices before a Reshape. LiteRT Torch multiplies them with batch and heads as one axis."""
    reshaped = x.made_by(ops.Reshape) if x.rank != rank and x.sole_user else None
    return (
        reshaped[1][0] if reshaped and reshaped[1][0].rank == rank and reshaped[1][0].shape[-2:] == x.shape[-2:] else x
    )


def _untransposed(b: Builder, x: Value) -> Value:
    """x with its last two axes swapped. PyTorch's exporter swaps them at rank 3, between two reshapes."""
    outer = x.made_by(ops.Reshape)
    swapped = outer[1][0].made_by(ops.Transpose) if outer else None
    inner = swapped[1][0].made_by(ops.Reshape) if swapped and swapped[0].perm == (0, 2, 1) else None
    if inner and swapped and inner[1][0].rank == 4:
        start, flat = inner[1][0], swapped[1][0]
        if start.shape[2:] == flat.shape[1:] and start.shape == tuple(x.shape[axis] for axis in _LAST_TWO):
            return start
    return b.transpose(x, _LAST_TWO)


def _is_quantized(x: Value) -> bool:
    while x.node is not None and x.node.op.moves_data:
        x = x.node.inputs[0]
    return x.node is not None and isinstance(x.node.op, ops.Dequantize | ops.FakeQuantize)


def _masks(scores: Value) -> list[tuple[Value, Value | None, float]]:
    """Each way to read this as scores under a mask, with what a boolean mask adds where it is false."""
    found: list[tuple[Value, Value | None, float]] = [(scores, None, -math.inf)]
    if added := scores.made_by(ops.Add):
        found += [(first, second, -math.inf) for first, second in (added[1], added[1][::-1])]
    if chosen := scores.made_by(ops.Where):
        condition, kept, filler = chosen[1]
        # Adding the lowest float to a score gives the lowest float too.
        found += [(kept, condition, hidden) for hidden in (-math.inf, _LOWEST) if _number(filler) == hidden]
    return found


def _fits(mask: Value, scores: Shape) -> bool:
    """Whether the mask is known not to enlarge the result. The values leave no choice for the number of keys."""
    pairs = zip(mask.shape[-2::-1], scores[-2::-1])
    return mask.rank <= 4 and all(own in (1, size) or (isinstance(size, int) and size > 1) for own, size in pairs)


def _without_nan_guard(weights: Value) -> Value | None:
    """The operand of PyTorch's where(isnan(x), 0, x)."""
    chosen = weights.made_by(ops.Where)
    if chosen is None or chosen[1][0].made_by(ops.IsNaN) != (ops.IsNaN(), chosen[1][2:]):
        return None
    is_alone = chosen[1][0].sole_user and len(chosen[1][2].uses) == 2
    return chosen[1][2] if is_alone and _number(chosen[1][1]) == 0 else None


def _is_finite(mask: Value) -> bool:
    if mask.is_constant:
        return bool(np.isfinite(mask.array()).all())
    chosen = mask.made_by(ops.Where)
    return chosen is not None and all(x.is_constant and _is_finite(x) for x in chosen[1][1:])


def _as_boolean(mask: Value, scores: Shape) -> Value | None:
    """The condition of where(condition, 0, -inf)."""
    chosen = mask.made_by(ops.Where)
    if mask.dtype is not DType.BOOL and not (chosen and [_number(x) for x in chosen[1][1:]] == [0, -math.inf]):
        return None
    found = chosen[1][0] if chosen and mask.dtype is not DType.BOOL else mask
    return found if found.shape[-1:] in ((1,), scores[3:]) else None


@rule(ops.MatMul, description="written-out attention as one operator")
def raise_attention(node: Node, b: Builder) -> Value | None:
    weights, v = (_at_rank(x, 4) for x in node.inputs)
    if node.op != ops.MatMul() or v.dtype is not DType.FLOAT32 or v.rank != 4 or not weights.sole_user:
        return None
    if node.inputs[0].rank != node.inputs[1].rank or weights.shape[:2] != v.shape[:2]:
        return None
    guarded = _without_nan_guard(weights)
    softmax = (guarded or weights).made_by(ops.Softmax)
    if softmax is None or softmax[0].axis != 3 or weights.rank != 4 or not softmax[1][0].sole_user:
        return None
    for masked, mask, hidden in _masks(softmax[1][0]):
        scores, scale = _unscaled(masked)
        scores = _at_rank(scores, 3)
        product = scores.made_by(ops.MatMul)
        if not product or product[0].transpose_a or not scores.sole_user or product[1][0].rank != product[1][1].rank:
            continue
        (q, q_scale), (k, k_scale) = (_unscaled(_at_rank(x, 4)) for x in product[1])
        if q.rank != 4 or k.rank != 4 or not q.shape[:2] == k.shape[:2] == v.shape[:2]:
            continue
        if not isinstance(q.shape[1], int) or 0 in (*q.shape, *k.shape) or any(map(_is_quantized, (q, k, v))):
            continue
        shape = (*q.shape[:3], scores.shape[-1])
        if (1,) * (4 - masked.rank) + masked.shape != shape or (mask and not _fits(mask, shape)):
            continue
        if shape[3] == 1 != v.shape[2]:  # the mask would repeat the one key
            continue
        op = ops.Attention(scale * q_scale * k_scale, hidden=hidden)
        if guarded and mask and hidden == -math.inf and not (mask.type.is_float and _is_finite(mask)):
            op, mask = replace(op, zeroes_hidden_rows=True), _as_boolean(mask, shape)
            if mask is None:
                continue
        keys = k if product[0].transpose_b else _untransposed(b, k)
        result = b.emit(op, q, keys, v, *([b.with_rank(mask, 4)] if mask else []))
        return (
            result
            if node.output.rank == 4
            else b.reshaped(result, [*b.sizes(node.inputs[1])[:-2], *b.sizes(result)[2:]])
        )
    return None


def _unrepeated(x: Value) -> Value | None:
    """The tensor whose heads x has, each several times in a row."""
    merged = x.made_by(ops.Reshape)
    copies = merged[1][0] if merged else x
    if copies.node is None or copies.rank != 5:
        return None
    single = copies.node.inputs[0]
    is_copy = isinstance(copies.node.op, ops.Expand) or (
        isinstance(copies.node.op, ops.Mul) and _is_ones(copies.node.inputs[1])
    )
    if not is_copy or single.node is None or not isinstance(single.node.op, ops.Unsqueeze | ops.Reshape):
        return None
    start = single.node.inputs[0]
    if start.rank != 4 or single.shape != (*start.shape[:2], 1, *start.shape[2:]):
        return None
    keeps_sizes = all(map(is_alike, copies.shape[:2] + copies.shape[3:], start.shape))
    heads = start.shape[1] * copies.shape[2]
    is_merged = isinstance(heads, int) and (*x.shape[:2], x.shape[3]) == (copies.shape[0], heads, start.shape[3])
    return start if keeps_sizes and is_merged else None


def _is_ones(x: Value) -> bool:
    expanded = x.made_by(ops.Expand)
    return is_filled_with(expanded[1][0] if expanded else x, 1)


@rule(ops.Attention, description="repeated heads as grouped ones")
def group_repeated_heads(node: Node, b: Builder) -> Value | None:
    q, k, v, *mask = node.inputs
    keys, values = _unrepeated(k), _unrepeated(v)
    if keys is None or values is None or keys.shape[1] != values.shape[1]:
        return None
    return b.emit(node.op, q, keys, values, *mask)


@rule(ops.Attention, description="heads in the rows as grouped ones")
def group_heads_in_rows(node: Node, b: Builder) -> Value | None:
    """Undoes the lowering of grouped heads, which makes them more rows of one head and repeats the mask."""
    op, (rows, k, v, *masks) = node.op_as(ops.Attention), node.inputs
    reshaped = rows.made_by(ops.Reshape)
    if reshaped is None or op.causal or reshaped[1][0].rank != 4:
        return None
    (q, scale), shared = _unscaled(reshaped[1][0]), rows.shape[1]
    batch, heads, length, size = q.shape
    if not (isinstance(heads, int) and isinstance(shared, int) and heads > shared and heads % shared == 0):
        return None
    if (batch, size) != rows.shape[::3]:
        return None
    if masks and masks[0].shape[1:3] != (1, 1):
        joined = masks[0].made_by(ops.Concat)
        if joined is None or joined[0].axis != 2 or joined[1] != joined[1][:1] * (heads // shared):
            return None
        masks = joined[1][:1]
        if masks[0].shape[1] != 1 or not is_alike(masks[0].shape[2], length):
            return None
    result = b.emit(replace(op, scale=op.scale * scale), q, k, v, *masks)
    return b.reshaped(result, [b.size(q, 0), shared, b.product([heads // shared, b.size(q, 2)]), b.size(v, 3)])
