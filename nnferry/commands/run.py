"""`nnferry run`."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from nnferry.commands.picture_options import output_range_option, picture_options
from nnferry.commands.shared import import_options, progress_bar
from nnferry.engines.registry import AUTO, RUN_ENGINES
from nnferry.images.preprocessing import PictureOptions

_FILE = click.Path(path_type=Path)


@click.command("run")
@click.argument("model")
@click.option(
    "-i",
    "--input",
    "given",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A .npy or .npz file, a picture, or a folder of pictures. Without names, in the model's order.",
)
@click.option("-o", "--output", type=_FILE, help="A .npy or .npz file, a picture, or a folder for a folder.")
@click.option(
    "--engine",
    type=click.Choice([AUTO, *RUN_ENGINES]),
    default=AUTO,
    help="What computes the model, which is converted where needed.  [default: auto, the fastest]",
)
@click.option("--repeat", type=click.IntRange(min=1), metavar="N", help="Run N times more, and print the latency.")
@picture_options
@output_range_option
@click.option("--tile", type=click.IntRange(min=0), metavar="PIXELS", help="Work in tiles of this size; 0 for none.")
@click.option("--overlay", is_flag=True, help="Draw a segmentation model's mask on the picture.")
@click.option("--side-by-side", type=_FILE, metavar="FILE", help="Also write the input beside the result.")
@click.option("--reference", type=_FILE, metavar="FILE", help="Print the PSNR and SSIM against this picture.")
@import_options
def command(model: str, given: tuple[str, ...], **options: Any) -> None:
    """Run a model on arrays or pictures.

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
