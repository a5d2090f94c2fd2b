"""`nnferry inspect`."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import click

import nnferry
from nnferry.commands.sections import SectionedCommand
from nnferry.commands.shared import import_options, json_option, tell
from nnferry.render.inspection import render_inspection
from nnferry.render.text import printable_lines


@click.command("inspect", cls=SectionedCommand)
@click.argument("path", metavar="MODEL")
@click.option(
    "--graph", "shows_graph", is_flag=True, help="Also print the graph as nnferry reads it, one node to a line."
)
@json_option
@import_options
def command(path: str, shows_graph: bool, as_json: bool, **options: Any) -> None:
    """Show a model's inputs, outputs, operators and size.

    \b
    Example:
      nnferry inspect model.onnx --dim batch=1
    """
    from nnferry.ir.printer import format_graph

    model = nnferry.load(path, **options)
    tell("note", model.notices)
    found = nnferry.inspect(model)
    graph = {"graph": format_graph(model.graph)} if shows_graph else {}
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(found) | graph, indent=2))
    else:
        click.echo("\n\n".join([render_inspection(found), *map(printable_lines, graph.values())]))
