"""`nnferry quantize`."""

from __future__ import annotations

from typing import Any

import click

import nnferry
from nnferry.commands.picture_options import picture_options
from nnferry.commands.sections import Section, SectionedCommand
from nnferry.commands.shared import (
    VERIFICATION,
    browser_option,
    export_options,
    import_options,
    json_option,
    progress_bar,
    tell,
)

_CALIBRATED = Section("Weights and activations, from samples")
_WEIGHTS = Section("Weights only")
_ACCURACY = Section("Accuracy")


@click.command("quantize", cls=SectionedCommand, short_help="Turn a float model into an int8 or 4-bit one.")
@click.argument("src")
@click.argument("dst")
@_CALIBRATED.option(
    "--calibrate", metavar="DIR", help="Measure the tensors' ranges on the pictures, .npy or .npz files in this folder."
)
@_CALIBRATED.option(
    "--method",
    type=click.Choice(["mse", "minmax", "percentile"]),
    default="mse",
    show_default=True,
    help="mse clips a range where that lowers the error, minmax keeps every value seen, "
    "and percentile clips the outer 0.01%.",
)
@_CALIBRATED.option(
    "--activations",
    type=click.Choice(["int8", "int16"]),
    default="int8",
    show_default=True,
    help="Choose int16 if int8 loses too much.",
)
@_WEIGHTS.option("--weights-only", is_flag=True, help="Leave the activations in float. This needs no samples.")
@_WEIGHTS.option(
    "--bits",
    type=click.Choice([8, 4]),
    default=8,
    show_default=True,
    help="Store the weights of matrix products in this many bits.",
)
@_WEIGHTS.option("--block", type=int, metavar="N", help="Let N 4-bit weights share a scale.  [default: 32]")
@_ACCURACY.option(
    "--keep-float",
    multiple=True,
    metavar="NAME",
    help="Leave this node in float, or those that match a pattern such as 'head/*'.",
)
@_ACCURACY.option(
    "--min-psnr",
    type=float,
    metavar="DB",
    help="Leave the most harmful layers in float until the model's pictures reach this PSNR.",
)
@_ACCURACY.option(
    "--reduce-range/--no-reduce-range",
    default=None,
    help="Halve the weights' range, so that x86 processors without VNNI do not overflow.  "
    "[default: on for picture models in ONNX and OpenVINO IR]",
)
@_ACCURACY.option(
    "--side-by-side",
    metavar="FILE",
    help="Write the float and the quantized model's picture of the worst sample to this file.",
)
@picture_options
@import_options
@export_options
@VERIFICATION.option("--no-verify", is_flag=True, help="Do not run the written file to check it.")
@browser_option
@json_option
def command(src: str, dst: str, no_verify: bool, as_json: bool, **options: Any) -> None:
    """Quantize a float model to int8 or 4 bits, and report the accuracy that it loses.

    Give --calibrate or --weights-only.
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
