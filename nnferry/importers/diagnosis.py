"""Says what a file is when it is no model that we read, and what to do about it."""

from __future__ import annotations

import zipfile
from pathlib import Path

from nnferry.errors import InvalidModelError
from nnferry.formats.protobuf import DELIMITED, ONNX_GRAPH, VARINT, field_key, outer_fields
from nnferry.formats.registry import READABLE
from nnferry.formats.xml import root_tag
from nnferry.importers.files import DOWNLOAD, PLACEHOLDERS, Diagnosis, look_up, map_file, read_head

_MODEL_SUFFIXES = tuple(format.suffix for format in READABLE)
_FORMATS = f"nnferry reads {', '.join(format.title for format in READABLE[:-1])} and {READABLE[-1].title}"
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
_UNPACK = f"unpack it, and give the {', '.join(_MODEL_SUFFIXES[:-1])} or {_MODEL_SUFFIXES[-1]} file"

_SIGNATURES: dict[bytes, Diagnosis] = {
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


def diagnose(path: Path) -> Diagnosis:
    if path.is_dir():
        return _folder(path)
    head = read_head(path)
    if not head:
        return "empty", DOWNLOAD
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip_archive(path)
    return look_up(PLACEHOLDERS | _SIGNATURES, head) or _unrecognized(path, head)


def _folder(path: Path) -> Diagnosis:
    if (path / "saved_model.pb").exists():
        return _SAVED_MODEL
    models = sorted(file for file in path.glob("*") if file.suffix.lower() in _MODEL_SUFFIXES)
    return "a folder", f"give a model file, such as {models[0]}" if models else f"give a file: {_FORMATS}"


def _zip_archive(path: Path) -> Diagnosis:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return "a damaged zip archive", DOWNLOAD
    if any(name.endswith(("data.pkl", "archive_format", "serialized_exported_program.json")) for name in names):
        return _PYTORCH
    if "model.weights.h5" in names or {"config.json", "metadata.json"} <= set(names):
        return _KERAS
    models = [name for name in names if name.lower().endswith(_MODEL_SUFFIXES)]
    return "a zip archive", f"unpack it, and give {models[0]}" if models else _UNPACK


def _unrecognized(path: Path, head: bytes) -> Diagnosis:
    fields, is_whole = outer_fields(map_file(path))
    suffix, numbers = path.suffix.lower(), set(fields)
    try:
        return f"XML, but its root is <{root_tag(head)}> where OpenVINO IR has <net>", f"{_FORMATS}; {DOWNLOAD}"
    except InvalidModelError as error:
        if suffix == ".xml":
            return f"not readable: {error.message}", f"{_FORMATS}; {DOWNLOAD}"
    if is_whole and suffix != ".onnx":
        if numbers == {field_key(1, VARINT), field_key(2, DELIMITED)} and suffix == ".pb":
            return _SAVED_MODEL
        if suffix in (".caffemodel", ".mlmodel", ".pdmodel"):
            return f"a {suffix} file", _EXPORT
    if is_whole and fields[:1] == [field_key(1, DELIMITED)] and max(numbers) <= field_key(5, DELIMITED):
        return _GRAPH_DEF
    if fields[:1] == [field_key(1, VARINT)] and (ONNX_GRAPH in numbers or suffix == ".onnx"):
        return "an ONNX file that is truncated or damaged", DOWNLOAD
    if suffix == ".bin":
        return "no model by itself", f"for OpenVINO IR, give the .xml file, with --weights {path}"
    if suffix in _MODEL_SUFFIXES:
        return "truncated, damaged or no model at all", f"{_FORMATS}; {DOWNLOAD}"
    return "not a model in a known format", _FORMATS
