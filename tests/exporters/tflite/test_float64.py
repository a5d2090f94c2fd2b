"""float64 and uint64, for which LiteRT has few kernels or none, against NumPy."""

import math

import numpy as np
import pytest

from nnferry.ir import DType, free, ops
from tests.helpers.graphs import model_of, tensor
from tests.helpers.oracles import open_file, saved

rng = np.random.default_rng(0)
SPECIAL = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -2.5, 3, 2.0**52 + 1, 1e308, 3e-308])
ANY = np.concatenate(
    [SPECIAL, *(rng.standard_normal(300) * scale for scale in (1e-9, 1, 5, 200, 10.0 ** rng.uniform(-140, 140, 300)))]
)
FUNCTIONS = {
    ops.Exp(): (np.exp, 2),
    ops.Expm1(): (np.expm1, 4),
    ops.Log(): (np.log, 3),
    ops.Log1p(): (np.log1p, 4),
    ops.Tanh(): (np.tanh, 4),
    ops.Erf(): (np.vectorize(math.erf), 8),
    ops.Sqrt(): (np.sqrt, 0),
    ops.Abs(): (np.abs, 0),
    ops.Round(): (np.rint, 0),
    ops.Floor(): (np.floor, 0),
    ops.Ceil(): (np.ceil, 0),
    ops.IsNaN(): (np.isnan, 0),
}


def in_litert(folder, build, *arrays, free_axes=()):
    types = [
        tensor(*(free() if n in free_axes else size for n, size in enumerate(x.shape)), dtype=DType.of(x.dtype))
        for x in arrays
    ]
    return open_file(saved(model_of(build, *types), "tflite", folder)).run(list(arrays))


def assert_within(got, expected, units):
    """LiteRT flushes a subnormal result to 0."""
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, units * np.finfo(float).eps, np.finfo(float).tiny, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("op", FUNCTIONS, ids=lambda op: op.name)
def test_functions(op, tmp_path):
    function, units = FUNCTIONS[op]
    with np.errstate(all="ignore"):
        assert_within(in_litert(tmp_path, lambda b, x: b.emit(op, x), ANY)[0], function(ANY), units)


def test_division_and_comparisons_are_exact(tmp_path):
    pairs = {
        ops.Div(): np.divide,
        ops.Less(): np.less,
        ops.GreaterEqual(): np.greater_equal,
        ops.Equal(): np.equal,
        ops.NotEqual(): np.not_equal,
    }
    x, y = ANY[:, None], np.concatenate([SPECIAL, [1 + 2.0**-52, 5e-324, -1e-310], ANY[::97]])[None]
    results = in_litert(tmp_path, lambda b, *operands: [b.emit(op, *operands) for op in pairs], x, y, free_axes=[0, 1])
    with np.errstate(all="ignore"):
        for got, function in zip(results, pairs.values()):
            assert_within(got, function(x, y), 0)


@pytest.mark.parametrize("free_axes", [(), (0, 1)])
def test_sums_keep_what_float32_loses(free_axes, tmp_path):
    x = 1 + rng.integers(0, 1000, (5, 7)) * 2.0**-44

    def build(b, x):
        totals = [b.reduce(kind, x, [0, 1]) for kind in (ops.Reduction.SUM, ops.Reduction.MIN)]
        return [*totals, b.emit(ops.Accumulate(1), x), b.emit(ops.MatMul(transpose_b=True), x, x)]

    expected = x.sum(keepdims=True), x.min(keepdims=True), x.cumsum(1), x @ x.T
    for got, wanted in zip(in_litert(tmp_path, build, x, free_axes=free_axes), expected, strict=True):
        assert_within(got, wanted, 4)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_unsigned_division(dtype, tmp_path):
    top = np.iinfo(dtype).max
    x = np.array(
        [1, 2, 3, 7, top // 2, top // 2 + 1, top // 2 + 2, top - 1, top, *rng.integers(1, top, 9, dtype)], dtype
    )
    results = in_litert(tmp_path, lambda b, x, y: [b.div(x, y), b.emit(ops.Mod(), x, y)], x[:, None], x)
    for got, expected in zip(results, np.divmod(x[:, None], x)):
        assert_within(got, expected, 0)
