import numpy as np
import pytest

from nnferry.compiler.pipeline import compile_model
from nnferry.executor.scheduler import execute
from nnferry.ir import DType, Layout, ops
from nnferry.options import ExportOptions
from nnferry.passes.layout.tracking import channel_axis
from nnferry.passes.permuting import across_reshape
from tests.helpers.checker import check
from tests.helpers.graphs import model_of, noise, op_counts, tensor
from tests.helpers.rewriting import compiled_ops, conv, only_layout

FIRST, LAST = Layout
NHWC = only_layout(LAST)


def residual_network(b, x):
    y = b.emit(ops.Relu(), conv(b, x, 4))
    gate = b.emit(ops.Sigmoid(), conv(b, b.reduce(ops.Reduction.MEAN, y, (2, 3)), 4, 1))
    y = b.add(b.mul(y, gate), b.emit(ops.PRelu(), conv(b, y, 4), b.constant(noise(4, 1, 1))))
    y = b.pad(b.concat([y, x], 1), [0, 0, 1, 0], [0, 0, 0, 2], ops.PadMode.REFLECT)
    return conv(b, b.emit(ops.Softmax(1), b.slice(y, [1], [1], [5])), 4)


@pytest.mark.parametrize("shape", [(1, 4, 4, 4), ("n", 4, "h", "w")])
def test_only_the_interface_is_transposed(shape):
    assert compiled_ops(NHWC, residual_network, tensor(*shape))["Transpose"] == 2


def test_io_layout_moves_the_interface():
    model, x = model_of(residual_network, tensor(1, 4, 4, 4)), noise(1, 4, 4, 4)
    moved = compile_model(model, NHWC, ExportOptions(io_layout="nhwc")).model
    check(moved.graph)
    assert "Transpose" not in op_counts(moved.graph)
    assert moved.inputs[0].moved == moved.outputs[0].moved == (0, 2, 3, 1)
    (got,), (want,) = execute(moved.graph, [x.transpose(0, 2, 3, 1)]), execute(model.graph, [x])
    np.testing.assert_allclose(got, want.transpose(0, 2, 3, 1), atol=1e-5)


def test_channel_axis_comes_from_use_and_not_from_sizes():
    model = model_of(lambda b, x, y: (conv(b, b.transpose(b.mul(x, x), (0, 3, 1, 2)), 2), y), *[tensor(1, 3, 3, 3)] * 2)
    assert [channel_axis(value) for value in model.graph.inputs] == [3, None]


def test_flatten_before_linear_moves_into_the_weights():
    def build(b, x):
        flat = b.reshape(conv(b, b.transpose(x, (0, 3, 1, 2)), 2), [-1, 24])
        return b.emit(ops.Linear(), flat, b.constant(noise(5, 24)))

    assert "Transpose" not in compiled_ops(NHWC, build, tensor("n", 3, 4, 3))


def test_detection_head_loses_its_transposes_across_reshapes():
    def build(b, x):
        x = b.transpose(x, (0, 3, 1, 2))
        heads = [b.reshape(conv(b, x, 5, stride=stride), [1, 5, -1]) for stride in (1, 2)]
        return b.transpose(b.concat(heads, 2), (0, 2, 1))

    assert "Transpose" not in compiled_ops(NHWC, build, tensor(1, 4, 4, 3))


def test_channel_shuffle_keeps_one_transpose():
    def build(b, x):
        y = conv(b, b.transpose(x, (0, 3, 1, 2)), 6)
        y = b.reshape(b.transpose(b.reshape(y, [1, 2, 3, 4, 4]), (0, 2, 1, 3, 4)), [1, 6, 4, 4])
        return b.transpose(conv(b, y, 2), (0, 2, 3, 1))

    assert compiled_ops(NHWC, build, tensor(1, 4, 4, 3))["Transpose"] == 1


def test_transpose_does_not_part_an_operator_from_its_quantization():
    def build(b, x):
        parameters = b.constant(np.float32(0.1)), b.constant(0, DType.INT8)
        y = conv(b, b.emit(ops.Dequantize(), b.emit(ops.Quantize(), x, *parameters), *parameters), 4)
        return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), b.emit(ops.Relu(), y), *parameters), *parameters)

    nodes = compile_model(model_of(build, tensor(1, 4, 4, 4)), NHWC).model.graph.nodes()
    assert "Dequantize Conv Relu Quantize" in " ".join(node.op.name for node in nodes)


def test_across_reshape_agrees_with_numpy():
    rng, found = np.random.default_rng(0), 0
    for _ in range(400):
        factors = rng.choice([1, 2, 3], 6)
        before, after = (
            tuple(int(part.prod()) for part in np.split(factors, np.sort(rng.integers(0, 7, rng.integers(1, 4)))))
            for _ in range(2)
        )
        perm = tuple(map(int, rng.permutation(len(before))))
        if (moved := across_reshape(before, after, perm)) is not None:
            x, found = np.arange(factors.prod()), found + 1
            np.testing.assert_array_equal(
                x.reshape(before).transpose(perm).ravel(), x.reshape(after).transpose(moved).ravel()
            )
    assert found > 100


@pytest.mark.parametrize("seed", range(40))
def test_random_mixtures_of_layouts_keep_their_values(seed):
    rng = np.random.default_rng(seed)

    def build(b, x):
        values = [x]
        steps = [
            lambda v: b.transpose(v, rng.permutation(4)),
            lambda v: conv(b, v, 3, layout=rng.choice([FIRST, LAST])),
            lambda v: b.mul(v, b.constant(noise(3, *[1] * rng.integers(3)))),
            lambda v: b.add(v, values[rng.integers(len(values))]),
            lambda v: b.sub(v, b.reduce(ops.Reduction.MAX, v, rng.choice(4, 2))),
            lambda v: b.emit(ops.Softmax(int(rng.integers(4))), v),
            lambda v: b.reshape(b.transpose(b.reshape(v, [3, 9, 3]), rng.permutation(3)), [3] * 4),
            lambda v: b.gather(v, [2, 0, 1], int(rng.integers(4))),
        ]
        for _ in range(14):
            values.append(steps[rng.integers(len(steps))](values[-rng.integers(1, min(len(values), 2) + 1)]))
        return values[-1], values[7]

    compiled_ops(only_layout(rng.choice([FIRST, LAST])), build, tensor(3, 3, 3, 3))


def deep_network(b, x):
    for seed in range(400):
        x = b.add(x, b.emit(ops.Tanh(), conv(b, x, 2, seed=seed)))
    return x


def test_a_deep_network_changes_its_layout_without_transposes_between_layers(monkeypatch):
    built, infer = [], ops.Transpose.infer
    monkeypatch.setattr(ops.Transpose, "infer", lambda op, x: built.append(op) or infer(op, x))
    fitted = compile_model(model_of(deep_network, tensor(1, 2, 3, 3)), NHWC).model
    assert op_counts(fitted.graph)["Transpose"] == len(built) == 2
    check(fitted.graph)


def test_a_tensor_inside_a_switched_region_keeps_its_layout_as_an_output():
    def build(b, x):
        y = b.emit(ops.Relu(), conv(b, x, 4))
        return conv(b, y, 2), y, b.reshape(y, [1, -1])

    assert compiled_ops(NHWC, build, tensor(1, 3, 4, 5))["Transpose"] == 3


def test_transposes_cancel_across_a_reshape_to_computed_sizes():
    def build(b, x):
        y = b.transpose(x, [1, 0, 2, 3])
        return b.transpose(b.reshape(y, [b.size(y, 0), b.size(y, 1), -1]), [1, 0, 2])

    model = model_of(build, tensor("n", "length", 2, 3))
    result = compile_model(model, NHWC).model
    assert "Transpose" not in op_counts(result.graph)
    x = noise(4, 5, 2, 3)
    np.testing.assert_array_equal(execute(result.graph, [x])[0], x.reshape(4, 5, 6), strict=True)


def test_a_new_axis_is_added_in_its_last_place():
    def build(b, x):
        return b.transpose(b.unsqueeze(x, [1]), [0, 2, 1, 3])

    assert compiled_ops(NHWC, build, tensor("n", "length", 3)) == {"Unsqueeze": 1}
