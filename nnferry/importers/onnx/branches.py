"""If nodes, whose branches may give tensors of different ranks, or be impossible for the shapes at hand.

PyTorch writes `x.squeeze(1)` as such an If, and mostly the nodes after it accept only one of the two ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx_messages import GraphProto
from nnferry.importers.onnx.call import Call
from nnferry.importers.onnx.lists import Packing
from nnferry.importers.onnx.ordering import Step
from nnferry.importers.onnx.scope import DamagedError, Item
from nnferry.ir import Builder, DType, TensorType, Value, regions

RANKS_DIFFER = "branches whose results differ in rank, and a condition that is known only at run time"
# Each fork doubles the work for the nodes after it.
MAX_FORKS = 64


class RanksDiffer(Exception):
    """Asks the caller, who has the nodes after an If, to settle it."""


def plain_tensors(items: Sequence[Item]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    if len(tensors) < len(items):
        raise UnsupportedError("a sequence or optional that depends on the path taken")
    return tensors


def probe(b: Builder, types: Sequence[TensorType], build: regions.Body) -> list[TensorType]:
    """The types of the results of `build`, whose nodes are thrown away."""
    traced = regions.trace(b.created, types, build)
    results = [value.type for value in traced.graph.outputs]
    traced.discard()
    return results


def convert_if(call: Call) -> list[Item]:
    b, graphs, condition = call.b, _graphs(call), call.scalar(0)
    if condition.is_constant:
        return call.run(graphs[0 if condition.array() else 1])
    built: list[list[TensorType]] = []

    packing = Packing(b)

    def build(graph: GraphProto) -> list[Value]:
        results = packing.pack(call.run(graph))
        built.append([value.type for value in results])
        return results

    def both() -> list[Item]:
        built.clear()
        return packing.unpack(b.branch(condition, *(partial(build, graph) for graph in graphs)))

    try:
        return packing.settled(both)
    except InvalidModelError:
        workable = _only_workable(call, lambda graph: plain_tensors(call.run(graph)))
        if workable is None:
            raise
        return call.run(workable)
    except UnsupportedError as error:
        if len(built) < 2:
            raise
        if any(type.dtype is DType.UNKNOWN for types in built for type in types):
            raise UnsupportedError(f"a branch has {call.reader.last_refusal}") from error
        raise RanksDiffer from error


def only_workable_branch(call: Call, rest: Sequence[Step], outputs: Sequence[str]) -> GraphProto | None:
    """The branch to take, if the nodes after the If would fail on the results of the other."""
    call.reader.forks += 1
    if call.reader.forks > MAX_FORKS:
        return None
    return _only_workable(call, partial(_continued, call, rest, outputs))


def fork(call: Call, rest: Sequence[Step], outputs: Sequence[str]) -> list[Item] | None:
    """The graph's outputs, by an If that has the rest of the graph in both its branches."""
    options = call.reader.session.options
    if call.reader.forks > MAX_FORKS or (call.scope.is_main and (options.inputs or options.outputs)):
        return None
    try:
        return [*call.b.branch(call.x, *(partial(_continued, call, rest, outputs, graph) for graph in _graphs(call)))]
    except UnsupportedError:
        return None


def _graphs(call: Call) -> tuple[GraphProto, GraphProto]:
    return call.message("then_branch", GraphProto), call.message("else_branch", GraphProto)


def _continued(call: Call, rest: Sequence[Step], outputs: Sequence[str], graph: GraphProto) -> list[Value]:
    scope = call.scope.nested()
    scope.items.update(zip(call.step.outputs, call.run(graph)))
    return plain_tensors(call.reader.run_steps(rest, scope, outputs))


def _only_workable(call: Call, build: Callable[[GraphProto], list[Value]]) -> GraphProto | None:
    notices, graphs = call.reader.session.notices, _graphs(call)
    count = len(notices)

    def fails(graph: GraphProto) -> bool:
        try:
            probe(call.b, [], lambda _: build(graph))
        except InvalidModelError as error:
            if isinstance(error, DamagedError):
                raise
            return error.__cause__ is None  # inference says that the shapes do not fit
        except UnsupportedError:
            pass
        return False

    failing = [fails(graph) for graph in graphs]
    del notices[count:]
    if failing[0] == failing[1]:
        return None
    kept = "else" if failing[0] else "then"
    notice = f'If "{call.step.name}" always takes its {kept} branch: with the other, the shapes do not fit'
    if notice not in notices:
        notices.append(notice)
    return graphs[failing.index(False)]
