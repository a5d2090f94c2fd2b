"""Every fast path of the convolutions, against ONNX Runtime."""

import numpy as np
import pytest

import nnferry
from nnferry.engines.runner import Runner
from nnferry.executor import patch_products
from nnferry.executor.kernels import convolution
from nnferry.executor.scheduler import execute
from nnferry.ir import Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import run_as

FIRST = Layout.CHANNELS_FIRST


@pytest.fixture(autouse=True)
def small_bands(monkeypatch):
    """Lets tiny tensors take the paths of large ones."""
    monkeypatch.setattr(convolution, "_BAND_ELEMENTS", 64)
    monkeypatch.setattr(convolution, "_MIN_BAND_POSITIONS", 16)
    monkeypatch.setattr(patch_products, "_MIN_BLOCKED_POSITIONS", 1)


def layer(op, shape, filters):
    bias = noise(len(filters))
    return model_of(lambda b, x: b.emit(op, x, b.constant(filters), b.constant(bias)), tensor(*shape))


def random_layer(kind, rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    groups, depth, outputs = (int(rng.choice(options)) for options in ([1, 1, 2, 3], [1, 2, 5], [1, 3, 9]))
    kernel, strides = rng.integers(1, 5, rank), rng.integers(1, 4, rank)
    dilations = rng.integers(1, 3, rank) if rng.random() < 0.3 else [1] * rank
    pads = rng.integers(-2, 2, (rank, 2)) if kind is ops.ConvTranspose else rng.integers(0, 6, (rank, 2))
    window = ops.Window.of(kernel, list(strides), list(dilations), pads.tolist())
    shape = (int(rng.integers(1, 3)), groups * depth, *rng.integers(7, 12 if rank == 3 else 24, rank).tolist())
    return layer(kind(FIRST, window, groups), shape, noise(groups * outputs, depth, *window.kernel)), noise(*shape)


@pytest.mark.parametrize("kind", [ops.Conv, ops.ConvTranspose])
@pytest.mark.parametrize("seed", range(30))
def test_random_geometry(kind, seed):
    model, x = random_layer(kind, np.random.default_rng(seed))
    (expected,) = run_as(model, "onnx", [x], plain=True)
    np.testing.assert_allclose(execute(model.graph, [x])[0], expected, atol=1e-4)
    np.testing.assert_allclose(Runner(model, threads=3).run({"x0": x})["y0"], expected, atol=1e-4)


@pytest.mark.parametrize(("kind", "reached"), [(ops.Conv, 9), (ops.ConvTranspose, 9)])
def test_an_infinity_reaches_only_its_own_windows(kind, reached):
    strides = [1, 1] if kind is ops.Conv else [2, 2]
    model = layer(kind(FIRST, ops.Window.of([3, 3], strides)), (1, 2, 20, 21), np.ones((1, 2, 3, 3), np.float32))
    x = noise(1, 2, 20, 21)
    x[0, 0, 9, 9] = np.inf
    y = nnferry.run(model, {"x0": x})["y0"]
    assert (np.isposinf(y).sum(), np.isnan(y).sum()) == (reached, 0)


def test_an_empty_batch():
    model = layer(ops.Conv(FIRST, ops.Window.of([3, 3])), ("n", 2, 5, 5), noise(4, 2, 3, 3))
    assert nnferry.run(model, {"x0": noise(0, 2, 5, 5)})["y0"].shape == (0, 4, 3, 3)
