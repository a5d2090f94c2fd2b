"""What a target file gives its back end besides a list of operators. None of this needs the back end."""

import struct

import numpy as np
import pytest

import nnferry
from nnferry.backends.catalog import file_of
from nnferry.errors import ArgumentError, UnsupportedError
from nnferry.ir import DType, Layout, State, Weights, ops
from tests.helpers.graphs import model_of, noise, tensor
from tests.helpers.litert import operator_names
from tests.helpers.oracles import run_file, saved
from tests.helpers.tflite_files import T, single, write


def target(folder, *rows, settings="fallback\tcpu"):
    path = folder / "npu.tsv"
    path.write_text("\n".join(["nnferry-target\t1", "reads\ttflite", settings, "operators", *rows]))
    return str(path)


def leaky(alpha):
    return model_of(lambda b, x: b.emit(ops.LeakyRelu(alpha), x), tensor(1, 4))


def mirrored():
    return model_of(lambda b, x: b.pad(x, [0, 1, 1, 0], [0, 1, 1, 0], ops.PadMode.REFLECT), tensor(1, 4, 4, 2))


@pytest.mark.parametrize(
    "rows",
    [["LEAKY_RELU\tattr.alpha <= 1 else wrong"], ["LEAKY_RELU", "LEAKY_RELU\tattr.alpha > 1\twrong: it saturates"]],
)
def test_a_form_that_is_computed_wrongly_is_written_around_or_refused(rows, tmp_path):
    def written(alpha, *more):
        return operator_names(saved(leaky(alpha), "tflite", tmp_path, target=target(tmp_path, *rows, *more)))

    assert written(0.5) == ["LEAKY_RELU"]
    assert written(2, "PRELU") == ["PRELU"]
    with pytest.raises(UnsupportedError, match=r"wrongly with alpha 2|it saturates"):  # though the CPU could step in
        written(2)


def test_tuning_goes_only_to_the_back_end_that_it_is_for(tmp_path):
    def written(name):
        return set(operator_names(saved(mirrored(), "tflite", tmp_path, target=name)))

    assert written(None) == written("xnnpack") == {"SLICE", "CONCATENATION"}
    assert written("litert-gpu") == written("tflite-micro") == {"MIRROR_PAD"}


@pytest.mark.parametrize("name", ["litert-gpu", "tflite-micro", "xnnpack"])
def test_a_copy_of_a_shipped_file_behaves_as_the_original(name, tmp_path):
    def build(b, x):
        return b.cast(b.emit(ops.ArgReduce(1), b.emit(ops.Pow(), b.mul(x, b.constant(noise(3, 5))), 3)), x.dtype)

    copy = tmp_path / "mine.tsv"
    copy.write_text(file_of(name).read_text().replace(f"name\t{name}", "name\tmine"))
    files = [saved(model_of(build, tensor(3, 5)), "tflite", tmp_path, target=t).read_bytes() for t in (name, copy)]
    assert files[0] == files[1]


def test_rules_are_for_one_format(tmp_path):
    with pytest.raises(ArgumentError, match=r'line 4: the rules "ort-webgl" are for .* "reads onnx"'):
        nnferry.gaps(leaky(0.5), target(tmp_path, settings="rules\tort-webgl"))


def accumulator():
    model = model_of(lambda b, x, total: [b.mul(y := b.add(x, total), 2), y], tensor(1, 4), tensor(1, 4))
    model.inputs, model.outputs = model.inputs[:1], model.outputs[:1]
    model.states = [State("total", Weights.of(np.zeros((1, 4), np.float32)))]
    return model


def test_a_back_end_without_variables_takes_and_returns_the_state(tmp_path):
    path = saved(accumulator(), "tflite", tmp_path, target="litert-gpu")
    doubled, total = run_file(path, {"x0": noise(1, 4), "total_in": noise(1, 4, seed=1)})
    np.testing.assert_allclose([doubled / 2, total], [noise(1, 4) + noise(1, 4, seed=1)] * 2)


@pytest.mark.parametrize("name", ["xnnpack", "tflite-micro"])
def test_a_back_end_with_variables_keeps_the_state(name, tmp_path):
    assert nnferry.gaps(accumulator(), name).status == "native"
    assert "ASSIGN_VARIABLE" in operator_names(saved(accumulator(), "tflite", tmp_path, target=name))


def test_a_custom_operator_stays_for_a_back_end_that_has_it_and_lacks_its_parts(tmp_path):
    settings = struct.pack("<6i16x", 1, 2, 2, 2, 2, 0)
    pooled = [T((1, 2, 2, 3)), T((1, 2, 2, 3))]
    model = nnferry.load(write(tmp_path, single("MaxPoolingWithArgmax2D", [T((1, 4, 4, 3))], pooled, settings)))
    assert nnferry.gaps(model, "xnnpack").status == "native"

    def written(name):
        return {source.op for source in nnferry.load(saved(model, "tflite", tmp_path, target=name)).sources}

    assert written("xnnpack") == {"MaxPoolingWithArgmax2D"}
    assert "MaxPoolingWithArgmax2D" not in written("tflite-micro")


def test_micro_gets_one_signature(tmp_path):
    subgraphs = [single(kind, [T((1, 4))], [T((1, 4))]) for kind in ("TANH", "LOGISTIC")]
    source = write(tmp_path, *subgraphs, signatures=["first", "second"])
    result = nnferry.convert(source, tmp_path / "one.tflite", target="tflite-micro", verify=False)
    assert nnferry.load(result.destination).other_signatures == []
    assert any("--signature" in notice for notice in result.notices)


def test_micro_keeps_the_scale_of_a_uint8_input_that_is_transposed(tmp_path):
    def build(b, x):
        real = b.emit(ops.Dequantize(), x, b.constant(0.25, DType.FLOAT32), b.constant(3, DType.UINT8))
        return b.emit(ops.Conv(Layout.CHANNELS_FIRST, ops.Window.of([3, 3])), real, b.constant(noise(4, 3, 3, 3)))

    path = saved(model_of(build, tensor(1, 3, 8, 8, dtype="uint8")), "tflite", tmp_path, target="tflite-micro")
    assert operator_names(path) == ["DEQUANTIZE", "TRANSPOSE", "CONV_2D", "TRANSPOSE"]
