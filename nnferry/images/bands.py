"""Runs a model over a picture a stage at a time, in bands of rows. What lies between stages waits in files."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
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

    def append(self, start: int, result: Array, margin: int) -> Array:
        """Keeps the new rows of the band from the pixel `start` on, but for the last `margin`, and returns them."""
        band = result[(0,) * self.rows.axis]
        band = np.ascontiguousarray(band[self.filled - int(start / self.rows.step) : len(band) - margin])
        try:
            self.file.seek(self.filled * self._row_bytes)
            self.file.write(band.reshape(-1).view(np.uint8).data)
            self.file.flush()
        except OSError as error:
            problem = f"cannot keep the model's tensors in {tempfile.gettempdir()}: {error.strerror}"
            raise ArgumentError(problem, "name a folder with more room in TMPDIR, or use a smaller picture") from error
        self.filled += len(band)
        return band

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
                    stores[value] = _Store(rows := self.stages.rows[value], _best_file(spare, rows))
                for count in self._run(stage, feed, stores, known):
                    progress(done + stage.work * count // len(stage.starts), total)
                done += stage.work
                needed = {*self.stages.graph.outputs, *(x for later in stages[number + 1 :] for x in later.reads)}
                spare += [stores.pop(value).file for value in list(stores) if value not in needed]
            output = stores[self.stages.graph.outputs[0]]
            yield lambda start, rows: output.read(start, height - rows).transpose(inverse(output.rows.perm))

    def _run(self, stage: Stage, feed: Feed, stores: dict[Value, _Store], known: dict[Value, Array]) -> Iterator[int]:
        """Yields the number of bands done. `known` gets the stage's statistics."""
        runner, inputs = Runner(stage.model, self.engine, avoids_copies=True), self.stages.graph.inputs
        fewer, is_fed = self.stages.height - stage.height, not set(inputs).isdisjoint(stage.reads)
        statistics = (each for each in self.stages.statistics if each.operand in stage.writes)
        gatherers = [_Gatherer(each, self.stages.rows[each.operand]) for each in statistics]

        def read(start: int) -> dict[str, Array]:
            given = known | dict(zip(inputs, feed(start, stage.height) if is_fed else ()))
            return {
                port.name: given[value] if value in given else stores[value].read(start, fewer)
                for port, value in zip(stage.model.inputs, stage.reads)
            }

        def write(start: int, results: Mapping[str, Array]) -> None:
            for value, margin, result in zip(stage.writes, stage.margins, results.values()):
                band = stores[value].append(start, result, margin if start < fewer else 0)
                for gatherer in gatherers if len(band) else ():
                    if gatherer.statistic.operand is value:
                        gatherer.add(band)

        # The next band is read and the last one written while the runtime computes.
        with ThreadPoolExecutor(2) as pool:
            reading, writing = pool.submit(read, stage.starts[0]), pool.submit(lambda: None)
            for count, start in enumerate(stage.starts):
                yield count
                arrays = reading.result()
                if start < fewer:
                    reading = pool.submit(read, stage.starts[count + 1])
                results = runner.run(arrays)
                writing.result()
                writing = pool.submit(write, start, results)
                del arrays, results
            writing.result()
        self.engine = runner.engine
        for before, gatherer in zip([None, *gatherers], gatherers):
            total = gatherer.total()
            if gatherer.statistic.kind is None and before is not None:  # a variance follows its mean
                total = np.maximum(total - before.total() ** 2, 0)
            known[gatherer.statistic.result] = total


def _best_file(spare: list[IO[bytes]], rows: Rows) -> IO[bytes]:
    """Takes the smallest file that is large enough, or else the largest."""
    wanted = math.prod(rows.shape(rows.count)) * rows.value.dtype.numpy.itemsize
    spare.sort(key=lambda file: file.seek(0, os.SEEK_END))
    return spare.pop(next((n for n, file in enumerate(spare) if file.tell() >= wanted), -1))
