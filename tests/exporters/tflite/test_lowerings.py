"""What only TFLite lacks, run in LiteRT."""

import numpy as np
import pytest

from nnferry.ir import DType, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.litert import assert_runs_alike
from tests.helpers.oracles import run_as


@pytest.mark.parametrize("op", [ops.Div(), ops.FloorDiv(), ops.Mod(), ops.Rem()], ids=repr)
def test_int64_division_is_exact_at_every_magnitude(op):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-(2**63), 2**63, 4000) >> rng.integers(0, 63, 4000) for _ in range(2))
    x[:6], y[:6] = [2**63 - 1, -(2**63), -(2**63), 2**63 - 1, 0, -7], [1, 1, 3, -1, 5, -(2**63)]
    y[y == 0] = 1
    pairs = list(zip(x.tolist(), y.tolist()))
    towards_zero = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in pairs]
    expected = {
        "Div": towards_zero,
        "FloorDiv": [a // b for a, b in pairs],
        "Mod": [a % b for a, b in pairs],
        "Rem": [a - q * b for q, (a, b) in zip(towards_zero, pairs)],
    }
    model = model_of(lambda b, x, y: b.emit(op, x, y), *[tensor(4000, dtype="int64")] * 2)
    assert run_as(model, "tflite", [x, y])[0].tolist() == expected[op.name]


@pytest.mark.parametrize("op", [ops.Add(), ops.Mul(), ops.Max(), ops.Less(), ops.Equal()], ids=repr)
def test_uint64_above_the_signed_range(op):
    x, y = np.array([[2**64 - 1, 3, 2**63, 7], [1, 2**63 + 5, 2**63 - 1, 7]], np.uint64)
    assert_runs_alike(model_of(lambda b, x, y: b.emit(op, x, y), *[tensor(4, dtype="uint64")] * 2), [x, y])


@pytest.mark.parametrize(
    ("dtype", "x", "expected"), [("int8", -72, [-72, -9, -1, -1]), ("uint8", 200, [200, 25, 0, 0])]
)
def test_a_shift_past_the_width_moves_every_bit_out(dtype, x, expected):
    model = model_of(lambda b, x, y: b.emit(ops.ShiftRight(), x, y), *[tensor(4, dtype=dtype)] * 2)
    assert run_as(model, "tflite", [np.full(4, x, dtype), np.array([0, 3, 8, 100], dtype)])[0].tolist() == expected


@pytest.mark.parametrize("largest", [True, False])
def test_arg_reduce_of_int64_sees_the_last_bit(largest):
    model = model_of(lambda b, x: b.emit(ops.ArgReduce(1, largest), x), tensor(1, 4, dtype="int64"))
    assert_runs_alike(model, [2**60 + np.array([[1, 2, 0, 2]])])


@pytest.mark.parametrize("combine", ops.Combine)
@pytest.mark.parametrize("is_constant", [True, False])
def test_scatter_with_repeated_indices(combine, is_constant):
    indices = np.array([[[1, 2], [0, 0]], [[1, 2], [2, 1]]])

    def build(b, x, updates, given):
        return b.emit(ops.ScatterND(combine), x, b.constant(indices) if is_constant else given, updates)

    model = model_of(build, tensor(3 if is_constant else "n", 3, 2), tensor(2, 2, 2), tensor(2, 2, 2, dtype="int64"))
    assert_runs_alike(model, [noise(3, 3, 2), noise(2, 2, 2), indices])


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_unique(is_sorted, dtype):
    model = model_of(lambda b, x: b.emit_all(ops.Unique(0, is_sorted), x), tensor("n", dtype=dtype))
    assert_runs_alike(model, [np.array([2, 1, 1, 3, -4, 3, 2], dtype)])


@pytest.mark.parametrize(("batch", "classes"), [(1, 1), (2, 2), (2, 3)])
@pytest.mark.parametrize("overlap", [0.0, 0.25, 1.0])
def test_suppression_with_ties_matches_onnx_runtime(batch, classes, overlap):
    rng = np.random.default_rng(classes)
    inputs = [rng.integers(0, 4, shape).astype(np.float32) for shape in [(batch, 30, 4), (batch, classes, 30)]]

    def build(b, boxes, scores):
        thresholds = [b.constant(value, DType.FLOAT32) for value in (overlap, 1)]
        return b.emit(ops.NonMaxSuppression(), boxes, scores, b.constant(2**62), *thresholds)

    model = model_of(build, *(tensor(*array.shape) for array in inputs))
    np.testing.assert_array_equal(run_as(model, "tflite", inputs)[0], run_as(model, "onnx", inputs)[0])


@pytest.mark.parametrize("sizes", [(1, 7), (6, 1), (3, 9)])
def test_a_pytorch_resize_may_give_one_pixel(sizes):
    op = ops.Resize((2, 3), ops.Interpolation.LINEAR, ops.Coordinates.PYTORCH_HALF_PIXEL)
    model = model_of(lambda b, x, sizes: b.emit(op, x, sizes), tensor(1, 2, 4, 5), tensor(2, dtype="int64"))
    assert_runs_alike(model, [noise(1, 2, 4, 5), np.array(sizes)])
