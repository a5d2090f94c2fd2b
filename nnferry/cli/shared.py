"""Options and messages that several subcommands have."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from nnferry.report.text import printable

Command = TypeVar("Command", bound=Callable[..., Any])


def _shapes(ctx: click.Context, parameter: click.Parameter, items: tuple[str, ...]) -> dict[str, list[int | str]]:
    shapes: dict[str, list[int | str]] = {}
    for item in items:
        name, _, sizes = item.rpartition("=")
        words = [word.strip() for word in sizes.strip("[]").split(",") if word.strip()]
        if not name or not all(word.isidentifier() or (word.isdecimal() and int(word) > 0) for word in words):
            raise click.BadParameter(f"{item!r} is not like x=1,3,224,224 or x=batch,3,224,224")
        shapes[name] = [int(word) if word.isdecimal() else word for word in words]
    return shapes


def _dims(ctx: click.Context, parameter: click.Parameter, items: tuple[str, ...]) -> dict[str, int]:
    pairs = [item.rpartition("=") for item in items]
    for item, (name, _, size) in zip(items, pairs):
        if not (name and size.isdecimal() and int(size) > 0):
            raise click.BadParameter(f"{item!r} is not like batch=1")
    return {name: int(size) for name, _, size in pairs}


def _names(ctx: click.Context, parameter: click.Parameter, items: tuple[str, ...]) -> list[str]:
    return [name for item in items for name in item.split(",") if name]


def import_options(command: Command) -> Command:
    """Adds an option for each field of ImportOptions, under the field's name."""
    many: dict[str, Any] = {"multiple": True}
    options = [
        click.option(
            "--shape",
            "shapes",
            callback=_shapes,
            metavar="INPUT=1,3,H,W",
            help="Set an input's shape.",
            **many,
        ),
        click.option("--dim", "dims", callback=_dims, metavar="NAME=SIZE", help="Fix a free dimension.", **many),
        click.option("--inputs", callback=_names, metavar="A,B", help="Start from these inner tensors.", **many),
        click.option("--outputs", callback=_names, metavar="A,B", help="End at these inner tensors.", **many),
        click.option("--signature", metavar="NAME", help="Take this signature of a TFLite model."),
        click.option("--weights", metavar="FILE", help="An OpenVINO .bin that is not beside its .xml."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def tell(label: str, messages: Iterable[str]) -> None:
    """Print notes or warnings, which go to stderr."""
    for message in messages:
        click.echo(f"{label}: {printable(message)}", err=True)
