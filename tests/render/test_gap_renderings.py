"""Names from a model stay text in every rendering, and the page's filters work in a browser."""

import html
import json
import re
import shutil
import subprocess

import onnx
import pytest

from tests.helpers.commands import nnferry_command, onnx_text

HOSTILE = '<img src=x onerror="document.title=1">|[a](http://b) @c \x1b[2J\n$x'
# Runs after the page's own script, and leaves what it saw in the document.
DRIVER = """<script>
const shown = (selector) => [...document.querySelectorAll(selector)].filter((e) => e.checkVisibility());
const rows = () => shown(".operators tbody th").map((e) => e.textContent.slice(0, 8));
const toggle = (selector) => document.querySelector(selector).click();
const search = (text) => {
  const box = document.querySelector("[name=operator]");
  box.value = text;
  box.dispatchEvent(new Event("input", {bubbles: true}));
};
const seen = {all: rows(), images: document.images.length, loaded: performance.getEntriesByType("resource").length};
toggle("[value=native]");
seen.notNative = rows();
toggle("[name=target][value='1']");
seen.firstTarget = [rows(), shown(".operators thead th").map((e) => e.textContent), shown(".summary tbody tr").length];
toggle("button[value=all]");
search("POW");
seen.searched = rows();
seen.nodesAtFirst = shown(".operators code").length;
shown(".operators summary")[0].click();
seen.nodes = shown(".operators code").map((e) => e.textContent);
search("nothing");
seen.empty = shown(".empty").length;
document.body.replaceChildren(Object.assign(document.createElement("pre"), {textContent: JSON.stringify(seen)}));
</script></body>"""


@pytest.fixture
def report(tmp_path):
    text = "(float[3] x) => (float[3] y) { r = Relu(x)  p = Pow(r, x)  y = Neg(p) }"
    model = onnx_text(text)
    last = model.graph.node[-1]
    last.name, last.op_type, last.domain = HOSTILE, HOSTILE, "z"
    model.opset_import.add(domain="z", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    targets = ["--target", "tfjs", "--target", "webnn-2020"]
    return lambda format: nnferry_command("gaps", tmp_path / "m.onnx", *targets, "--format", format).stdout


def test_the_terminal_gets_no_control_characters(report):
    assert "\x1b" not in report("table")
    assert "[a](http://b)" in report("table")


def test_markdown_keeps_its_table_and_makes_no_markup(report):
    text = report("markdown")
    assert "| Relu | 1 | native: tf.relu | native: relu |" in text
    (row,) = [line for line in text.splitlines() if line.startswith("| z::")]
    assert len(re.findall(r"(?<!\\)\|", row)) == 5
    assert not re.search(r"<img|(?<!\\)\[a|http://|@c", text)


def test_the_page_escapes_names_and_refers_to_nothing(report):
    page = report("html")
    assert "&lt;img src=x" in page
    assert not re.search(r"<(img|link)|<script [^>]*src|url\(", page)


@pytest.mark.browser
def test_the_filters_work_in_chromium(report, tmp_path):
    if shutil.which("chromium") is None:
        pytest.skip("Debian's chromium is not installed")
    page = tmp_path / "gaps.html"
    page.write_text(report("html").replace("</body>", DRIVER))
    quiet = [
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    command = ["chromium", "--headless", *quiet, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert json.loads(html.unescape(re.search("<pre>(.*)</pre>", document)[1])) == {
        "all": ["Pow", "Relu", "z::<img "],
        "images": 0,
        "loaded": 0,
        "notNative": ["Pow", "z::<img "],
        "firstTarget": [["z::<img "], ["Operator", "Nodes", "tfjs"], 1],
        "searched": ["Pow"],
        "nodesAtFirst": 0,
        "nodes": ["p_node"],
        "empty": 1,
    }
