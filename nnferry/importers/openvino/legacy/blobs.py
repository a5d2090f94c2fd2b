"""The weights that a legacy layer owns, and the sizes that its ports declare."""

from __future__ import annotations

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers.openvino.attributes import Attributes
from nnferry.importers.openvino.site import Site
from nnferry.importers.openvino.weights import bits_of
from nnferry.ir import SourceTensor, Value, Weights


def _find(at: Site, name: str) -> Element | None:
    """Version 2 may have a blob directly in the layer."""
    for path in (f"blobs/{name}", name):
        found = at.layer.element.find(path)
        if found is not None and Attributes(found.attrib).integer("size"):
            return found
    return None


def precision(at: Site) -> str:
    ports = (port.precision for port in at.layer.outputs)
    stated = at.layer.element.get("precision") or next(filter(None, ports), at.context.precision)
    return "FP32" if stated.upper() in ("MIXED", "UNSPECIFIED") else stated


def stored(at: Site, name: str, shape: Sequence[int] | None = None, type_name: str | None = None) -> Weights | None:
    """With no shape, a vector of all that the blob holds."""
    element = _find(at, name)
    if element is None:
        return None
    place = Attributes(element.attrib)
    type_name, size = type_name or place.text("precision", precision(at)), place.integer("size")
    count = size * 8 // bits_of(type_name)
    if shape is not None and bits_of(type_name) >= 8 and count != math.prod(shape):
        raise InvalidModelError(f"its {name} do not match their shape: {count} numbers for {list(shape)}")
    return at.context.weights.tensor(type_name, [count] if shape is None else shape, place.integer("offset"), size)


def optional_blob(at: Site, name: str, shape: Sequence[int] | None = None) -> Value | None:
    weights = stored(at, name, shape)
    return None if weights is None else at.b.constant(weights)


def blob(at: Site, name: str, shape: Sequence[int] | None = None) -> Value:
    found = optional_blob(at, name, shape)
    if found is None:
        raise InvalidModelError(f"it has no {name}")
    return found


def blob_tensors(at: Site) -> list[SourceTensor]:
    """For reports, which count weights among a node's operands."""
    try:
        found = {name: stored(at, name) for name in ("weights", "biases")}
    except UnsupportedError:
        return []
    return [SourceTensor(f"{at.layer.name}/{name}", w.type(), w) for name, w in found.items() if w is not None]


def held_to_ports(at: Site, results: list[Value]) -> list[Value]:
    """No runtime can check these files any more, so every size that we infer must be the declared one."""
    if at.declared is None:
        return results
    held = []
    for value, port in zip(results, at.layer.outputs):
        if value.shape != port.dims and value.type.is_static:
            # Old ports have no scalars, and pad some results to four axes.
            if [size for size in value.shape if size != 1] != [size for size in port.dims if size != 1]:
                raise InvalidModelError(f"its port declares {list(port.dims)}, but the layer gives {list(value.shape)}")
            value = at.b.reshape(value, port.dims)
        held.append(value)
    return held
