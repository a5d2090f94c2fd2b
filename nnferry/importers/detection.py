"""Tells a file's format from its content, and says what a file is when it is no model that we read."""

from __future__ import annotations

import codecs
import mmap
import re
import stat
import zipfile
from pathlib import Path

from nnferry.errors import ArgumentError, InvalidModelError
from nnferry.formats import tflite
from nnferry.formats.protobuf import DELIMITED, FIXED_SIZES, VARINT, read_varint
from nnferry.importers.files import map_file

_HEAD = 1 << 16
_MODEL_SUFFIXES = (".onnx", ".tflite", ".xml")
_MAX_FIELDS = 100_000  # at the top level of a protocol buffer

# What a file is, and what to do about it.
_Diagnosis = tuple[str, str]
_DOWNLOAD = "download or copy it again"
_FORMATS = "nnferry reads ONNX, TFLite and OpenVINO IR"
_EXPORT = f"{_FORMATS}: export it to one of these with the framework that made it"
_PYTORCH = ("a PyTorch file", 'export the model with torch.onnx.export(model, inputs, "model.onnx")')
_KERAS = ("a Keras file", 'export the model with model.export("model.onnx", format="onnx")')
_SAVED_MODEL = (
    "a TensorFlow SavedModel",
    "export it to TFLite with tf.lite.TFLiteConverter.from_saved_model(folder).convert()",
)
_GRAPH_DEF = (
    "a TensorFlow graph",
    "export it to TFLite with tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(file, inputs, outputs).convert()",
)
_UNPACK = "unpack it, and give the .onnx, .tflite or .xml file"

# What a failed download leaves in the place of any file.
_PLACEHOLDERS: dict[bytes, _Diagnosis] = {
    rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)": (
        "a Git LFS pointer",
        "fetch the file itself with `git lfs install && git lfs pull`",
    ),
    rb"[./]*(\.git)?/annex/objects/": ("a git-annex pointer", "fetch the file itself with `git annex get`"),
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.{0,2000}?-->\s*)?<(!doctype\s+html|html|head|body)\b": (
        "an HTML page",
        "download the raw file, not the page that shows it or asks to sign in",
    ),
}
_SIGNATURES: dict[bytes, _Diagnosis] = {
    rb"\x1f\x8b": ("a gzip archive", _UNPACK),
    rb"BZh[1-9]": ("a bzip2 archive", _UNPACK),
    rb"\xfd7zXZ": ("an xz archive", _UNPACK),
    rb"7z\xbc\xaf": ("a 7-Zip archive", _UNPACK),
    rb"Rar!": ("a RAR archive", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("a Zstandard archive", _UNPACK),
    rb"(?s).{257}ustar[\x00 ]": ("a tar archive", _UNPACK),
    rb"\x80[\x02-\x05]": ("a Python pickle, such as a PyTorch checkpoint", _PYTORCH[1]),
    rb"\x89HDF": ("a Keras (HDF5) file", _KERAS[1]),
    rb'(?s).{4}\x00{4}\{\s*"': ("a safetensors file, which has weights but no graph", _PYTORCH[1]),
    rb"(?s).{4}ET\d\d": ("an ExecuTorch program", _PYTORCH[1]),
    rb"(?s).{4}ORTM": ("in ONNX Runtime's own .ort format", "give the .onnx file that it was made from"),
    rb"GGUF": ("a GGUF file", _EXPORT),
    rb"\x93NUMPY": ("a NumPy array", _FORMATS),
    rb"(?s)\x89PNG|\xff\xd8\xff|GIF8|RIFF.{4}WEBP": ("a picture", "give the model first"),
    rb"\s*node\s*\{\s*name:": _GRAPH_DEF,
    rb'\s*\{\s*"(format|modelTopology|class_name)"': ("a Keras or TensorFlow.js description", _KERAS[1]),
    rb'\s*\{\s*"': ("a JSON file", f"{_FORMATS}; a server may have sent this in the model's place"),
}


def identify(path: Path) -> tuple[str, Path]:
    """The format, and the file to read it from."""
    head = _head(path)
    if head[4:8] == tflite.IDENTIFIER:
        return "tflite", path
    root = _xml_root(head)
    if root == "net":
        return "openvino", path
    fields, is_whole = _protobuf_fields(map_file(path)) if head else ([], False)
    is_onnx = _ONNX_GRAPH in fields
    if is_onnx and is_whole:
        return "onnx", path
    if path.suffix.lower() == ".bin":
        for description in (path.with_suffix(".xml"), path.with_suffix(".XML")):
            if description.exists():
                return identify(description)
    what, hint = _foreign(path, head) or _unrecognized(path, root, fields, is_whole)
    raise InvalidModelError(f"cannot read {path}: it is {what}", hint)


def refuse_placeholder(path: Path) -> None:
    """Raise if a file of weights is what a failed download leaves."""
    if found := _match(_PLACEHOLDERS, _head(path)):
        raise InvalidModelError(f"{path.name} is {found[0]}", found[1])


def _head(path: Path) -> bytes:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            what, hint = _folder(path)
            raise ArgumentError(f"cannot read {path}: it is {what}", hint)
        if not stat.S_ISREG(mode):
            raise ArgumentError(f"cannot read {path}: it is no ordinary file", "save the model to a file first")
        with path.open("rb") as file:
            return file.read(_HEAD)
    except FileNotFoundError as error:
        if path.is_symlink():
            raise ArgumentError(
                f"cannot read {path}: it links to {path.readlink()}, which is missing", _DOWNLOAD
            ) from error
        raise ArgumentError(f"cannot read {path}: there is no such file", "check the path") from error
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from error


def _folder(path: Path) -> _Diagnosis:
    if (path / "saved_model.pb").exists():
        return _SAVED_MODEL
    models = sorted(file for file in path.iterdir() if file.suffix.lower() in _MODEL_SUFFIXES)
    return "a folder", f"give a model file, such as {models[0]}" if models else f"give a file: {_FORMATS}"


def _match(patterns: dict[bytes, _Diagnosis], head: bytes) -> _Diagnosis | None:
    return next((found for pattern, found in patterns.items() if re.match(pattern, head)), None)


def _foreign(path: Path, head: bytes) -> _Diagnosis | None:
    if not head:
        return "empty", _DOWNLOAD
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip_archive(path)
    return _match(_PLACEHOLDERS, head) or _match(_SIGNATURES, head)


def _zip_archive(path: Path) -> _Diagnosis:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return "a damaged zip archive", _DOWNLOAD
    if any(name.endswith(("data.pkl", "archive_format", "serialized_exported_program.json")) for name in names):
        return _PYTORCH
    if "model.weights.h5" in names or {"config.json", "metadata.json"} <= set(names):
        return _KERAS
    models = [name for name in names if name.lower().endswith(_MODEL_SUFFIXES)]
    return "a zip archive", f"unpack it, and give {models[0]}" if models else _UNPACK


def _unrecognized(path: Path, root: str | None, fields: list[int], is_whole: bool) -> _Diagnosis:
    suffix, numbers = path.suffix.lower(), set(fields)
    if root is not None:
        return f"XML, but its root is <{root}> where OpenVINO IR has <net>", f"{_FORMATS}; {_DOWNLOAD}"
    if is_whole and suffix != ".onnx":
        if numbers == {_key(1, VARINT), _key(2, DELIMITED)} and suffix == ".pb":
            return _SAVED_MODEL
        if suffix in (".caffemodel", ".mlmodel", ".pdmodel"):
            return f"a {suffix} file", _EXPORT
    if is_whole and fields[:1] == [_key(1, DELIMITED)] and max(numbers) <= _key(5, DELIMITED):
        return _GRAPH_DEF
    if fields[:1] == [_key(1, VARINT)] and (_ONNX_GRAPH in numbers or suffix == ".onnx"):
        return "an ONNX file that is truncated or damaged", _DOWNLOAD
    if suffix == ".bin":
        return "no model by itself", f"for OpenVINO IR, give the .xml file, with --weights {path}"
    if suffix in _MODEL_SUFFIXES:
        return "truncated, damaged or no model at all", f"{_FORMATS}; {_DOWNLOAD}"
    return "not a model in a known format", _FORMATS


def _xml_root(head: bytes) -> str | None:
    """The name of the root element, in any encoding that an editor may have chosen."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        encoding = {b"<\x00": "utf-16-le", b"\x00<": "utf-16-be"}.get(head[:2], "utf-8-sig")
    text = head.decode(encoding, "replace")
    # A document type names the root too. The importer refuses its entities.
    found = re.match(r"(?s)(?>\s+|<\?.*?\?>|<!--.*?-->)*+<(?:!DOCTYPE\s+)?([A-Za-z_][\w.:-]{0,40})", text)
    return found[1] if found else None


def _key(number: int, wire_type: int) -> int:
    return number << 3 | wire_type


_ONNX_GRAPH = _key(7, DELIMITED)


def _protobuf_fields(data: bytes | mmap.mmap) -> tuple[list[int], bool]:
    """The keys of a protocol buffer's outermost fields, and whether these end where the data does."""
    keys: list[int] = []
    position = 0
    try:
        while position < len(data) and len(keys) < _MAX_FIELDS:
            key, position = read_varint(data, position)
            wire_type = key & 7
            if key < 8 or wire_type not in (VARINT, DELIMITED, *FIXED_SIZES):
                return keys, False
            keys.append(key)
            if wire_type in FIXED_SIZES:
                position += FIXED_SIZES[wire_type]
            else:
                number, position = read_varint(data, position)
                position += number if wire_type == DELIMITED else 0
    except IndexError:
        return keys, False
    return keys, position == len(data)
