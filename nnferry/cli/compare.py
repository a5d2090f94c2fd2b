"""`nnferry compare`."""

from __future__ import annotations

from typing import Any

import click

import nnferry
from nnferry.cli.shared import Command, import_options


def comparison_options(command: Command) -> Command:
    inputs = click.option(
        "--verify-with",
        multiple=True,
        metavar="[NAME=]FILE",
        help="Compare on this .npy, .npz or picture. Inputs that are left out are made up.",
    )
    tolerance = click.option(
        "--tolerance", type=click.FloatRange(min=0), help="The error to allow.  [default: by the model's precision]"
    )
    return inputs(tolerance(command))


@click.command("compare")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--layers", is_flag=True, help="Also compare every inner tensor that can be paired.")
@comparison_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@import_options
def command(first: str, second: str, as_json: bool, **options: Any) -> None:
    """Run two models of any formats on the same inputs, and exit 0 if they agree.

    Inputs and outputs are matched across names and layouts. Names in options are those of A.

    \b
    Example:
      nnferry compare model.onnx model.tflite --layers
    """
    from nnferry.report.conversion import render_comparison, render_json

    result = nnferry.compare(first, second, **options)
    click.echo(render_json(result) if as_json else render_comparison(result))
    if result.status != "verified":
        raise click.exceptions.Exit(1)
