"""`nnferry quantize`."""

from __future__ import annotations

from typing import Any

import click

import nnferry
from nnferry.commands.picture_options import output_range_option, picture_options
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
@click.option(
    "--activations",
    type=click.Choice(["int8", "int16"]),
    default="int8",
    show_default=True,
    help="int16 is for the models that int8 ruins.",
)
@click.option("--weights-only", is_flag=True, help="Leave the activations in float; needs no samples.")
@click.option("--bits", type=click.Choice([8, 4]), default=8, show_default=True, help="4 needs --weights-only.")
@click.option("--block", type=int, help="How many 4-bit weights share a scale.  [default: 32]")
@click.option("--keep-float", multiple=True, metavar="NAME", help="Spare this node, or those that match a pattern.")
@click.option("--min-psnr", type=float, metavar="DB", help="Spare the most harmful layers until pictures reach this.")
@click.option(
    "--reduce-range/--no-reduce-range",
    default=None,
    help="Halve the weights' range, for x86 without VNNI.  [default: for picture models in ONNX and OpenVINO]",
)
@click.option("--side-by-side", metavar="FILE", help="Write the float and the quantized picture of the worst sample.")
@picture_options
@output_range_option
@export_options
@import_options
@click.option("--no-verify", is_flag=True, help="Do not run the written file.")
@click.option("--browser", metavar="PROGRAM", help="For WebNN: verify in this browser.")
@json_option
def command(src: str, dst: str, no_verify: bool, as_json: bool, **options: Any) -> None:
    """Quantize a float model to int8 or 4 bits, and report what that costs.

    The suffix of DST names the format: .onnx, .tflite, .xml (OpenVINO IR) or .mjs (WebNN).

    \b
    Examples:
      nnferry quantize model.onnx model.tflite --calibrate photos --preset imagenet
      nnferry quantize style.onnx style.tflite --calibrate photos --min-psnr 35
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
