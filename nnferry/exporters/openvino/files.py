"""Writes a net as the .xml and the .bin, one layer and one tensor at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from nnferry.exporters.names import Names
from nnferry.exporters.openvino.net import Body, Layer, Net, Tensor, shape_text, type_name
from nnferry.formats.openvino import PROPERTY_SEPARATOR, TYPE_NAMES, join_names
from nnferry.ir import Shape, Weights
from nnferry.ir.packing import pack

_ESCAPES = str.maketrans(
    {c: f"&#{ord(c)};" for c in "\t\n\r"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ALWAYS_KEPT = ("Parameter", "Result", "Assign")
_DECOMPRESSION = '<rt_info><attribute name="decompression" version="0"/></rt_info>'
# Tensors up to this many bytes are stored once for each content, and larger ones once for each origin.
_MAX_COMPARED = 4096
_MAX_PROPERTY_DEPTH = 8
_Properties: TypeAlias = dict[str, "str | _Properties"]


def fits_xml(text: str) -> bool:
    return _NOT_IN_XML.search(text) is None


def _quoted(value: object) -> str:
    if isinstance(value, str):
        return value if value.isidentifier() else _NOT_IN_XML.sub("\ufffd", value).translate(_ESCAPES)
    if isinstance(value, (list, tuple)):
        return ",".join([str(item) if type(item) is int else _quoted(item) for item in value])
    return str(value).lower()


def _attributes(attributes: Mapping[str, object]) -> str:
    return "".join([f' {name}="{_quoted(value)}"' for name, value in attributes.items()])


class _Writer:
    def __init__(self, weights: BinaryIO) -> None:
        self.operators = 0
        self._weights = weights
        self._end = 0
        self._places: dict[object, tuple[int, int]] = {}
        self._layer_names, self._tensor_names = Names(), Names()
        self._dims: dict[Shape, str] = {}

    def reserve(self, net: Net) -> None:
        for layer in net.layers:
            for name in (*layer.result_names, *(name for tensor in layer.outputs for name in tensor.names)):
                self._tensor_names.claim_if_free(name)

    def net(self, ids: Mapping[Layer, int], indent: str) -> Iterator[str]:
        names = self._named(list(ids))
        yield f"{indent}<layers>\n"
        for layer, id in ids.items():
            yield from self._layer(layer, id, names[layer], indent + "\t")
        yield f"{indent}</layers>\n{indent}<edges>\n"
        for layer, id in ids.items():
            for port, x in enumerate(layer.inputs):
                start = f'from-layer="{ids[x.layer]}" from-port="{len(x.layer.inputs) + x.index}"'
                yield f'{indent}\t<edge {start} to-layer="{id}" to-port="{port}"/>\n'
        yield f"{indent}</edges>\n"

    def _named(self, layers: Sequence[Layer]) -> dict[Layer, str]:
        """Of the layers that stand for one source node, the one with its result gets its name: by default, the last."""
        inputs = [layer for layer in layers if layer.type == "Parameter"]
        results = [layer for layer in layers if layer.name in layer.tensor_names]
        claimants = *inputs, *results, *reversed(layers)
        named = {layer for layer in claimants if self._layer_names.claim_if_free(layer.name)}
        return {layer: layer.name if layer in named else self._layer_names.claim(layer.name) for layer in layers}

    def _layer(self, layer: Layer, id: int, name: str, indent: str) -> Iterator[str]:
        self.operators += layer.type not in ("Const", "Parameter", "Result")
        heading = {"name": name, "type": layer.type, "version": layer.version}
        if layer.result_names:
            heading["output_names"] = join_names(layer.result_names)
        data = self._stored(layer.outputs[0]) if layer.type == "Const" else layer.attributes
        lines = [f"<data{_attributes(data)}/>"] if data else []
        if layer.decompresses:
            lines.append(_DECOMPRESSION)
        if layer.inputs:
            lines.append(f"<input>{''.join([self._port(n, x, ()) for n, x in enumerate(layer.inputs)])}</input>")
        if layer.outputs:
            ports = [self._port(len(layer.inputs) + x.index, x, self._names(x)) for x in layer.outputs]
            lines.append(f"<output>{''.join(ports)}</output>")
        yield f'{indent}<layer id="{id}"{_attributes(heading)}>\n' + "".join([f"{indent}\t{line}\n" for line in lines])
        for body in layer.bodies:
            yield from self._body(body, len(layer.inputs), indent + "\t")
        yield f"{indent}</layer>\n"

    def _names(self, x: Tensor) -> list[str]:
        preferred = x.layer.tensor_names[x.index] if x.layer.tensor_names else None
        return [*x.names, *self._tensor_names.claim_if_free(preferred)] if preferred else x.names

    def _port(self, id: int, x: Tensor, names: Sequence[str]) -> str:
        shape = x.type.shape
        if shape not in self._dims:
            self._dims[shape] = "".join(f"<dim>{size if isinstance(size, int) else -1}</dim>" for size in shape)
        named = f' names="{_quoted(join_names(names))}"' if names else ""
        precision = "NF4" if x.holds_nf4 else TYPE_NAMES[x.type.dtype][1]
        return f'<port id="{id}" precision="{precision}"{named}>{self._dims[shape]}</port>'

    def _body(self, body: Body, first_output: int, indent: str) -> Iterator[str]:
        ids = _needed(body.net)
        links = [("input", port, layer, "") for port, layer in body.inputs]
        links += [("output", port, layer, "") for port, layer in enumerate(body.outputs, first_output)]
        if body.condition is not None:
            links.append(("output", -1, body.condition, ' purpose="execution_condition"'))
        yield f"{indent}<{body.prefix}port_map>\n"
        for tag, port, layer, purpose in links:
            yield f'{indent}\t<{tag} external_port_id="{port}" internal_layer_id="{ids[layer]}"{purpose}/>\n'
        yield f"{indent}</{body.prefix}port_map>\n"
        if body.back_edges:
            edges = "".join(f'<edge from-layer="{ids[a]}" to-layer="{ids[b]}"/>' for a, b in body.back_edges)
            yield f"{indent}<back_edges>{edges}</back_edges>\n"
        yield f"{indent}<{body.prefix}body>\n"
        yield from self.net(ids, indent + "\t")
        yield f"{indent}</{body.prefix}body>\n"

    def _stored(self, x: Tensor) -> dict[str, object]:
        assert x.weights is not None
        if x.weights.key not in self._places:
            self._places[x.weights.key] = self._place(x.weights)
        offset, size = self._places[x.weights.key]
        return {
            "element_type": "nf4" if x.holds_nf4 else type_name(x.type.dtype),
            "shape": shape_text(x.type.shape),
            "offset": offset,
            "size": size,
        }

    def _place(self, weights: Weights) -> tuple[int, int]:
        raw = weights.stored().reshape(-1).view(np.uint8)
        if weights.dtype.bits < 8:
            raw = pack(raw, weights.dtype.bits)
        key = raw.tobytes() if raw.size <= _MAX_COMPARED else weights
        if key not in self._places:
            # OpenVINO maps the file, and reads the elements in place.
            self._end += self._weights.write(bytes(-self._end % 8))
            self._places[key] = self._end, raw.size
            self._end += self._weights.write(raw.data)
        return self._places[key]


def _needed(net: Net) -> dict[Layer, int]:
    """The layers that go into the file, with their ids."""
    needed: set[Layer] = set()
    for layer in reversed(net.layers):
        if layer in needed or layer.type in _ALWAYS_KEPT:
            needed.add(layer)
            needed.update([x.layer for x in layer.inputs])
    return {layer: id for id, layer in enumerate(filter(needed.__contains__, net.layers))}


def _nested(properties: Mapping[str, str]) -> _Properties:
    """A key stays whole if a part of it is empty, or its beginning has a value of its own."""
    tree: _Properties = {}
    for key, value in properties.items():
        parts = key.split(PROPERTY_SEPARATOR, _MAX_PROPERTY_DEPTH)
        if not all(parts) or any(PROPERTY_SEPARATOR.join(parts[:n]) in properties for n in range(1, len(parts))):
            parts = [key]
        branch = tree
        for part in parts[:-1]:
            child = branch.setdefault(part, {})
            assert isinstance(child, dict)
            branch = child
        branch[parts[-1]] = value
    return tree


def _rt_info(tree: _Properties, indent: str) -> Iterator[str]:
    for name, entry in tree.items():
        if isinstance(entry, str):
            yield f'{indent}<info name="{_quoted(name)}" value="{_quoted(entry)}"/>\n'
        else:
            yield f'{indent}<info name="{_quoted(name)}">\n'
            yield from _rt_info(entry, indent + "\t")
            yield f"{indent}</info>\n"


def write_files(net: Net, name: str, properties: Mapping[str, str], path: Path) -> int:
    """Returns the number of layers that compute something."""
    with path.with_suffix(".bin").open("wb") as weights, path.open("w", encoding="utf-8", newline="\n") as text:
        writer = _Writer(weights)
        writer.reserve(net)
        text.write(f'<?xml version="1.0"?>\n<net name="{_quoted(name)}" version="11">\n')
        text.writelines(writer.net(_needed(net), "\t"))
        text.writelines(["\t<rt_info>\n", *_rt_info(_nested(properties), "\t\t"), "\t</rt_info>\n</net>\n"])
        # OpenVINO takes an empty file for a missing one, even where the only constant is empty too.
        if not weights.tell():
            weights.write(bytes(8))
    return writer.operators
