"""The rewrites for speed that ONNX and OpenVINO share give what the plain file gives in the same runtime."""

import pytest

import nnferry
from nnferry.ir import Layout, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.openvino_files import assert_same
from tests.helpers.oracles import run_file, saved

Window = ops.Window.of


def conv(b, x, count, window):
    filters, bias = b.constant(noise(count, x.shape[1], *window.kernel) / 8), b.constant(noise(count))
    return b.emit(ops.Conv(Layout.CHANNELS_FIRST, window), x, filters, bias)


@pytest.fixture(params=["onnx", "openvino"])
def written(request, tmp_path):
    def check_and_list(build, shape):
        model, folder = model_of(build, tensor(*shape)), tmp_path / "plain"
        folder.mkdir()
        plain, tuned = saved(model, request.param, folder, skip_passes="tune"), saved(model, request.param, tmp_path)
        for size in (9, 12):
            inputs = [noise(*(n if isinstance(n, int) else size for n in shape))]
            assert_same(run_file(tuned, inputs), run_file(plain, inputs), 1e-4)
        return [node.op for node in nnferry.load(tuned).graph.nodes() if isinstance(node.op, ops.Filtering)]

    return check_and_list


@pytest.mark.parametrize(
    ("shape", "count", "window", "is_widened"),
    [
        ((1, 8, 40, 40), 3, Window([9, 9]), True),
        ((2, 8, 31, 28), 3, Window([9, 7], pads=[(4, 3), (0, 5)]), True),
        ((1, 8, "h", "w"), 3, Window([9, 9], pads=[(4, 4), (4, 4)]), True),
        (("n", 16, 131, "w"), 1, Window([3, 4], padding=ops.Padding.SAME_LOWER), True),
        ((1, 1, 1, 20_001), 1, Window([1, 256], [1, 2]), True),
        ((2, 4, 9_001), 2, Window([64], [3], pads=[(5, 0)]), True),
        ((1, 8, 40, 40), 32, Window([9, 9]), False),
        ((1, 8, 80, 80), 3, Window([9, 9], dilations=[2, 2]), False),
        ((1, 8, 256, 256), 3, Window([1, 1]), False),
        ((1, 8, 12, 12), 3, Window([9, 9]), False),
    ],
)
def test_few_filters_give_several_pixels_at_a_time(shape, count, window, is_widened, written):
    (op,) = written(lambda b, x: conv(b, x, count, window), shape)
    assert (op.window.kernel != window.kernel) is is_widened


@pytest.mark.parametrize(
    ("scales", "border", "pads", "is_joined"),
    [
        ((2.0, 2.0), None, [(1, 1), (0, 2)], True),
        ((2.0, 2.0), ops.PadMode.REFLECT, None, True),
        ((2.0, 2.0), ops.PadMode.EDGE, None, True),
        ((2.0, 2.0), ops.PadMode.WRAP, None, False),
        ((2.0, 3.0), None, None, False),
    ],
)
def test_a_convolution_goes_before_a_doubling(scales, border, pads, is_joined, written):
    def build(b, x):
        large = b.emit(ops.Resize((2, 3), ops.Interpolation.NEAREST, scales=scales), x)
        framed = b.pad(large, [0, 0, 1, 1], [0, 0, 1, 1], border) if border else large
        return conv(b, framed, 5, Window([3, 3], pads=pads))

    (op,) = written(build, (2, 4, 5, 6))
    assert isinstance(op, ops.ConvTranspose) is is_joined
