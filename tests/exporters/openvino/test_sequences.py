import numpy as np
import pytest

import nnferry
from nnferry.compiler.pipeline import compile_model
from nnferry.executor.scheduler import execute
from nnferry.exporters.interface import exporter_for
from nnferry.ir import ops
from nnferry.options import ExportOptions
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.oracles import run_as, run_file, saved


def two_layers(kind, b, x):
    """As PyTorch exports them with `batch_first`."""
    x = b.transpose(x, [1, 0, 2])
    activations = (ops.Sigmoid(), ops.Tanh(), ops.Tanh())[-kind.activation_count if kind is ops.Rnn else 0 :]
    op = kind(ops.Direction.BIDIRECTIONAL, activations[: kind.activation_count] * 2)
    for hidden in (4, 3):
        rows, zeros = kind.gates * hidden, b.full([2, b.size(x, 1), hidden], 0, x.dtype)
        weights = [b.constant(noise(2, *shape) / 2) for shape in [(rows, x.shape[2]), (rows, hidden), (2 * rows,)]]
        every, last, *_ = b.emit_all(op, x, *weights, *[zeros] * kind.state_count)
        x = b.reshape(b.transpose(every, [0, 2, 1, 3]), [b.size(every, 0), b.size(every, 2), -1])
    return b.transpose(x, [1, 0, 2]), b.transpose(last, [1, 0, 2])


@pytest.mark.parametrize("kind", [ops.Lstm, ops.Gru, ops.Rnn])
@pytest.mark.parametrize("shape", [("batch", "time", 6), (2, 5, 6)])
def test_a_layer_with_the_batch_first_needs_only_the_transpose_that_joins_its_directions(kind, shape, tmp_path):
    model, inputs = model_of(lambda b, x: two_layers(kind, b, x), tensor(*shape)), [noise(2, 5, 6)]
    path = saved(model, "openvino", tmp_path)
    assert nnferry.inspect(nnferry.load(path)).operators["Transpose"] == 2
    compiled = compile_model(model, exporter_for("openvino").target(model, ExportOptions())).model
    for results in (run_file(path, inputs), execute(compiled.graph, inputs)):
        for got, want in zip(results, run_as(model, "onnx", inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
