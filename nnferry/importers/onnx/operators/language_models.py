"""ONNX Runtime's operators for language models that have experts, or a recurrence in place of attention."""

from __future__ import annotations

import math

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import MICROSOFT, Call, converts
from nnferry.importers.onnx.scope import Item
from nnferry.ir import Builder, Value, ops
from nnferry.ir.op import check_rank

_STANDARD_SINCE = 29
# What ONNX Runtime's forms have beyond the standard's, with the value that changes nothing.
_EXTENSIONS = {
    **dict.fromkeys(("state_window", "state_update_capacity", "state_length", "channels_last"), 0),
    "input_channel_offset": 0,
    "input_channels": 0,
    "state_channels_last": -1,
    "ndim": 1,
}
_ACTIVATIONS = {"relu": ops.Relu(), "gelu": ops.Gelu(approximate=True), "silu": ops.Swish(), "identity": None}


@converts("CausalConvWithState", "LinearAttention", domain=MICROSOFT)
def as_standard(call: Call) -> list[Item]:
    """The standard has taken these over, with a function body."""
    for name, neutral in _EXTENSIONS.items():
        if call.integer(name, neutral) != neutral:
            raise UnsupportedError(f"the attribute {name}")
        call.attributes.pop(name, None)
    if call.wants(2):
        raise UnsupportedError("more than 2 results")
    call.domain, call.version = "", _STANDARD_SINCE
    return call.reader.inline_definition(call)


@converts("MoE", domain=MICROSOFT)
def mixture_of_experts(call: Call) -> Value:
    """Every expert works on every token, and those that the router did not choose count for nothing."""
    b, x, router = call.b, call.x, call.input(1)
    if call.flag("use_sparse_mixer") or call.flag("swiglu_limit_after_activation") or call.optional(6):
        raise UnsupportedError("a sparse mixer, a limit after the activation, or a third layer")
    check_rank(router.type, 2, "the router's output")
    odds = b.emit(ops.Softmax(1), router)
    _, chosen = b.emit_all(ops.TopK(1), odds, b.scalar(call.integer("k", 1)))
    matches = b.emit(ops.Equal(), b.unsqueeze(chosen, [2]), b.arange(b.size(router, 1)))
    shares = b.mul(odds, b.reduce(ops.Reduction.SUM, b.cast(matches, odds.dtype), [1], keep=False))
    if call.flag("normalize_routing_weights"):
        shares = b.div(shares, b.reduce(ops.Reduction.SUM, shares, [1]))
    tokens = b.reshape(x, [1, -1, b.size(x, -1)])
    hidden = _activated(call, _layer(b, tokens, call.input(2), call.optional(3)))
    results = b.mul(_layer(b, hidden, call.input(4), call.optional(5)), b.unsqueeze(b.transpose(shares, [1, 0]), [2]))
    return b.reshape(b.reduce(ops.Reduction.SUM, results, [0]), b.shape(x))


def _layer(b: Builder, x: Value, weights: Value, bias: Value | None) -> Value:
    """As [experts, tokens, features]."""
    product = b.emit(ops.MatMul(transpose_b=True), x, weights)
    return b.add(product, b.unsqueeze(bias, [1])) if bias else product


def _activated(call: Call, x: Value) -> Value:
    b, limit = call.b, call.number("swiglu_limit", math.inf)
    alpha, beta, fusion = (
        call.number("activation_alpha", 1),
        call.number("activation_beta", 0),
        call.integer("swiglu_fusion", 0),
    )
    if call.text("activation_type", "relu") != "swiglu":
        op = call.choice("activation_type", _ACTIVATIONS, "relu")
        return b.emit(op, x) if op else x
    if fusion != 1:
        raise UnsupportedError("a SwiGLU whose halves are not interleaved")
    gate, linear = b.clip(b.cut(x, 2, 0, step=2), -math.inf, limit), b.clip(b.cut(x, 2, 1, step=2), -limit, limit)
    return b.mul(b.mul(gate, b.emit(ops.Sigmoid(), b.mul(gate, alpha))), b.add(linear, beta))
