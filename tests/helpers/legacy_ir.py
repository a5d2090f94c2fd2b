"""Writes small files in legacy OpenVINO IR, which no installed tool can."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np


@dataclass(frozen=True)
class LegacyPort:
    layer: int
    id: int
    shape: tuple


class LegacyNet:
    def __init__(self, version=6):
        self.root = Element("net", name="legacy", version=str(version), batch="1")
        self._layers, self._edges = SubElement(self.root, "layers"), SubElement(self.root, "edges")
        self._weights = bytearray()

    def add(self, type, inputs, *shapes, blobs=None, data_tag="data", **attributes):
        """A layer with results of `shapes`, named after its type and place. Returns its port, or a list of them."""
        id = len(self._layers)
        layer = SubElement(self._layers, "layer", id=str(id), name=f"{type}{id}", type=type, precision="FP32")
        texts = {name: ",".join(map(str, np.ravel(value))) for name, value in attributes.items()}
        SubElement(layer, data_tag, {name.replace("__", "-").rstrip("_"): text for name, text in texts.items()})
        results = [LegacyPort(id, 10 + n, tuple(shape)) for n, shape in enumerate(shapes)]
        for tag, ports in (("input", enumerate(inputs)), ("output", ((port.id, port) for port in results))):
            side = SubElement(layer, tag)
            for port_id, port in ports:
                element = SubElement(side, "port", id=str(port_id))
                for size in port.shape:
                    SubElement(element, "dim").text = str(size)
        for place, port in enumerate(inputs):
            ends = {"from-layer": port.layer, "from-port": port.id, "to-layer": id, "to-port": place}
            SubElement(self._edges, "edge", {name: str(end) for name, end in ends.items()})
        holder = SubElement(layer, "blobs")
        for name, array in (blobs or {}).items():
            raw = np.asarray(array, np.float32).tobytes()
            SubElement(holder, name, offset=str(len(self._weights)), size=str(len(raw)))
            self._weights += raw
        return results[0] if len(results) == 1 else results

    def input(self, *shape):
        return self.add("Input", [], shape)

    def constant(self, array):
        return self.add("Const", [], np.shape(array), blobs={"custom": array})

    def save(self, path):
        path.write_bytes(tostring(self.root))
        path.with_suffix(".bin").write_bytes(self._weights)
        return path
