"""The `nnferry` command. Each subcommand is a module with a click `command`: it parses, calls the API, prints.

A subcommand imports the rest of the package inside its function, so that `--help` stays quick.
"""

from __future__ import annotations

import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from nnferry.commands.failure import debug_option, report_failure

_COMMANDS = ("convert", "run", "gaps", "inspect", "compare", "quantize", "targets")
_INTERRUPTED = 130


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # As NumPy loads, each of OpenBLAS's idle threads would otherwise spin for a tenth of a second.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
        # A name in a model may have any character, and the locale's encoding may not.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"nnferry.commands.{cmd_name}").command
        return command if any(option.name == "debug" for option in command.params) else debug_option(command)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _termination_as_interruption():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            report_failure(error)
            ctx.exit(1)


@contextmanager
def _termination_as_interruption() -> Iterator[None]:
    """Let `kill` and a closed terminal unwind as Ctrl-C does, which removes scratch files and ends children."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nnferry")
@debug_option
def main() -> None:
    """Convert neural networks between ONNX, TFLite and OpenVINO IR, and check that the result is right.

    Each command has its own --help.

    \b
    Example:
      nnferry convert model.onnx model.tflite
    """
