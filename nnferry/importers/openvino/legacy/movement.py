"""Layers that reshape, reorder, cut, join or pick."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.importers import composites
from nnferry.importers.openvino.attributes import Attributes
from nnferry.importers.openvino.layers import movement
from nnferry.importers.openvino.site import Site, elements, indices, legacy, modern, scalar
from nnferry.importers.validation import paired
from nnferry.ir import DType, Value, ops
from nnferry.ir.types import normalize_axis

_UNCHANGED = (
    *("Broadcast", "Concat", "CTCGreedyDecoder", "DepthToSpace", "Range", "ReverseSequence", "ShuffleChannels"),
    *("SpaceToDepth", "Squeeze", "StridedSlice", "TopK", "Unsqueeze"),
)
for _name in _UNCHANGED:
    legacy(_name)(modern[_name.lower()])
legacy("Expand")(movement.broadcast)


@legacy("Shape")
def shape(at: Site, x: Value) -> Value:
    return at.b.cast(at.b.shape(x), DType.INT32)


@legacy("Reshape")
def reshape(at: Site, x: Value, sizes: Value | None = None) -> Value:
    b = at.b
    # Real files have sizes that contradict their port, which is what the Inference Engine went by.
    if at.declared:
        return b.reshape(x, at.declared)
    if sizes is not None:
        return composites.reshape_copying_zeros(b, x, elements(b, sizes))
    if not at.has("dim"):
        return b.reshape(x, at.layer.outputs[0].dims)
    # As in Caffe, the sizes stand for `num_axes` axes from `axis` on.
    first, count, old = at.integer("axis", 0), at.integer("num_axes", -1), b.dims(x)
    first += x.rank + 1 if first < 0 else 0
    new = [size or old[first + n] for n, size in enumerate(at.integers("dim"))]
    if len(new) == len(at.layer.outputs[0].dims):
        return b.reshape(x, new)
    return b.reshape(x, [*old[:first], *new, *(old[first + count :] if count >= 0 else ())])


@legacy("Flatten")
def flatten(at: Site, x: Value) -> Value:
    sizes, last = at.b.dims(x), normalize_axis(at.integer("end_axis", -1), x.rank)
    return at.b.reshape(x, [*sizes[: at.axis(x, 1)], -1, *sizes[last + 1 :]])


@legacy("Permute")
def permute(at: Site, x: Value) -> Value:
    order = at.integers("order")
    return at.b.transpose(x, [*order, *(axis for axis in range(x.rank) if axis not in order)])


@legacy("Split", "Slice")
def split(at: Site, x: Value) -> list[Value]:
    axis = at.axis(x, 1)
    sizes = [port.dims[axis] for port in at.layer.outputs]
    if x.shape[axis] != at.layer.inputs[0].dims[axis]:
        raise UnsupportedError("another size along its axis than the file's")
    # Caffe's Split gives every user the whole tensor.
    return [x] * len(sizes) if set(sizes) == {x.shape[axis]} else at.b.split(x, axis, sizes)


@legacy("Tile")
def tile(at: Site, x: Value) -> Value:
    repeats = [at.integer("tiles") if axis == at.axis(x) else 1 for axis in range(x.rank)]
    return at.b.emit(ops.Tile(), x, at.b.vector(repeats))


@legacy("Crop")
def crop(at: Site, x: Value, like: Value | None = None) -> Value:
    b = at.b
    # Version 2 has one element for each axis.
    entries: list[Attributes] = [Attributes(entry.attrib) for entry in at.layer.element.iterfind("*/crop")] or [at]

    def listed(name: str) -> list[int]:
        return [item for entry in entries for item in entry.integers(name, ())]

    axes = listed("axis")
    if listed("crop_begin"):
        return b.slice(x, axes, listed("crop_begin"), [-margin or ops.END for margin in listed("crop_end")])
    starts = listed("offset")
    sizes = [b.dim(like, axis) for axis in axes] if like else [b.constant(n, DType.INT64) for n in listed("dim")]
    return b.slice(x, axes, starts, [b.add(size, start) for start, size in paired(starts, sizes, "sizes")])


@legacy("Pad")
def pad(at: Site, x: Value) -> Value:
    before, after = (at.b.vector(at.integers(name)) for name in ("pads_begin", "pads_end"))
    return movement.padded(at, x, before, after, at.real("pad_value", 0))


@legacy("Fill")
def fill(at: Site, sizes: Value, value: Value) -> Value:
    return at.b.expand(scalar(at.b, value, value.dtype), sizes)


@legacy("Gather")
def gather(at: Site, x: Value, picks: Value) -> Value:
    return at.b.gather(x, indices(at.b, picks), at.axis(x, 0))


@legacy("ScatterUpdate")
def scatter(at: Site, x: Value, places: Value, updates: Value) -> Value:
    return at.b.emit(ops.ScatterElements(at.axis(x, 0)), x, indices(at.b, places), updates)


@legacy("OneHot")
def one_hot(at: Site, picks: Value) -> Value:
    b = at.b
    on, off = b.constant(at.real("on_value", 1), DType.FLOAT32), b.constant(at.real("off_value", 0), DType.FLOAT32)
    depth = b.constant(at.integer("depth"), DType.INT64)
    return b.where(composites.is_hot(b, indices(b, picks), depth, at.integer("axis", -1)), on, off)


@legacy("ArgMax")
def arg_max(at: Site, x: Value) -> Value:
    """Caffe's: positions as floats; or the values, which follow the positions where there is no axis."""
    b, count, gives_values = at.b, at.integer("top_k", 1), at.flag("out_max_val")
    if not at.has("axis"):
        x = b.reshape(x, [b.dim(x, 0), 1, -1])
    axis = at.axis(x, 2)
    if count == 1:
        values, places = b.reduce(ops.Reduction.MAX, x, [axis]), b.emit(ops.ArgReduce(axis), x)
    else:
        values, places = b.emit_all(ops.TopK(axis), x, b.constant(count, DType.INT64))
    if not gives_values:
        return b.cast(places, x.dtype)
    return values if at.has("axis") else b.concat([b.cast(places, x.dtype), values], 1)
