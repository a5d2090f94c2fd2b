"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx_messages import GraphProto
from nnferry.importers.onnx.branches import convert_if, plain_tensors, probe
from nnferry.importers.onnx.call import Call, converts
from nnferry.importers.onnx.lists import Packing
from nnferry.importers.onnx.scope import AnyList, Item
from nnferry.importers.validation import at_least
from nnferry.ir import Builder, DType, TensorType, Value, ops, regions

# A loop that changes a rank can only be written out.
MAX_UNROLLED = 1024
_INDEX = TensorType(DType.INT64, ())

# From the round's number and the carried values: whether to go on, the next carried values, and the rows to stack.
Round = Callable[[Value, list[Value]], list[Value]]

converts("If")(convert_if)


class _Stack:
    """The rows that a loop gives, one a round, as carried values."""

    def __init__(self, b: Builder, row: TensorType, count: Value | None) -> None:
        self.b = b
        self.row = row
        self.is_allocated = count is not None and row.is_static
        if row.is_static:
            self.initial = [b.full([count or 0, *row.static_shape], 0, row.dtype)]
        else:  # the rows' sizes are not known before the first round, so they are kept flat beside their shape
            sizes = [size if isinstance(size, int) else 0 for size in row.shape]
            self.initial = [b.full([0], 0, row.dtype), b.vector(sizes)]

    def extended(self, carried: Sequence[Value], index: Value, row: Value) -> list[Value]:
        b = self.b
        if self.is_allocated:
            return [b.emit(ops.ScatterND(), carried[0], b.reshape(index, [1, 1]), b.unsqueeze(row, [0]))]
        if self.row.is_static:
            return [b.concat([carried[0], b.unsqueeze(row, [0])], 0)]
        return [b.concat([carried[0], b.reshape(row, [-1])], 0), b.shape(row)]

    def result(self, carried: Sequence[Value], rounds: Value) -> Value:
        if self.row.is_static:
            return carried[0]
        sizes = [
            size if isinstance(size, int) else self.b.gather(carried[1], n) for n, size in enumerate(self.row.shape)
        ]
        return self.b.reshape(carried[0], [rounds, *sizes])


def _repeat(call: Call, limit: Value | None, goes_on: Value, initial: list[Value], one_round: Round) -> list[Value]:
    """The last carried values, then the stacked rows."""
    b, count = call.b, len(initial)
    can_stop, row_types = _first_look(call, goes_on, initial, one_round)
    known_count = None if can_stop or limit is None else b.maximum(limit, 0)
    stacks = [_Stack(b, row, known_count) for row in row_types]

    def parts(carried: list[Value]) -> tuple[list[Value], list[list[Value]]]:
        rest = iter(carried[1 + can_stop :])
        return [next(rest) for _ in initial], [[next(rest) for _ in stack.initial] for stack in stacks]

    def condition(carried: list[Value]) -> Value:
        flag = carried[1] if can_stop else goes_on
        if limit is None:
            return flag
        is_below = b.emit(ops.Less(), carried[0], limit)
        return b.emit(ops.And(), is_below, flag) if can_stop else is_below

    def body(carried: list[Value]) -> list[Value]:
        index, (values, stacked) = carried[0], parts(carried)
        flag, *results = one_round(index, values)
        rows = [
            v for stack, held, row in zip(stacks, stacked, results[count:]) for v in stack.extended(held, index, row)
        ]
        return [b.add(index, 1), *[flag][:can_stop], *results[:count], *rows]

    first = [b.scalar(0), *[goes_on][:can_stop], *initial, *(value for stack in stacks for value in stack.initial)]
    last = b.loop(first, condition, body)
    values, stacked = parts(last)
    return [*values, *(stack.result(held, known_count or last[0]) for stack, held in zip(stacks, stacked))]


def _first_look(call: Call, goes_on: Value, initial: list[Value], one_round: Round) -> tuple[bool, list[TensorType]]:
    """Whether the loop can stop before its limit, and the types of its rows."""
    types = [value.type.without_contents() for value in initial]
    while True:
        flag, *results = probe(call.b, [_INDEX, *types], lambda given: one_round(given[0], given[1:]))
        if not all(type.is_known for type in (flag, *results)):
            raise UnsupportedError(f"its body has {call.reader.last_refusal}")
        wider = regions.widened(types, results[: len(types)], initial)
        if wider == types:
            return not goes_on.type.integers == flag.integers == (1,), results[len(types) :]
        types = wider


@converts("Loop")
def loop(call: Call) -> Sequence[Item]:
    b, body, true = call.b, call.message("body", GraphProto), call.b.constant(True, DType.BOOL)
    limit = call.scalar(0) if call.optional(0) else None
    if limit is not None and limit.is_constant and limit.array() >= ops.END:
        limit = None
    goes_on = call.scalar(1) if call.optional(1) else true

    def declared_like(index: int, scalar: Value) -> Value:
        return b.with_rank(scalar, len(body.input[index].type.tensor_type.shape.dim))

    def one_round(index: Value, carried: Sequence[Item | None]) -> list[Item]:
        at_least(2 + len(carried), body.input, "inputs in its body")
        at_least(1 + len(carried), body.output, "outputs in its body")
        flag, *results = call.run(body, [declared_like(0, index), declared_like(1, true), *carried])
        (flag,) = plain_tensors([flag])
        return [b.reshape(flag, []) if flag.type.is_known else flag, *results]

    count, packing = len(call.items[2:]), Packing(b)

    def packed_round(index: Value, carried: list[Value]) -> list[Value]:
        flag, *results = one_round(index, packing.unpack(carried))
        return [*plain_tensors([flag]), *packing.pack(results[:count]), *plain_tensors(results[count:])]

    def repeated() -> list[Item]:
        return packing.unpack(_repeat(call, limit, goes_on, packing.pack(call.items[2:]), packed_round))

    def unrolled() -> list[Item]:
        return _unrolled(call, limit, goes_on, one_round)

    # Written out, a loop leaves a sequence of known length, which needs no tensors to hold it.
    has_sequences = any(isinstance(item, AnyList) for item in call.items)
    can_unroll = limit is not None and limit.is_constant and 0 < limit.array() <= MAX_UNROLLED
    if has_sequences and can_unroll:
        with suppress(UnsupportedError):
            return unrolled()
    try:
        return packing.settled(repeated)
    except UnsupportedError:
        if has_sequences or not can_unroll:
            raise
    return unrolled()


def _unrolled(
    call: Call, limit: Value | None, goes_on: Value, one_round: Callable[[Value, Sequence[Item | None]], list[Item]]
) -> list[Item]:
    b, count, carried, rows = call.b, len(call.items) - 2, call.items[2:], []
    for index in range(int(limit.array()) if limit else 0):
        if not goes_on.is_constant:
            raise UnsupportedError("a changing rank in a loop whose length is known only at run time")
        if not goes_on.array():
            break
        start = len(b.created)
        flag, *results = one_round(b.scalar(index), carried)
        for node in b.created[start:]:  # with one seed, every round would draw the same numbers
            if isinstance(node.op, ops.Random) and node.op.seed:
                node.op = replace(node.op, seed=(node.op.seed[0], node.op.seed[1] + index))
        (goes_on,), carried = plain_tensors([flag]), [*results[:count]]
        rows.append(plain_tensors(results[count:]))
    return [*filter(None, carried), *(b.stack(column, 0) for column in zip(*rows))]


def _scanned(call: Call, operands: list[Value], input_directions: str) -> list[Value]:
    b, body, scanned_count = call.b, call.message("body", GraphProto), call.integer("num_scan_inputs")
    if not 0 < scanned_count <= len(operands):
        raise InvalidModelError(f"it cannot scan {scanned_count} of {len(operands)} operands")
    states, true = operands[:-scanned_count], b.constant(True, DType.BOOL)

    def setting(name: str, index: int) -> int:
        return at_least(index + 1, values, name)[index] if (values := call.integers(name, ())) else 0

    def directed(x: Value, name: str, index: int) -> Value:
        return b.emit(ops.Reverse((0,)), x) if setting(name, index) else x

    sequences = [
        directed(b.move_axis(x, setting("scan_input_axes", n), 0), input_directions, n)
        for n, x in enumerate(operands[-scanned_count:])
    ]

    def one_round(index: Value, carried: list[Value]) -> list[Value]:
        return [true, *plain_tensors(call.run(body, [*carried, *(b.gather(x, index) for x in sequences)]))]

    results = _repeat(call, b.dim(sequences[0], 0), true, states, one_round)
    stacked = [
        b.move_axis(directed(y, "scan_output_directions", n), 0, setting("scan_output_axes", n))
        for n, y in enumerate(results[len(states) :])
    ]
    return [*results[: len(states)], *stacked]


@converts("Scan", since=9)
def scan(call: Call) -> list[Value]:
    return _scanned(call, call.inputs(), "scan_input_directions")


@converts("Scan", before=9)
def batched_scan(call: Call) -> list[Value]:
    if call.optional(0):
        raise UnsupportedError("sequence lengths")
    b, operands = call.b, [call.input(index) for index in range(1, len(call.items))]
    true = b.constant(True, DType.BOOL)

    def one_sample(index: Value, _: list[Value]) -> list[Value]:
        return [true, *_scanned(call, [b.gather(x, index) for x in operands], "directions")]

    return _repeat(call, b.dim(operands[0], 0), true, [], one_sample)
