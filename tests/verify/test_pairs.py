"""Pairs of models that differ where a plain comparison does not look, and pairs that only round differently."""

import numpy as np
import pytest

import nnferry
from tests.helpers.commands import write_onnx

RNG = np.random.default_rng(0)
F = np.float32


def floats(*shape):
    return RNG.standard_normal(shape).astype(F)


def compare(folder, text, first, second, **options):
    """Each of `first` and `second` has constants, and under "ops" what fills the gaps in `text`."""
    paths = []
    for name, variant in (("a", first), ("b", second)):
        constants = {key: value for key, value in variant.items() if key != "ops"}
        paths.append(write_onnx(folder / f"{name}.onnx", text % variant.get("ops", ()), **constants))
    return nnferry.compare(*paths, **options)


W, TABLE, OFFSETS = floats(8, 6), floats(3000, 2), 3000 * floats(32)
SCALED = "(float[%s] x) => (float[%s] y) { p = MatMul(x, w) s = Sigmoid(p) y = Mul(s, k) }"
MASKED = "(float[12,8] x) => (float[12,6] y) { p = MatMul(x, w) q = Mul(p, k) y = Add(q, mask) }"
MOSTLY_MASKED = F(-1e4) * (RNG.random((12, 6)) < 0.7)
BRANCH = """(float[16] x) => (float[16] y) {
    m = ReduceMean<keepdims=0>(x)
    c = %s(m, bound)
    y = If(c) <then_branch = t () => (float[16] a) { a = %s(x) }, else_branch = e () => (float[16] b) { b = Neg(x) }>
}"""
POSITIONS = """(float[n] x) => (float[n] y) {
    shape = Shape(x)
    size = Squeeze(shape)
    all = Range(zero, size, one)
    kept = Min(all, most)
    p = Cast<to=1>(kept)
    s = Sin(p)
    y = Add(x, s)
}"""
POOL = "(float[1,1,h,w] x) => (float[1,1,a,b] y) { y = AveragePool<kernel_shape=[4,4], strides=[4,4], %s>(x) }"

DIFFERING = {
    "one score beside boxes": (
        SCALED % ("1,8", "1,6"),
        {"w": W, "k": F([4000] * 5 + [1])},
        {"w": W, "k": F([4000] * 5 + [0.8])},
    ),
    "a channel a million times smaller": (
        "(float[600,8] x) => (float[600,6] y) { p = MatMul(x, w) y = Mul(p, k) }",
        {"w": W, "k": F([1] * 5 + [1e-6])},
        {"w": W, "k": F([1] * 5 + [1.05e-6])},
    ),
    "logits among more masks": (
        MASKED,
        {"w": W, "k": F(1), "mask": MOSTLY_MASKED},
        {"w": W, "k": F(1.02), "mask": MOSTLY_MASKED},
    ),
    "an offset for each element": (
        "(float[32] x) => (float[32] y) { t = Tanh(x) y = %s(k, t) }",
        {"k": OFFSETS, "ops": "Add"},
        {"k": OFFSETS, "ops": "Sub"},
    ),
    "a far bound": (
        "(float[32] x) => (float[32] y) { s = Mul(x, k) y = Min(s, most) }",
        {"k": F(1e-4), "most": F(60)},
        {"k": F(1e-4), "most": F(6)},
    ),
    "one row of an embedding": (
        "(int64[1,4] ids) => (float[1,4,2] y) { y = Gather(table, ids) }",
        {"table": TABLE},
        {"table": TABLE * (np.arange(3000) != 1717)[:, None]},
    ),
    "a far branch": (
        BRANCH,
        {"bound": F(-5e4), "ops": ("Less", "Sin")},
        {"bound": F(-5e4), "ops": ("Less", "Cos")},
    ),
    "a very long sequence": (
        POSITIONS,
        {"zero": 0, "one": 1, "most": 10**9},
        {"zero": 0, "one": 1, "most": 20000},
    ),
    "a remainder of the stride": (POOL, {"ops": "ceil_mode=0"}, {"ops": "ceil_mode=1"}),
    "ties among the inputs": (
        "(float[40,5] x) => (int64[40,1] y) { y = ArgMin<axis=1, select_last_index=%s>(x) }",
        {"ops": 0},
        {"ops": 1},
    ),
    "zeros": (
        "(float[40] x) => (bool[40] y) { y = %s(x, zero) }",
        {"zero": F(0), "ops": "Greater"},
        {"zero": F(0), "ops": "GreaterOrEqual"},
    ),
    "a constant output beside a right one": (
        "(float[20] x) => (float[20] y, float[20] z) { t = %s(x) s = Sub(t, far) y = Sigmoid(s) z = Neg(x) }",
        {"far": F(60), "ops": "Sin"},
        {"far": F(60), "ops": "Cos"},
    ),
}

A = floats(16, 24)
NULL = np.linalg.svd(A.astype(np.float64))[2][-1:].T.astype(F)
B = np.concatenate([floats(24, 7), 50 * NULL], axis=1)
PRODUCT = "(float[32,16] x) => (float[32,8] y) { %s }"
LATE, EARLY = "p = MatMul(x, a) y = MatMul(p, b)", "p = MatMul(a, b) y = MatMul(x, p)"

SAME = {
    "a column that cancels": (PRODUCT, {"a": A, "b": B, "ops": LATE}, {"a": A, "b": B, "ops": EARLY}),
    "the same, with the noise in the second": (PRODUCT, {"a": A, "b": B, "ops": EARLY}, {"a": A, "b": B, "ops": LATE}),
    "a sum that always cancels": (
        "(float[200000] x) => (float[1] y) { t = Sin(x) p = Add(t, k) %s y = Sub(s, total) }",
        {"k": F(30), "total": F(6e6), "ops": "s = ReduceSum(p)"},
        {"k": F(30), "total": F(6e6), "n": F(2e5), "ops": "m = ReduceMean(p) s = Mul(m, n)"},
    ),
    "two forms of the variance": (
        "(float[6,50] x) => (float[6,1] y) { m = ReduceMean<axes=[1]>(x) %s }",
        {"ops": "d = Sub(x, m) q = Mul(d, d) y = ReduceMean<axes=[1]>(q)"},
        {"ops": "q = Mul(x, x) r = ReduceMean<axes=[1]>(q) n = Mul(m, m) y = Sub(r, n)"},
    ),
    "two forms of tanh": (
        "(float[300] x) => (float[300] y) { %s }",
        {"ops": "y = Tanh(x)"},
        {"one": F(1), "ops": "d = Add(x, x) s = Sigmoid(d) t = Add(s, s) y = Sub(t, one)"},
    ),
    "a quotient before a floor": (
        "(float[3000] x) => (float[3000] y) { t = Exp(x) q = %s(t, k) y = Floor(q) }",
        {"k": F(0.001), "ops": "Div"},
        {"k": F(1000), "ops": "Mul"},
    ),
}


@pytest.mark.parametrize("kind", DIFFERING)
def test_a_difference_is_found(tmp_path, kind):
    assert compare(tmp_path, *DIFFERING[kind]).status == "mismatch"


@pytest.mark.parametrize("kind", SAME)
def test_rounding_is_no_difference(tmp_path, kind):
    found = compare(tmp_path, *SAME[kind])
    assert found.status == "verified", str(found)
    assert {tensor.tolerance for tensor in (*found.outputs, *found.layers)} == {1e-3}


def test_one_given_input_shows_a_signal_on_offsets(tmp_path):
    found = compare(tmp_path, *DIFFERING["an offset for each element"], verify_with={"x": floats(32)})
    assert (found.status, found.runs) == ("mismatch", 1)


def test_an_output_that_cannot_be_judged_is_not_covered_by_another(tmp_path):
    text = "(float[20] x) => (float[20] y, float[20] z) { y = Mul(x, zero) z = Sin(x) }"
    found = compare(tmp_path, text, {"zero": F(0)}, {"zero": F(0)})
    assert found.status == "unverified" and '"y" could not be judged' in found.reason
    assert [output.error for output in found.outputs] == [None, 0]


@pytest.mark.parametrize(("other", "status"), [("Sin", "verified"), ("Cos", "unverified")])
def test_a_branch_that_no_input_takes_is_compared_on_its_own(tmp_path, other, status):
    first, second = ({"bound": F(0.123), "ops": ("Equal", op)} for op in ("Sin", other))
    found = compare(tmp_path, BRANCH, first, second)
    assert found.status == status and 'the then branch of "y_node"' in str(found)


def test_the_line_says_what_was_not_reached(tmp_path):
    text = "(float[20] x) => (float[20] y) { t = Tanh(x) y = Min(t, most) }"
    assert str(compare(tmp_path, text, {"most": F(2)}, {"most": F(2)})).endswith('not reached: a bound of "y_node"')
