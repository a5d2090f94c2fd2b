"""`nnferry convert`."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

import click

from nnferry.cli.shared import import_options, tell
from nnferry.report.text import byte_size, printable


@click.command("convert")
@click.argument("src")
@click.argument("dst")
@import_options
@click.option("--target", metavar="NAME|FILE", help="Fit a back end that takes less than the format.")
@click.option("--opset", type=int, help="The ONNX opset to write.")
@click.option("--fp16", is_flag=True, help="Store weights as float16.")
@click.option("--io-layout", type=click.Choice(["keep", "nhwc", "nchw"]), default="keep", help="Of picture ports.")
@click.option("--io-type", type=click.Choice(["float32", "int8", "uint8"]), help="Of a quantized model's ports.")
@click.option("--dequantize", is_flag=True, help="Make a quantized model a float one.")
@click.option("--no-verify", is_flag=True, help="Skip the check of the result.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(src: str, dst: str, no_verify: bool, as_json: bool, **options: Any) -> None:
    """Convert a model to the format that the suffix of DST names.

    \b
    Example:
      nnferry convert model.onnx model.tflite
    """
    from nnferry.conversion import convert

    result = convert(src, dst, verify=not no_verify, **options)
    tell("note", result.notices)
    if as_json:
        click.echo(json.dumps(asdict(result), indent=2, default=str))
        return
    for says, count in result.rewrites.items():
        click.echo(f"rewrote {count} x {printable(says)}")
    click.echo(f"operators: {result.operators_before} -> {result.operators_after}")
    click.echo(f"wrote {printable(dst)}: {byte_size(result.size_before)} -> {byte_size(result.size_after)}")
