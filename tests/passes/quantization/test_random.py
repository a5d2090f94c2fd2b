"""Random graphs that are quantized here and there, with fan-out, mixed types and inner values as outputs."""

import numpy as np
import pytest

from nnferry.executor.scheduler import execute
from nnferry.ir import Layout, ops
from nnferry.passes.quantization.parameters import dequantize, quantize
from tests.helpers.checker import check
from tests.helpers.graphs import model_of, noise, sample_inputs, tensor
from tests.helpers.oracles import run_as
from tests.helpers.quantized import fitted, quantized_weights, steps

STEPS = [(0.03, -5, "int8"), (0.03, 123, "uint8"), (0.03, -128, "int8"), (0.041, 0, "uint8"), (0.019, 17, "int8")]
WINDOW = ops.Window.of((3, 3), pads=[(1, 1), (1, 1)])
LARGEST_STEP = max(scale for scale, _, _ in STEPS)


def random_model(seed):
    rng = np.random.default_rng(seed)

    def pick(items):
        return items[rng.integers(len(items))]

    def filters(b):
        return pick([quantized_weights(b, (4, 4, 3, 3), 1e-3), quantized_weights(b, (4, 4, 3, 3), 1e-3, 110, "uint8")])

    def rounded(b, x):
        q = steps(*pick(STEPS))
        integers = quantize(b, x, q)
        return dequantize(b, pick([integers, integers, b.transpose(integers, (0, 1, 3, 2))]), q)

    builders = [
        lambda b, x, y: b.emit(ops.Conv(Layout.CHANNELS_FIRST, WINDOW), x, filters(b), b.constant(noise(4))),
        lambda b, x, y: b.emit(ops.MaxPool(pick(list(Layout)), WINDOW), x),
        lambda b, x, y: b.emit(pick([ops.Add(), ops.Sub(), ops.Max(), ops.Min()]), x, y),
        lambda b, x, y: b.emit(pick([ops.Add(), ops.Mul(), ops.Max(), ops.Min()]), x, pick([0.0, 0.3, -0.7])),
        lambda b, x, y: b.emit(pick([ops.Relu(), ops.Clip(0.0, 6.0), ops.Clip(-0.4, 1.3), ops.Tanh()]), x),
        lambda b, x, y: b.transpose(x, (0, 2, 3, 1)),
        lambda b, x, y: b.concat([b.split(x, 1, [1, 3])[1], b.slice(y, [1], [2], [3])], 1),
        lambda b, x, y: b.pad(b.slice(x, [2], [1], [4]), [0] * 4, [0, 0, 1, 0], fill=pick([0.0, 0.5])),
    ]

    def network(b, x):
        values = [rounded(b, x)]
        for _ in range(8):
            y = pick(builders)(b, pick(values[-2:]), pick(values))
            values.append(rounded(b, y) if rng.random() < 0.6 else y)
        return rounded(b, values[-1]), pick(values)

    return model_of(network, tensor(1, 4, 4, 4))


@pytest.mark.parametrize("seed", range(25))
def test_fusion_and_tidying_change_no_result(seed):
    model = random_model(seed)
    inputs = list(sample_inputs(model).values())
    expected = execute(model.graph, inputs)
    graphs = [fitted(model, format).model.graph for format in ("tflite", "onnx")]
    for graph in graphs:
        check(graph)
    for got in (execute(graphs[0], inputs), run_as(model, "tflite", inputs), run_as(model, "onnx", inputs, plain=True)):
        for ours, theirs in zip(got, expected, strict=True):
            # A tie may round the other way, and later operators pass that on.
            assert np.abs(ours - theirs).max() <= 3 * LARGEST_STEP
            assert np.abs(ours - theirs).mean() <= LARGEST_STEP / 3
