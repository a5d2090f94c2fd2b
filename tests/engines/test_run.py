"""`nnferry.run` and the scheduler under it."""

import weakref
from dataclasses import replace

import numpy as np
import pytest

import nnferry
from nnferry.engines import registry as runtimes
from nnferry.engines.runner import Runner
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Layout, Port, State, Weights, ops
from tests.helpers.commands import write_onnx
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import run_as

PAIR = model_of(lambda b, x, n: b.gather(x, n), tensor("rows", 3), tensor(2, dtype="int32"))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x0": noise(4, 3)}, r'no value is given for the input "x1" \(int32\[2\]\)'),
        ({"x": noise(4, 3)}, 'no input "x"'),
        ({"x0": noise(4, 2), "x1": [0, 1]}, r"must be float32\[rows,3\], but has the shape \[4, 2\]"),
        ({"x0": noise(4, 3), "x1": [0.5, 1]}, "cannot hold the float64 values"),
        ({"x0": noise(4, 3), "x1": [2**40, 1]}, "cannot hold the int64 values"),
        ({"x0": [["a"] * 3], "x1": [0, 1]}, "must be float32"),
        ({"x0": noise(4, 3), "x1": [0, 4]}, "Gather fails on operands of shape .* out of bounds"),
        ([noise(4, 3)], "a mapping"),
    ],
)
def test_bad_inputs(inputs, message):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.run(PAIR, inputs)


def test_aliases_and_types_that_convert():
    model = replace(PAIR, inputs=[Port("x0", ("table",)), Port("x1", signature_name="picks")])
    result = nnferry.run(model, {"picks": [1, 0], "table": np.arange(6.0).reshape(2, 3)})
    np.testing.assert_array_equal(result["y0"], np.float32([[3, 4, 5], [0, 1, 2]]), strict=True)


def test_sizes_of_one_name_must_agree():
    type = tensor("n")
    with pytest.raises(nnferry.Error, match="n is 2 elsewhere"):
        nnferry.run(model_of(lambda b, x, y: b.add(x, y), type, type), {"x0": noise(2), "x1": noise(1)})


def test_results_share_no_memory():
    model = model_of(lambda b, x: [x, x, b.constant(noise(2))], tensor(2))
    runner, x = Runner(model), noise(2, seed=1)
    for result in runner.run({"x0": x}).values():
        result += 1
    np.testing.assert_array_equal(list(runner.run({"x0": x}).values()), [noise(2, seed=1)] * 2 + [noise(2)])


@pytest.mark.parametrize("engine", runtimes.RUN_ENGINES)
def test_state_is_returned_only_when_it_is_given(engine):
    model = model_of(lambda b, x, total: [b.mul(x, total), b.add(x, total)], tensor(1), tensor(1))
    state = State("total", Weights.of(np.float32([10])))
    runner = Runner(replace(model, inputs=model.inputs[:1], outputs=model.outputs[:1], states=[state]), engine)
    assert runner.run({"x0": [2]}) == runner.run({"x0": [2]}) == {"y0": 20}
    assert runner.run({"x0": [2], "total": [3]}) == {"y0": 6, "total": 5}


def test_an_axis_from_an_input_specializes_the_model(tmp_path):
    text = "(float[2,3] x, int64[1] axes) => (float[a,b,c] y) { y = Unsqueeze(x, axes) }"
    runner = Runner(nnferry.load(write_onnx(tmp_path / "m.onnx", text)))
    assert [runner.run({"x": noise(2, 3), "axes": [axis]})["y"].shape for axis in (0, 2)] == [(1, 2, 3), (2, 3, 1)]


def test_an_output_that_cannot_fit_in_memory():
    model = model_of(lambda b, x: b.expand(x, [2**30, 2**20]), tensor(1))
    with pytest.raises(nnferry.Error, match="do not fit in memory"):
        nnferry.run(model, {"x0": noise(1)})


def test_an_unknown_operator_is_named():
    model = model_of(lambda b, x: b.emit(ops.Opaque("Warp", "not known", (x.type,)), x), tensor(2))
    with pytest.raises(nnferry.Error, match="Warp"):
        nnferry.run(model, {"x0": noise(2)})


def test_a_missing_engine_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(runtimes.ENGINES, "litert", replace(runtimes.ENGINES["litert"], module="absent_module"))
    with pytest.raises(nnferry.Error, match=r"pip install .*(ai-edge-litert|runtimes)"):
        nnferry.run(PAIR, {}, "litert")


def test_a_tensor_is_freed_after_its_last_use():
    def chain(b, x):
        for _ in range(6):
            x = b.emit(ops.Sin(), x)
        return x

    seen, alive = [], []

    def observe(value, array):
        seen.append(weakref.ref(array))
        alive.append(sum(each() is not None for each in seen[1:]))

    execute(model_of(chain, tensor(4)).graph, [noise(4)], observe)
    assert (len(seen), max(alive)) == (7, 2)


def test_an_observer_sees_every_round_of_a_loop():
    def build(b, x):
        return b.loop([x], lambda c: b.emit(ops.Less(), c[0], 8), lambda c: [b.mul(c[0], 2)])

    products = []

    def observe(value, array):
        if value.made_by(ops.Mul):
            products.append(int(array))

    assert execute(model_of(build, tensor(dtype="int32")).graph, [np.int32(1)], observe) == [8]
    assert products == [2, 4, 8]


@pytest.mark.parametrize("seed", range(12))
def test_chained_elementwise_steps(seed):
    """Large enough to be chained and cut into bands. Operands broadcast in every way, on either side."""
    rng, shape = np.random.default_rng(seed), (2, 6, 120, 100)
    unary = [ops.Relu(), ops.Clip(-1, 2), ops.Tanh(), ops.LeakyRelu(0.1), ops.HardSwish()]
    binary = [ops.Add(), ops.Sub(), ops.Mul(), ops.Max(), ops.SquaredDifference()]

    def build(b, x):
        by_channel = b.constant(noise(6)), b.constant(noise(6, seed=1))
        conv = ops.Conv(Layout.CHANNELS_FIRST, ops.Window.of([3, 3], pads=[(1, 1)] * 2))
        y = [
            lambda: x,
            lambda: b.emit(conv, x, b.constant(noise(6, 6, 3, 3) / 7), by_channel[0]),
            lambda: b.emit(ops.InstanceNorm(Layout.CHANNELS_FIRST, 1e-5), b.add(x, 100), *by_channel),
        ][seed % 3]()
        earlier = [x]
        for _ in range(4):
            constant = b.constant(noise(*(size if rng.random() < 0.5 else 1 for size in shape)))
            other = earlier[rng.integers(len(earlier))] if rng.random() < 0.4 else constant
            earlier.append(y)
            y = b.emit(rng.choice(unary), b.emit(rng.choice(binary), *[y, other][:: rng.choice([1, -1])]))
        return b.emit(ops.PRelu(), y, b.constant(rng.uniform(-(seed % 2), 1, (6, 1, 1)), DType.FLOAT32))

    model, x = model_of(build, tensor(*shape)), noise(*shape)
    (expected,) = run_as(model, "onnx", [x])
    np.testing.assert_allclose(Runner(model, threads=2).run({"x0": x})["y0"], expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("shapes", [((3, 100, 256), (256, 301)), ((2, 1, 150, 256), (3, 256, 301))])
def test_matrix_products_shared_among_threads(shapes):
    model = model_of(lambda b, *x: b.emit(ops.MatMul(), *x), *(tensor(*shape) for shape in shapes))
    a, b = (noise(*shape) for shape in shapes)
    np.testing.assert_allclose(Runner(model, threads=2).run({"x0": a, "x1": b})["y0"], a @ b, atol=1e-4)


def test_a_near_tie_before_a_max_pool_is_decided_by_the_exact_sums():
    """In float32 the second position's small term is lost, and the first position would win the tie."""

    def build(b, x):
        sums = b.emit(ops.Conv(Layout.CHANNELS_LAST, ops.Window.of([1])), x, b.constant(np.ones((1, 1, 3), np.float32)))
        return b.emit(ops.ArgMaxPool(Layout.CHANNELS_LAST, ops.Window.of([2])), sums)

    x = np.float32([[[0, 0, 0], [2**25, 1, -(2**25)]]])
    assert nnferry.run(model_of(build, tensor(1, 2, 3)), {"x0": x})["y0"].item() == 1
