"""What `nnferry run` does with its files: arrays out, one picture out, or a folder of pictures out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnferry.commands.shared import progress_bar, tell
from nnferry.engines.choice import describe_engine
from nnferry.engines.registry import AUTO
from nnferry.engines.runner import Runner, latency
from nnferry.errors import ArgumentError, Error
from nnferry.feeds.array_files import is_array_file, write_arrays
from nnferry.feeds.input_files import InputFiles, read_input_files
from nnferry.formats.destination import check_destination, make_folder
from nnferry.images.preprocessing import PictureOptions
from nnferry.ir import Array, Model
from nnferry.options import Progress
from nnferry.render.text import printable
from nnferry.support.records import frozen

if TYPE_CHECKING:
    from nnferry.images.runner import PictureResult, PictureRunner


@frozen
class Job:
    model: Model
    options: PictureOptions
    output: Path | None
    engine: str
    repeat: int | None
    tile: int | None
    overlay: bool
    side_by_side: Path | None
    reference: Path | None

    def run(self, given: Sequence[str]) -> None:
        tell("note", self.model.notices)
        inputs = read_input_files(self.model, given)
        for path in filter(None, (self.output, self.side_by_side)):
            if path.suffix and not any(each.is_dir() for each in inputs.paths):
                check_destination(path, [*inputs.paths, *self.model.files])
        if self.output is None or is_array_file(self.output):
            self._to_arrays(inputs)
        else:
            self._to_pictures(inputs, self.output)

    def _to_arrays(self, inputs: InputFiles) -> None:
        if self.tile is not None or self.overlay or self.side_by_side or self.reference:
            raise click.UsageError("--tile, --overlay, --side-by-side and --reference need a picture as the output")
        arrays = inputs.arrays
        if inputs.pictures or inputs.named_pictures:
            arrays = {**arrays, **self._picture_tensors(inputs)}
        elif self.options != PictureOptions():
            raise click.UsageError("the options for pictures need a picture as an input")
        runner = Runner(self.model, self.engine, runs_once=not self.repeat)
        with progress_bar("running the model"):
            outputs = runner.run(arrays)
        tell("note", [describe_engine(runner.engine)] if self.engine == AUTO else [])
        tell("warning", runner.warnings(arrays))
        if self.output is not None:
            write_arrays(self.output, outputs)
        for name, array in outputs.items():
            extent = f", from {array.min():g} to {array.max():g}" if array.size else ""
            click.echo(f"{printable(name)}: {array.dtype}[{','.join(map(str, array.shape))}]{extent}")
        if self.repeat:
            self._print_latency(latency(lambda: runner.run(arrays), self.repeat), runner.engine)

    def _picture_tensors(self, inputs: InputFiles) -> dict[str, Array]:
        from nnferry.images.detection import find_preprocessing
        from nnferry.images.feeding import feeding
        from nnferry.images.whole import picture_tensors

        _, name, named, others = _subject_and_others(inputs)
        with progress_bar("preparing the model"):
            found = find_preprocessing(self.model, self.options, fed=feeding(self.model, name, named, others))
        given = inputs.pictures, inputs.named_pictures, inputs.arrays
        tensors, notices = picture_tensors(self.model, *given, found.options)
        tell("note", [*notices, *found.notices])
        tell("warning", found.warnings)
        return tensors

    def _to_pictures(self, inputs: InputFiles, output: Path) -> None:
        from nnferry.images.runner import PictureRunner

        if not inputs.pictures and not inputs.named_pictures:
            raise ArgumentError(f"cannot write {output} from arrays", "give a picture with -i, or write a .npz file")
        subject, name, named, others = _subject_and_others(inputs)
        with progress_bar("preparing the model"):
            runner = PictureRunner(self.model, self.options, self.engine, self.tile, name, named, others, self.overlay)
        tell("note", runner.notices)
        tell("warning", runner.warnings)
        if subject.is_dir():
            self._to_folder(runner, subject, output)
            return
        with progress_bar("running the model") as progress:
            result = runner.run(subject, output, self.side_by_side, self.reference, self.repeat, progress)
        self._print_result(result, output)

    def _to_folder(self, runner: PictureRunner, folder: Path, output: Path) -> None:
        from nnferry.images.folders import folder_jobs

        if self.side_by_side or self.reference:
            raise click.UsageError("--side-by-side and --reference are for one picture, not for a folder")
        jobs, skipped = folder_jobs(folder, output)
        make_folder(output)
        tell("note", [f"skipped {path}" for path in skipped])
        failures, told = 0, set[str]()
        for number, (path, destination) in enumerate(jobs.items(), 1):
            stage = f"picture {number} of {len(jobs)}"
            try:
                make_folder(destination.parent)
                # The bar goes before anything is printed.
                with progress_bar(stage) as progress:
                    advance = functools.partial(_under, stage, progress)
                    result = runner.run(path, destination, repeat=self.repeat, progress=advance)
                self._print_result(replace(result, notices=[n for n in result.notices if n not in told]), destination)
                told.update(result.notices)
            except Error as error:
                tell("error", [error.message])
                tell("hint", filter(None, [error.hint]))
                failures += 1
        if failures:
            raise ArgumentError(f"{failures} of {len(jobs)} pictures failed")

    def _print_result(self, result: PictureResult, path: Path) -> None:
        tell("note", result.notices)
        tell("warning", result.warnings)
        frames = f", {len(result.frames)} frames" * (len(result.frames) > 1)
        click.echo(f"wrote {printable(path)}: {result.image.width}x{result.image.height}{frames}")
        if result.quality and result.baseline:
            for label, quality in (("result", result.quality), ("bicubic", result.baseline)):
                click.echo(f"{label}: PSNR {quality.psnr:.2f} dB, SSIM {quality.ssim:.4f}")
        if result.latency is not None:
            self._print_latency(result.latency, result.engine)

    def _print_latency(self, seconds: float, engine: str) -> None:
        click.echo(f"latency: {seconds * 1000:.2f} ms, the median of {self.repeat} on {engine}")


def _under(stage: str, progress: Progress, _: str, done: int, total: int) -> None:
    """Show the work under another stage's name."""
    progress(stage, done, total)


def _subject_and_others(inputs: InputFiles) -> tuple[Path, str | None, dict[str, Array | Path], list[Path]]:
    """The first picture with its input's name, and the other files: those with a name, and those without."""
    named, name = dict(inputs.named_pictures), None
    if inputs.pictures:
        subject, *others = inputs.pictures
    else:
        name, others = next(iter(named)), []
        subject = named.pop(name)
    return subject, name, {**inputs.arrays, **named}, others
