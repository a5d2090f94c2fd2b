"""`nnferry run`."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from nnferry.commands.picture_options import picture_options
from nnferry.commands.sections import Section, SectionedCommand
from nnferry.commands.shared import import_options, progress_bar
from nnferry.engines.registry import AUTO, RUN_ENGINES
from nnferry.images.preprocessing import PictureOptions

_FILE = click.Path(path_type=Path)
_FILES = Section("Input and output")
_ENGINE = Section("Runtime")
_PICTURES = Section("When the output is a picture")


@click.command("run", cls=SectionedCommand)
@click.argument("model")
@_FILES.option(
    "-i",
    "--input",
    "given",
    multiple=True,
    metavar="[NAME=]FILE",
    help="Read a .npy file, a .npz file, a picture or a folder of pictures. Repeat it for several inputs, "
    "by name or in the model's order.",
)
@_FILES.option(
    "-o",
    "--output",
    type=_FILE,
    help="Write a .npy file, a .npz file, a picture or a folder of pictures. "
    "Without it, print each output's shape and range.",
)
@_ENGINE.option(
    "--engine",
    type=click.Choice([AUTO, *RUN_ENGINES]),
    default=AUTO,
    help="Run on this runtime, converting the model if it needs that.  [default: auto, the fastest installed]",
)
@_ENGINE.option(
    "--repeat", type=click.IntRange(min=1), metavar="N", help="Run N more times, and print the median latency."
)
@_PICTURES.option(
    "--tile",
    type=click.IntRange(min=0),
    metavar="PIXELS",
    help="Work in tiles of about this size, or with 0, on the whole picture.  [default: by the memory needed]",
)
@_PICTURES.option("--overlay", is_flag=True, help="Draw a segmentation model's mask on the picture.")
@_PICTURES.option(
    "--side-by-side", type=_FILE, metavar="FILE", help="Also write the input beside the result to this file."
)
@_PICTURES.option("--reference", type=_FILE, metavar="FILE", help="Print the PSNR and SSIM against this picture.")
@picture_options
@import_options
def command(model: str, given: tuple[str, ...], **options: Any) -> None:
    """Run a model on arrays or pictures.

    A picture may have any size. nnferry finds the range of values that the model expects, and prints its choice.

    \b
    Examples:
      nnferry run model.onnx -i x=input.npy -o outputs.npz
      nnferry run model.tflite -i photo.jpg -o styled.png
    """
    from nnferry.api.storage import load
    from nnferry.commands.run_job import Job

    pictures = PictureOptions(**{field.name: options.pop(field.name) for field in fields(PictureOptions)})
    settings = {field.name: options.pop(field.name) for field in fields(Job) if field.name in options}
    with progress_bar("reading the model"):
        loaded = load(model, **options)
    Job(loaded, pictures, **settings).run(given)
