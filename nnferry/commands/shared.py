"""Options and helpers that several subcommands have."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from nnferry.commands.progress import Watcher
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


# One for each field of ImportOptions, under the field's name.
import_options = together(
    click.option(
        "--shape", "shapes", multiple=True, callback=_shapes, metavar="INPUT=1,3,H,W", help="Set an input's shape."
    ),
    click.option("--dim", "dims", multiple=True, callback=_dims, metavar="NAME=SIZE", help="Fix a free dimension."),
    click.option("--inputs", multiple=True, callback=_names, metavar="A,B", help="Start from these inner tensors."),
    click.option("--outputs", multiple=True, callback=_names, metavar="A,B", help="End at these inner tensors."),
    click.option("--signature", metavar="NAME", help="Take this signature of a TFLite model."),
    click.option("--weights", metavar="FILE", help="An OpenVINO .bin that is not beside its .xml."),
    click.option("--operators", multiple=True, metavar="FILE.onnx", help="Define custom operators by ONNX functions."),
)
export_options = together(
    click.option("--target", metavar="NAME|FILE", help="Write for a back end that takes less than the format."),
    click.option("--opset", type=int, help="The ONNX opset to write."),
    click.option(
        "--io-layout",
        type=click.Choice(IO_LAYOUTS),
        default="keep",
        help="Move the channel axes of inputs and outputs.",
    ),
    click.option("--io-type", type=click.Choice(IO_TYPES), help="Retype quantized or float16 inputs and outputs."),
    click.option(
        "--dynamic-kernels/--no-dynamic-kernels",
        default=None,
        help="Round the inputs of products with quantized weights to int8, for speed.  [default: as the source does]",
    ),
)
comparison_options = together(
    click.option(
        "--verify-with",
        multiple=True,
        metavar="[NAME=]FILE",
        help="Compare on this .npy, .npz or picture. Inputs that are left out are made up.",
    ),
    click.option(
        "--tolerance", type=click.FloatRange(min=0), help="The error to allow.  [default: by the model's precision]"
    ),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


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
