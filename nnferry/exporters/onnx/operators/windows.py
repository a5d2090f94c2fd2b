"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnferry.exporters.onnx import workarounds
from nnferry.exporters.onnx.steps import TABLE, Emitter, Refused, Tensor
from nnferry.exporters.table import layout, spatial_rank
from nnferry.ir import DType, Layout, Node, Op, TensorType, ops
from nnferry.passes.refusal import Cause, Refusal, of_attribute
from nnferry.support.records import frozen

_CHANNELS_FIRST = layout(Layout.CHANNELS_FIRST)


@frozen
class InputMajorConvTranspose(Op):
    """A channels-first ConvTranspose whose filters are laid out as ONNX has them: [inputs, a group's outputs, ...]."""

    original: ops.ConvTranspose

    @property
    def name(self) -> str:
        return self.original.name

    def infer(self, x: TensorType, filters: TensorType, *bias: TensorType) -> TensorType:
        (inputs, outputs, *kernel), groups = filters.shape, self.original.groups
        return self.original.infer(x, filters.with_shape((outputs * groups, inputs // groups, *kernel)), *bias)


def _geometry(window: ops.Window) -> dict[str, Any]:
    attributes: dict[str, Any] = {"kernel_shape": list(window.kernel), "strides": list(window.strides)}
    if max(window.dilations) > 1:
        attributes["dilations"] = list(window.dilations)
    if window.padding is ops.Padding.EXPLICIT:
        return attributes | {"pads": _flat(window.pads)}
    # ONNX Runtime has no auto_pad with dilation.
    if max(window.dilations) > 1 or workarounds.shifts_its_windows(window):
        raise Refused(Refusal(Cause.FREE_DIMENSION, "padding that depends on a free size"))
    return attributes | {"auto_pad": window.padding.value.upper()}


def _flat(pads: Sequence[tuple[int, int]]) -> list[int]:
    return [before for before, _ in pads] + [after for _, after in pads]


@TABLE.add(ops.Conv, "Conv", _CHANNELS_FIRST)
def _conv(w: Emitter, node: Node, x: Tensor, *parameters: Tensor) -> Tensor:
    op = node.op_as(ops.Conv)
    window = op.window.floored(x.type.shape[2:]) or op.window
    return w.emit("Conv", x, *parameters, group=op.groups, **_geometry(window))


@TABLE.add(ops.ConvTranspose, "ConvTranspose", _CHANNELS_FIRST)
def _output_major_conv_transpose(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    raise Refused(Refusal(Cause.LAYOUT, "filters with the output channels first"))


@TABLE.add(InputMajorConvTranspose, "ConvTranspose")
def _conv_transpose(w: Emitter, node: Node, *operands: Tensor) -> Tensor:
    op = node.op_as(InputMajorConvTranspose).original
    extra = [max(-after, 0) for _, after in op.window.pads]
    pads = [(before, after + more) for (before, after), more in zip(op.window.pads, extra)]
    geometry = _geometry(replace(op.window, pads=tuple(pads)))
    return w.emit("ConvTranspose", *operands, group=op.groups, output_padding=extra if any(extra) else None, **geometry)


def _pool_geometry(window: ops.Window) -> dict[str, Any]:
    if any(max(pads) >= size for pads, size in zip(window.pads, window.kernel)):
        raise Refused(of_attribute("padding as large as the window"))
    return _geometry(window)


def _floored(node: Node) -> ops.Window:
    """Floor rounding wherever possible: on ceil, ONNX's shape inference and its runtimes disagree."""
    window = node.op_as(ops.Pool).window
    return window.floored(node.inputs[0].shape[2:]) or window


def _is_global(node: Node) -> bool:
    window = _floored(node)
    unpadded = window.padding is ops.Padding.EXPLICIT and not any(_flat(window.pads))
    return unpadded and window.kernel == node.inputs[0].shape[2:] and node.output.dtype is DType.FLOAT32


@TABLE.add(ops.MaxPool, "MaxPool", spatial_rank(1, 2, 3), _CHANNELS_FIRST)
def _max_pool(w: Emitter, node: Node, x: Tensor) -> Tensor:
    return w.emit("GlobalMaxPool", x) if _is_global(node) else _max_pool_results(w, node, x, [None])[0]


def _max_pool_results(w: Emitter, node: Node, x: Tensor, results: list[DType | None]) -> list[Tensor]:
    window = _floored(node)
    if max(window.dilations) > 1:
        w.need(10, "a dilated pool")
    return w.emit_all("MaxPool", [x], results, _pool_geometry(window))


@TABLE.add(ops.ArgMaxPool, "MaxPool", spatial_rank(1, 2, 3), _CHANNELS_FIRST)
def _arg_max_pool(w: Emitter, node: Node, x: Tensor) -> Tensor:
    _, positions = _max_pool_results(w, node, x, [None, DType.INT64])
    # ONNX counts positions across batch and channels too.
    area = x.type.with_shape(x.type.shape[2:]).size
    if isinstance(area, int):
        return w.emit("Mod", positions, w.constant(area))
    sizes = w.emit("Gather", w.emit("Shape", x, result=DType.INT64), w.constant(range(2, x.type.rank)))
    return w.emit("Mod", positions, w.emit("ReduceProd", sizes))


@TABLE.add(ops.AveragePool, "AveragePool", spatial_rank(1, 2, 3), _CHANNELS_FIRST)
def _average_pool(w: Emitter, node: Node, x: Tensor) -> Tensor:
    if _is_global(node):
        return w.emit("GlobalAveragePool", x)
    op, window = node.op_as(ops.AveragePool), _floored(node)
    declared = op.window.explicit_pads(x.type.shape[2:])
    counts_padding = op.counts_padding and (declared is None or any(_flat(declared)))
    if counts_padding and declared is not None and declared != window.pads:
        raise Refused(of_attribute("ceil rounding with padding that counts"))
    if max(window.dilations) > 1:
        w.need(19, "a dilated average")
    return w.emit("AveragePool", x, count_include_pad=int(counts_padding), **_pool_geometry(window))
