"""The report in a terminal and in Markdown: causes first, within the width, and names as text."""

import re
import subprocess

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from nnferry.backends.catalog import SHIPPED
from tests.helpers.commands import nnferry_command
from tests.helpers.reports import write_hostile, write_model

TWO_TARGETS = ["--target", "tfjs", "--target", "webnn-2020"]


@pytest.fixture(autouse=True)
def _at_80_columns(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)


def gaps(*arguments):
    return nnferry_command("gaps", *arguments).stdout


def test_the_terminal_gets_no_control_characters_and_a_newline_stays_in_its_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    model = write_hostile(tmp_path / "m\n.onnx")
    for arguments in ([model, *TWO_TARGETS], [model], [model, write_model(tmp_path, "gamma"), *TWO_TARGETS]):
        text = gaps(*arguments)
        assert "[a](http://b) @c \\x1b[2J\\n$x" in text
        assert not re.search(r"\x1b|^\$x|^\.onnx", text, re.MULTILINE)


def test_a_newline_stays_in_its_row_of_a_refusal_and_an_inspection(tmp_path):
    model = write_hostile(tmp_path / "m.onnx")
    for arguments in (["convert", model, "m.tflite"], ["inspect", model]):
        text = nnferry_command(*arguments).output
        assert "\\n$x" in text
        assert "\n$x" not in text


def test_markdown_keeps_its_table_and_makes_no_markup(tmp_path):
    text = gaps(write_hostile(tmp_path / "m.onnx"), *TWO_TARGETS, "--format", "markdown")
    assert "| Relu | 1 | native: tf.relu | native: relu |" in text
    (row,) = [line for line in text.splitlines() if line.startswith("| z::")]
    assert len(re.findall(r"(?<!\\)\|", row)) == 5
    assert not re.search(r"<img|(?<!\\)\[a|http://|@c", text)


def test_markdown_gives_the_command_as_code_before_the_operators(tmp_path):
    model = write_model(tmp_path, "any_size").rename("``` <b>.onnx")
    page = MarkdownIt("js-default").render(gaps(model, "--target", "webnn", "--format", "markdown"))
    assert 0 < page.index("<pre><code>nnferry convert '``` &lt;b&gt;.onnx'") < page.index("<h3>Operators")


def test_a_command_that_is_broken_over_lines_can_be_pasted(tmp_path):
    model = write_model(tmp_path, "any_size").rename("a model's name that is long and has spaces in it.onnx")
    text = gaps(model, "--target", "webnn")
    command = re.search(r"\$ (nnferry(.*\\\n)+.*)", text)
    assert max(map(len, text.splitlines())) <= 80
    assert command.start() < text.index("Operators on")
    echoed = subprocess.run(["sh", "-c", f"printf '%s\\n' {command[1]}"], capture_output=True, text=True).stdout
    assert nnferry_command(*echoed.splitlines()[1:], "--no-verify").exit_code == 0


def test_all_targets_keep_whole_words_within_80_columns(tmp_path):
    text = gaps(write_model(tmp_path, "gamma"))
    lines = text.splitlines()
    assert max(map(len, lines)) <= 80
    assert re.search(r"^ 1  onnx +runs as it is +100% +1$", text, re.MULTILINE)
    (signs,) = [line.split()[1:] for line in lines if line.startswith("Pow ")]
    assert (len(signs), signs[0], signs[SHIPPED.index("xnnpack")]) == (len(SHIPPED), ".", "X")


def test_many_models_end_in_a_matrix(tmp_path):
    wide = write_model(tmp_path, "gamma").rename("\u6a21\u578b.onnx")
    long = write_model(tmp_path, "any_size").rename(f"{'long_' * 10}.onnx")
    lines = gaps(wide, long).splitlines()
    assert max(map(cell_len, lines)) <= 80
    start = next(index for index, line in enumerate(lines) if line.startswith("Model "))
    heading, first, name, second = lines[start : start + 4]
    assert cell_len(heading) == cell_len(first) == cell_len(second)
    assert (first.split()[0], name, second.split()[SHIPPED.index("webnn")]) == (wide.name, long.name, "X")
