"""Recognises the graphs that OpenVINO's plug-in for processors gets wrong."""

from __future__ import annotations

import itertools
import math

from nnferry.ir import DType, Layout, Node, Value, ops
from nnferry.ir.queries import is_filled_with
from nnferry.ir.types import differ

# How many layers to follow in search of what the plug-in may fuse.
_MAX_FUSED = 64
_EXACT_LINKS = (ops.Transpose, ops.Relu, ops.PRelu, ops.LeakyRelu, ops.Clip)
EMPTY_EXTREMES = {ops.Reduction.MAX: -math.inf, ops.Reduction.MIN: math.inf}


def infinite_extreme(node: Node) -> tuple[ops.Reduce, Value] | None:
    """For a node that asks whether a maximum is minus infinity: the reduction and its operand.

    The plug-in starts a maximum at the lowest finite float, so its answer would always be no.
    """
    for extreme, other in (node.inputs, node.inputs[::-1]):
        cast = extreme.made_by(ops.Cast)
        if cast and cast[1][0].dtype.bits < extreme.dtype.bits:
            extreme = cast[1][0]
        made = extreme.made_by(ops.Reduce)
        fits = made and extreme.dtype.is_float and extreme.shape == node.output.shape
        if made and fits and made[0].kind in EMPTY_EXTREMES and is_filled_with(other, EMPTY_EXTREMES[made[0].kind]):
            return made[0], made[1][0]
    return None


def misplaces_slopes(node: Node) -> bool:
    """The plug-in fuses a PRelu into the product before it, and then takes slopes by channel for the last axis's."""
    x, slopes = node.inputs
    if x.rank < 3 or slopes.type.size == 1 or slopes.shape[-1] != 1 or differ(slopes.type.size, x.shape[-1]):
        return False
    pending = [x]
    for value in itertools.islice(pending, _MAX_FUSED):
        if value.node is not None and isinstance(value.node.op, ops.MatMul | ops.Linear):
            return True
        if value.node is not None and isinstance(value.node.op, ops.Elementwise | ops.Affine):
            pending += value.node.inputs
    return False


def misplaces_factors(node: Node) -> bool:
    """The plug-in fuses a constant by channel into a reduction of rank 3, and then applies it along another axis."""
    if node.output.rank != 3:
        return False
    pending = [node.output]
    for value in itertools.islice(pending, _MAX_FUSED):
        for user in value.users:
            if isinstance(user.op, ops.Elementwise | ops.Affine):
                if any(x.is_constant and x.rank >= 2 and x.shape[-2] != 1 for x in user.inputs):
                    return True
                pending += user.outputs
    return False


def shares_memory_with_a_transposition(output: Value) -> bool:
    """The plug-in computes a reshaped output in the caller's array, where a Transpose beside it does not look."""
    x = output
    while x.node is not None and isinstance(x.node.op, ops.Reshape | ops.Squeeze | ops.Unsqueeze):
        x = x.node.inputs[0]
        if x.node is not None and any(isinstance(user.op, ops.Transpose) for user in x.users):
            return True
    return False


def transposes_a_joined_tensor(node: Node) -> bool:
    """The plug-in computes a Concat's operand inside its result, where the next layer may overwrite it.

    A Transpose that it turns into a mere change of memory format then reads those new values.
    """
    x = node.inputs[0]
    is_joined = x.node is not None and any(isinstance(user.op, ops.Concat) for user in x.users)
    return is_joined and node.op_as(ops.Transpose).perm == Layout.CHANNELS_LAST.perm_to(Layout.CHANNELS_FIRST, x.rank)


def misreads_its_only_channel(convolution: Node) -> bool:
    """With AVX-512, the plug-in gets a convolution of one channel wrong if it has a stride but only one column."""
    x, window = convolution.inputs[0], convolution.op_as(ops.Conv).window
    return x.rank > 3 and x.shape[1] == 1 and window.strides[-1] > 1 and convolution.output.shape[-1] == 1


def needs_plain_weights(dequantizer: Node) -> bool:
    """Whether a layer would refuse or misread these weights in their compressed form.

    A recurrent sequence takes only plain constants. A Gather takes any scales for those of rows, or of their blocks.
    """
    op, weights = dequantizer.op_as(ops.Dequantize), dequantizer.output
    is_by_row = op.axis == (weights.rank - 1 if op.block else 0)
    pending = [weights]
    for value in itertools.islice(pending, _MAX_FUSED):
        for user in value.users:
            if isinstance(user.op, ops.Recurrent):
                return True
            if isinstance(user.op, ops.Gather) and op.axis is not None and not (is_by_row and value is weights):
                return True
            if isinstance(user.op, ops.Concat) or (user.op.moves_data and not isinstance(user.op, ops.Gather)):
                pending += user.outputs
    return False


def _can_start_at_its_bias(node: Node) -> bool:
    """A dense convolution whose first tap is never in the padding, so that a channel of ones can carry its bias."""
    op, (x, *parameters) = node.op, node.inputs
    if not isinstance(op, ops.Conv) or op.groups > 1 or x.dtype is not DType.FLOAT32 or len(parameters) < 2:
        return False
    pads = op.window.explicit_pads(x.shape[2:])
    is_stored = all(part.weights is not None and not part.weights.half for part in parameters)
    return is_stored and pads is not None and not any(before for before, _ in pads)


def decides_positions(node: Node) -> bool:
    """Whether a convolution is in a chain from an input to a pool whose maxima are then looked up.

    At a near tie the last bit picks the position. Only such a chain can be summed in LiteRT's order throughout.
    """

    def is_link(link: Node) -> bool:
        return isinstance(link.op, _EXACT_LINKS) or _can_start_at_its_bias(link)

    def is_searched(pool: Node) -> bool:
        return isinstance(pool.op, ops.MaxPool) and any(isinstance(user.op, ops.Equal) for user in pool.output.users)

    x = y = node.output
    for _ in range(_MAX_FUSED):
        if x.node is None or not is_link(x.node):
            break
        x = x.node.inputs[0]
    for _ in range(_MAX_FUSED):
        if x.node is not None or len(y.users) != 1 or not is_link(next(iter(y.users))):
            break
        y = next(iter(y.users)).output
    return x.node is None and any(map(is_searched, y.users))


def is_float64_input(x: Value) -> bool:
    """Whether x holds the elements of a float64 input, which the plug-in narrows before any layer sees them."""
    while x.node is not None and x.node.op.moves_data:
        x = x.node.inputs[0]
    return x.node is None and not x.is_constant and x.dtype is DType.FLOAT64


def needs_float64(node: Node) -> bool:
    """Whether it is log(1 + x) of a float64 input: near -1, the narrowing of x changes the result without bound."""
    if isinstance(node.op, ops.Log1p):
        return is_float64_input(node.inputs[0])
    added = node.inputs[0].made_by(ops.Add) if isinstance(node.op, ops.Log) else None
    if added is None:
        return False
    return any(is_float64_input(x) and is_filled_with(one, 1) for x, one in itertools.permutations(added[1]))


def is_exact_sum(node: Node) -> bool:
    """Whether a running sum can stand for a sum of integers: of the two, only it is not computed in float32."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, ops.Reduce) or op.kind is not ops.Reduction.SUM or not x.dtype.is_integer:
        return False
    return all(differ(x.shape[axis], 0) for axis in op.axes)
