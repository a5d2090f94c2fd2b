"""Cuts the source of a wrong conversion down to the smallest part that still fails, and writes it with its input."""

from __future__ import annotations

import bisect
import importlib
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from nnferry.compiler.writing import write_model
from nnferry.engines.base import TensorInfo
from nnferry.errors import Error
from nnferry.feeds.array_files import write_arrays
from nnferry.formats.destination import make_folder, staged
from nnferry.formats.registry import FORMATS
from nnferry.ir import Array, Model, Port, Value
from nnferry.options import ExportOptions
from nnferry.verify.flow import Flow
from nnferry.verify.parts import Part
from nnferry.verify.side import Side
from nnferry.verify.tensors import inner_tensors

# Whether the conversion of a file is wrong on these inputs.
Fails = Callable[[Path, dict[str, Array]], bool]
_MAX_SINGLE_OUTPUTS = 8


def write_reproducer(source: Side, inputs: list[Array], fails: Fails, folder: Path, command: Sequence[str]) -> str:
    """`command` has the destination's suffix, then the options. Returns what to tell the user."""
    with closing(source), tempfile.TemporaryDirectory(prefix="nnferry-") as scratch:
        reducer = _Reducer(source, inputs, fails, Path(scratch))
        part = reducer.smallest()
        if part is None:
            return "no reproducer was written, since no part of the model fails by itself"
        make_folder(folder)
        with staged(folder / reducer.name, source.model.files) as stage:
            write_arrays(stage.with_name("input.npz"), reducer.write(part, stage))
            suffix, *options = command
            words = ["nnferry", "convert", stage.name, f"result{suffix}", "--verify-with", "input.npz", *options]
            stage.with_name("command.txt").write_text(shlex.join(words) + "\n", "utf-8")
    count = f"{len(part.sources(reducer.flow))} of the {len(source.model.sources)} nodes"
    return f"{folder} has a part with {count} that fails too, with its input and the command"


class _Reducer:
    def __init__(self, source: Side, inputs: list[Array], fails: Fails, scratch: Path) -> None:
        self._source, self._fails, self._scratch = source, fails, scratch
        model = source.model
        # A file that its own runtime does not open cannot be cut by that runtime's library either.
        self._format = model.format if model.format and not source.weaker and model.is_as_in_file else None
        self.name = "part" + FORMATS[self._format or "onnx"].suffix
        self.flow = Flow(model)
        tensors = inner_tensors(model, self.flow) if not model.states else []
        outputs, arrays = source.run_inside(inputs, [tensor.name for tensor in tensors])
        self._cuts = [tensor.value for tensor in tensors if tensor.name in arrays]
        self._names = {value: value.name or "" for value in self._cuts}
        self._arrays = {value: arrays[name] for value, name in self._names.items()}
        for ports, values, found in (
            (model.outputs, source.outputs, outputs),
            (model.inputs, source.inputs, source.entering(inputs)),
        ):
            self._names |= {value: port.name for port, value in zip(ports, values)}
            self._arrays |= dict(zip(values, found))

    def smallest(self) -> Part | None:
        """The shortest beginning of the model that fails, then one of its ends, then the shortest end of that."""
        ends = list(dict.fromkeys([*self._cuts, *(value for value in self._source.outputs if value.node)]))
        if not self._is_failing(self._beginning(ends)):
            return None
        count = bisect.bisect(range(1, len(ends)), False, key=lambda n: self._is_failing(self._beginning(ends[:n]))) + 1
        part = self._beginning(ends[:count])
        singles = (Part.before([value], ()) for value in part.outputs[::-1][:_MAX_SINGLE_OUTPUTS] if part.outputs[1:])
        outputs = next(filter(self._is_failing, singles), part).outputs
        nodes = set(Part.before(outputs, ()).nodes)
        cuts = [value for value in self._cuts if value.node in nodes and value not in outputs]
        count = bisect.bisect(
            range(1, len(cuts) + 1), False, key=lambda n: not self._is_failing(Part.before(outputs, set(cuts[:n])))
        )
        return Part.before(outputs, set(cuts[:count]))

    def _beginning(self, values: list[Value]) -> Part:
        nodes = set(Part.before(values, ()).nodes)
        last = [value for value in values if value in self._source.outputs or nodes.isdisjoint(value.users)]
        return Part.before(last, ())

    def _is_failing(self, part: Part) -> bool:
        path = Path(tempfile.mkdtemp(dir=self._scratch), self.name)
        try:
            with suppress(Error):
                return self._fails(path, self.write(part, path))
            return False
        finally:
            shutil.rmtree(path.parent)

    def write(self, part: Part, path: Path) -> dict[str, Array]:
        """Returns its inputs."""
        model = self._source.model
        inputs = [value for value in part.inputs if value in self._arrays]
        if self._format is None or model.states:
            write_model(model if model.states else self._as_model(part), path, ExportOptions())
            inputs = self._source.inputs if model.states else inputs
        else:
            library = importlib.import_module(f"nnferry.engines.cutting.{self._format}")
            library.extract(self._source.path, path, *([*map(self._info, side)] for side in (inputs, part.outputs)))
        return {self._names[value]: self._arrays[value][0] for value in inputs}

    def _as_model(self, part: Part) -> Model:
        inputs, outputs = ([Port(self._names[value]) for value in side] for side in (part.inputs, part.outputs))
        return replace(part.as_model(), inputs=inputs, outputs=outputs)

    def _info(self, value: Value) -> TensorInfo:
        shape = tuple(size if isinstance(size, int) else None for size in value.shape)
        return TensorInfo((self._names[value],), shape, self._arrays[value].dtype)
