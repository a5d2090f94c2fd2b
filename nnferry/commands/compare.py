"""`nnferry compare`."""

from __future__ import annotations

from typing import Any

import click

import nnferry
from nnferry.commands.sections import SectionedCommand
from nnferry.commands.shared import VERIFICATION, comparison_options, import_options, json_option


@click.command("compare", cls=SectionedCommand, short_help="Check that two models give the same outputs.")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@VERIFICATION.option("--layers", is_flag=True, help="Also compare the inner tensors, to find the first that differs.")
@comparison_options
@json_option
@import_options
def command(first: str, second: str, as_json: bool, **options: Any) -> None:
    """Run two models of any formats on the same inputs, and exit with status 0 if their outputs agree.

    The two may differ in the names and layouts of their inputs and outputs. In options, use the names of A.

    \b
    Example:
      nnferry compare model.onnx model.tflite --layers
    """
    from nnferry.render.conversion import render_comparison, render_json

    result = nnferry.compare(first, second, **options)
    click.echo(render_json(result) if as_json else render_comparison(result))
    if result.status != "verified":
        raise click.exceptions.Exit(1)
