"""Slips that a program can make and the command line cannot."""

import inspect
import pickle

import onnx
import pytest

import nnferry
from tests.helpers.commands import small_network, write_onnx


@pytest.fixture(autouse=True)
def _with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_network(), "a.onnx")


@pytest.mark.parametrize("options", [{"io_layout": "NHWC"}, {"io_layout": None}, {"io_type": "int16"}])
def test_an_unknown_choice_is_refused(options):
    with pytest.raises(nnferry.Error, match=r"there is no io_.*\nhint: choose one of"):
        nnferry.convert("a.onnx", "b.tflite", **options)


def test_one_name_needs_no_list():
    write_onnx("b.onnx", "(float[2] x) => (float[2] y) { sine = Sin(x) half = Cos(sine) y = Neg(half) }")
    found = nnferry.inspect(nnferry.load("b.onnx", inputs="sine", outputs="half"))
    assert [tensor.name for tensor in (*found.inputs, *found.outputs)] == ["sine", "half"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("save", ["b.onnx"]), ("inspect", []), ("gaps", ["xnnpack"]), ("run", [{}]), ("run_picture", ["a.png"])],
)
def test_a_path_is_no_model(name, arguments):
    with pytest.raises(nnferry.Error, match="a model is needed, not str"):
        getattr(nnferry, name)("a.onnx", *arguments)


def test_a_failed_verification_can_leave_a_worker_process():
    write_onnx("b.onnx", "(float[2] x) => (float[2] y) { y = Sub(x, x) }")
    with pytest.raises(nnferry.Error) as raised:
        nnferry.convert("b.onnx", "c.onnx", verify="strict")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.comparison) == (str(raised.value), raised.value.comparison)


@pytest.mark.parametrize("name", [name for name in nnferry.__all__ if name.islower()])
def test_every_keyword_is_named_and_typed(name):
    for parameter in inspect.signature(getattr(nnferry, name)).parameters.values():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert parameter.annotation not in (parameter.empty, "Any")


def test_save_warns_of_what_a_delegate_leaves():
    model = nnferry.load(write_onnx("b.onnx", "(float[2] x, float[2] e) => (float[2] y) { y = Pow(x, e) }"))
    with pytest.warns(nnferry.ConversionWarning, match="xnnpack leaves Pow to the CPU") as caught:
        nnferry.save(model, "b.tflite", target="xnnpack")
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_save_is_silent_when_there_is_nothing_to_say():
    nnferry.save(nnferry.load("a.onnx"), "b.tflite")
    assert nnferry.load("b.tflite").format == "tflite"
