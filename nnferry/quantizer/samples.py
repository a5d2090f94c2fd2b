"""The inputs to calibrate with. They are read again for each pass, so that any number of them fit in memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from nnferry.engines.base import Engine, EngineOptions
from nnferry.engines.registry import open_engine
from nnferry.errors import ArgumentError, context
from nnferry.executor.scheduler import Observer
from nnferry.feeds.array_files import are_unnamed, is_array_file, read_arrays
from nnferry.feeds.decoders import Decoder, Step, decoder_of
from nnferry.feeds.inputs import checked_inputs
from nnferry.feeds.sampling import Given, InputSpec, Sampler
from nnferry.feeds.sizes import first_sizes
from nnferry.images.preprocessing import PictureOptions
from nnferry.ir import Array, Model
from nnferry.options import PathLike

_Sample: TypeAlias = Path | Mapping[str, ArrayLike]
SampleSource: TypeAlias = PathLike | Sequence[PathLike | Mapping[str, ArrayLike]]
Progress: TypeAlias = Callable[[str, int, int], object]
_PROMPT_LENGTH = 64


class Samples:
    def __init__(
        self, model: Model, source: SampleSource | None, pictures: PictureOptions, progress: Progress | None
    ) -> None:
        self.model = model
        self.notices: list[str] = []
        self.progress: Progress = progress or (lambda *_: None)
        self._pictures = pictures
        self._samples = [_generated(model)] if source is None else _listed(source)
        # An unreadable sample is reported before any work is done.
        for _ in self._inputs("reading samples", len(self)):
            pass

    def __len__(self) -> int:
        return len(self._samples)

    def first(self) -> list[Array]:
        return self._read(0)

    def first_by_name(self) -> dict[str, Array]:
        return {port.name: array for port, array in zip(self.model.inputs, self.first())}

    def run(
        self, stage: str, models: Sequence[Model], observe: Observer | None = None, most: int | None = None
    ) -> Iterator[list[list[Array]]]:
        """For each sample, the outputs of each model. State is carried from one sample to the next."""
        count = min(len(self), most or len(self))
        engines = [open_plain(model, observe, keeps_weights=count > 1) for model in models]
        for label, arrays in self._inputs(stage, count):
            with context(label):
                results = [engine.run(arrays) for engine in engines]
            yield results

    def _inputs(self, stage: str, count: int) -> Iterator[tuple[str, list[Array]]]:
        for index in range(count):
            self.progress(stage, index, count)
            yield self._label(index), self._read(index)
        self.progress(stage, count, count)

    def _label(self, index: int) -> str:
        sample = self._samples[index]
        return f"the sample {sample if isinstance(sample, Path) else index + 1}"

    def _read(self, index: int) -> list[Array]:
        sample, model = self._samples[index], self.model
        if isinstance(sample, Path):
            sample = self._named(read_arrays(sample)) if is_array_file(sample) else self._from_picture(sample)
        with context(self._label(index)):
            arrays = checked_inputs(model, model.inputs, sample)
            for port, array in zip(model.inputs, arrays):
                if array.dtype.kind == "f" and not np.isfinite(array).all():
                    raise ArgumentError(f'the input "{port.name}" holds NaN or infinity')
        return arrays

    def _named(self, arrays: dict[str, Array]) -> Mapping[str, Array]:
        if not are_unnamed(arrays):
            return arrays
        named = {}
        for port, value, array in zip(self.model.inputs, self.model.graph.inputs, arrays.values()):
            named[port.name] = array[None] if array.ndim == value.rank - 1 else array  # a sample without its batch
        return named

    def _from_picture(self, path: Path) -> Mapping[str, Array]:
        from nnferry.quantizer.pictures import picture_sample

        tensors, notices = picture_sample(self.model, path, self._pictures)
        self.notices += [notice for notice in notices if notice not in self.notices]
        return tensors


def open_plain(model: Model, observer: Observer | None = None, keeps_weights: bool = False) -> Engine:
    """The model's own graph in our executor, since ranges and errors belong to its tensors."""
    return open_engine("numpy", model, EngineOptions(plain=True, keeps_weights=keeps_weights, observer=observer))


def _listed(source: SampleSource) -> list[_Sample]:
    samples: list[_Sample] = []
    for item in [source] if isinstance(source, str | os.PathLike | Mapping) else source:
        samples += [item] if isinstance(item, Mapping) else _files(Path(item))
    if not samples:
        raise ArgumentError("there are no samples to calibrate with")
    return samples


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise ArgumentError(f"cannot read the samples in {path}: there is no such folder or file")
    if not path.is_dir():
        return [path]
    found = sorted(
        file
        for file in path.rglob("*")
        if (is_array_file(file) or _is_picture(file))
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not file.is_dir()
    )
    if not found:
        raise ArgumentError(f"the folder {path} has no samples", "put pictures, or .npy or .npz files, in it")
    return found


def _is_picture(path: Path) -> bool:
    from nnferry.images.files import is_picture_file

    return is_picture_file(path)


def _prompt(decoder: Decoder) -> Mapping[str, Array]:
    """Random tokens for a language model, whose mask and positions must agree with its empty cache."""
    shape = [size if isinstance(size, int) else free for size, free in zip(decoder.tokens.shape, (1, _PROMPT_LENGTH))]
    step = Step(np.random.default_rng(0).integers(0, decoder.words, shape), np.ones(shape), np.arange(shape[0]))
    return dict(zip(decoder.inputs, decoder.feed(step, None)))


def _generated(model: Model) -> Mapping[str, Array]:
    if decoder := decoder_of(model):
        return _prompt(decoder)
    shapes = next(first_sizes(model, {}), None)
    if shapes is None:
        raise ArgumentError("no sizes were found that the model takes", "give a sample with --calibrate")
    calls = Sampler(model, Given()).make(InputSpec(shapes, style=0))
    return {port.name: arrays[0] for port, arrays in zip(model.inputs, calls)}
