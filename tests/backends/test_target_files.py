"""The format of target files."""

import codecs
import csv
import io

import pytest

import nnferry
from nnferry.backends.catalog import SHIPPED, file_of, find_back_end, find_back_ends
from nnferry.backends.reading import read_target
from nnferry.ir import Source, SourceTensor
from tests.helpers.graphs import tensor

FILE = """nnferry-target\t1
title\tAn NPU, "new"; fast
reads\tonnx
levels\t1 2

operators
# what it has
*\trank <= 4
Relu
Split\topset = 2-12
Pad\tattr.mode = constant edge\tattr.mode = constant before 2
Tanh\tsince 2\ttype = float32 else unknown
"""


def read(tmp_path, data):
    path = tmp_path / "npu.tsv"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_target(path)


def as_spreadsheet(delimiter, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    rows = [(line.split("\t") + [""] * 4)[:4] for line in FILE.splitlines()]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    return text.getvalue()


SAVED_AS = {
    "bom": codecs.BOM_UTF8 + FILE.encode(),
    "utf-16": as_spreadsheet("\t").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + FILE.encode("utf-16-be"),
    "old mac": FILE.replace("\n", "\r"),
    "commas": as_spreadsheet(","),
    "semicolons": "sep=;\r\n" + as_spreadsheet(";"),
    "all quoted": as_spreadsheet(",", csv.QUOTE_ALL),
    "spaces for tabs": FILE.replace("\t", "    "),
    "no last newline": FILE.rstrip(),
    "numbers as a spreadsheet shows them": FILE.replace("target\t1", "target\t1.0"),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_reads_the_same_however_it_is_saved(how, tmp_path):
    assert read(tmp_path, SAVED_AS[how]) == read(tmp_path, FILE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nnferry-target\t1", "op\tversions", "line 1: a target file starts with"),
        ("target\t1", "target\t2", "line 1: this is version 2"),
        ("title", "titel", 'line 2: there is no setting "titel"; did you mean "title"'),
        ("reads\tonnx", "reads\tcoreml", 'line 3: "reads" is one of'),
        ("rank <= 4", "rnak <= 4", 'line 8: there is no fact "rnak"; did you mean "rank"'),
        ("rank <= 4", "rank <= four", 'line 8: "four" is not a number'),
        ("rank <= 4", "rank at most 4", 'line 8: "rank at most 4" is not a condition'),
        ("Relu", "relu", 'line 9: onnx has no operator "relu"; did you mean "Relu"'),
        ("Split\t", "Split ", "line 10: .* is no name"),
        ("2-12", "12-2", 'line 10: the range "12-2" is empty'),
        ("since 2", "since 3", 'line 12: 3 is not among the "levels"'),
        ("float32", "flaot32", 'line 12: type cannot be "flaot32"'),
        ("operators\n", "", 'line 7: there is no setting "\\*"'),
    ],
)
def test_a_mistake_is_told_with_its_line(old, new, message, tmp_path):
    with pytest.raises(nnferry.Error, match=message):
        read(tmp_path, FILE.replace(old, new))


@pytest.mark.parametrize(
    ("row", "message"),
    [("conv\tis Conv2D", 'no operator "Conv2D"'), ("pad\tis Pad\tattr.mdoe = edge", 'did you mean "mode"')],
)
def test_names_of_the_ir_are_checked(row, message, tmp_path):
    with pytest.raises(nnferry.Error, match=f"line 3: .*{message}"):
        read(tmp_path, f"nnferry-target\t1\noperators\n{row}\n")


@pytest.mark.parametrize("data", [b"", b"\x00\xff\x08" * 99, "nnferry-target\t1\nname\tx\n"])
def test_what_is_no_target_file_is_an_error(data, tmp_path):
    with pytest.raises(nnferry.Error, match=r"npu\.tsv"):
        read(tmp_path, data)


@pytest.mark.parametrize(
    ("level", "op", "x", "settings", "verdict"),
    [
        ("", "Relu", tensor(2), {}, ("native", None)),
        ("", "Relu", tensor(*[1] * 6), {}, ("missing", "rank 6, above 4")),
        ("", "Split", tensor(2), {}, ("missing", "opset 13, outside 2-12")),
        ("", "Pad", tensor(2), {"mode": "reflect"}, ("missing", "reflect mode")),
        ("", "Pad", tensor(2), {"mode": "edge"}, ("native", None)),
        (":1", "Pad", tensor(2), {"mode": "edge"}, ("missing", "edge mode before level 2")),
        (":1", "Tanh", tensor(2), {}, ("missing", "Tanh needs level 2")),
        (":2", "Tanh", tensor(2, dtype="float16"), {}, ("unknown", "the target file does not cover type float16")),
        ("", "Erf", tensor(2), {}, ("missing", "no such operator")),
    ],
)
def test_verdicts(level, op, x, settings, verdict, tmp_path):
    read(tmp_path, FILE)
    node = Source("n", op, "", 13, settings, (SourceTensor("x", x),), (SourceTensor("y", x),))
    found = find_back_end(f"{tmp_path / 'npu.tsv'}{level}").verdict(f"onnx:{op}", node)
    assert (found.status, found.refusal and found.refusal.detail) == verdict


@pytest.mark.parametrize(("limit", "opset"), [("= 6-12", 12), ("<= 12", 12), ("< 12", 11), ("<= 21", 17), (">= 6", 17)])
def test_the_opset_to_write_is_within_the_rows_limits(limit, opset, tmp_path):
    back_end = read(tmp_path, f"nnferry-target\t1\nreads\tonnx\noperators\nRelu\topset {limit}\n")
    assert back_end.preferred_opset() == opset


def test_a_condition_on_operands_holds_for_a_node_with_none(tmp_path):
    back_end = read(tmp_path, "nnferry-target\t1\nreads\tonnx\noperators\n*\tshrinks = no\nConstant\n")
    node = Source("n", "Constant", "", 13, {}, (), (SourceTensor("y", tensor(2)),))
    assert back_end.verdict("onnx:Constant", node).status == "native"


def test_shipped_files_pass_the_checks_of_a_users_file():
    assert {file.stem for file in file_of("onnx").parent.iterdir()} == set(SHIPPED)
    for name in SHIPPED:
        back_end = read_target(file_of(name))
        assert back_end.name == name and back_end.source and back_end.date


def test_a_copy_of_a_shipped_file_goes_by_its_path(tmp_path):
    copy = tmp_path / "mine.tsv"
    copy.write_bytes(file_of("xnnpack").read_bytes())
    assert [each.name for each in find_back_ends(["xnnpack", str(copy)])] == ["xnnpack", str(copy)]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("xnpack", 'did you mean "xnnpack"'),
        ("nnapi:12", "it has 27, 28"),
        ("tfjs:2", "no levels"),
        ("a.tsv", "cannot read"),
    ],
)
def test_a_wrong_name_or_level_is_an_error(spec, message):
    with pytest.raises(nnferry.Error, match=message):
        find_back_end(spec)
