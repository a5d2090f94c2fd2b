"""The inputs to calibrate with. They are read again for each pass, so that any number of them fit in memory."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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
from nnferry.images.files import is_picture_file
from nnferry.images.preprocessing import PictureOptions
from nnferry.ir import Array, Model
from nnferry.options import PathLike, Progress, no_progress
from nnferry.quantizer.pictures import Crop, in_other_colours, picture_sample

_Sample: TypeAlias = Crop | Path | Mapping[str, ArrayLike]
SampleSource: TypeAlias = PathLike | Sequence[PathLike | Mapping[str, ArrayLike]]
_PROMPT_LENGTH = 64


class Samples:
    def __init__(self, model: Model, source: SampleSource | None, progress: Progress | None) -> None:
        self.model = model
        self.notices: list[str] = []
        self.warnings: list[str] = []
        self.progress: Progress = progress or no_progress
        self.preprocessing = PictureOptions()  # of those that are pictures
        self._samples: list[_Sample] = [_generated(model)] if source is None else _listed(source)
        self._before = self._after = 0  # how many samples lie beside these, if they are a part

    def check(self) -> None:
        """Report an unreadable sample before any work is done."""
        for _ in self._inputs("reading samples", len(self)):
            pass

    def __len__(self) -> int:
        return len(self._samples)

    @property
    def files(self) -> list[Path]:
        files = (sample.path if isinstance(sample, Crop) else sample for sample in self._samples)
        return [file for file in files if isinstance(file, Path)]

    @property
    def has_pictures(self) -> bool:
        return any(isinstance(sample, Crop) for sample in self._samples)

    def split(self, count: int) -> list[Samples]:
        """At most `count` parts. Neighbours stay together, since they are often alike."""
        ends = np.linspace(0, len(self), min(count, len(self)) + 1).round().astype(int).tolist()
        return [self._of(self._samples[start:end], start, len(self) - end) for start, end in itertools.pairwise(ends)]

    def halves(self) -> list[Samples]:
        """The left and the right of the first sample, if that is a picture."""
        first = self._samples[0]
        if not isinstance(first, Crop):
            return []
        return self._of([first.part(left, 0, 0.5, 1) for left in (0, 0.5)]).split(2)

    def variants(self, is_global: bool) -> list[Samples]:
        """Other pictures that are made of the first sample, if that is one."""
        first = self._samples[0]
        return [self._of([variant]) for variant in first.variants(is_global)] if isinstance(first, Crop) else []

    def augmented(self) -> Samples:
        """These samples, and each picture again in other colours."""
        others = [replace(each, augmentation=in_other_colours) for each in self._samples if isinstance(each, Crop)]
        return self._of([*self._samples, *others], 2 * self._before, 2 * self._after)

    def _of(self, samples: list[_Sample], before: int = 0, after: int = 0) -> Samples:
        other = copy.copy(self)
        other._samples, other._before, other._after = samples, before, after
        return other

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
        total = self._before + count + self._after
        for index in range(count):
            self.progress(stage, self._before + index, total)
            yield self._label(index), self._read(index)
        self.progress(stage, self._before + count, total)

    def _label(self, index: int) -> str:
        sample = self._samples[index]
        sample = sample.path if isinstance(sample, Crop) else sample
        return f"the sample {sample if isinstance(sample, Path) else self._before + index + 1}"

    def _read(self, index: int) -> list[Array]:
        sample, model = self._samples[index], self.model
        if isinstance(sample, Path):
            sample = self._named(read_arrays(sample))
        elif isinstance(sample, Crop):
            sample = self._from_picture(sample)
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

    def _from_picture(self, crop: Crop) -> Mapping[str, Array]:
        tensors, notices = picture_sample(self.model, crop, self.preprocessing)
        self.notices += [notice for notice in notices if notice not in self.notices]
        return tensors


def open_plain(model: Model, observer: Observer | None = None, keeps_weights: bool = False) -> Engine:
    """The model's own graph in our executor, since ranges and errors belong to its tensors."""
    return open_engine("numpy", model, EngineOptions(plain=True, keeps_weights=keeps_weights, observer=observer))


def _listed(source: SampleSource) -> list[_Sample]:
    samples: list[_Sample] = []
    for item in [source] if isinstance(source, str | os.PathLike | Mapping) else source:
        if isinstance(item, Mapping):
            samples.append(item)
        else:
            samples += [file if is_array_file(file) else Crop(file) for file in _files(Path(item))]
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
        if (is_array_file(file) or is_picture_file(file))
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not file.is_dir()
    )
    if not found:
        raise ArgumentError(f"the folder {path} has no samples", "put pictures, or .npy or .npz files, in it")
    return found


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
