"""`nnferry targets`."""

from __future__ import annotations

import click


@click.command("targets")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """List the back ends that --target knows, or print the file of one.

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
