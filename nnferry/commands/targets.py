"""`nnferry targets`."""

from __future__ import annotations

import click


@click.command("targets", short_help="List the back ends that --target takes.")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the back ends that --target takes, or print the file that describes one.

    Edit such a file to describe a back end of your own, and give it to --target.

    \b
    Examples:
      nnferry targets
      nnferry targets xnnpack > my-npu.tsv
    """
    from rich.console import Console

    from nnferry.backends.catalog import SHIPPED, file_of, find_back_ends
    from nnferry.render.gaps_terminal import print_targets

    if name is None:
        print_targets(find_back_ends(SHIPPED), Console())
    else:
        click.echo(file_of(name).read_text(encoding="utf-8"), nl=False)
