"""Subgraphs and variables. What a branch or a loop may assign becomes a further result of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nnferry.errors import UnsupportedError
from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.lists import TensorList
from nnferry.importers.tflite.scope import Content, values_in
from nnferry.importers.tflite.variables import Handle
from nnferry.importers.validation import exactly
from nnferry.ir import Builder, DType, Value, ops, regions
from nnferry.ir.op import require

_MAX_BRANCHES = 64  # each lies inside the one before it
_CHOSEN = "a variable that is chosen at run time"


class _Region:
    """Runs the subgraphs of one operator, passing handles by and variables along."""

    def __init__(self, call: Call) -> None:
        self._scope = call.scope
        self._variables = call.scope.program.variables
        self._before = dict(self._variables.current)
        subgraphs = map(call.scope.program.file.subgraph, call.operator.subgraphs)
        assigned = set[Handle]().union(*map(self._variables.assigned_by, subgraphs))
        if assigned - self._before.keys():
            raise UnsupportedError("a variable that is first assigned inside a loop or branch")
        self.assigned = [key for key in self._before if key in assigned]

    def held(self) -> list[Value]:
        return [self._before[key] for key in self.assigned]

    def run(self, index: int, arguments: Sequence[Content], held: Sequence[Value]) -> list[Content]:
        """The subgraph's results, followed by the variables."""
        self._variables.current = self._before | dict(zip(self.assigned, held))
        try:
            results = [*self._scope.call(index, arguments), *(self._variables.current[key] for key in self.assigned)]
        finally:
            self._variables.current = dict(self._before)
        if not all(value.type.is_known for value in _values(results)):
            raise UnsupportedError(f"it runs {self._scope.program.last_skipped}")
        return results

    def finish(self, results: Sequence[Value]) -> list[Value]:
        """Take the variables from the end of the results."""
        count = len(results) - len(self.assigned)
        self._variables.current.update(zip(self.assigned, results[count:]))
        return list(results[:count])


def _contents(call: Call) -> list[Content]:
    return [call.scope.content(call.tensor(n)) for n in range(len(call.operator.inputs))]


def _values(contents: Sequence[Content]) -> list[Value]:
    return [value for content in contents for value in values_in(content)]


def _holding(content: Content, value: Value) -> Content:
    return content.holding(value) if isinstance(content, TensorList) else value


def _with_lists_allocated(call: Call, operands: list[Content], trial: Callable[[], object]) -> list[Content]:
    """A list that a region first writes needs its tensor before. A trial of the region shows for which elements."""
    waiting = [each for each in operands if isinstance(each, TensorList) and each.stacked is None]
    if not waiting:
        return operands
    for each in waiting:
        each.written.type = None
    b = call.scope.b

    def build(_: list[Value]) -> list[Value]:
        trial()
        return []

    regions.trace(b.created, [], build).discard()
    known = _values(operands)
    return [
        each.allocated(b, each.written.type, known)
        if isinstance(each, TensorList) and each.stacked is None and each.written.type
        else each
        for each in operands
    ]


def _one_of(call: Call, b: Builder, indices: Sequence[int], is_taken: Callable[[int], Value]) -> list[Content]:
    """Run the first of the subgraphs that is taken, or else the last."""
    region, given = _Region(call), _contents(call)[1:]
    if any(tensor.is_resource for tensor in call.operator.outputs):
        raise UnsupportedError(_CHOSEN)
    arguments = _with_lists_allocated(call, given, lambda: [region.run(n, given, region.held()) for n in indices])
    branches: list[list[Content]] = []

    def run(n: int) -> list[Value]:
        branches.append(region.run(indices[n], arguments, region.held()))
        if len(_values(branches[-1])) < len(branches[-1]):
            raise UnsupportedError("a branch that gives a list with no element")
        return _values(branches[-1])

    def choose(n: int) -> list[Value]:
        return run(n) if n == len(indices) - 1 else b.branch(is_taken(n), partial(run, n), partial(choose, n + 1))

    results = region.finish(choose(0))
    return [_holding(_least_known(kinds), value) for kinds, value in zip(zip(*branches), results)]


def _least_known(contents: Sequence[Content]) -> Content:
    return next((each for each in contents if isinstance(each, TensorList) and not each.is_uniform), contents[0])


@converts("IF", takes_complex=True)
def if_(call: Call, b: Builder) -> list[Content]:
    indices = [call.option("then_subgraph_index"), call.option("else_subgraph_index")]
    return _one_of(call, b, indices, lambda _: call.raw(0))


@converts("STABLEHLO_CASE", takes_complex=True)
def case(call: Call, b: Builder) -> list[Content]:
    indices, chosen = call.option("branch_subgraph_indices"), b.cast(call.raw(0), DType.INT32)
    require(0 < len(indices) <= _MAX_BRANCHES, f"it has {len(indices)} branches")
    return _one_of(call, b, indices, lambda n: b.emit(ops.Equal(), chosen, n))


def _loop(call: Call, b: Builder, region: _Region, initial: list[Content]) -> tuple[list[Content], list[Value]]:
    """The operands after the last round, and the variables."""
    condition, body = call.option("cond_subgraph_index"), call.option("body_subgraph_index")
    subgraph = call.scope.program.file.subgraph(body)
    require(len(subgraph.inputs) == len(subgraph.outputs) == len(initial), "the body does not fit the operands")
    # What the body only hands on is not carried, so that weights and sizes stay constants inside it.
    changing = [n for n, tensor in enumerate(subgraph.inputs) if subgraph.outputs[n] is not tensor]
    changing = [n for n in changing if values_in(initial[n])]
    uneven: set[int] = set()

    def operands(carried: Sequence[Value]) -> list[Content]:
        now = {n: _holding(initial[n], value) for n, value in zip(changing, carried)}
        return [now.get(n, content) for n, content in enumerate(initial)]

    def test(carried: list[Value]) -> Value:
        return exactly(1, _values(region.run(condition, operands(carried), carried[len(changing) :])[:1]), "results")[0]

    def step(carried: list[Value]) -> list[Value]:
        results = region.run(body, operands(carried), carried[len(changing) :])
        if any(isinstance(old, Handle) and old != new for old, new in zip(initial, results)):
            raise UnsupportedError(_CHOSEN)
        uneven.update(n for n in changing if _is_uniform(initial[n]) and not _is_uniform(results[n]))
        return _values([*(results[n] for n in changing), *results[len(initial) :]])

    last = b.loop([*_values([initial[n] for n in changing]), *region.held()], test, step)
    if uneven:  # the later rounds read what the first has written
        marked = [
            replace(x, is_uniform=False) if n in uneven and isinstance(x, TensorList) else x
            for n, x in enumerate(initial)
        ]
        return _loop(call, b, region, marked)
    return operands(last), last[len(changing) :]


def _is_uniform(content: Content) -> bool:
    return not isinstance(content, TensorList) or content.is_uniform


@converts("WHILE", "STABLEHLO_WHILE", takes_complex=True)
def while_(call: Call, b: Builder) -> list[Content]:
    region, given, program = _Region(call), _contents(call), call.scope.program
    if program.variables.assigned_by(program.file.subgraph(call.option("cond_subgraph_index"))):
        raise UnsupportedError("a loop whose condition assigns a variable")
    initial = _with_lists_allocated(call, given, lambda: _loop(call, b, region, given))
    body = program.file.subgraph(call.option("body_subgraph_index"))
    for content, before, after in zip(initial, body.inputs, body.outputs):
        if isinstance(content, TensorList) and content.stacked is None and before is not after:
            raise UnsupportedError("a loop that replaces a list with another")
    results, variables = _loop(call, b, region, initial)
    region.finish(variables)
    return results


@converts("STABLEHLO_COMPOSITE", "CALL", takes_complex=True)
def composite(call: Call, b: Builder) -> list[Content]:
    option = "subgraph" if call.kind == "CALL" else "decomposition_subgraph_index"
    return call.scope.call(call.option(option), _contents(call))


@converts("CALL_ONCE")
def call_once(call: Call, b: Builder) -> list[Value]:
    variables = call.scope.program.variables
    if call.scope.depth:
        raise UnsupportedError("initialization inside a loop or branch")
    call.scope.call(call.option("init_subgraph_index"), [])
    variables.declare_initialized()
    return []


@converts("READ_VARIABLE", takes_complex=True)
def read_variable(call: Call, b: Builder) -> Value:
    return call.scope.program.variables.read(call.scope.handle(call.tensor(0)))


@converts("ASSIGN_VARIABLE", takes_complex=True)
def assign_variable(call: Call, b: Builder) -> list[Value]:
    call.scope.program.variables.current[call.scope.handle(call.tensor(0))] = call.raw(1)
    return []
