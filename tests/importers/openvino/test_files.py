"""Ordinary variations of a file are read, and bad ones get a message that names the cause."""

import re

import numpy as np
import pytest

import nnferry
from nnferry.importers.openvino.attributes import Attributes
from nnferry.ir import DType, Port
from tests.helpers.graphs import op_counts
from tests.helpers.openvino_files import assert_same, in_executor, in_openvino

PORT = '<port id="{}" precision="FP32"{}><dim>2</dim></port>'
XML = f"""<?xml version="1.0"?>
<net name="sum" version="11">
<layers>
<layer id="3" name="out" type="Result" version="opset1"><input>{PORT.format(0, "")}</input></layer>
<layer id="2" name="add" type="Add" version="opset1">
<input>{PORT.format(0, "")}{PORT.format(1, "")}</input><output>{PORT.format(2, ' names="y,sum"')}</output></layer>
<layer id="0" name="größe" type="Parameter" version="opset1">
<data shape="2" element_type="f32"/><output>{PORT.format(0, ' names="x"')}</output></layer>
<layer id="1" name="w" type="Const" version="opset1">
<data element_type="f32" shape="2" offset="0" size="8"/><output>{PORT.format(0, "")}</output></layer>
</layers>
<edges>
<edge from-layer="0" from-port="0" to-layer="2" to-port="0"/>
<edge from-layer="1" from-port="0" to-layer="2" to-port="1"/>
<edge from-layer="2" from-port="2" to-layer="3" to-port="0"/>
</edges>
<rt_info><model_info><labels value="cat dog"/></model_info><info name="a b" value="1"/></rt_info>
</net>
"""
X, WEIGHTS = np.float32([1, 2]), np.float32([10, 20])


def saved(folder, text=XML, encoding="utf-8"):
    (folder / "m.xml").write_bytes(text.encode(encoding))
    (folder / "m.bin").write_bytes(WEIGHTS.tobytes())
    return folder / "m.xml"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(XML, "utf-8-sig"), (XML, "utf-16"), (XML.replace("\n", "\r\n"), "utf-8"), ("\n\n" + XML, "utf-8")],
    ids=["bom", "utf-16", "crlf", "blank lines"],
)
def test_as_editors_save_it(tmp_path, text, encoding):
    assert_same(in_executor(saved(tmp_path, text, encoding), [X]), [X + WEIGHTS])


def test_names_properties_and_files(tmp_path):
    model = nnferry.load(saved(tmp_path))
    assert (model.inputs, model.outputs) == ([Port("x")], [Port("y", ("sum",))])
    assert model.properties == {"model_info/labels": "cat dog", "a b": "1"}
    assert [file.name for file in model.files] == ["m.xml", "m.bin"]


def test_version_10_goes_by_layer_names_and_takes_float32(tmp_path):
    text = XML.replace('version="11"', 'version="10"').replace("f32", "f16").replace("FP32", "FP16")
    path = saved(tmp_path, text.replace('size="8"', 'size="4"'))
    model = nnferry.load(path)
    assert (model.inputs[0].name, model.outputs[0].name, model.graph.inputs[0].dtype) == ("größe", "add", DType.FLOAT32)
    assert_same(in_executor(path, [X]), in_openvino(path, [X]))


def test_weights_elsewhere(tmp_path):
    path = saved(tmp_path)
    (tmp_path / "m.bin").rename(tmp_path / "other.dat")
    with pytest.raises(nnferry.Error, match=r"m\.bin is missing\nhint: .*--weights"):
        nnferry.load(path)
    assert_same(in_executor(path, [X], weights=tmp_path / "other.dat"), [X + WEIGHTS])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<net ", '<!DOCTYPE net [<!ENTITY a "b">]><net ', "entities"),
        ("</net>", "", "damaged or cut short"),
        ('offset="0"', 'offset="4"', "m.bin is too short: it has 8 bytes, and needs 12"),
        ('shape="2" offset', 'shape="1000000000000" offset', "do not match their shape"),
        ('from-layer="1" from-port="0"', 'from-layer="2" from-port="2"', 'cycle through Add "add"'),
        ('from-layer="1"', 'from-layer="9"', "dangling edge"),
        ('<edge from-layer="1"', '<other from-layer="1"', 'input 1 of Add "add" is dangling'),
        ('id="1" name="w"', 'id="0" name="w"', "the same id"),
        ('version="11"', 'version="12"', "IR version 12 is not supported"),
        ('offset="0"', 'offset="start"', 'offset="start" is not a whole number'),
    ],
)
def test_a_bad_file_is_refused(tmp_path, old, new, message):
    with pytest.raises(nnferry.Error, match=re.escape(message)):
        nnferry.load(saved(tmp_path, XML.replace(old, new)))


def test_an_unknown_layer_is_opaque_and_returns_to_its_own_format(tmp_path):
    model = nnferry.load(
        saved(tmp_path, XML.replace('type="Add" version="opset1">', 'type="Warp" version="acme"><data by="3"/>'))
    )
    assert op_counts(model.graph) == {"Warp": 1}
    with pytest.raises(nnferry.Error, match="Warp"):
        nnferry.save(model, tmp_path / "copy.onnx")
    nnferry.save(model, tmp_path / "copy.xml")
    assert re.search(r'type="Warp" version="acme">\s*<data by="3"/>', (tmp_path / "copy.xml").read_text("utf-8"))


@pytest.mark.parametrize(
    ("text", "lengths", "expected"),
    [
        ("2,3", (), [2, 3]),
        ("30,500000,60,000000", (), [30.5, 60]),
        ("0,1,0,1,0,2,0,2", (1, 4), [0.1, 0.1, 0.2, 0.2]),
        ("0.1, 0.2", (1, 4), [0.1, 0.2]),
    ],
)
def test_decimal_commas_in_lists(text, lengths, expected):
    assert Attributes({"sizes": text}).reals("sizes", lengths) == expected
