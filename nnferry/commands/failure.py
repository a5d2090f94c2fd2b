"""How a command reports an exception."""

from __future__ import annotations

import click

from nnferry.errors import Error
from nnferry.render.text import printable_lines

_DEBUG = "nnferry.debug"
_MAX_CAUSE = 300


def _remember(ctx: click.Context, parameter: click.Parameter, is_set: bool) -> None:
    if is_set:
        ctx.meta[_DEBUG] = True


debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_remember, help="Print the traceback of an error."
)


def as_error(error: Exception) -> Error:
    """What to tell the user about any exception."""
    if isinstance(error, Error):
        return error
    if isinstance(error, MemoryError):
        return Error("there is not enough memory")
    if isinstance(error, OSError) and error.strerror:
        return Error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_CAUSE]
    return Error(
        f"this is a bug in nnferry ({cause})",
        "please report it, with the output of the same command with --debug, and the model if you can share it",
    )


def report_failure(error: Exception) -> None:
    if click.get_current_context().meta.get(_DEBUG):
        import traceback

        click.echo(printable_lines("".join(traceback.format_exception(error))), err=True, nl=False)
    click.echo(f"error: {printable_lines(as_error(error))}", err=True)
