"""Runs a model over a picture a stage at a time, in bands of rows. What lies between stages waits in files."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np

from nnferry.engines.runner import Runner
from nnferry.errors import ArgumentError
from nnferry.images.stages import Rows, Stage, Stages, Statistic
from nnferry.ir import Array, Value, ops
from nnferry.ir.types import inverse

Feed = Callable[[int, int], Sequence[Array]]  # the graph's inputs, for a band's start and height
_IN_MEMORY = 2**24  # bytes of a tensor that need no file


class _Store:
    """A tensor of the whole picture, written from top to bottom."""

    def __init__(self, rows: Rows, file: IO[bytes]) -> None:
        self.rows, self.file, self.filled = rows, file, 0
        self._dtype = rows.value.dtype.numpy
        self._row_bytes = math.prod(rows.shape(1)) * self._dtype.itemsize

    def append(self, band: Array) -> None:
        self.file.seek(self.filled * self._row_bytes)
        self.file.write(np.ascontiguousarray(band).data.cast("B"))
        self.filled += len(band)

    def read(self, start: int, fewer: int) -> Array:
        """The band from the pixel `start` on, which has `fewer` pixels than the picture."""
        band = np.empty(self.rows.shape(self.rows.count - int(fewer / self.rows.step)), self._dtype)
        self.file.seek(int(start / self.rows.step) * self._row_bytes)
        self.file.readinto(band.data.cast("B"))  # type: ignore[attr-defined]
        return band


class _Gatherer:
    """One statistic, band by band. Sums over a band's rows are in float32, and all further ones in float64."""

    def __init__(self, statistic: Statistic, rows: Rows) -> None:
        self.statistic, self._rows = statistic, rows
        self._axes = tuple(rows.perm.index(axis) for axis in statistic.axes)
        self._parts: list[Array] = []

    def add(self, band: Array) -> None:
        kind, flat = self.statistic.kind, band.reshape(len(band), -1).astype(np.float32, copy=False)
        row = np.einsum("ij,ij->j", flat, flat) if kind is None else self._combine.reduce(flat)
        self._parts.append(self._combine.reduce(row.reshape(self._rows.shape(1)), self._axes, float, keepdims=True))

    @property
    def _combine(self) -> np.ufunc:
        kind = self.statistic.kind
        return np.maximum if kind is ops.Reduction.MAX else np.minimum if kind is ops.Reduction.MIN else np.add

    def total(self) -> Array:
        """For a variance, the mean square."""
        total = self._combine.reduce(self._parts).transpose(inverse(self._rows.perm))
        count = math.prod(self.statistic.operand.type.static_shape[axis] for axis in self.statistic.axes)
        return np.asarray(total / count if self.statistic.kind in (None, ops.Reduction.MEAN) else total)


class BandRunner:
    def __init__(self, stages: Stages, engine: str) -> None:
        self.stages, self.engine = stages, engine

    @contextmanager
    def running(self, feed: Feed, progress: Callable[[int, int], object]) -> Iterator[Callable[[int, int], Array]]:
        """Computes the output, and yields a function that gives it for a band's start and height."""
        stages, height = self.stages.stages, self.stages.height
        stores: dict[Value, _Store] = {}
        known: dict[Value, Array] = {}
        spare: list[IO[bytes]] = []  # a file that is written again costs the system no new pages
        done, total = 0, sum(stage.work for stage in stages)
        with ExitStack() as files:
            for number, stage in enumerate(stages):
                for value in stage.writes:
                    spare = spare or [files.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))]
                    stores[value] = _Store(self.stages.rows[value], spare.pop(0))
                for count in self._run(stage, feed, stores, known):
                    progress(done + stage.work * count // len(stage.starts), total)
                done += stage.work
                needed = {*self.stages.graph.outputs, *(x for later in stages[number + 1 :] for x in later.reads)}
                spare += [stores.pop(value).file for value in list(stores) if value not in needed]
            output = stores[self.stages.graph.outputs[0]]
            yield lambda start, rows: output.read(start, height - rows).transpose(inverse(output.rows.perm))

    def _run(self, stage: Stage, feed: Feed, stores: dict[Value, _Store], known: dict[Value, Array]) -> Iterator[int]:
        """Yields the number of bands done. `known` gets the stage's statistics."""
        runner, inputs = Runner(stage.model, self.engine), self.stages.graph.inputs
        fewer = self.stages.height - stage.height
        gatherers = [
            _Gatherer(each, self.stages.rows[each.operand])
            for each in self.stages.statistics
            if each.operand in stage.writes
        ]
        for count, start in enumerate(stage.starts):
            yield count
            given = (
                known if set(inputs).isdisjoint(stage.reads) else known | dict(zip(inputs, feed(start, stage.height)))
            )
            arrays = {
                port.name: given[value] if value in given else stores[value].read(start, fewer)
                for port, value in zip(stage.model.inputs, stage.reads)
            }
            for value, margin, result in zip(stage.writes, stage.margins, runner.run(arrays).values()):
                store = stores[value]
                band = result[(0,) * store.rows.axis]
                band = band[store.filled - int(start / store.rows.step) : len(band) - margin * (start < fewer)]
                if len(band):
                    _append(store, band)
                    for gatherer in gatherers:
                        if gatherer.statistic.operand is value:
                            gatherer.add(band)
        self.engine = runner.engine
        for before, gatherer in zip([None, *gatherers], gatherers):
            total = gatherer.total()
            if gatherer.statistic.kind is None and before is not None:  # a variance follows its mean
                total = np.maximum(total - before.total() ** 2, 0)
            known[gatherer.statistic.result] = total


def _append(store: _Store, band: Array) -> None:
    try:
        store.append(band)
    except OSError as error:
        problem = f"cannot keep the model's tensors in {tempfile.gettempdir()}: {error.strerror}"
        raise ArgumentError(problem, "name a folder with more room in TMPDIR, or use a smaller picture") from error
