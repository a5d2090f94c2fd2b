"""`nnferry run`."""

import queue
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nnferry.commands import progress
from nnferry.commands.shared import progress_bar
from nnferry.engines.base import EngineError
from tests.helpers.commands import contents, nnferry_command, write_onnx
from tests.helpers.graphs import noise
from tests.helpers.pictures import photo


def run(line):
    return nnferry_command("run", *line.split())


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx("two.onnx", "(float[2] a, float[2] b) => (float[2] z, float[2] file) { z = Sub(a, b) file = Neg(a) }")
    identity = np.eye(3, dtype=np.float32)[..., None, None]
    tint = "(float[1,3,1,1] style, float[1,3,8,8] x) => (float[1,3,8,8] y) { c = Conv(x, w) y = Mul(c, style) }"
    write_onnx("tint.onnx", tint, w=identity)
    predict = "(float[1,3,8,8] x) => (float[1,3,1,1] y) { c = Conv(x, w) y = GlobalAveragePool(c) }"
    write_onnx("predict.onnx", predict, w=identity)
    write_onnx("same.onnx", "(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Conv(x, w) }", w=identity)
    np.save("a.npy", [5.0, 7.0])
    np.save("b=c.npy", [1.0, 2.0])
    np.savez("both.npz", b=[1.0, 2.0], a=[5.0, 7.0])
    np.savez("plain.npz", [5.0, 7.0], [1.0, 2.0])
    photo(13, 9).save("photo.png")


@pytest.mark.parametrize(
    "inputs",
    ["-i a.npy -i b=c.npy", "-i b=b=c.npy -i a.npy", "-i both.npz", "-i plain.npz", "-i a=both.npz -i b=both.npz"],
)
def test_arrays(inputs):
    result = run(f"two.onnx {inputs} -o out.npz")
    assert result.stdout == "z: float32[2], from 4 to 5\nfile: float32[2], from -7 to -5\n"
    assert [(name, x.tolist()) for name, x in np.load("out.npz").items()] == [("z", [4, 5]), ("file", [-5, -7])]


def test_latency():
    output = run("two.onnx -i both.npz --repeat 2 --engine onnxruntime").stdout
    assert re.search(r"latency: [\d.]+ ms, the median of 2 on onnxruntime", output)


def test_two_stages_with_a_style_vector():
    Image.new("RGB", (20, 30), (255, 102, 0)).save("style.png")
    assert "resampled to 8x8" in run("predict.onnx -i style.png -o style.npy").stderr
    assert run("tint.onnx -i photo.png -i style.npy -o out.png").stdout == "wrote out.png: 13x9\n"
    assert np.abs(np.asarray(Image.open("out.png")) - np.asarray(photo(13, 9)) * [1, 0.4, 0]).max() < 0.51


def test_side_by_side_and_reference():
    result = run("same.onnx -i photo.png -o out.png --side-by-side both.png --reference photo.png")
    assert "result: PSNR inf dB, SSIM 1.0000" in result.stdout
    assert 'the input "x" is assumed to take RGB in 0..1' in result.stderr
    np.testing.assert_array_equal(Image.open("both.png"), np.hstack([photo(13, 9)] * 2))


def test_a_folder_goes_on_after_a_bad_picture():
    Path("in").mkdir()
    Path("in/a.png").write_text("not a picture")
    Path("in/notes.txt").write_text("left alone")
    photo(5, 6).save("in/b.PNG")
    photo(7, 3).save("in/c.jpg")
    result = run("same.onnx -i in -o out")
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (1, "error: 1 of 3 pictures failed")
    assert {path.name: Image.open(path).size for path in Path("out").iterdir()} == {"b.PNG": (5, 6), "c.jpg": (7, 3)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("two.onnx -i a.npy -o out.npz", 'no value is given for the input "b"'),
        ("two.onnx -i both.npz -i a.npy -o out.npz", "more files than inputs"),
        ("two.onnx -i both.npz -i a=a.npy -o out.npz", "given twice"),
        ("two.onnx -i both.npz -o out.npy", "there are 2 outputs"),
        ("two.onnx -i both.npz -o both.npz", "both.npz"),
        ("two.onnx -i both.npz -o nowhere/out.npz", "there is no folder"),
        ("two.onnx -i both.npz -o out.txt", "cannot write out.txt"),
        ("two.onnx -i absent.npy -o out.npz", "no such file"),
        ("two.onnx -i pickled.npy -o out.npz", "pickled objects"),
        ("two.onnx -i short.npy -o out.npz", "give a whole file"),
        ("two.onnx -i broken.npz -o out.npz", "cannot read broken.npz"),
        ("two.onnx -i photo.png -o out.png", "which is no picture"),
        ("predict.onnx -i photo.png -o out.png", "no output of the model is a picture"),
        ("tint.onnx -i photo.png -o out.png", 'no value is given for the input "style"'),
        ("same.onnx -i photo.png -o photo.png", "photo.png"),
        ("same.onnx -i photo.png -o out.xyz", "cannot write a picture"),
        ("same.onnx -i two.onnx -o out.png", "is no picture"),
        ("same.onnx -i . -o .", "overwritten"),
        ("same.onnx -i . -o out.npz", "Is a directory"),
    ],
)
def test_a_failure_says_why_and_changes_nothing(line, message):
    np.save("pickled.npy", np.array([{}, {}]))
    np.save("short.npy", noise(1000))
    Path("short.npy").write_bytes(Path("short.npy").read_bytes()[:200])
    Path("broken.npz").write_bytes(Path("both.npz").read_bytes()[:100])
    before = contents(".")
    result = run(line)
    assert result.exit_code == 1
    assert message in result.stderr
    assert contents(".") == before


def test_subfolders_are_processed_and_all_else_is_listed():
    Path("in/deep/er").mkdir(parents=True)
    Path("in/deep/notes.txt").write_text("left alone")
    Path("in/loop").symlink_to(".")
    for name in ("a.png", "deep/er/a.png", ".hidden.png"):
        photo(5, 6).save(f"in/{name}")
    for _ in range(2):
        result = run("same.onnx -i in -o in/out")
        assert sorted(path.as_posix() for path in Path("in/out").rglob("*.*")) == [
            "in/out/a.png",
            "in/out/deep/er/a.png",
        ]
    assert re.findall("skipped in.(.*)", result.stderr) == [".hidden.png", str(Path("deep/notes.txt")), "loop", "out"]


def test_a_result_never_takes_the_place_of_another_picture():
    Path("in/in").mkdir(parents=True)
    for name in ("in/a.png", "in/in/a.png"):
        photo(5, 6).save(name)
    assert "overwritten" in run("same.onnx -i in -o .").stderr


def test_the_printed_options_repeat_the_run():
    weights = np.eye(3, dtype=np.float32)[..., None, None] / 255
    write_onnx("dark.onnx", "(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Conv(x, w) }", w=weights)
    (flags,) = re.findall("chose (.*)", run("dark.onnx -i photo.png -o a.png").stderr)
    assert "chose" not in run(f"dark.onnx -i photo.png -o b.png {flags}").stderr
    for name in ("a.png", "b.png"):
        np.testing.assert_array_equal(Image.open(name), photo(13, 9))


@pytest.mark.parametrize(
    ("line", "engine"),
    [
        ("same.onnx -i photo.png -o out.png", "openvino"),
        ("two.onnx -i both.npz", "onnxruntime"),
        ("two.onnx -i both.npz --repeat 1", "openvino"),
        ("wide.onnx -i a.npy --repeat 1", "litert"),
        ("rounds.onnx -i a.npy", "numpy"),
    ],
)
def test_auto_names_a_runtime_that_computes_the_model_as_meant(line, engine):
    write_onnx("wide.onnx", "(int64[2] a) => (int64[2] z) { z = Mul(a, a) }")
    rounds = "(float[2] a) => (float[2] z) { q = QuantizeLinear(a, s) z = DequantizeLinear(q, s) }"
    write_onnx("rounds.onnx", rounds, s=np.float32(2))
    assert f"(--engine {engine})" in run(line).stderr


def test_auto_goes_on_to_the_next_runtime(monkeypatch):
    def refuse(*_):
        raise EngineError("it takes no such model")

    monkeypatch.setattr("nnferry.engines.openvino.OpenVINOEngine._open", refuse)
    assert "(--engine litert)" in run("same.onnx -i photo.png -o out.png").stderr
    assert "takes no such model" in run("same.onnx -i photo.png -o out.png --engine openvino").stderr


def test_progress_shows_only_for_work_that_lasts(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(progress.click, "echo", lambda text, err: lines.put(text))
    monkeypatch.setattr(progress, "_DELAY", 3600)
    with progress_bar("quick") as advance:
        advance("quick", 1, 4)
    assert lines.empty()
    monkeypatch.setattr(progress, "_DELAY", 0)
    monkeypatch.setattr(progress, "_LINE_INTERVAL", 0.001)
    with progress_bar("slow") as advance:
        advance("slow", 1, 4)
        assert any(lines.get(timeout=60).startswith("slow: 25%, ") for _ in range(10_000))
