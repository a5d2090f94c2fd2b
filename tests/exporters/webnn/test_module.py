"""What the exporter writes and refuses, without a browser."""

import re
from dataclasses import replace

import numpy as np
import pytest

import nnferry
from nnferry.exporters.webnn.script import literal
from nnferry.ir import DType, Layout, Port, TensorType, free, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.rewriting import conv

LAST = Layout.CHANNELS_LAST


@pytest.fixture
def methods(tmp_path):
    """The MLGraphBuilder methods that a model's module calls, in order."""

    def written(build, *types, **options):
        nnferry.save(model_of(build, *types), tmp_path / "model.mjs", **options)
        graph = (tmp_path / "model.mjs").read_text().split("function defineGraph")[1].split("\n}\n")[0]
        return re.findall(r"builder\.(\w+)\(", graph)

    return written


def test_the_same_model_gives_the_same_files(tmp_path):
    contents = []
    for folder in (tmp_path / "a", tmp_path / "b"):
        folder.mkdir()
        nnferry.save(model_of(lambda b, x: conv(b, x, 4, bias=True), tensor(1, 3, 8, 8)), folder / "net.mjs")
        contents.append({file.name: file.read_bytes() for file in folder.iterdir()})
    assert contents[0] == contents[1]
    assert sorted(contents[0]) == ["net.bin", "net.d.mts", "net.d.ts", "net.mjs"]
    assert b'"x0": Float32Array; // [1, 3, 8, 8]' in contents[0]["net.d.ts"]
    assert not re.search(rb"^import ", contents[0]["net.mjs"], re.MULTILINE)


def test_half_weights_take_half_the_bytes(methods, tmp_path):
    assert methods(lambda b, x: conv(b, x, 64, layout=LAST), tensor(1, 8, 8, 32), fp16=True) == ["conv2d"]
    assert (tmp_path / "model.bin").stat().st_size == 64 * 32 * 9 * 2


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.AveragePool(LAST, ops.Window.of([3, 3], [2, 2], pads=[(0, 1)] * 2)), ["averagePool2d"]),
        (ops.AveragePool(LAST, ops.Window.of([3, 3], [2, 2], rounding=ops.Rounding.CEIL)), ["averagePool2d"]),
        (ops.AveragePool(LAST, ops.Window.of([3, 3], [2, 2], pads=[(1, 1)] * 2)), ["pad", "averagePool2d", "mul"]),
        (ops.MaxPool(LAST, ops.Window.of([3, 3], [2, 2], pads=[(1, 1)] * 2)), ["pad", "maxPool2d"]),
        (ops.DepthToSpace(LAST, 2, ops.BlockOrder.CRD), None),
    ],
)
def test_chromiums_traps_are_avoided(methods, op, expected):
    found = methods(lambda b, x: b.emit(op, x), tensor(1, 8, 8, 4))
    assert found == expected if expected else set(found) == {"reshape", "transpose"}


def test_a_short_loop_is_unrolled(methods):
    def build(b, x):
        initial = [b.constant(0, DType.INT64), x]
        return b.loop(
            initial, lambda c: b.emit(ops.Less(), c[0], 3), lambda c: [b.add(c[0], 1), b.emit(ops.Sin(), c[1])]
        )[1]

    assert methods(build, tensor(4)) == ["sin"] * 3


def test_sizes_that_a_loop_grows_are_known_after_it(methods):
    def build(b, x):
        def body(carried):
            return [b.add(carried[0], 1), b.concat([carried[1], x], 0)]

        _, grown = b.loop([b.constant(0, DType.INT64), x], lambda carried: b.emit(ops.Less(), carried[0], 2), body)
        return b.emit(ops.Sin(), grown)

    assert methods(build, tensor(4))[-2:] == ["concat", "sin"]


def test_quantization_stands_directly_around_a_convolution(methods):
    def build(b, x):
        scale, zero = b.constant(0.1, DType.FLOAT32), b.constant(0, DType.INT8)
        filters = b.emit(ops.Dequantize(), b.constant(noise(4, 3, 3, 2, dtype="int8")), scale, zero)
        op = ops.Conv(Layout.CHANNELS_LAST, ops.Window.of([3, 3]))
        return b.emit(ops.Quantize(), b.emit(op, b.emit(ops.Dequantize(), x, scale, zero), filters), scale, zero)

    found = methods(build, tensor(1, 5, 5, 2, dtype="int8"))
    assert found == [*["dequantizeLinear"] * 3, "conv2d", "quantizeLinear"]  # the third is a bias of zeros


@pytest.mark.parametrize(
    ("shape", "flags"), [((free("batch"), 3), "--dim batch=N"), ((free(), 3, free("w")), "--shape 'my input=N,3,N'")]
)
def test_a_free_dimension_shows_the_flag_to_add(tmp_path, shape, flags):
    model = replace(model_of(lambda b, x: b.add(x, 1), TensorType(DType.FLOAT32, shape)), inputs=[Port("my input")])
    with pytest.raises(nnferry.Error, match="no free dimensions") as raised:
        nnferry.save(model, tmp_path / "model.mjs")
    assert flags in raised.value.hint
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("build", "type", "reason"),
    [
        (lambda b, x: b.add(x, 1), tensor(3, dtype="float64"), "type float64"),
        (lambda b, x: b.add(x, 1), tensor(0, 3), "an empty tensor"),
        (lambda b, x: b.emit(ops.NonZero(), x), tensor(3), "NonZero"),
    ],
)
def test_what_webnn_cannot_hold_is_refused(methods, build, type, reason):
    with pytest.raises(nnferry.Error, match=reason):
        methods(build, type)


def test_literals():
    assert literal([np.float32(0.1), 2.0, -np.inf, np.float32("nan")]) == "[0.1, 2, -Infinity, NaN]"
    assert literal([np.int64(2**60), np.int64(7), np.True_, True, None]) == f"[{2**60}n, 7, 1, true, null]"
    assert literal({"name": "</script>\u2028`${x}`"}) == '{ name: "\\u003c/script>\\u2028`${x}`" }'


def test_the_greatest_float_is_not_written_as_a_greater_number():
    greatest = np.finfo(np.float32).max
    assert (float(literal(-greatest)), literal(np.float32(0.1))) == (-float(greatest), "0.1")
