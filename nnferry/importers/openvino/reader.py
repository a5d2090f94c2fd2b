"""Walks the layers of a file, and gives the model its interface."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from nnferry.errors import InvalidModelError, UnsupportedError, context
from nnferry.formats import xml
from nnferry.formats.openvino import ForeignLayer, split_names
from nnferry.importers.files import map_file
from nnferry.importers.openvino import document, interface, layers
from nnferry.importers.openvino import legacy as legacy_layers
from nnferry.importers.openvino.attributes import Attributes
from nnferry.importers.openvino.document import Layer, LayerPort, Network
from nnferry.importers.openvino.legacy.blobs import blob_tensors, held_to_ports
from nnferry.importers.openvino.site import Context, Site, legacy, modern
from nnferry.importers.openvino.unread import UNREAD
from nnferry.importers.openvino.weights import WeightFile, computed_in, element_type
from nnferry.importers.session import ImportSession
from nnferry.importers.validation import at_least, check_operand_count
from nnferry.ir import Model, Port, Source, SourceTensor, TensorType, Value, free, ops
from nnferry.support.discovery import modules_in

_VERSIONS = (2, 3, 4, 5, 6, 7, 10, 11)
_NEWEST_OPSET = 17
# A loop's body is built several times, so the work grows exponentially with nesting.
_MAX_NESTING = 16
_MAX_REBUILDS = 256


def read(path: Path, session: ImportSession) -> Model:
    root = xml.parse(map_file(path)[:])
    with context("<net>"):
        version = Attributes(root.attrib).integer("version")
    if version not in _VERSIONS:
        raise UnsupportedError(f"IR version {version} is not supported", "versions 2 to 7, 10 and 11 are")
    modules_in(layers)
    modules_in(legacy_layers)
    return _Reader(root, version, WeightFile(path, session.options.weights), session).model()


class _Reader:
    def __init__(self, root: Element, version: int, weights: WeightFile, session: ImportSession) -> None:
        self._root = root
        self._session = session
        self._context = Context(session, weights, version, root.get("precision", "FP32"), self)
        self._converters = legacy if self._context.is_legacy else modern
        self._bodies: dict[tuple[Layer, str], Network] = {}
        self._builds: dict[int, int] = {}
        self._sources: dict[Layer, Source] = {}
        self._constants: dict[Layer, list[Value]] = {}
        self._depth = 0

    def model(self) -> Model:
        network, shared = document.network(self._root), self._context
        inputs = network.of_type("Input" if shared.is_legacy else "Parameter")
        bound = {layer: interface.declare_input(layer, shared, self._root) for layer in inputs}
        values = self._walk(network, bound)
        outputs = self._ends(network, values) if shared.is_legacy else self._results(network, values)
        return self._session.finish(
            interface.uniquely_named(outputs),
            self._next_states(network, values),
            name=self._root.get("name") or "model",
            files=[shared.weights.path] if shared.weights.was_read else [],
            properties=document.properties(self._root),
        )

    def _results(self, network: Network, values: Mapping[Layer, list[Value]]) -> list[tuple[Port, Value]]:
        outputs = []
        for result in network.of_type("Result"):
            (feeder, index), (value,) = result.feeds[0], values[result]
            names = split_names(result.element.get("output_names", "")) or feeder.outputs[index].names
            stored = interface.as_stored(self._context, value, feeder, index)
            outputs.append((interface.port_named(feeder.output_name(index), names, self._context), stored))
        return outputs

    def _ends(self, network: Network, values: Mapping[Layer, list[Value]]) -> list[tuple[Port, Value]]:
        """A legacy file's outputs are whatever no layer uses."""
        used = {feed for layer in network.layers for feed in layer.feeds}
        return [
            (Port(layer.output_name(index)), value)
            for layer in network.layers
            for index, value in enumerate(values[layer])
            if (layer, index) not in used and layer.type != "Const"
        ]

    def _next_states(self, network: Network, values: Mapping[Layer, list[Value]]) -> list[Value]:
        states = dict(self._context.read)
        for layer in filter(_assigns, network.layers):
            name = layer.attributes.get("variable_id", layer.attributes.get("id", "")).strip()
            if name in states:
                (feeder, index), b = layer.feeds[0], self._session.b
                start, after = states[name].type, values[feeder][index]
                if not start.admits(after.type):
                    b.sources = (self._sources[layer],)
                    after = b.emit(ops.Opaque(layer.type, "a variable that changes its size or type", (start,)), after)
                states[name] = after
        if all(start.type.is_static for start in self._context.read.values()):
            return list(states.values())
        # A cache goes by its layers, which is not the order in which they are first needed.
        names = sorted(states, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
        self._session.order_states(names)
        return [states[name] for name in names]

    def body(self, layer: Layer, tag: str) -> Network:
        if (layer, tag) not in self._bodies:
            element = layer.element.find(tag)
            if element is None:
                raise InvalidModelError(f"it has no <{tag}>")
            self._bodies[layer, tag] = document.network(element, has_open_inputs=self._context.is_legacy)
        return self._bodies[layer, tag]

    def build(self, network: Network, bound: Mapping[Layer, Value]) -> dict[Layer, list[Value]]:
        builds = self._builds[id(network)] = self._builds.get(id(network), 0) + 1
        if self._depth >= _MAX_NESTING or builds > _MAX_REBUILDS:
            raise InvalidModelError("loops and branches are nested too deeply")
        if any(map(_assigns, network.layers)):
            raise UnsupportedError("a variable that is assigned within its body")
        self._depth += 1
        try:
            return self._walk(network, bound)
        finally:
            self._depth -= 1

    def _walk(self, network: Network, bound: Mapping[Layer, Value]) -> dict[Layer, list[Value]]:
        values: dict[Layer, list[Value]] = {}
        for layer in network.order:
            inputs = [values[feeder][index] for feeder, index in layer.feeds]
            if layer in bound:
                values[layer] = [bound[layer]]
            elif layer.type == "Result":
                if len(inputs) != 1 or layer.outputs:
                    raise InvalidModelError(f"{layer} must have one input and no output")
                values[layer] = inputs
            elif layer.type == "Const":
                if layer not in self._constants:
                    self._constants[layer] = self._converted(layer, inputs)
                values[layer] = self._constants[layer]
            else:
                values[layer] = self._converted(layer, inputs)
        return values

    def _converted(self, layer: Layer, inputs: list[Value]) -> list[Value]:
        source = self._sources.get(layer) or self._source(layer, inputs)
        results = self._session.convert(
            source,
            inputs,
            lambda: self._built(layer, inputs),
            lambda: [_declared(port, layer) for port in layer.outputs],
            lambda: None if self._context.is_legacy else _foreign(layer),
            is_known=layer.type.lower() in self._converters or self._session.definition(layer.type) is not None,
            why_unknown=lambda: _why_unread(layer),
        )
        named = [(_names(layer, index), value) for index, value in enumerate(results)]
        source.outputs = tuple([SourceTensor(names[0], value.type, value.weights) for names, value in named])
        if layer.type == "Const" and results and results[0].is_constant:
            self._session.sources.pop()  # a constant is an operand, as in the other formats
        if self._depth:
            return results
        return [self._session.define(names, value) for names, value in named]

    def _source(self, layer: Layer, inputs: Sequence[Value]) -> Source:
        operands = [
            SourceTensor(_names(feeder, index)[0], value.type, value.weights)
            for (feeder, index), value in zip(layer.feeds, inputs)
        ]
        if self._context.is_legacy:
            with context(str(layer)):
                operands += blob_tensors(Site(layer, self._context, inputs))
        self._sources[layer] = Source(layer.name, layer.type, "", layer.opset, layer.attributes, tuple(operands))
        return self._sources[layer]

    def _built(self, layer: Layer, inputs: Sequence[Value]) -> list[Value]:
        at = Site(layer, self._context, inputs)
        converter = self._converters.get(layer.type.lower())
        if converter is None and (definition := self._session.definition(layer.type)):
            return _held_to_first_port(at, definition.apply(inputs, layer.attributes.get, len(layer.outputs)))
        if converter is None:
            raise UnsupportedError(_why_unread(layer))
        if at.opset > _NEWEST_OPSET:
            raise UnsupportedError(f"opset {at.opset} is newer than {_NEWEST_OPSET}")
        check_operand_count(converter, inputs)
        if not _assigns(layer):
            at_least(1, layer.outputs, "outputs")
        built = converter(at, *inputs)
        results = ([built] if isinstance(built, Value) else list(built))[: len(layer.outputs)]
        if len(results) < len(layer.outputs):
            raise UnsupportedError(f"{len(layer.outputs)} results")
        return held_to_ports(at, results) if self._context.is_legacy else results


def _held_to_first_port(at: Site, results: list[Value]) -> list[Value]:
    """The results of a user's definition, which may be that of another operator."""
    if (dims := at.declared) and min(dims) >= 0 and not results[0].type.admits(results[0].type.with_shape(dims)):
        raise InvalidModelError(f"its definition gives {results[0].type}, but the file declares the shape {list(dims)}")
    return results


def _why_unread(layer: Layer) -> str:
    is_standard = layer.element.get("version", "").startswith("opset")
    return UNREAD.get(layer.type, "not implemented" if is_standard else "a custom operator")


def _declared(port: LayerPort, layer: Layer) -> TensorType | None:
    try:
        dtype = computed_in(element_type(port.precision or layer.element.get("precision", "FP32")))
    except UnsupportedError:
        return None
    return TensorType(dtype, tuple(size if size >= 0 else free() for size in port.dims))


def _assigns(layer: Layer) -> bool:
    return layer.type.lower() in ("assign", "memory") and bool(layer.feeds)


def _names(layer: Layer, index: int) -> tuple[str, ...]:
    return (*layer.outputs[index].names, layer.output_name(index))


def _foreign(layer: Layer) -> ForeignLayer | None:
    """None for a layer whose meaning lies outside its attributes: in the weights, a body or a variable."""
    if layer.type == "Const" or "variable_id" in layer.attributes:
        return None
    if any(child.tag not in ("data", "input", "output", "rt_info") for child in layer.element):
        return None
    return ForeignLayer(layer.type, layer.element.get("version", "extension"), layer.attributes)
