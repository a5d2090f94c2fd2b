"""The HTML report: its layout and data, and the page as a person uses it in Debian's Chromium."""

import json
import re
import shutil
from itertools import combinations

import pytest

from nnferry.backends.catalog import SHIPPED
from nnferry.render.gaps_page import data
from nnferry.render.gaps_page.layout import NODE_HEIGHT, lay_out
from tests.helpers.commands import nnferry_command, write_onnx
from tests.helpers.reports import HOSTILE, write_hostile, write_ten_models

ESCAPED = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n")


def write_page(path, *arguments):
    path.write_text(nnferry_command("gaps", *arguments, "--format", "html").stdout, "ascii")
    return path


def stored(page):
    return json.loads(re.search('<script id="data"[^>]*>(.*?)</script>', page.read_text())[1])


def write_blocks(path, count):
    """Residual blocks of five nodes. Like an attention mask, the input goes to every one."""
    block = "a{0} = Abs(v{0})  s{0} = Sigmoid(a{0})  m{0} = Mul(s{0}, v0)  n{0} = Neg(m{0})  v{1} = Add(n{0}, v{0})"
    body = "\n".join(block.format(index, index + 1) for index in range(count))
    return write_onnx(path, f"(float[3] v0) => (float[3] y) {{ {body}  y = Pow(v{count}, v0) }}")


def test_the_layout_runs_down_without_overlaps_and_leads_edges_around():
    widths, edges = [80, 200, 60, 120, 90], [(0, 1), (0, 2), (1, 3), (2, 3), (3, 4), (0, 4)]
    layout = lay_out(widths, edges)
    assert all(layout.centres[b][1] - layout.centres[a][1] > NODE_HEIGHT for a, b in edges)
    for a, b in combinations(range(5), 2):
        (xa, ya), (xb, yb) = layout.centres[a], layout.centres[b]
        assert abs(ya - yb) > NODE_HEIGHT or abs(xa - xb) > (widths[a] + widths[b]) / 2
    assert list(layout.routes) == [(0, 4)]


def test_only_the_longest_edges_are_left_out_of_the_layout():
    chain = [(index, index + 1) for index in range(299)]
    layout = lay_out([60] * 300, [*chain, *((0, index) for index in range(10, 300, 5))])
    assert ((0, 10) in layout.routes, (0, 295) in layout.routes) == (True, False)
    assert all(layout.centres[a][1] < layout.centres[b][1] for a, b in chain)


def test_a_further_target_does_not_store_the_graph_again(tmp_path):
    model = write_blocks(tmp_path / "m.onnx", 20)
    one = write_page(tmp_path / "one.html", model, "--target", "onnx")
    two = write_page(tmp_path / "two.html", model, "--target", "onnx", "--target", "tfjs")
    graph = json.dumps(stored(one)["models"][0]["graph"], separators=(",", ":"))
    assert two.stat().st_size - one.stat().st_size < len(graph) / 5


def test_the_page_escapes_names_and_refers_to_nothing(tmp_path):
    page = write_page(tmp_path / "m.html", write_hostile(tmp_path / "<b>.onnx"), "--target", "tfjs")
    assert ESCAPED in stored(page)["strings"]
    assert not re.search(r"<(img|link|b>\.)|<script [^>]*src|url\(|<!--", page.read_text())
    assert page.read_text().count("</script>") == 2


@pytest.fixture(scope="module")
def chromium():
    if shutil.which("chromium") is None:
        pytest.skip("Debian's chromium is not installed")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-gpu", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def opened(chromium):
    """Opens a file. The test fails if the page has an error, or asks for any other file."""
    faults = []
    context = chromium.new_context()

    def open_page(path, address="", width=1280):
        page = context.new_page()
        page.set_default_timeout(20_000)
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url))
        page.goto(path.as_uri() + address)
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def ten_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return write_page(folder / "gaps.html", *write_ten_models(folder))


def facts(page):
    card = page.locator("#node")
    return dict(zip(card.locator("dt").all_inner_texts(), card.locator("dd").all_inner_texts()))


def drawn(page, name):
    return page.locator(".node").filter(has=page.locator("title", has_text=re.compile(f"^{name}$")))


def click_on(page, name):
    node = drawn(page, name)
    node.scroll_into_view_if_needed()
    box = node.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def wait_for_a_frame(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def is_as_wide_as_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.browser
@pytest.mark.parametrize("width", [1280, 400])
def test_from_the_matrix_of_ten_models_to_a_nodes_reason(width, ten_models, opened):
    page = opened(ten_models, width=width)
    assert page.locator("#overview .cell").count() == 10 * len(SHIPPED)
    assert page.locator("#overview .matrix").bounding_box()["height"] < 800
    assert is_as_wide_as_the_window(page)

    page.get_by_label("gamma.onnx on xnnpack:").click()
    page.get_by_label("Find a node").fill("corrected")
    assert "Pow" in page.locator("#causes").inner_text()
    page.locator("#results button", has_text="corrected_node").click()
    found = facts(page)
    assert (found["Status"], found["Reason"], found["Partition"]) == ("missing", "no POW", "outside the back end")
    assert "float32[1,8,16,16]" in page.locator("#node").inner_text()
    assert is_as_wide_as_the_window(page)

    click_on(page, "mixed_node")
    assert (facts(page)["Status"], facts(page)["Partition"]) == ("rewritten", "2")
    styles = [drawn(page, name).get_attribute("class") for name in ("level_node", "corrected_node", "mixed_node")]
    assert styles == ["node partition-0", "node missing", "node partition-1"]

    page.get_by_label("Back end", exact=True).select_option("0")
    page.locator("#node dd", has_text="native").wait_for()
    assert page.locator("#node > code").inner_text() == "mixed_node"
    page.get_by_role("link", name="Matrix").click()
    page.locator("#overview").wait_for()


@pytest.mark.browser
def test_every_cell_opens(ten_models, opened):
    visit = """() => [...document.querySelectorAll("#overview .cell")].filter((cell) => {
        history.replaceState(null, "", cell.hash);
        dispatchEvent(new Event("hashchange"));
        return cell.title.endsWith(document.getElementById("verdict").textContent);
    }).length"""
    assert opened(ten_models).evaluate(visit) == 10 * len(SHIPPED)


@pytest.mark.browser
def test_a_cause_gives_its_command_and_leads_to_its_nodes(ten_models, opened):
    page = opened(ten_models)
    page.get_by_label("any_size.onnx on webnn:").click()
    assert re.fullmatch(r"nnferry convert .*any_size.onnx .*--(shape|dim) .*", page.text_content("#causes code"))
    page.locator("#causes button").first.click()
    assert "Cause 1" in facts(page)


@pytest.mark.browser
def test_a_models_operators_can_be_filtered(ten_models, opened):
    page = opened(ten_models)
    page.get_by_role("link", name="gamma.onnx", exact=True).click()
    page.get_by_label("Operator", exact=True).fill("nothing")
    assert page.locator("#no-operator").is_visible()
    page.get_by_label("Operator", exact=True).fill("POW")
    assert page.locator("#model tbody th span:visible").all_inner_texts() == ["Pow"]
    page.get_by_label("Pow on xnnpack:").click()
    assert page.locator("#node > code").inner_text() == "corrected_node"


@pytest.mark.browser
def test_two_thousand_nodes_by_keyboard_and_mouse(tmp_path, opened):
    model = write_blocks(tmp_path / "m.onnx", 400)
    page = opened(write_page(tmp_path / "m.html", model, "--target", "webnn-2020"), "#model=0&target=0")
    name = page.locator("#node > code")
    page.keyboard.press("/")
    page.keyboard.type("s250_node")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowDown")
    assert name.inner_text() == "m250_node"

    def after_a_frame():
        wait_for_a_frame(page)
        return drawn(page, "m250_node").bounding_box()

    before = after_a_frame()
    assert page.locator(".node").count() < 50
    page.mouse.move(450, 300)
    page.mouse.down()
    page.mouse.move(480, 400)
    page.mouse.up()
    dragged = after_a_frame()
    assert (dragged["x"] - before["x"], dragged["y"] - before["y"]) == pytest.approx((30, 100), abs=1)
    page.keyboard.press("+")
    assert after_a_frame()["height"] == pytest.approx(1.6 * before["height"], rel=0.05)

    page.keyboard.press("0")
    page.locator("#far").wait_for()
    whole, canvas = page.locator("#far").bounding_box(), page.locator("#canvas").bounding_box()
    assert 0.8 * canvas["height"] < whole["height"] < canvas["height"]
    page.reload()
    assert name.inner_text() == "m250_node"


@pytest.mark.browser
def test_two_fingers_zoom(ten_models, opened):
    page = opened(ten_models, "#model=0&target=0", width=400)
    node = drawn(page, "corrected_node")
    page.locator("#canvas").scroll_into_view_if_needed()
    before = node.bounding_box()
    x, y = before["x"] + before["width"] / 2, before["y"] + before["height"] / 2
    session = page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 40), ("touchMove", 60), ("touchMove", 80)):
        fingers = [{"id": 0, "x": x - apart, "y": y}, {"id": 1, "x": x + apart, "y": y}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_for_a_frame(page)
    assert node.bounding_box()["width"] == pytest.approx(2 * before["width"], rel=0.05)
    assert page.locator("#node").is_hidden()


@pytest.mark.browser
def test_names_stay_text(tmp_path, opened):
    path = write_page(tmp_path / "m.html", write_hostile(tmp_path / "<b>.onnx"), "--target", "tfjs")
    page = opened(path, "#model=0&target=0")
    page.get_by_label("Find a node").fill("<img")
    page.keyboard.press("Enter")
    assert page.text_content("#node > code") == ESCAPED
    assert (page.locator("img, b").count(), page.title()) == (0, "Gap report: <b>.onnx")


@pytest.mark.browser
def test_a_graph_that_is_too_large_leaves_the_rest_of_the_report(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(data, "MAX_DRAWN_NODES", 10)
    path = write_page(tmp_path / "m.html", write_blocks(tmp_path / "m.onnx", 3), "--target", "webnn-2020")
    page = opened(path, "#model=0&target=0")
    assert page.locator("#undrawn").inner_text() == "A graph of more than 10 nodes is not drawn."
    assert "Pow" in page.locator("#causes").inner_text()
