"""What `nnferry run` does with its files: arrays out, one picture out, or a folder of pictures out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnferry.commands.shared import progress_bar, tell
from nnferry.engines.runner import Runner, latency
from nnferry.errors import ArgumentError, Error
from nnferry.feeds.array_files import is_array_file, write_arrays
from nnferry.feeds.input_files import InputFiles, read_input_files
from nnferry.formats.destination import check_destination, make_folder
from nnferry.images.preprocessing import PictureOptions
from nnferry.ir import Model
from nnferry.render.text import printable

if TYPE_CHECKING:
    from nnferry.images.runner import PictureResult, PictureRunner


@dataclass(frozen=True)
class Job:
    model: Model
    options: PictureOptions
    output: Path | None
    engine: str
    repeat: int | None
    tile: int | None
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
        if self.tile is not None or self.side_by_side or self.reference:
            raise click.UsageError("--tile, --side-by-side and --reference need a picture as the output")
        arrays = inputs.arrays
        if inputs.pictures or inputs.named_pictures:
            from nnferry.images.whole import picture_tensors

            tensors, notices = picture_tensors(self.model, inputs.pictures, inputs.named_pictures, arrays, self.options)
            arrays = {**arrays, **tensors}
            tell("note", notices)
        elif self.options != PictureOptions():
            raise click.UsageError("the options for pictures need a picture as an input")
        runner = Runner(self.model, self.engine, runs_once=not self.repeat)
        outputs = runner.run(arrays)
        tell("warning", runner.warnings(arrays))
        if self.output is not None:
            write_arrays(self.output, outputs)
        for name, array in outputs.items():
            extent = f", from {array.min():g} to {array.max():g}" if array.size else ""
            click.echo(f"{printable(name)}: {array.dtype}[{','.join(map(str, array.shape))}]{extent}")
        if self.repeat:
            self._print_latency(latency(lambda: runner.run(arrays), self.repeat))

    def _to_pictures(self, inputs: InputFiles, output: Path) -> None:
        from nnferry.images.runner import PictureRunner

        named, name = dict(inputs.named_pictures), None
        if inputs.pictures:
            subject, *others = inputs.pictures
        elif named:
            name, others = next(iter(named)), []
            subject = named.pop(name)
        else:
            raise ArgumentError(f"cannot write {output} from arrays", "give a picture with -i, or write a .npz file")
        runner = PictureRunner(
            self.model, self.options, self.engine, self.tile, name, {**inputs.arrays, **named}, others
        )
        tell("note", runner.notices)
        tell("warning", runner.warnings)
        if subject.is_dir():
            self._to_folder(runner, subject, output)
            return
        with progress_bar("tiles") as progress:
            advance = functools.partial(progress, "tiles")
            result = runner.run(subject, output, self.side_by_side, self.reference, self.repeat, advance)
        self._print_result(result, output)

    def _to_folder(self, runner: PictureRunner, folder: Path, output: Path) -> None:
        from nnferry.images.files import is_picture_file, pictures_in

        if self.side_by_side or self.reference:
            raise click.UsageError("--side-by-side and --reference are for one picture, not for a folder")
        paths = pictures_in(folder)
        if not paths:
            raise ArgumentError(f"there are no pictures in {folder}")
        if is_picture_file(output) and not output.is_dir():
            raise ArgumentError(f"{folder} is a folder, so the output must be one too, and not {output}")
        if output.exists() and output.samefile(folder):
            raise ArgumentError(f"the pictures in {folder} would be overwritten", "name another folder with -o")
        make_folder(output)
        failures = 0
        for done, path in enumerate(paths):
            try:
                # The bar goes before anything is printed.
                with progress_bar("pictures") as progress:
                    progress("pictures", done, len(paths))
                    result = runner.run(path, output / path.name, repeat=self.repeat)
                self._print_result(result, output / path.name)
            except Error as error:
                tell("error", [error.message])
                failures += 1
        if failures:
            raise ArgumentError(f"{failures} of {len(paths)} pictures failed")

    def _print_result(self, result: PictureResult, path: Path) -> None:
        tell("note", result.notices)
        tell("warning", result.warnings)
        click.echo(f"wrote {printable(path)}: {result.image.width}x{result.image.height}")
        if result.quality and result.baseline:
            for label, quality in (("result", result.quality), ("bicubic", result.baseline)):
                click.echo(f"{label}: PSNR {quality.psnr:.2f} dB, SSIM {quality.ssim:.4f}")
        if result.latency is not None:
            self._print_latency(result.latency)

    def _print_latency(self, seconds: float) -> None:
        click.echo(f"latency: {seconds * 1000:.2f} ms, the median of {self.repeat} on {self.engine}")
