"""The model's inputs and outputs: their names, their types, and the mean that a file may subtract."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError, context
from nnferry.importers.openvino.attributes import Attributes
from nnferry.importers.openvino.document import Layer
from nnferry.importers.openvino.site import Context, by_channel
from nnferry.importers.openvino.weights import computed_in, element_type
from nnferry.importers.validation import exactly
from nnferry.ir import Dim, DType, Port, Value, free
from nnferry.ir.types import fixed


def port_named(layer_name: str, names: Sequence[str], shared: Context) -> Port:
    """Before version 11 a port went by its layer's name; since then, by its tensor's names."""
    if shared.version < 11 or layer_name in names or not names:
        names = [layer_name, *names]
    first, *others = dict.fromkeys(names)
    return Port(first, tuple(others))


def uniquely_named(outputs: Sequence[tuple[Port, Value]]) -> list[tuple[Port, Value]]:
    """Several results may give one tensor, and layers may share a name."""
    taken: set[str] = set()
    named = []
    for place, (port, value) in enumerate(outputs):
        first, *others = [name for name in port.names if name not in taken] or [f"{port.name}_{place}"]
        taken.update((first, *others))
        named.append((Port(first, tuple(others)), value))
    return named


def declare_input(layer: Layer, shared: Context, root: Element) -> Value:
    """The value that the layers see."""
    with context(str(layer)):
        exactly(1, layer.outputs, "outputs")
        (port,), b = layer.outputs, shared.session.b
        stated = layer.attributes.get("element_type") or port.precision or layer.element.get("precision")
        try:
            dtype = element_type(stated or shared.precision)
        except UnsupportedError:
            if shared.is_legacy:
                raise
            # The layers that read it stay as they are.
            return shared.session.add_input(port_named(layer.name, port.names, shared), DType.UNKNOWN, ())
        is_unchanged = dtype in (DType.INT32, DType.INT64) if shared.is_legacy else dtype is not DType.FLOAT16
        if shared.version < 11 and not is_unchanged:
            dtype = DType.FLOAT32
        value = shared.session.add_input(port_named(layer.name, port.names, shared), dtype, _shape(layer))
        value = b.cast(value, computed_in(dtype))
        for steps in root.findall("pre-process"):
            if steps.get("reference-layer-name", layer.name) == layer.name:
                value = _without_mean(value, steps, shared)
        return value


def _shape(layer: Layer) -> list[Dim] | None:
    text = layer.attributes.get("shape")
    if text is None:
        return [free() if size == -1 else size for size in layer.outputs[0].dims]
    if text.strip() == "...":
        return None
    sizes: list[Dim] = []
    for item in filter(None, map(str.strip, text.split(","))):
        is_free = item in ("?", "-1") or ".." in item
        sizes.append(free() if is_free else Attributes({"shape": item}).integer("shape"))
    return sizes


def _without_mean(x: Value, steps: Element, shared: Context) -> Value:
    b, channels = shared.session.b, steps.findall("channel")
    if any(Attributes(scale.attrib).real("value", 1) != 1 for scale in steps.iterfind("channel/scale")):
        raise UnsupportedError("its <pre-process> has a scale, which the Inference Engine's devices treat differently")
    channels.sort(key=lambda channel: Attributes(channel.attrib).integer("id", 0))
    means = [Attributes(mean.attrib) for channel in channels for mean in channel.findall("mean")]
    if not means:
        return x
    if x.rank < 2 or len(means) != x.shape[1]:
        raise InvalidModelError(f"its <pre-process> has {len(means)} means for {x.type}")
    if not means[0].has("offset"):
        return b.sub(x, by_channel(b, b.constant([mean.real("value") for mean in means], x.dtype), x))
    plane, precision = fixed(x.shape[2:]), steps.get("mean-precision", "FP32")
    planes = [shared.weights.tensor(precision, plane, mean.integer("offset"), mean.integer("size")) for mean in means]
    return b.sub(x, b.constant(np.stack([weights.array() for weights in planes]), x.dtype))


def as_stored(shared: Context, value: Value, layer: Layer, index: int) -> Value:
    """An output in the type that the file gives it. For version 10, OpenVINO returns only float32 and int32."""
    b = shared.session.b
    if shared.version == 10 and value.type.is_known:
        return b.cast(value, DType.INT32 if value.dtype.is_integer and value.dtype.bits >= 32 else DType.FLOAT32)
    half = {"FP16": DType.FLOAT16, "BF16": DType.BFLOAT16}.get((layer.outputs[index].precision or "").upper())
    return b.cast(value, half) if half and value.dtype is DType.FLOAT32 else value
