"""Each bad input gets a short message with the cause and the remedy, exit 1, and leaves every file as it was."""

import errno
import gzip
import io
import os
import pickle
import re
import signal
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnferry
from nnferry.api import convert as conversion
from tests.helpers.commands import contents, nnferry_command, onnx_text, small_network

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
HTML = b"\n<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>"
NETWORK = small_network().SerializeToString()


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("good.onnx").write_bytes(NETWORK)
    Path("earlier.tflite").write_text("an earlier result")


def assert_refused(pattern, source, *flags, destination="earlier.tflite"):
    before = contents(".")
    result = nnferry_command("convert", source, destination, *flags)
    assert result.exit_code == 1
    assert re.search(f"(?s)^error: .*{pattern}", result.stderr), result.stderr
    assert len(result.stderr.splitlines()) <= 2 and "bug" not in result.stderr
    assert contents(".") == before


def zipped(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name in names:
            archive.writestr(name, NETWORK)
    return data.getvalue()


def tarred():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return data.getvalue()


FILES = {
    "lfs.onnx": (LFS, "Git LFS pointer.*git lfs pull"),
    "lfs.xml": (LFS, "Git LFS pointer.*git lfs pull"),
    "annex.onnx": (b"/annex/objects/SHA256E-s1--0.onnx\n", "git annex get"),
    "page.onnx": (HTML, "HTML page.*download the raw file"),
    "page.xml": (HTML, "HTML page.*download the raw file"),
    "denied.xml": (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "root is <Error>"),
    "empty.tflite": (b"", "empty.*download"),
    "truncated.onnx": (NETWORK[:300], "truncated.*download"),
    "zeros.tflite": (bytes(4096), "damaged"),
    "models.zip": (zipped("export/best.onnx"), "zip archive.*unpack it, and give export/best.onnx"),
    "cut.zip": (zipped("a.onnx")[:60], "damaged zip archive"),
    "model.onnx.gz": (gzip.compress(NETWORK), "gzip archive.*unpack"),
    "model.tar": (tarred(), "tar archive.*unpack"),
    "model.pt": (zipped("archive/data.pkl"), r"PyTorch.*torch\.onnx\.export"),
    "old.pth": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), r"PyTorch.*torch\.onnx\.export"),
    "model.safetensors": ((2).to_bytes(8, "little") + b'{"a":1}', "weights but no graph"),
    "model.keras": (zipped("config.json", "model.weights.h5"), r"Keras.*model\.export"),
    "model.h5": (b"\x89HDF\r\n\x1a\n" + bytes(50), r"Keras.*model\.export"),
    "frozen.pb": (b"\n\x10\n\x01x\x12\x0bPlaceholder", "TensorFlow graph.*from_frozen_graph"),
    "saved_model.pb": (b"\x08\x01\x12\x04\n\x02\x22\x00", "SavedModel.*from_saved_model"),
    "alone.bin": (bytes(range(256)), "give the .xml file, with --weights alone.bin"),
    "photo.png": (b"\x89PNG\r\n\x1a\n", "a picture"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_no_model(name):
    data, pattern = FILES[name]
    Path(name).write_bytes(data)
    assert_refused(pattern, name)


def test_a_path_that_is_no_file():
    Path("export").mkdir()
    Path("export/saved_model.pb").touch()
    Path("link.onnx").symlink_to("blobs/gone")
    os.mkfifo("pipe.onnx")
    assert_refused("no such file", "missing.onnx")
    assert_refused("SavedModel", "export")
    assert_refused("a folder.*such as earlier.tflite", ".")
    assert_refused("links to blobs/gone", "link.onnx")
    assert_refused("no ordinary file", "pipe.onnx")


@pytest.mark.parametrize("name", ["cut.tflite", "cut.xml"])
def test_a_truncated_model(name):
    nnferry.save(nnferry.load("good.onnx"), name)
    Path(name).write_bytes(Path(name).read_bytes()[:500])
    assert_refused("(truncated|cut short).*hint", name)


def with_external_data(path="pair.onnx"):
    onnx.save(small_network(), path, save_as_external_data=True, location="pair.data", size_threshold=0)
    return path, Path(path).with_name("pair.data")


def with_a_bin():
    nnferry.save(nnferry.load("good.onnx"), "pair.xml")
    return "pair.xml", Path("pair.bin")


@pytest.mark.parametrize("make", [with_external_data, with_a_bin])
@pytest.mark.parametrize(
    ("data", "pattern"), [(None, "(missing|no such|No such)"), (bytes(10), "(short|truncated)"), (LFS, "Git LFS")]
)
def test_a_file_of_weights_that_is_not_whole(make, data, pattern):
    source, weights = make()
    weights.unlink()
    if data is not None:
        weights.write_bytes(data)
    assert_refused(f"(?=.*{weights.name}).*{pattern}.*hint", source)


@pytest.mark.parametrize("absolute", [False, True])
def test_external_data_outside_the_folder(absolute):
    source, data = with_external_data()
    model = onnx.load(source, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(data.absolute()) if absolute else f"../{data}"
    Path("inner").mkdir()
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    assert_refused("outside", "inner/model.onnx")


def test_xml_entities():
    Path("bomb.xml").write_text('<!DOCTYPE net [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><net name="&b;" version="11"/>')
    assert_refused("entit", "bomb.xml")


@pytest.mark.parametrize(
    ("nodes", "pattern"), [("a = Add(x, y) y = Relu(a)", "cycle"), ("y = Add(x, nowhere)", '"nowhere"')]
)
def test_a_broken_onnx_graph(nodes, pattern):
    onnx.save(onnx_text(f"(float[2] x) => (float[2] y) {{ {nodes} }}"), "broken.onnx")
    assert_refused(pattern, "broken.onnx")


@pytest.mark.parametrize(("origin", "pattern"), [(r"\4", "cycle"), ("999", "999")])
def test_a_broken_openvino_graph(origin, pattern):
    text = Path(with_a_bin()[0]).read_text()
    relu = re.search(r'<layer id="(\d+)"[^>]*type="ReLU"', text, re.IGNORECASE)[1]
    edge = rf'(from-layer=")\d+(" from-port=")\d+(" to-layer=")({relu})"'
    Path("pair.xml").write_text(re.sub(edge, rf'\g<1>{origin}\g<2>1\3\4"', text))
    assert_refused(pattern, "pair.xml")


def test_weights_that_do_not_match_their_shape():
    model = small_network()
    model.graph.initializer[0].raw_data = bytes(40)
    onnx.save(model, "short.onnx")
    assert_refused('"w".*40 bytes', "short.onnx")
    text = Path(with_a_bin()[0]).read_text()
    Path("pair.xml").write_text(text.replace('size="432"', 'size="40"'))
    assert_refused("not 40", "pair.xml")


def test_a_wrong_input_name_shape_or_type():
    np.save("small.npy", np.zeros((1, 3, 4, 4), np.float32))
    np.save("text.npy", np.full((1, 3, 8, 8), "a"))
    np.save("pickled.npy", np.array([{}]), allow_pickle=True)
    assert_refused('no input named "image".*"x"', "good.onnx", "--shape", "image=1,3,8,8")
    assert_refused('"x" has rank 4', "good.onnx", "--shape", "x=1,3")
    assert_refused('no input "image".*"x"', "good.onnx", "--verify-with", "image=small.npy")
    assert_refused(r"must be float32\[1,3,8,8\]", "good.onnx", "--verify-with", "small.npy")
    assert_refused("must be float32", "good.onnx", "--verify-with", "text.npy")
    assert_refused("pickled", "good.onnx", "--verify-with", "pickled.npy")


def test_a_destination_that_is_a_file_of_the_source():
    Path("alias.onnx").symlink_to("good.onnx")
    os.link("good.onnx", "twin.onnx")
    for name in ("good.onnx", "./good.onnx", "alias.onnx", "twin.onnx"):
        assert_refused("it is the source.*another name", "good.onnx", destination=name)
    source, weights = with_a_bin()
    weights.rename("other.bin")
    assert_refused("other.bin is a file of the source", source, "--weights", "other.bin", destination="other.xml")
    with pytest.raises(nnferry.Error, match="it is the source"):
        nnferry.save(nnferry.load("good.onnx"), "good.onnx")


def test_a_destination_that_cannot_be_written(monkeypatch):
    Path("folder.onnx").mkdir()
    with_a_bin()
    assert_refused("there is no folder nowhere", "good.onnx", destination="nowhere/a.onnx")
    assert_refused("it is a folder", "good.onnx", destination="folder.onnx")
    assert_refused("which format.*tflite", "good.onnx", destination="a.txt")
    assert_refused("too long", "good.onnx", destination="a" * 300 + ".onnx")
    assert_refused("pair.bin holds the weights of pair.xml", "good.onnx", destination="pair.mjs")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # the administrator may write anything
    assert_refused("read-only", "good.onnx")


@pytest.mark.parametrize("destination", ["earlier.tflite", "new.onnx", "new.xml"])
@pytest.mark.parametrize("limit", [100, 600])
def test_a_disk_that_fills_up(destination, limit):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    write_model = conversion.write_or_advise

    def with_little_room(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            return write_model(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conversion, "write_or_advise", with_little_room)
        assert_refused("cannot write.*free some space", "good.onnx", "--no-verify", destination=destination)


def failing_with(error):
    def write_model(model, path, options):
        path.write_text("half of a model")
        raise error

    return write_model


def test_a_full_disk(monkeypatch):
    monkeypatch.setattr(conversion, "write_or_advise", failing_with(OSError(errno.ENOSPC, "No space left on device")))
    assert_refused("No space left on device.*free some space", "good.onnx")


def test_a_bug_asks_for_a_report_and_debug_shows_where(monkeypatch):
    monkeypatch.setattr(conversion, "write_or_advise", failing_with(KeyError("oops")))
    before, command = contents("."), ("convert", "good.onnx", "earlier.tflite")
    result = nnferry_command(*command)
    assert result.exit_code == 1 and "please report it" in result.stderr and "Traceback" not in result.stderr
    assert "Traceback" in nnferry_command(*command, "--debug").stderr
    assert "Traceback" in nnferry_command("--debug", *command).stderr
    assert contents(".") == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption(monkeypatch, number):
    def write_model(model, path, options):
        path.write_text("half of a model")
        if signal.getsignal(number) == signal.SIG_IGN:  # as in a background job
            raise KeyboardInterrupt
        signal.raise_signal(number)

    monkeypatch.setattr(conversion, "write_or_advise", write_model)
    before = contents(".")
    result = nnferry_command("convert", "good.onnx", "earlier.tflite")
    assert (result.exit_code, result.stderr, contents(".")) == (130, "interrupted\n", before)
