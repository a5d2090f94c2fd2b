"""A language model of two layers with a cache, written out as Transformers and Optimum write theirs."""

import numpy as np

from nnferry.executor.folding import FoldingBuilder
from nnferry.ir import DType, Graph, Model, Port, TensorType, Value, free, ops
from nnferry.passes.heads import by_head, causal_mask, merged_heads
from tests.helpers.graphs import noise

WORDS, HEADS, SHARED, SIZE, LAYERS = 50, 4, 2, 8, 2
CACHE = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


def rms_norm(b, x, scale):
    factor = b.emit(ops.Rsqrt(), b.add(b.reduce(ops.Reduction.MEAN, b.mul(x, x), [-1]), 1e-5))
    return b.mul(b.constant(scale), b.mul(x, factor))


def rotated(b, x, cosines, sines):
    half = x.shape[3] // 2
    turned = b.concat([b.emit(ops.Neg(), b.cut(x, 3, half)), b.cut(x, 3, 0, half)], 3)
    return b.add(b.mul(x, cosines), b.mul(turned, sines))


def repeated(b, x, count):
    batch, heads, length, size = b.sizes(x)
    copies = b.expand(b.unsqueeze(x, [2]), [batch, heads, count, length, size])
    return b.reshape(copies, [batch, heads * count, length, size])


def decoder(shift=0):
    """With a `shift`, the positions are wrong once there is a cache."""
    b, batch, new, past = FoldingBuilder(), free("batch"), free("new"), free("past")
    ids, mask, positions = (Value(TensorType(DType.INT64, (batch, n))) for n in (new, free("total"), new))
    pasts = [Value(TensorType(DType.FLOAT32, (batch, SHARED, past, SIZE))) for _ in CACHE]
    stored, length = b.dim(pasts[0], 2), b.dim(ids, 1)
    places = b.cast(b.add(positions, b.mul(b.minimum(stored, 1), shift)), DType.FLOAT32)
    angles = b.mul(b.unsqueeze(places, [1, 3]), b.constant(np.float32([1, 0.3, 0.1, 0.03])))
    cosines, sines = (b.emit(op, b.concat([angles, angles], 3)) for op in (ops.Cos(), ops.Sin()))
    is_token = b.unsqueeze(b.cast(mask, DType.BOOL), [1, 2])
    is_visible = b.emit(ops.And(), causal_mask(b, length, b.add(stored, length), stored), is_token)
    bias = b.where(is_visible, 0, b.constant(-1e9, DType.FLOAT32))
    x, presents = b.gather(b.constant(noise(WORDS, HEADS * SIZE)), ids), []

    def linear(x, width, seed):
        return b.emit(ops.Linear(), x, b.constant(noise(width, HEADS * SIZE, seed=seed) / 5))

    for layer in range(LAYERS):
        h = rms_norm(b, x, 1 + noise(HEADS * SIZE, seed=layer) / 9)
        q, k, v = (by_head(b, linear(h, n * SIZE, 9 * layer + i), n) for i, n in enumerate((HEADS, SHARED, SHARED)))
        q, k = (rotated(b, each, cosines, sines) for each in (q, k))
        presents += [b.concat(pair, 2) for pair in zip(pasts[2 * layer :], (k, v))]
        k, v = (repeated(b, each, HEADS // SHARED) for each in presents[-2:])
        scores = b.add(b.mul(b.emit(ops.MatMul(), q, b.transpose(k, (0, 1, 3, 2))), SIZE**-0.5), bias)
        attended = merged_heads(b, b.emit(ops.MatMul(), b.emit(ops.Softmax(3), scores), v))
        x = b.add(x, linear(attended, HEADS * SIZE, 9 * layer + 3))
    graph = Graph([ids, mask, positions, *pasts], [linear(x, WORDS, 99), *presents])
    b.discard_unused()
    inputs = ["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{name}" for name in CACHE)]
    return Model(graph, [*map(Port, inputs)], [Port("logits"), *(Port(f"present.{name}") for name in CACHE)])


def logits_of(runtime, batch=1):
    """For a prompt and three more tokens. A cache that the runtime takes and returns is passed on."""
    names = [port.names[0] for port in runtime.inputs]
    cache = [np.zeros((batch, SHARED, 0, SIZE), np.float32) for name in names if name.startswith("past")]
    ids, found = np.random.default_rng(0).integers(0, WORDS, (batch, 7)), []
    for start, stop in [(0, 4), (4, 5), (5, 6), (6, 7)]:
        given = {
            "input_ids": ids[:, start:stop],
            "attention_mask": np.ones((batch, stop), np.int64),
            "position_ids": np.tile(np.arange(start, stop), (batch, 1)),
            "beam_idx": np.arange(batch, dtype=np.int32),
            **{f"past_key_values.{name}": past for name, past in zip(CACHE, cache)},
        }
        logits, *cache = runtime.run([np.ascontiguousarray(given[name]) for name in names])
        found.append(logits)
    return np.concatenate(found, 1)
