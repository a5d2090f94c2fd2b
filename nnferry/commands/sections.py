"""Headings for the options in --help."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from nnferry.support.records import frozen

Function = TypeVar("Function", bound=Callable[..., Any])


class _Option(click.Option):
    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


@frozen
class Section:
    heading: str

    def option(self, *names: str, **settings: Any) -> Callable[[Function], Function]:
        """`click.option`, listed under this heading."""
        return click.option(*names, cls=_Option, heading=self.heading, **settings)


class SectionedCommand(click.Command):
    """Lists the sections in the order of their first options, and then the options that have none."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        others: list[tuple[str, str]] = []
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                (sections.setdefault(option.heading, []) if isinstance(option, _Option) else others).append(row)
        for heading, rows in (*sections.items(), ("Other options", others)):
            with formatter.section(heading):
                formatter.write_dl(rows)
