"""StableHLO's random bits, which are a function of the state that it is given.

Both generators are from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
"""

from __future__ import annotations

import math

from nnferry.importers.tflite.bits import reinterpreted
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import require

_WORD, _PAIR = DType.UINT32, DType.UINT64
_PARITY = 0x1BD11BDA
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def _xor(b: Builder, x: Value, y: Value | int) -> Value:
    return b.emit(ops.BitXor(), x, y)


def _words(b: Builder, pairs: Value) -> list[Value]:
    """The low and the high one."""
    return [b.cast(pairs, _WORD), b.cast(b.emit(ops.ShiftRight(), pairs, 32), _WORD)]


def _threefry(b: Builder, key: list[Value], counter: list[Value]) -> list[Value]:
    keys = [*key, _xor(b, _xor(b, *key), _PARITY)]
    x, y = (b.add(word, part) for word, part in zip(counter, key))
    for step in range(1, 6):
        for amount in _ROTATIONS[(step - 1) % 2]:
            x = b.add(x, y)
            y = _xor(b, b.add(b.mul(y, 2**amount), b.emit(ops.ShiftRight(), y, 32 - amount)), x)
        x, y = b.add(x, keys[step % 3]), b.add(y, b.add(keys[(step + 1) % 3], step))
    return [x, y]


def _philox(b: Builder, key: list[Value], counter: list[Value]) -> list[Value]:
    for _ in range(10):
        first, second = (_words(b, b.mul(b.cast(word, _PAIR), n)) for word, n in zip(counter[::2], _MULTIPLIERS))
        mixed = [
            _xor(b, _xor(b, *terms), part)
            for terms, part in zip([(second[1], counter[1]), (first[1], counter[3])], key)
        ]
        counter = [mixed[0], second[0], mixed[1], first[0]]
        key = [b.add(part, step) for part, step in zip(key, _KEY_STEPS)]
    return counter


@converts("STABLEHLO_RNG_BIT_GENERATOR")
def random_bits(call: Call, b: Builder) -> list[Value]:
    """The state is the key, a counter, and for Philox perhaps the upper half of the counter."""
    state, bits = call.raw(0), exactly(2, call.operator.outputs, "results")[1]
    is_threefry, shape = call.option("algorithm", "DEFAULT") == "THREEFRY", bits.declared_type().static_shape
    require(state.dtype is _PAIR and state.shape in [(2,), (3,)][: 2 - is_threefry], f"the state is {state.type}")
    require(bits.dtype.is_integer and bits.dtype.bits >= 32, f"it cannot give {bits.dtype}")
    key, counter, *upper = b.split(state, 0, [1] * state.type.static_shape[0])
    count = math.prod(shape) * bits.dtype.bits // 32
    blocks = -(-count // (2 if is_threefry else 4))
    counters = _words(b, b.add(counter, b.cast(b.arange(blocks), _PAIR)))
    if is_threefry:
        words = _threefry(b, _words(b, key), counters)
    else:
        words = _philox(b, _words(b, key), [*counters, *_words(b, [*upper, key][0])])
    stream = b.cut(b.reshape(b.stack(words, 1), [-1]), 0, 0, count)
    drawn = reinterpreted(b, b.reshape(stream, shape if bits.dtype.bits == 32 else [*shape, 2]), bits.dtype)
    return [b.concat([key, b.add(counter, blocks), *upper], 0), drawn]
