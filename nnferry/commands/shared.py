"""Options and helpers that several subcommands have."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from nnferry.commands.progress import Watcher
from nnferry.commands.sections import Section
from nnferry.options import IO_LAYOUTS, IO_TYPES
from nnferry.render.text import printable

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


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator for several options, which --help lists in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


READING = Section("Reading the model")
WRITING = Section("Writing the result")
VERIFICATION = Section("Verification")

# One for each field of ImportOptions, under the field's name.
import_options = together(
    READING.option(
        "--shape",
        "shapes",
        multiple=True,
        callback=_shapes,
        metavar="INPUT=1,3,H,W",
        help="Set an input's shape. A word in place of a number leaves that size free.",
    ),
    READING.option(
        "--dim",
        "dims",
        multiple=True,
        callback=_dims,
        metavar="NAME=SIZE",
        help="Fix a named free dimension everywhere, as in batch=1.",
    ),
    READING.option(
        "--inputs",
        multiple=True,
        callback=_names,
        metavar="A,B",
        help="Cut the model so that it starts at these tensors.",
    ),
    READING.option(
        "--outputs",
        multiple=True,
        callback=_names,
        metavar="A,B",
        help="Cut the model so that it ends at these tensors.",
    ),
    READING.option("--signature", metavar="NAME", help="Take this signature of a TFLite model."),
    READING.option("--weights", metavar="FILE", help="Read this OpenVINO .bin, if it is not beside its .xml."),
    READING.option(
        "--operators",
        multiple=True,
        metavar="FILE.onnx",
        help="Define custom operators by the ONNX functions in this file.",
    ),
)
export_options = together(
    WRITING.option(
        "--target", metavar="NAME|FILE", help="Use only what this back end supports. `nnferry targets` lists them."
    ),
    WRITING.option("--opset", type=int, help="Write this ONNX opset.  [default: 17, or later if the model needs it]"),
    WRITING.option(
        "--io-layout",
        type=click.Choice(IO_LAYOUTS),
        default="keep",
        show_default=True,
        help="Put the channels of inputs and outputs last (nhwc) or first (nchw).",
    ),
    WRITING.option(
        "--io-type",
        type=click.Choice(IO_TYPES),
        help="Give quantized inputs and outputs this type. float32 changes float16 ones too.",
    ),
    WRITING.option(
        "--dynamic-kernels/--no-dynamic-kernels",
        default=None,
        help="Round the inputs of matrix products with quantized weights to int8, which is faster and less exact.  "
        "[default: as the source does]",
    ),
)
comparison_options = together(
    VERIFICATION.option(
        "--verify-with",
        multiple=True,
        metavar="[NAME=]FILE",
        help="Compare on this .npy file, .npz file or picture. Any other input gets generated values.",
    ),
    VERIFICATION.option(
        "--tolerance",
        type=click.FloatRange(min=0),
        metavar="ERROR",
        help="Allow this relative error.  [default: by the model's precision]",
    ),
)
browser_option = VERIFICATION.option("--browser", metavar="PROGRAM", help="Verify a WebNN module in this browser.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def tell(label: str, messages: Iterable[str]) -> None:
    """Print notes or warnings, which go to stderr."""
    for message in messages:
        click.echo(f"{label}: {printable(message)}", err=True)


@contextmanager
def progress_bar(first_stage: str, *, logs_stages: bool = False) -> Iterator[Callable[[str, int, int], object]]:
    """Yields a function of the stage, the work done and the total. Off a terminal, `logs_stages` prints each stage."""
    if logs_stages and not sys.stderr.isatty():
        yield lambda stage, done, _: None if done else click.echo(f"{stage}...", err=True)
        return
    watcher = Watcher(first_stage)
    watcher.start()
    try:
        yield watcher.advance
    finally:
        watcher.has_ended.set()
        watcher.join()
