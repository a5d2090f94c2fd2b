"""The operators of ai.onnx.ml that prepare features and look labels up."""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.importers.onnx.call import ML, Call, converts
from nnferry.importers.onnx.classes import as_positions, keep_labels
from nnferry.importers.onnx.operators.shapes import flattened
from nnferry.importers.onnx.scope import ForeignConstant
from nnferry.importers.validation import paired
from nnferry.ir import Array, DType, Value, ops
from nnferry.ir.op import require

F32, I64 = DType.FLOAT32, DType.INT64


@converts("Scaler", domain=ML)
def scaler(call: Call) -> Value:
    b, dtype = call.b, DType.FLOAT64 if call.x.dtype is DType.FLOAT64 else F32
    offset, scale = (
        b.constant(call.numbers(name, ()) or [none], dtype) for name, none in (("offset", 0), ("scale", 1))
    )
    return b.cast(b.mul(b.sub(b.cast(call.x, dtype), offset), scale), F32)


@converts("Normalizer", domain=ML)
def normalizer(call: Call) -> Value:
    b, norm = call.b, call.choice("norm", {name: name for name in ("MAX", "L1", "L2")}, "MAX")
    x = b.cast(call.x, F32)
    terms = x if norm == "MAX" else b.emit(ops.Abs(), x) if norm == "L1" else b.mul(x, x)
    size = b.reduce(ops.Reduction.MAX if norm == "MAX" else ops.Reduction.SUM, terms, [-1])
    size = b.emit(ops.Sqrt(), size) if norm == "L2" else size
    return b.div(x, b.where(b.emit(ops.Equal(), size, 0), 1, size))


@converts("Binarizer", domain=ML)
def binarizer(call: Call) -> Value:
    b, x = call.b, call.x
    return b.cast(b.emit(ops.Greater(), x if x.type.is_float else b.cast(x, F32), call.number("threshold", 0)), x.dtype)


@converts("Imputer", domain=ML)
def imputer(call: Call) -> Value:
    b, x = call.b, call.x
    missing = call.number("replaced_value_float", 0) if x.type.is_float else call.integer("replaced_value_int64", 0)
    fills = call.numbers("imputed_value_floats" if x.type.is_float else "imputed_value_int64s")
    is_missing = b.emit(ops.IsNaN(), x) if math.isnan(missing) else b.emit(ops.Equal(), x, missing)
    return b.where(is_missing, b.constant(fills, x.dtype), x)


@converts("FeatureVectorizer", domain=ML)
def feature_vectorizer(call: Call) -> Value:
    b, parts = call.b, []
    for x, size in paired(call.inputs(), call.integers("inputdimensions"), "input dimensions"):
        require(size >= 0, f"an input has {size} features")
        part = b.cut(flattened(b, b.with_rank(b.cast(x, F32), 2), 1), 1, 0, size)
        parts.append(b.reshape(b.pad_axis(part, 1, 0, b.sub(size, b.dim(part, 1))), [b.size(part, 0), size]))
    return b.concat(parts, 1)


@converts("ArrayFeatureExtractor", domain=ML)
def feature_extractor(call: Call) -> Value:
    b, table, positions = call.b, call.item(0), call.b.reshape(call.input(1), [-1])
    if isinstance(table, ForeignConstant) and table.texts:
        return as_positions(call, table.texts, b.unsqueeze(positions, [0]))
    return b.with_rank(b.gather(call.x, positions, -1), 2)


@converts("OneHotEncoder", domain=ML)
def one_hot_encoder(call: Call) -> Value:
    if call.texts("cats_strings"):
        raise UnsupportedError("element type string")
    b, categories = call.b, call.b.constant(call.integers("cats_int64s"), I64)
    return b.cast(b.emit(ops.Equal(), b.unsqueeze(b.cast(call.x, I64), [-1]), categories), F32)


@converts("LabelEncoder", domain=ML, since=2)
def label_encoder(call: Call) -> Value:
    b, x, keys, values = call.b, call.x, _listed(call, "keys"), _listed(call, "values")
    require(keys.size == values.size > 0, f"it has {keys.size} keys and {values.size} values")
    if "default_tensor" in call.attributes:
        default = call.array("default_tensor").ravel()[:1]
    else:
        default = np.array(
            [call.number("default_float", -0.0) if values.dtype.kind == "f" else call.integer("default_int64", -1)]
        )
    require(default.size, "its default is empty")
    keys, first = np.unique(keys, return_index=True)  # of equal keys, ONNX Runtime takes the first
    column = b.unsqueeze(x, [-1])
    matches = b.emit(ops.Equal(), column, b.constant(keys, x.dtype))
    if np.isnan(keys[-1]) and call.version < 4:
        call.reader.session.note("before opset 4, ONNX Runtime finds no key for a NaN, and neither does nnferry")
    elif np.isnan(keys[-1]):
        matches = b.emit(ops.Or(), matches, b.emit(ops.And(), b.emit(ops.IsNaN(), column), b.constant(np.isnan(keys))))
    numbered = b.mul(b.cast(matches, DType.INT32), b.constant(1 + first, DType.INT32))
    table = b.constant(np.append(default.astype(values.dtype), values))
    return b.gather(table, b.reduce(ops.Reduction.SUM, numbered, [-1], keep=False))


def _listed(call: Call, prefix: str) -> Array:
    if call.texts(f"{prefix}_strings"):
        raise UnsupportedError("element type string")
    if f"{prefix}_tensor" in call.attributes:
        return call.array(f"{prefix}_tensor").ravel()
    if floats := call.numbers(f"{prefix}_floats", ()):
        return np.array(floats, np.float32)
    return np.array(call.integers(f"{prefix}_int64s"), np.int64)


@converts("ZipMap", domain=ML)
def zip_map(call: Call) -> Value:
    key = keep_labels(call, call.texts("classlabels_strings") or call.integers("classlabels_int64s"))
    call.reader.session.note(f'it is left off, so the scores stay a tensor, whose columns the metadata "{key}" names')
    return call.x
