"""`nnferry quantize`."""

from __future__ import annotations

from typing import Any

import click

import nnferry
from nnferry.commands.picture_options import picture_options
from nnferry.commands.shared import export_options, import_options, json_option, progress_bar, tell


@click.command("quantize")
@click.argument("src")
@click.argument("dst")
@click.option("--calibrate", metavar="DIR", help="Typical inputs: pictures, or .npy or .npz files.")
@click.option(
    "--method",
    type=click.Choice(["mse", "minmax", "percentile"]),
    default="mse",
    show_default=True,
    help="Clip where that lowers the error, keep every value seen, or clip the outer 0.01%.",
)
@click.option("--weights-only", is_flag=True, help="Leave the activations in float; needs no samples.")
@click.option("--bits", type=click.Choice([8, 4]), default=8, show_default=True, help="4 needs --weights-only.")
@click.option("--block", type=int, help="How many 4-bit weights share a scale.  [default: 32]")
@click.option("--keep-float", multiple=True, metavar="NAME", help="Spare this node, or those that match a pattern.")
@picture_options
@export_options
@import_options
@click.option("--no-verify", is_flag=True, help="Do not run the written file.")
@json_option
def command(src: str, dst: str, no_verify: bool, as_json: bool, **options: Any) -> None:
    """Quantize a float model to int8 or 4 bits, and report what that costs.

    The suffix of DST names the format: .onnx, .tflite, .xml (OpenVINO IR) or .mjs (WebNN).

    \b
    Examples:
      nnferry quantize model.onnx model.tflite --calibrate photos --preset imagenet
      nnferry quantize model.onnx small.onnx --weights-only
      nnferry quantize llm.onnx small.xml --weights-only --bits 4
    """
    from nnferry.render.conversion import render_json
    from nnferry.render.quantization import render_quantized

    if options["calibrate"] is None and not options["weights_only"]:
        raise click.UsageError("give --calibrate DIR, or --weights-only")
    with progress_bar("reading the model", logs_stages=True) as progress:
        result = nnferry.quantize(src, dst, verify=not no_verify, progress=progress, **options)
    tell("note", result.notices)
    tell("warning", result.warnings)
    click.echo(render_json(result) if as_json else render_quantized(result))
