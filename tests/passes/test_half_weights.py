"""`--fp16` halves weights, and leaves what float16 would harm."""

import numpy as np
import pytest

import nnferry
from nnferry.ir import ops
from nnferry.passes.half_weights import store_as_half
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.onnx_files import written
from tests.helpers.oracles import run_file

NORMALIZATION = """g (float[1,32,8] x) => (float[1,32,8] y) {
    d = Sub(x, mean)  s = Mul(d, d)  v = ReduceMean<axes=[2]>(s)  e = Add(v, epsilon)  r = Sqrt(e)  y = Div(d, r)
}"""
VECTOR, MATRIX = noise(32), noise(32, 32)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".xml"])
@pytest.mark.parametrize("spread", [1, 0])
def test_a_large_mean_and_an_epsilon_survive(spread, suffix, tmp_path):
    mean = 1000 + noise(1, 32, 1) / 3
    # One number for all rows would become the attribute of an RmsNorm, and be no weight at all.
    epsilon = np.linspace(1e-12, 2e-12, 32, dtype=np.float32).reshape(1, 32, 1)
    source = written(tmp_path, NORMALIZATION, 17, mean=mean, epsilon=epsilon)
    result, x = (
        nnferry.convert(source, tmp_path / f"half{suffix}", fp16=True, verify=False),
        mean + spread * noise(1, 32, 8),
    )
    np.testing.assert_allclose(
        run_file(result.destination, [x])[0], run_file(source, [x])[0], atol=1e-4, equal_nan=False
    )
    assert [notice.split(", first ")[1] for notice in result.notices if "stay float32" in notice] == [
        '"mean": rounding them to float16 could change the result',
        '"epsilon": their values are too small for float16',
    ]


@pytest.mark.parametrize(
    ("build", "array", "reason"),
    [
        (lambda b, x, c: b.emit(ops.Linear(), x, c), MATRIX, None),
        (lambda b, x, c: b.emit(ops.Linear(), x, c), MATRIX * 1e-7, "too small"),
        (lambda b, x, c: b.emit(ops.Linear(), x, c), MATRIX * np.float32([1e-8, *[1] * 31]), "too small"),
        (lambda b, x, c: b.emit(ops.Linear(), x, c), MATRIX * 1e6, "too large"),
        (lambda b, x, c: b.add(x, c), MATRIX * np.float32([1e-8, *[1] * 31]), None),
        (lambda b, x, c: b.add(x, c), VECTOR * 300, "could change"),
        (lambda b, x, c: b.mul(x, c), 1 + VECTOR / 100, None),
        (lambda b, x, c: b.div(x, c), VECTOR * np.float32([1e-9, *[1] * 31]), "too small"),
        (lambda b, x, c: b.mul(b.sub(x, c), 1000), VECTOR, "could change"),
        (lambda b, x, c: b.emit(ops.Sin(), b.mul(x, c)), VECTOR, "could change"),
        (lambda b, x, c: b.emit(ops.Less(), x, c), VECTOR, "could change"),
        (lambda b, x, c: b.emit(ops.Less(), x, c), np.arange(32, dtype=np.float32), None),
    ],
)
def test_what_is_halved(build, array, reason):
    model = model_of(lambda b, x: build(b, x, b.constant(array)), tensor(32, 32))
    store_as_half(model)
    assert [bool(value.weights.half) for value in model.graph.constants() if value.rank] == [reason is None]
    assert [reason in notice for notice in model.notices] == ([True] if reason else [])
