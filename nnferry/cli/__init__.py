"""The `nnferry` command. Each subcommand is a module with a click `command`: it parses, calls the API, prints.

A subcommand imports the rest of the package inside its function, so that `--help` stays quick.
"""

from __future__ import annotations

import importlib
from typing import Any

import click

from nnferry.errors import Error
from nnferry.report.text import printable_lines

_COMMANDS = ("convert", "run", "gaps", "inspect", "compare", "quantize", "targets")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"nnferry.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            click.echo(f"error: {printable_lines(error)}", err=True)
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nnferry")
def main() -> None:
    """Carry neural networks between ONNX, TFLite and OpenVINO IR.

    \b
    Example:
      nnferry convert model.onnx model.tflite
    """
