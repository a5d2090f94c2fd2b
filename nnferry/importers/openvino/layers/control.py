"""If, Loop and TensorIterator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.importers.openvino.attributes import Attributes
from nnferry.importers.openvino.document import Layer, LayerPort, Network
from nnferry.importers.openvino.site import Site, legacy, modern, scalar
from nnferry.ir import Builder, DType, Value, ops
from nnferry.ir.op import require
from nnferry.ir.types import normalize_axis
from nnferry.support.records import frozen

# A result within a body: a layer, and the place among its values.
_Inner = tuple[Layer, int]


@frozen
class _Link:
    """An entry of a port map."""

    outer: int | None  # the place among the layer's own inputs or outputs
    inner: _Inner
    details: Attributes


class _Body:
    def __init__(self, at: Site, tag: str, map_tag: str) -> None:
        self.at = at
        self.network: Network = at.context.bodies.body(at.layer, tag)
        self._layers = {layer.id: layer for layer in self.network.layers}
        self.inputs = self._links(f"{map_tag}/input", at.layer.inputs, is_input=True)
        self.outputs = self._links(f"{map_tag}/output", at.layer.outputs, is_input=False)
        self.back_edges = {
            self._inner(edge.get("to-layer"), edge.get("to-port"), is_input=True)[0]: self._inner(
                edge.get("from-layer"), edge.get("from-port"), is_input=False
            )
            for edge in at.layer.element.iterfind("back_edges/edge")
        }

    def _links(self, path: str, ports: Sequence[LayerPort], *, is_input: bool) -> list[_Link]:
        links, ids = [], [port.id for port in ports]
        for entry in self.at.layer.element.iterfind(path):
            details = Attributes(entry.attrib)
            outer = details.integer("external_port_id")
            # Some converters number a branch's outputs from 0, and not by their ids.
            place = None if outer < 0 else ids.index(str(outer)) if str(outer) in ids else outer
            require(place is None or place < len(ids), f"its port map names the port {outer}, which it does not have")
            inner = self._inner(entry.get("internal_layer_id"), entry.get("internal_port_id"), is_input=is_input)
            links.append(_Link(place, inner, details))
        return links

    def _inner(self, layer_id: str | None, port_id: str | None, *, is_input: bool) -> _Inner:
        is_legacy = self.at.context.is_legacy
        layer = self._layers.get(f"{layer_id}:{port_id}" if is_legacy and is_input else layer_id or "")
        if layer is None:
            raise InvalidModelError(f"its body has no layer with id {layer_id} to connect")
        ids = [port.id for port in layer.outputs]
        if is_input or not is_legacy:
            require(len(ids) == 1 or layer.type == "Result", f"{layer} in its body must have one output")
            return layer, 0
        require(port_id in ids, f"{layer} in its body has no output {port_id} to connect")
        return layer, ids.index(port_id or "")

    def results(self) -> list[_Link]:
        """One for each output of the layer."""
        by_place = {link.outer: link for link in self.outputs}
        require(by_place.keys() >= set(range(len(self.at.layer.outputs))), "its port map leaves out an output")
        return [by_place[place] for place in range(len(self.at.layer.outputs))]

    def run(self, bound: Mapping[Layer, Value], wanted: Sequence[_Inner]) -> list[Value]:
        values = self.at.context.bodies.build(self.network, bound)
        results = [values[layer][index] for layer, index in wanted]
        for value in results:
            if not value.type.is_known:
                raise UnsupportedError("its body has an operator whose result has no known type")
        return results


@modern("If")
def branch(at: Site, condition: Value, *others: Value) -> list[Value]:
    operands = (condition, *others)

    def taken(way: str) -> list[Value]:
        body = _Body(at, f"{way}_body", f"{way}_port_map")
        bound = {link.inner[0]: operands[link.outer] for link in body.inputs if link.outer is not None}
        return body.run(bound, [link.inner for link in body.results()])

    return at.b.branch(at.b.cast(condition, DType.BOOL), lambda: taken("then"), lambda: taken("else"))


def _in_steps(b: Builder, x: Value, details: Attributes) -> Value:
    """The parts that the rounds take of x, along a new first axis."""
    axis, stride = normalize_axis(details.integer("axis"), x.rank), details.integer("stride", 1)
    part = details.integer("part_size", abs(stride))
    if abs(stride) != part or not part:
        raise UnsupportedError("parts that overlap or leave gaps")
    # The bounds lie between elements, and -1 is after the last.
    start, end = details.integer("start", 0), details.integer("end", -1)
    low, high = (start, end) if stride > 0 or (start, end) == (0, -1) else (end, start)
    if (low, high) != (0, -1):
        x = b.slice(x, [axis], [low + (low < 0)], [ops.END if high == -1 else high + (high < 0)])
    sizes = b.dims(x)
    sizes[axis : axis + 1] = b.emit(ops.FloorDiv(), sizes[axis], part), b.constant(part, DType.INT64)
    steps = b.move_axis(b.reshape(x, sizes), axis, 0)
    return steps if stride > 0 else b.emit(ops.Reverse((0,)), steps)


def _joined(b: Builder, steps: Value, details: Attributes) -> Value:
    """The inverse of `_in_steps`."""
    if details.integer("stride", 1) < 0:
        steps = b.emit(ops.Reverse((0,)), steps)
    if steps.rank == 1:
        return steps
    axis = normalize_axis(details.integer("axis"), steps.rank - 1)
    steps = b.move_axis(steps, 0, axis)
    sizes = b.dims(steps)
    return b.reshape(steps, [*sizes[:axis], b.mul(*sizes[axis : axis + 2]), *sizes[axis + 2 :]])


def _is_stepped(link: _Link) -> bool:
    return link.details.has("axis")


class _Loop:
    """Carries the round's number, whether to go on, what the back edges return, and a store for each result."""

    def __init__(self, at: Site, operands: Sequence[Value]) -> None:
        self._b, self._body = at.b, _Body(at, "body", "port_map")
        body, b = self._body, at.b
        fed = [(link, operands[link.outer]) for link in body.inputs if link.outer is not None]
        self._stepped = {link.inner[0]: _in_steps(b, x, link.details) for link, x in fed if _is_stepped(link)}
        self._given = {link.inner[0]: x for link, x in fed if not _is_stepped(link)}
        self._counters = [link.inner[0] for link in body.inputs if link.details.has("purpose")]
        self._test = next((link.inner for link in body.outputs if link.details.has("purpose")), None)
        self._returned = {layer: inner for layer, inner in body.back_edges.items() if layer in self._given}
        self._results = body.results()

    @property
    def length(self) -> Value | None:
        """The number of parts in the inputs that are taken in steps."""
        return next((self._b.dim(steps, 0) for steps in self._stepped.values()), None)

    def _round(self, number: Value, returned: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        """Whether to go on, the values of the back edges, and those of the results."""
        b, bound = self._b, {**self._given, **dict(zip(self._returned, returned))}
        bound.update({layer: b.gather(steps, number) for layer, steps in self._stepped.items()})
        for layer in self._counters:
            if layer not in self._returned:
                dtype = Site(layer, self._body.at.context, []).dtype("element_type", "i64")
                bound[layer] = b.reshape(b.cast(number, dtype), [1] * len(layer.outputs[0].dims))
        wanted = [*self._returned.values(), *(link.inner for link in self._results)]
        values = self._body.run(bound, [*wanted, self._test] if self._test else wanted)
        goes_on = scalar(b, values.pop(), DType.BOOL) if self._test else b.constant(True)
        return goes_on, values[: len(returned)], values[len(returned) :]

    def build(self, limit: Value | None, starts: Value) -> list[Value]:
        b, zero = self._b, self._b.constant(0, DType.INT64)
        initial = [self._given[layer] for layer in self._returned]
        # A trial round on stand-ins gives the results' types, and shows whether the body can end the loop.
        trial, _, _ = self._round(
            Value(zero.type.without_contents()), [Value(x.type.without_contents()) for x in initial]
        )
        _, _, samples = self._round(zero, initial)
        is_counted = all(test.is_constant and bool(test.array()) for test in (trial, starts))
        count = limit if is_counted else None
        stored = [n for n, link in enumerate(self._results) if _is_stepped(link) or link.inner not in self._sent]
        stores = [self._empty_store(self._results[n], samples[n], count) for n in stored]

        def goes_on(carried: list[Value]) -> Value:
            below = b.constant(True) if limit is None else b.emit(ops.Less(), carried[0], limit)
            return below if is_counted else b.emit(ops.And(), below, carried[1])

        def advance(carried: list[Value]) -> list[Value]:
            number, _, *rest = carried
            again, returned, results = self._round(number, rest[: len(initial)])
            pairs = zip(stored, rest[len(initial) :])
            kept = [self._stored(self._results[n], store, results[n], count and number) for n, store in pairs]
            return [b.add(number, 1), again, *returned, *kept]

        _, _, *final = b.loop([zero, starts, *initial, *stores], goes_on, advance)
        last = dict(zip(self._sent, final))
        filled = dict(zip(stored, final[len(initial) :]))
        return [
            _joined(b, filled[n], link.details) if _is_stepped(link) else filled.get(n) or last[link.inner]
            for n, link in enumerate(self._results)
        ]

    @property
    def _sent(self) -> list[_Inner]:
        return list(self._returned.values())

    def _empty_store(self, link: _Link, sample: Value, count: Value | None) -> Value:
        sizes = self._b.dims(sample)
        return self._b.full([count or 0, *sizes] if _is_stepped(link) else sizes, 0, sample.dtype)

    def _stored(self, link: _Link, store: Value, result: Value, place: Value | None) -> Value:
        b = self._b
        if not _is_stepped(link):
            return result
        if place is None:
            return b.concat([store, b.unsqueeze(result, [0])], 0)
        return b.emit(ops.ScatterND(), store, b.reshape(place, [1, 1]), b.unsqueeze(result, [0]))


@modern("TensorIterator")
@legacy("TensorIterator")
def tensor_iterator(at: Site, *operands: Value) -> list[Value]:
    iterator = _Loop(at, operands)
    return iterator.build(iterator.length or at.b.constant(1, DType.INT64), at.b.constant(True))


@modern("Loop")
def loop(at: Site, trips: Value, starts: Value, *others: Value) -> list[Value]:
    b, rounds = at.b, _Loop(at, (trips, starts, *others))
    require(trips.dtype.is_integer, f"the trip count is {trips.type}")
    trips = scalar(b, trips, DType.INT64)
    limit = b.where(b.emit(ops.Less(), trips, 0), ops.END, trips)
    if rounds.length is not None:
        limit = b.minimum(limit, rounds.length)
    is_endless = limit.is_constant and limit.array() >= ops.END
    return rounds.build(None if is_endless else limit, scalar(b, starts, DType.BOOL))
