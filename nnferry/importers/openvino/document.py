"""The XML file as layers in an order of execution."""

from __future__ import annotations

import functools
import graphlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from nnferry.errors import InvalidModelError
from nnferry.formats.openvino import PROPERTY_SEPARATOR, split_names
from nnferry.support.records import frozen

_MAX_PROPERTY_DEPTH = 16


@dataclass(slots=True)
class LayerPort:
    id: str
    dims: tuple[int, ...]  # -1 for a free size
    precision: str | None
    names: tuple[str, ...]


@dataclass(eq=False, slots=True)
class Layer:
    id: str
    name: str
    type: str
    opset: int | None
    attributes: dict[str, str]
    inputs: list[LayerPort]
    outputs: list[LayerPort]
    element: Element
    # For each input, the layer that feeds it and the place of the port among that layer's outputs.
    feeds: list[tuple[Layer, int]] = field(default_factory=list)

    def __str__(self) -> str:
        return f'{self.type} "{self.name}"'

    def output_name(self, index: int) -> str:
        """What the Inference Engine called a result."""
        return self.name if len(self.outputs) == 1 else f"{self.name}.{index}"


@frozen
class Network:
    layers: list[Layer]  # as the file lists them
    order: list[Layer]

    def of_type(self, type: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.type == type]


def network(element: Element, *, has_open_inputs: bool = False) -> Network:
    """The layers and edges under `element`, which is the net or the body of a layer.

    A legacy body has open inputs. Each gets a Parameter, whose id is those of the layer and the port, as in "3:0".
    """
    layers: dict[str, Layer] = {}
    for child in element.iterfind("layers/layer"):
        layer = _layer(child)
        if layers.setdefault(layer.id, layer) is not layer:
            raise InvalidModelError(f"{layer} and {layers[layer.id]} have the same id, {layer.id}")
    _connect(element, layers, has_open_inputs)
    return Network(list(layers.values()), _ordered(list(layers.values())))


def _layer(element: Element) -> Layer:
    id, type = element.get("id", "").strip(), element.get("type", "").strip()
    name = element.get("name") or f"{type}_{id}"
    if not id or not type:
        raise InvalidModelError(f'the layer "{name}" has no id or no type')
    attributes: dict[str, str] = {}
    ports: dict[str, list[LayerPort]] = {"input": [], "output": []}
    for child in element:
        if child.tag in ports:
            ports[child.tag] = [_port(port, name) for port in child.findall("port")]
        elif child.tag.endswith("data"):  # version 2 has <convolution_data> and the like
            attributes.update(child.attrib)
    opset = _opset(element.get("version", ""))
    return Layer(id, name, type, opset, attributes, ports["input"], ports["output"], element)


@functools.lru_cache(maxsize=64)
def _opset(version: str) -> int | None:
    found = re.fullmatch(r"opset([0-9]{1,4})", version)
    return int(found[1]) if found else None


def _port(element: Element, layer: str) -> LayerPort:
    try:
        dims = tuple([int(dim.text or "") for dim in element.findall("dim")])
    except ValueError:
        raise InvalidModelError(f'a port of the layer "{layer}" has a size that is no whole number') from None
    names = element.get("names")
    return LayerPort(element.get("id", "").strip(), dims, element.get("precision"), split_names(names) if names else ())


def _connect(element: Element, layers: dict[str, Layer], has_open_inputs: bool) -> None:
    outputs = {(layer.id, port.id): (layer, n) for layer in layers.values() for n, port in enumerate(layer.outputs)}
    feeds: dict[tuple[str, str], tuple[Layer, int] | None] = {
        (layer.id, port.id): None for layer in layers.values() for port in layer.inputs
    }
    for edge in element.iterfind("edges/edge"):
        start = edge.get("from-layer", "").strip(), edge.get("from-port", "").strip()
        end = edge.get("to-layer", "").strip(), edge.get("to-port", "").strip()
        if start not in outputs or end not in feeds:
            (layer_id, port_id), way = (end, "to input") if start in outputs else (start, "from output")
            owner = layers.get(layer_id, f"the layer with id {layer_id}")
            raise InvalidModelError(f"a dangling edge leads {way} {port_id} of {owner}, which does not exist")
        if feeds[end] not in (None, outputs[start]):
            raise InvalidModelError(f"two edges lead to input {end[1]} of {layers[end[0]]}")
        feeds[end] = outputs[start]
    for layer in list(layers.values()):
        for port in layer.inputs:
            feed = feeds[layer.id, port.id]
            if feed is None and has_open_inputs:
                id = f"{layer.id}:{port.id}"
                feed = layers.setdefault(id, Layer(id, id, "Parameter", None, {}, [], [port], Element("layer"))), 0
            if feed is None:
                raise InvalidModelError(f"input {port.id} of {layer} is dangling: no edge leads to it")
            layer.feeds.append(feed)


def _ordered(layers: list[Layer]) -> list[Layer]:
    """The file's own order if it is one of execution."""
    places = {layer: place for place, layer in enumerate(layers)}
    if all(places[feeder] < places[layer] for layer in layers for feeder, _ in layer.feeds):
        return layers
    sorter = graphlib.TopologicalSorter({layer: [feeder for feeder, _ in layer.feeds] for layer in layers})
    try:
        return list(sorter.static_order())
    except graphlib.CycleError as error:
        raise InvalidModelError(f"the layers form a cycle through {error.args[1][0]}") from None


def properties(root: Element) -> dict[str, str]:
    """The model's rt_info, and what older converters wrote in its place."""
    found: dict[str, str] = {}
    for section in root:
        if section.tag in ("rt_info", "meta_data"):
            found.update(_entries(section, ()))
    return found


def _entries(element: Element, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if len(path) > _MAX_PROPERTY_DEPTH:
        raise InvalidModelError(f"the rt_info is nested more than {_MAX_PROPERTY_DEPTH} deep")
    for child in element:
        key = (*path, child.get("name", child.tag) if child.tag == "info" else child.tag)
        if (value := child.get("value")) is not None:
            yield PROPERTY_SEPARATOR.join(key), value
        yield from _entries(child, key)
