"""`nnferry gaps`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnferry.commands.sections import Section, SectionedCommand
from nnferry.commands.shared import import_options, tell
from nnferry.errors import Error
from nnferry.render.text import printable_lines

if TYPE_CHECKING:
    from nnferry.gap_report.placement import PlacedModel

_REPORT = Section("The report")


@click.command("gaps", cls=SectionedCommand, short_help="Tell whether a model runs on a back end, and what is missing.")
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@_REPORT.option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME|FILE",
    help="Report on this back end, or on one that a file describes. Repeat it for several.  "
    "[default: all that `nnferry targets` lists]",
)
@_REPORT.option(
    "--format",
    type=click.Choice(["table", "markdown", "json", "html"], case_sensitive=False),
    default="table",
    show_default=True,
    help="Print the report in this format.",
)
@_REPORT.option("--strict", is_flag=True, help="Exit with status 1 if anything is missing or unknown.")
@import_options
def command(models: tuple[str, ...], targets: tuple[str, ...], format: str, strict: bool, **options: Any) -> None:
    """Tell whether a model runs on a back end, and what is missing.

    A back end is a runtime on a kind of device, such as LiteRT on a phone's GPU. The report gives each obstacle with
    the command that removes it, if there is one. Then it marks each operator as native, rewritten (by `convert`),
    missing or unknown.

    \b
    Examples:
      nnferry gaps model.onnx --target ort-webgl --target nnapi:29
      nnferry gaps *.tflite --format html > gaps.html
    """
    from nnferry.api.storage import load
    from nnferry.backends.catalog import SHIPPED, find_back_ends
    from nnferry.gap_report.analysis import placed_on

    back_ends = find_back_ends(targets or SHIPPED)
    paths = list(dict.fromkeys(models))
    are_names_distinct = len({Path(path).name for path in paths}) == len(paths)
    placed = []
    for path in paths:
        try:
            model = load(path, **options)
            tell("note", model.notices)
            tell("note", [f'{path}: judged the signature "{model.signature}" only'] if model.other_signatures else [])
            placed.append(placed_on(model, Path(path).name if are_names_distinct else path, back_ends))
        except Error as error:  # the other models still get their reports
            click.echo(f"error: {printable_lines(error)}", err=True)
    if placed:
        _print(placed, format)
    has_gaps = any(target.status in ("missing", "unknown") for each in placed for target in each.report.targets)
    if len(placed) < len(paths) or (strict and has_gaps):
        raise click.exceptions.Exit(1)


def _print(placed: list[PlacedModel], format: str) -> None:
    reports = [each.report for each in placed]
    if format == "table":
        from rich.console import Console

        from nnferry.render.gaps_terminal import print_gaps

        print_gaps(reports, Console())
    elif format == "html":
        from nnferry.render.gaps_page.page import as_html

        click.echo(as_html(placed))
    else:
        from nnferry.render.gaps import as_json
        from nnferry.render.gaps_markdown import as_markdown

        click.echo(as_json(reports) if format == "json" else as_markdown(reports))
