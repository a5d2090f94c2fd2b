import pytest

import nnferry
from nnferry.ir import Layout, ops
from tests.helpers.graphs import model_of, noise, sample_inputs, tensor
from tests.helpers.openvino_files import assert_same
from tests.helpers.oracles import run_file, saved

Window = ops.Window.of


@pytest.mark.parametrize(
    ("shape", "window", "is_turned"),
    [
        ((2, 32, 400, 1), Window([3, 1]), True),
        (("n", 32, 800, 1), Window([3, 1], [2, 1], [3, 1], [(2, 1), (0, 0)]), True),
        ((1, 32, 800, 1), Window([4, 1], [2, 2], padding=ops.Padding.SAME_LOWER), True),
        ((1, 32, 800, 1), Window([3, 1], [1, 2], pads=[(0, 0), (1, 0)]), False),
        ((1, 32, 400, 2), Window([3, 1]), False),
        ((1, 32, "height", 1), Window([3, 1]), False),
        ((1, 32, 40, 1), Window([3, 1]), False),
    ],
)
def test_a_large_column_is_convolved_as_a_row(shape, window, is_turned, tmp_path):
    def build(b, x):
        filters, bias = b.constant(noise(32, 32, *window.kernel) / 8), b.constant(noise(32))
        return b.emit(ops.Conv(Layout.CHANNELS_FIRST, window), x, filters, bias)

    model = model_of(build, tensor(*shape))
    path, inputs = saved(model, "openvino", tmp_path), sample_inputs(model)
    (written,) = (node.op for node in nnferry.load(path).graph.nodes() if isinstance(node.op, ops.Conv))
    assert (written.window.kernel != window.kernel) is is_turned
    assert_same(run_file(path, inputs), nnferry.run(model, inputs).values(), 1e-4)
