"""Convolutions, pools, fully connected layers and resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers.openvino.layers import convolution as shared
from nnferry.importers.openvino.layers.convolution import FIRST
from nnferry.importers.openvino.legacy.blobs import blob, optional_blob, stored
from nnferry.importers.openvino.site import Site, by_channel, legacy
from nnferry.importers.validation import paired, whole_numbers
from nnferry.ir import Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import fixed


def _window(at: Site, x: Value) -> ops.Window:
    if at.has("kernel"):
        kernel, zeros = at.integers("kernel"), [0] * (x.rank - 2)
        strides, dilations = at.integers("strides", ()), at.integers("dilations", ())
        before = at.integers("pads_begin", zeros)
        after = at.integers("pads_end", before)
    else:
        kernel = [at.integer(f"kernel-{axis}") for axis in "yx"]
        strides, dilations = (
            [at.integer(f"{name}-{axis}", 1) or 1 for axis in "yx"] for name in ("stride", "dilation")
        )
        before = [at.integer(f"pad-{axis}", 0) for axis in "yx"]
        after = [at.integer(f"pad-{side}", start) for side, start in zip("br", before)]
    auto_pad = at.word("auto_pad", "explicit")
    padding = ops.Padding(auto_pad) if auto_pad.startswith("same") else ops.Padding.EXPLICIT
    pads = None if auto_pad == "valid" else paired(before, after, "values in pads_end")
    return ops.Window.of(kernel, strides, dilations, pads, padding)


def _channels(at: Site, x: Value) -> tuple[int, int, int]:
    """Groups, and the inputs and outputs of each."""
    groups, (inputs,) = at.integer("group", 1), fixed(x.shape[1:2])
    return groups, inputs // groups, at.integer("output", at.layer.outputs[0].dims[1]) // groups


def _parameters(at: Site, given: Sequence[Value], shape: Sequence[int], outputs: int) -> list[Value]:
    """The weights and any bias. A quantized file has them as inputs."""
    weights = at.b.reshape(given[0], shape) if given else blob(at, "weights", shape)
    bias = at.b.reshape(given[1], [outputs]) if len(given) > 1 else optional_blob(at, "biases", [outputs])
    return [weights] if bias is None else [weights, bias]


@legacy("Convolution")
def convolution(at: Site, x: Value, *given: Value) -> Value:
    window, (groups, inputs, outputs) = _window(at, x), _channels(at, x)
    parameters = _parameters(at, given, [groups * outputs, inputs, *window.kernel], groups * outputs)
    if at.declared and not at.has("kernel") and not at.has("pad-r") and window.padding is ops.Padding.EXPLICIT:
        window = _padded_to(window, x, at.declared[2:])
    return at.b.emit(ops.Conv(FIRST, window, groups), x, *parameters)


def _padded_to(window: ops.Window, x: Value, counts: Sequence[int]) -> ops.Window:
    """Version 2 may give only the padding before, and leave that after to the size of the port."""
    pads = []
    reaches = zip(x.type.static_shape[2:], fixed(window.spanned_sizes(counts)))
    for (size, reach), stride, extent, (before, after) in zip(reaches, window.strides, window.extents, window.pads):
        needed = reach - size - before
        pads.append((before, after if needed <= after < needed + stride or needed >= extent else max(needed, 0)))
    return replace(window, pads=tuple(pads))


@legacy("DeformableConvolution")
def deformable_convolution(at: Site, x: Value, offsets: Value) -> Value:
    window, (groups, inputs, outputs) = _window(at, x), _channels(at, x)
    filters, *bias = _parameters(at, [], [groups * outputs, inputs, *window.kernel], groups * outputs)
    y = shared.deformed(at, x, offsets, filters, window, None)
    return at.b.add(y, by_channel(at.b, bias[0], y)) if bias else y


@legacy("BinaryConvolution")
def binary_convolution(at: Site, x: Value) -> Value:
    window, (groups, inputs, outputs) = _window(at, x), _channels(at, x)
    bits = stored(at, "weights", [groups * outputs, inputs, *window.kernel], "bin")
    if bits is None:
        raise InvalidModelError("it has no weights")
    return shared.binary_convolved(at, x, at.b.constant(shared.signs(bits)), window, groups)


@legacy("Deconvolution")
def deconvolution(at: Site, x: Value, *given: Value) -> Value:
    window, (groups, inputs, outputs) = _window(at, x), _channels(at, x)
    filters, *bias = _parameters(at, given, [groups, inputs, outputs, *window.kernel], groups * outputs)
    # What is cropped does not depend on the size, so the ports tell it for any.
    sizes = fixed(window.spanned_sizes(at.layer.inputs[0].dims[2:]))
    pads = []
    for full, size, stride, (before, after) in zip(sizes, at.layer.outputs[0].dims[2:], window.strides, window.pads):
        surplus = full - size
        if window.padding is ops.Padding.EXPLICIT:
            require(
                abs(surplus - before - after) <= stride, f"its port declares a size of {size}, which it cannot give"
            )
        else:
            before = max(surplus + (window.padding is ops.Padding.SAME_LOWER), 0) // 2
        pads.append((before, surplus - before))
    op = ops.ConvTranspose(FIRST, ops.Window.of(window.kernel, window.strides, window.dilations, pads), groups)
    return at.b.emit(op, x, shared.transposed_filters(at, filters), *bias)


@legacy("Pooling")
def pooling(at: Site, x: Value) -> Value:
    window = _window(at, x)
    if window.padding is ops.Padding.EXPLICIT:
        stated = at.word(at.spelling("rounding_type", "rounding-type"), "floor" if at.has("auto_pad") else "ceil")
        window = replace(window, rounding=ops.Rounding(stated))
        sizes, counts = at.layer.inputs[0].dims[2:], at.layer.outputs[0].dims[2:]
        window = window.rounded_to(sizes, counts)
    if at.choice("pool-method", {True: "max", False: "avg"}, "max"):
        return at.b.emit(ops.MaxPool(FIRST, window), x)
    return at.b.emit(ops.AveragePool(FIRST, window, not at.flag("exclude-pad")), x)


@legacy("FullyConnected", "InnerProduct")
def fully_connected(at: Site, x: Value, *given: Value) -> Value:
    outputs = at.integer("out-size")
    if len(at.layer.outputs[0].dims) != 3 or x.rank != 3:
        x = at.b.reshape(x, [at.b.dim(x, 0), math.prod(fixed(x.shape[1:]))])
    (inputs,) = fixed(x.shape[-1:])
    return at.b.emit(ops.Linear(), x, *_parameters(at, given, [outputs, inputs], outputs))


@legacy("Gemm")
def gemm(at: Site, x: Value, y: Value, addend: Value | None = None) -> Value:
    b = at.b
    product = b.mul(b.emit(ops.MatMul(at.flag("transpose_a"), at.flag("transpose_b")), x, y), at.real("alpha", 1))
    return product if addend is None else b.add(product, b.mul(addend, at.real("beta", 1)))


def _new_sizes(at: Site, x: Value, like: Value | None) -> Sequence[int]:
    """The factors in these files are rounded, so the port decides. For other shapes, it gives the factor."""
    before, after = at.layer.inputs[0].dims[2:], at.layer.outputs[0].dims[2:]
    require(0 not in (*before, *after), "a port declares a size of 0")
    sizes = fixed(x.shape[2:])
    if like is not None and like.rank == x.rank:
        return fixed(like.shape[2:])
    if sizes == before or (at.integer("height", 0) and at.integer("width", 0)):
        return after
    if like is not None:
        return whole_numbers(like)[-len(sizes) :]
    if any(new % old and old % new for old, new in zip(before, after)):
        raise UnsupportedError("another input size than the file's, where the factor is not whole")
    return [size * new // old for size, old, new in zip(sizes, before, after)]


@legacy("Interp")
def interp(at: Site, x: Value, like: Value | None = None) -> Value:
    if at.integer("pad_beg", 0) or at.integer("pad_end", 0):
        raise UnsupportedError("padding")
    coordinates = ops.Coordinates.ALIGN_CORNERS if at.flag("align_corners", True) else ops.Coordinates.ASYMMETRIC
    return at.b.emit(ops.Resize((2, 3), ops.Interpolation.LINEAR, coordinates), x, at.b.vector(_new_sizes(at, x, like)))


@legacy("Resample")
def resample(at: Site, x: Value, like: Value | None = None) -> Value:
    axes = tuple(range(2, x.rank))
    if at.choice("type", {True: "nearest", False: "linear"}, "nearest"):
        op = ops.Resize(axes, ops.Interpolation.NEAREST, ops.Coordinates.ASYMMETRIC, ops.NearestRounding.FLOOR)
    else:
        smooths = at.flag("antialias")
        op = ops.Resize(axes, ops.Interpolation.LINEAR, excludes_outside=smooths, antialias=smooths)
    return at.b.emit(op, x, at.b.vector(_new_sizes(at, x, like)))
