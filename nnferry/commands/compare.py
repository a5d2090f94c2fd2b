"""`nnferry compare`."""

from __future__ import annotations

from typing import Any

import click

import nnferry
from nnferry.commands.shared import comparison_options, import_options, json_option


@click.command("compare")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--layers", is_flag=True, help="Also compare every inner tensor that can be paired.")
@comparison_options
@json_option
@import_options
def command(first: str, second: str, as_json: bool, **options: Any) -> None:
    """Run two models of any formats on the same inputs, and exit 0 if they agree.

    Inputs and outputs are matched across names and layouts. Names in options are those of A.

    \b
    Example:
      nnferry compare model.onnx model.tflite --layers
    """
    from nnferry.render.conversion import render_comparison, render_json

    result = nnferry.compare(first, second, **options)
    click.echo(render_json(result) if as_json else render_comparison(result))
    if result.status != "verified":
        raise click.exceptions.Exit(1)
