"""The page of `convert --demo`, driven as a user would. NNFERRY_SCREENSHOTS names a folder for pictures of it."""

import functools
import html
import io
import os
import re
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnferry
from nnferry.compiler.writing import write_model
from nnferry.engines.browser_session import FLAGS, WEBNN
from nnferry.images.demo_page import writer
from nnferry.images.trial import SAMPLE
from nnferry.ir import ops
from tests.helpers.browser import installed_browser, installed_web_runtime
from tests.helpers.graphs import model_of, tensor
from tests.helpers.rewriting import conv

MODELS = Path(__file__).parents[2] / "models"
WITHOUT_WEBNN = "delete Navigator.prototype.ml;"
# What a browser lacks, so that the page takes this runtime.
LACKS = {"WebNN": "", "WebGPU": WITHOUT_WEBNN, "WebAssembly": WITHOUT_WEBNN + "delete Navigator.prototype.gpu;"}
SOFTWARE_GPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--enable-unsafe-swiftshader"]
DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "photo.png"));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def photo(folder, width, height):
    path = folder / "photo.png"
    Image.open(next(MODELS.glob("photo.*"))).convert("RGB").resize((width, height), Image.Resampling.LANCZOS).save(path)
    return path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    flags = [*FLAGS, *(flag for flag in WEBNN.flags if flag != "--disable-gpu"), *SOFTWARE_GPU]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed_browser(), args=flags)


class ToAnyOrigin(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()


@contextmanager
def served(folder, handler=SimpleHTTPRequestHandler):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def opened(browser, source, folder, script="", others=(), **options):
    """The source's page, which may ask only its own server and the `others`, and may not fail."""
    options.setdefault("demo_runtime", installed_web_runtime())
    nnferry.convert(source, folder / f"{source.stem}.mjs", demo=True, verify=False, **options)
    with served(folder) as origin:
        requests, errors = [], []
        with browser.new_page(viewport={"width": 1000, "height": 760}) as page:
            page.on("request", lambda request: requests.append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            page.add_init_script(script)
            page.goto(f"{origin}{source.stem}.html")
            page.set_default_timeout(120_000)
            yield page
    assert not errors
    assert all(url.removeprefix("blob:").startswith((origin, *others)) for url in requests)


def assert_shows(page, name, expected, runtime):
    """The picture that the download button gives for the file `name`."""
    page.locator(f"#download[data-name^={name}_]").wait_for()
    status = page.get_by_text(re.compile(rf"The model took [\d.]+ m?s.* on {runtime}\."))
    assert status.count() == 1, page.locator("#status").text_content()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    shown = np.asarray(Image.open(download.value.path()).convert("RGB"), int)
    assert download.value.suggested_filename == f"{name}_{page.title()}.png"
    assert shown.shape == np.shape(expected)
    assert np.abs(shown - np.asarray(expected)).max() <= 1


def run(source, picture, **options):
    return nnferry.run_picture(nnferry.load(source), picture, **options).image


@pytest.mark.browser
@pytest.mark.parametrize(
    ("name", "size", "options", "runtime"),
    [
        ("stained_glass", (256, 256), {}, "WebNN"),
        ("stained_glass", (256, 256), {}, "WebAssembly"),
        ("super_resolution_x2", (301, 170), {"io_layout": "nhwc"}, "WebNN"),
        ("super_resolution_x2", (128, 128), {"embed_preprocessing": True}, "WebAssembly"),
        ("super_resolution_x2", (301, 170), {"io_layout": "nhwc", "fp16": True}, "WebAssembly"),
    ],
)
def test_with_no_options_the_picture_is_that_of_run(browser, tmp_path, name, size, options, runtime):
    source, picture = MODELS / f"{name}.onnx", photo(tmp_path, *size)
    with opened(browser, source, tmp_path, LACKS[runtime], **options) as page:
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose a picture").click()
        chooser.value.set_files(picture)
        assert_shows(page, "photo", run(source, picture), runtime)
        for width in (1280, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            if folder := os.environ.get("NNFERRY_SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"{name}_{runtime}_{width}.png"), full_page=True)


def enlarged(b, x):
    return b.emit(ops.Resize((2, 3), ops.Interpolation.NEAREST, scales=(2, 2)), x)


def small_model(folder, build=lambda b, x: conv(b, x, 3), shapes=((1, 3, 40, 48),)):
    nnferry.save(model_of(build, *(tensor(*shape) for shape in shapes)), folder / "source.onnx")
    return folder / "source.onnx"


@pytest.mark.browser
@pytest.mark.parametrize(
    ("build", "shapes", "options", "runtime"),
    [
        (lambda b, x: enlarged(b, b.emit(ops.Sigmoid(), conv(b, x, 1))), [(1, 1, 40, 48)], {"preset": "luma"}, "WebNN"),
        (lambda b, x: conv(b, x, 3), [(1, 3, 40, 48)], {"preset": "imagenet"}, "WebGPU"),
        (
            lambda b, x: conv(b, x, 3),
            [(1, 3, 40, 48)],
            {"value_range": (-1, 1), "bgr": True, "output_range": (-3, 3)},
            "WebNN",
        ),
        *(
            (
                lambda b, large, x: b.mul(b.add(large, enlarged(b, conv(b, x, 3))), 1 / 300),
                [(1, 3, 80, 96), (1, 3, 40, 48)],
                {"preset": "intel-sr"},
                runtime,
            )
            for runtime in ("WebNN", "WebAssembly")
        ),
    ],
)
def test_a_dropped_picture_with_the_preprocessing_in_the_metadata(browser, tmp_path, build, shapes, options, runtime):
    source, told, picture = small_model(tmp_path, build, shapes), tmp_path / "told.tflite", photo(tmp_path, 48, 40)
    nnferry.convert(source, told, verify=False, **options)
    with opened(browser, told, tmp_path, LACKS[runtime]) as page:
        page.evaluate(DROP, list(b"no picture"))
        page.get_by_text("Cannot run this picture").wait_for()
        page.evaluate(DROP, list(picture.read_bytes()))
        assert_shows(page, "photo", run(source, picture, **options), runtime)


@pytest.mark.browser
def test_the_sample_runs_at_once_and_the_slider_shows_before_and_after(browser, tmp_path):
    source = small_model(tmp_path, lambda b, x: b.sub(1.0, x), [(1, 3, 64, 64)])
    with opened(browser, source, tmp_path, preset="unit") as page:
        assert_shows(page, "sample", run(source, SAMPLE, preset="unit"), "WebNN")
        box, sides = page.locator("#pictures").bounding_box(), []
        for place in (box["width"] - 1, 1):
            page.mouse.click(box["x"] + place, box["y"] + 200)
            seen = Image.open(io.BytesIO(page.locator("#pictures").screenshot())).convert("L")
            sides.append(np.asarray(seen.resize((8, 8), Image.Resampling.BOX), int)[2:, 1:-1])
        before = np.asarray(Image.open(SAMPLE).convert("L").resize((8, 8), Image.Resampling.BOX))[2:, 1:-1]
        assert np.abs(sides[0] - before).max() < 8
        assert np.abs(sides[1] - (255 - before)).max() < 8


@pytest.mark.browser
@pytest.mark.parametrize("script", ["ort.wasm.min.js", "ort.webgpu.bundle.min.mjs"])
def test_a_wrong_address_is_explained_and_can_be_changed_to_another_servers(browser, tmp_path, script):
    source = small_model(tmp_path)
    with (
        served(installed_web_runtime() / "dist", ToAnyOrigin) as other,
        opened(
            browser, source, tmp_path, LACKS["WebAssembly"], [other], preset="unit", demo_runtime="missing.mjs"
        ) as page,
    ):
        page.get_by_text(re.compile("WebAssembly: cannot load ONNX Runtime Web from .*/missing.mjs")).wait_for()
        assert page.get_by_text("chrome://flags/#web-machine-learning-neural-network").is_visible()
        page.get_by_label("Address of ONNX Runtime Web").fill(other + script)
        page.keyboard.press("Enter")
        assert_shows(page, "sample", run(source, SAMPLE, preset="unit"), "WebAssembly")


@pytest.mark.browser
def test_a_webnn_that_cannot_build_the_graph_gives_way(browser, tmp_path):
    script = "delete Navigator.prototype.gpu; MLGraphBuilder.prototype.build = () => Promise.reject(new Error('no'));"
    with opened(browser, source := small_model(tmp_path), tmp_path, script, preset="unit") as page:
        assert_shows(page, "sample", run(source, SAMPLE, preset="unit"), "WebAssembly")


def address_in(page):
    return html.unescape(re.search('name="onnxruntime-web" content="(.*)"', page.read_text())[1])


def test_the_fallback_is_verified_and_spares_a_source_of_the_same_name(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no browser
    source = small_model(tmp_path)
    before, result = source.read_bytes(), nnferry.convert(source, tmp_path / "source.mjs", demo=True, preset="unit")
    assert (source.read_bytes(), result.warnings) == (before, [])
    assert tmp_path / "source.demo.onnx" in result.files
    assert any("--demo-runtime names a folder" in notice for notice in result.notices)
    assert address_in(tmp_path / "source.html").endswith(".mjs")
    assert '["preprocessing/range", "0,1"]' in result.destination.read_text()
    wrong = model_of(lambda b, x: b.mul(x, 2.0), tensor(1, 3, 40, 48))
    monkeypatch.setattr(
        writer, "write_model", lambda model, *rest: write_model(replace(model, graph=wrong.graph), *rest)
    )
    with pytest.raises(nnferry.Error, match=r"did not write .*wrong\.demo\.onnx"):
        nnferry.convert(source, tmp_path / "wrong.mjs", demo=True, preset="unit")


@pytest.mark.parametrize(
    ("given", "address", "copied"),
    [
        ("node_modules", "./ort.webgpu.bundle.min.mjs", ["ort-wasm-a.wasm", "ort.webgpu.bundle.min.mjs"]),
        ("https://example.test/dist/", "https://example.test/dist/ort.webgpu.bundle.min.mjs", []),
        ('/static/"><b>.js', '/static/"><b>.js', []),
    ],
)
def test_the_runtime_is_a_folder_or_an_address(tmp_path, monkeypatch, given, address, copied):
    monkeypatch.chdir(tmp_path)
    (dist := Path("node_modules/onnxruntime-web/dist")).mkdir(parents=True)
    (dist / "ort.webgpu.bundle.min.mjs").write_text('new URL("ort-wasm-a.wasm")')
    (dist / "ort-wasm-a.wasm").touch()
    (dist / "ort-wasm-b.wasm").touch()
    nnferry.convert(small_model(tmp_path), "m.mjs", demo=True, demo_runtime=given, preset="unit", verify=False)
    assert address_in(Path("m.html")) == address
    assert "<b>" not in Path("m.html").read_text()
    assert sorted(file.name for file in tmp_path.glob("ort*")) == copied


@pytest.mark.parametrize(
    ("given", "message"),
    [("absent", "there is no folder absent"), (".", "has no ort.webgpu"), ("source.onnx", "is not a script of")],
)
def test_a_wrong_runtime_writes_nothing(tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    source = small_model(tmp_path)
    with pytest.raises(nnferry.Error, match=message):
        nnferry.convert(source, "m.mjs", demo=True, demo_runtime=given, verify=False)
    assert list(tmp_path.iterdir()) == [source]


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
