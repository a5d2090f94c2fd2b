"""The page of `convert --demo`, driven as a user would. NNFERRY_SCREENSHOTS names a folder for pictures of it."""

import base64
import functools
import io
import os
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnferry
from nnferry.engines.browser_session import FLAGS, WEBNN
from nnferry.ir import ops
from tests.helpers.browser import installed_browser
from tests.helpers.graphs import model_of, tensor
from tests.helpers.rewriting import conv

MODELS = Path(__file__).parents[2] / "models"


def photo(folder, width, height):
    path = folder / "photo.png"
    Image.open(next(MODELS.glob("photo.*"))).convert("RGB").resize((width, height), Image.Resampling.LANCZOS).save(path)
    return path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed_browser(), args=[*FLAGS, *WEBNN.flags])


@contextmanager
def opened(browser, source, folder, script="", **options):
    """The source's page, which may ask its own server only, and may not fail."""
    nnferry.convert(source, folder / f"{source.stem}.mjs", demo=True, verify=False, **options)
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin, requests, errors = f"http://127.0.0.1:{server.server_port}/", [], []
        with browser.new_page(viewport={"width": 1000, "height": 760}) as page:
            page.on("request", lambda request: requests.append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            page.add_init_script(script)
            page.goto(f"{origin}{source.stem}.html")
            yield page
        server.shutdown()
    assert not errors
    assert all(url.startswith(origin) for url in requests)


def assert_shows(page, expected):
    page.get_by_text("The model took").wait_for(timeout=120_000)
    data = page.evaluate("document.getElementById('after').toDataURL()").partition(",")[2]
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB"), int)
    assert shown.shape == np.shape(expected)
    assert np.abs(shown - np.asarray(expected)).max() <= 1


@pytest.mark.browser
@pytest.mark.parametrize(
    ("name", "preset", "size", "options"),
    [
        ("stained_glass", "fast-style", (256, 256), {}),
        ("super_resolution_x2", "unit", (128, 128), {}),
        ("super_resolution_x2", "unit", (301, 170), {"io_layout": "nhwc"}),
    ],
)
def test_the_picture_is_that_of_run(browser, tmp_path, name, preset, size, options):
    source, picture = MODELS / f"{name}.onnx", photo(tmp_path, *size)
    with opened(browser, source, tmp_path, **options) as page:
        page.select_option("#preset", preset)
        page.set_input_files("#file", picture)
        assert_shows(page, nnferry.run_picture(nnferry.load(source), picture, preset=preset).image)
        if folder := os.environ.get("NNFERRY_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}_{size[0]}.png"))


def enlarged(b, x):
    return b.emit(ops.Resize((2, 3), ops.Interpolation.NEAREST, scales=(2, 2)), x)


@pytest.mark.browser
@pytest.mark.parametrize(
    ("build", "shapes", "preset"),
    [
        (lambda b, x: enlarged(b, b.emit(ops.Sigmoid(), conv(b, x, 1))), [(1, 1, 40, 48)], "luma"),
        (lambda b, x: conv(b, x, 3), [(1, 3, 40, 48)], "imagenet"),
        (
            lambda b, large, x: b.mul(b.add(large, enlarged(b, conv(b, x, 3))), 1 / 300),
            [(1, 3, 80, 96), (1, 3, 40, 48)],
            "intel-sr",
        ),
    ],
)
def test_a_dropped_picture_with_the_preset_of_convert(browser, tmp_path, build, shapes, preset):
    source, picture = tmp_path / "source.onnx", photo(tmp_path, 48, 40)
    nnferry.save(model_of(build, *(tensor(*shape) for shape in shapes)), source)
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "photo.png"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    with opened(browser, source, tmp_path, preset=preset) as page:
        page.get_by_text("Ready.").wait_for()
        page.evaluate(drop, list(b"no picture"))
        page.get_by_text("Cannot run this picture").wait_for()
        page.evaluate(drop, list(picture.read_bytes()))
        assert_shows(page, nnferry.run_picture(nnferry.load(source), picture, preset=preset).image)


@pytest.mark.browser
def test_without_webnn_the_page_says_how_to_turn_it_on(browser, tmp_path):
    with opened(browser, MODELS / "super_resolution_x2.onnx", tmp_path, "delete Navigator.prototype.ml") as page:
        page.get_by_text("chrome://flags/#web-machine-learning-neural-network").wait_for()
        assert page.locator("form").is_hidden()


def test_a_model_without_pictures_gets_no_page(tmp_path):
    source = tmp_path / "source.onnx"
    nnferry.save(model_of(lambda b, x: b.reshape(conv(b, x, 4), [1, -1]), tensor(1, 3, 8, 8)), source)
    with pytest.raises(nnferry.Error, match="no output of the model is a picture"):
        nnferry.convert(source, tmp_path / "model.mjs", demo=True, verify=False)
    assert list(tmp_path.iterdir()) == [source]


def test_the_files_name_stays_text(tmp_path):
    nnferry.convert(MODELS / "super_resolution_x2.onnx", tmp_path / "<b>$x.mjs", demo=True, verify=False)
    page = (tmp_path / "<b>$x.html").read_text()
    assert "<b>" not in page
    assert "<h1>&lt;b&gt;$x</h1>" in page
