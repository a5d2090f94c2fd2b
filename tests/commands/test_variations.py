"""Files as editors, caches and other exporters leave them convert like any other, and are verified."""

import codecs
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnferry
from tests.helpers.commands import nnferry_command, small_network
from tests.helpers.graphs import noise
from tests.helpers.oracles import run_file

X = noise(1, 3, 8, 8)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_network(), "good.onnx")


def saved_as(name):
    nnferry.save(nnferry.load("good.onnx"), name)
    return Path(name)


def assert_converts(source, *flags, destination="result.onnx", expected=None):
    result = nnferry_command("convert", source, destination, "--verify", "strict", *flags)
    assert result.exit_code == 0, result.stderr
    np.testing.assert_allclose(run_file(destination, [X]), expected or run_file("good.onnx", [X]), atol=1e-5)
    return result.stdout


@pytest.mark.parametrize(
    ("real", "name"),
    [
        ("m.onnx", "m.tflite"),
        ("m.onnx", "M.ONNX"),
        ("m.onnx", "model"),
        ("m.onnx", "m.bin"),
        ("m.tflite", "m.onnx"),
        ("m.tflite", "m.lite"),
        ("m.xml", "m.XML"),
        ("m.xml", "m.txt"),
        ("m.onnx", "my modèle 模型.onnx"),
    ],
)
def test_any_name(real, name):
    assert "weaker" not in assert_converts(saved_as(real).rename(name))


@pytest.mark.parametrize("name", ["RESULT.TFLITE", "RESULT.XML", "résultat final.Onnx"])
def test_a_destination_in_upper_case(name):
    assert_converts("good.onnx", destination=name)


def test_the_bin_in_place_of_the_xml():
    saved_as("m.xml")
    assert "weaker" not in assert_converts("m.bin")


def test_weights_elsewhere():
    saved_as("m.xml")
    Path("m.bin").rename("elsewhere.dat")
    assert "weaker" not in assert_converts("m.xml", "--weights", "elsewhere.dat")


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (b"", "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_xml_as_an_editor_saves_it(mark, encoding):
    path = saved_as("m.xml")
    path.write_bytes(mark + path.read_text().replace("\n", "\r\n").encode(encoding))
    assert_converts(path)


def test_decimal_commas_in_legacy_ir():
    port = '<port id="{}"><dim>1</dim><dim>3</dim><dim>8</dim><dim>8</dim></port>'.format
    Path("old.xml").write_text(f"""<net name="old" version="5" batch="1"><layers>
        <layer id="0" name="x" type="Input" precision="FP32"><output>{port(0)}</output></layer>
        <layer id="1" name="y" type="Power" precision="FP32"><data power="1" scale="0,5" shift="-1,25"/>
            <input>{port(0)}</input><output>{port(1)}</output></layer>
        </layers><edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/></edges></net>""")
    Path("old.bin").touch()
    assert "a weaker check" in assert_converts("old.xml", expected=[X * 0.5 - 1.25])


def initializers_as_inputs(graph):
    for tensor in graph.initializer:
        graph.input.insert(0, onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def unsorted(graph):
    graph.node.reverse()


def nameless(graph):
    for node in graph.node:
        node.name = ""


def namesakes(graph):
    for node in graph.node:
        node.name = "same"


@pytest.mark.parametrize("change", [initializers_as_inputs, unsorted, nameless, namesakes])
def test_onnx_as_other_exporters_write_it(change):
    model = small_network()
    change(model.graph)
    onnx.save(model, "m.onnx")
    assert_converts("m.onnx")


@pytest.mark.parametrize("name", ["m.onnx", "m.xml"])
def test_the_links_of_a_hugging_face_cache(name):
    snapshot, blobs = Path("models--a--b/snapshots/0123"), Path("models--a--b/blobs")
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    if name.endswith(".xml"):
        saved_as(snapshot / name)
    else:
        onnx.save(small_network(), snapshot / name, save_as_external_data=True, location="m.data", size_threshold=0)
    for digest, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(digest))
        file.symlink_to(f"../../blobs/{digest}")
    assert_converts(snapshot / name)
