import numpy as np
import pytest

from nnferry.compiler.pipeline import simplified
from nnferry.ir import DType, ops
from tests.helpers.decoders import decoder, repeated, rms_norm, rotated
from tests.helpers.graphs import noise, op_counts, tensor
from tests.helpers.rewriting import canonical_ops

Q, K, MASK, CONDITION = tensor(2, 4, 3, 6), tensor(2, 4, 5, 6), tensor(2, 1, 1, 5), tensor(3, 5, dtype="bool")
SOME_ROWS = np.tri(3, 5, -1, bool)


def product(b, q, k):
    return b.emit(ops.MatMul(), q, b.transpose(k, (0, 1, 3, 2)))


def weighted(b, scores, v, axis=3, guard=False):
    weights = b.emit(ops.Softmax(axis), scores)
    return b.emit(ops.MatMul(), b.where(b.emit(ops.IsNaN(), weights), 0, weights) if guard else weights, v)


def as_pytorch(b, q, k, v, mask):
    flat = b.reshape(b.transpose(b.reshape(k, [8, 5, 6]), (0, 2, 1)), [2, 4, 6, 5])
    scores = b.emit(ops.MatMul(), b.mul(q, 0.6), b.mul(flat, 0.6))
    hiding = b.emit(ops.And(), mask, b.constant(SOME_ROWS))
    return weighted(b, b.add(scores, b.where(hiding, 0, b.constant(-np.inf, DType.FLOAT32))), v, guard=True)


def as_litert_torch(b, q, k, v, mask):
    scores = b.emit(ops.MatMul(), b.reshape(q, [8, 3, 6]), b.reshape(b.transpose(k, (0, 1, 3, 2)), [8, 6, 5]))
    weights = b.emit(ops.Softmax(3), b.add(b.reshape(scores, [2, 4, 3, 5]), mask))
    return b.emit(ops.MatMul(), b.reshape(weights, [8, 3, 5]), b.reshape(v, [8, 5, 6]))


FORMS = {
    "stacked": (as_litert_torch, MASK),
    "divided": (lambda b, q, k, v, m: weighted(b, b.add(m, b.div(product(b, q, k), 3)), v), MASK),
    "chosen": (lambda b, q, k, v, m: weighted(b, b.where(m, product(b, q, k), np.finfo("f").min), v), CONDITION),
    "guarded": (as_pytorch, CONDITION),
}
NEAR_MISSES = {
    "another axis": (lambda b, q, k, v, m: weighted(b, product(b, q, k), v, axis=2), MASK),
    "scaled mask": (lambda b, q, k, v, m: weighted(b, b.mul(b.add(product(b, q, k), m), 2), v), MASK),
    "finite filler": (lambda b, q, k, v, m: weighted(b, b.where(m, product(b, q, k), -3), v), CONDITION),
    "any mask under a guard": (lambda b, q, k, v, m: weighted(b, b.add(product(b, q, k), m), v, guard=True), MASK),
}


@pytest.mark.parametrize("name", FORMS)
def test_attention_is_raised(name):
    found = canonical_ops(FORMS[name][0], Q, K, K, FORMS[name][1])
    assert (found["Attention"], found["MatMul"], found["Transpose"]) == (1, 0, 0)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_only_looks_like_attention_stays(name):
    assert "Attention" not in canonical_ops(NEAR_MISSES[name][0], Q, K, K, NEAR_MISSES[name][1])


def test_a_mask_that_enlarges_the_batch_stays():
    single = [each.with_size(0, 1) for each in (Q, K, K)]
    assert "Attention" not in canonical_ops(FORMS["divided"][0], *single, MASK)


def test_heads_are_grouped_only_if_each_is_repeated_in_a_row():
    def tiled(b, x, count):
        return b.reshape(b.expand(b.unsqueeze(x, [1]), [2, count, 2, 5, 6]), [2, 4, 5, 6])

    for repeat, copies in ((repeated, 0), (tiled, 2)):

        def build(b, q, k, v, repeat=repeat):
            return b.emit(ops.Attention(1), q, repeat(b, k, 2), repeat(b, v, 2))

        assert canonical_ops(build, Q, *[K.with_size(1, 2)] * 2)["Expand"] == copies


@pytest.mark.parametrize(("table", "count"), [(np.tile(noise(3, 3), 2), 1), (noise(3, 6), 0)])
def test_rotary_embedding_needs_the_same_angles_in_both_halves(table, count):
    found = canonical_ops(lambda b, x: rotated(b, x, b.constant(np.cos(table)), b.constant(np.sin(table))), Q)
    assert found["RotaryEmbedding"] == count


def test_rms_norm_takes_its_scale_and_needs_the_square_of_its_own_input():
    def of_another(b, x, y):
        return b.div(x, b.emit(ops.Sqrt(), b.add(b.reduce(ops.Reduction.MEAN, b.mul(y, y), [3]), 1e-5)))

    assert canonical_ops(lambda b, x: rms_norm(b, x, noise(6)), Q) == {"RmsNorm": 1}
    assert canonical_ops(lambda b, x: of_another(b, x, x), Q) == {"RmsNorm": 1}
    assert "RmsNorm" not in canonical_ops(of_another, Q, Q)


def test_a_decoder_becomes_whole_operators():
    found = op_counts(simplified(decoder()).graph)
    assert [found[name] for name in ("Attention", "RotaryEmbedding", "RmsNorm", "Expand")] == [2, 4, 2, 0]
