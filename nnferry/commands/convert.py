"""`nnferry convert`."""

from __future__ import annotations

import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import nnferry
from nnferry.commands.failure import as_error, report_failure
from nnferry.commands.picture_options import PREPROCESSING, picture_options
from nnferry.commands.sections import Section, SectionedCommand
from nnferry.commands.shared import (
    VERIFICATION,
    WRITING,
    browser_option,
    comparison_options,
    export_options,
    import_options,
    json_option,
    progress_bar,
    tell,
)
from nnferry.errors import ArgumentError, Error
from nnferry.formats.destination import make_folder
from nnferry.formats.registry import FORMATS
from nnferry.render.text import printable
from nnferry.support.collector import collector_skipped

if TYPE_CHECKING:
    from nnferry.api.convert import Conversion

_SEVERAL = Section("Several models at once")
_WEBNN = Section("A demo page for a WebNN module")
_DEBUGGING = Section("Finding a fault in a conversion")


@click.command("convert", cls=SectionedCommand, short_help="Convert a model to another format, and verify the result.")
@click.argument("paths", nargs=-1, required=True, metavar="SRC DST | SRC... --to FORMAT")
@import_options
@WRITING.option("--fp16", is_flag=True, help="Store the weights as float16, which halves the file.")
@export_options
@WRITING.option("--dequantize", is_flag=True, help="Turn a quantized model into a float one.")
@WRITING.option("--stateful", is_flag=True, help="Keep a language model's cache inside the model, as OpenVINO's state.")
@VERIFICATION.option(
    "--verify",
    type=click.Choice(["on", "strict"]),
    help="With strict, also fail if the result cannot be verified.  [default: on]",
)
@VERIFICATION.option("--no-verify", is_flag=True, help="Do not compare the result with the source.")
@comparison_options
@browser_option
@_SEVERAL.option("--to", type=click.Choice(list(FORMATS)), help="Convert every SRC to this format.")
@_SEVERAL.option("--out-dir", metavar="DIR", help="Write the results to this folder.  [default: the working folder]")
@picture_options
@PREPROCESSING.option(
    "--embed-preprocessing",
    is_flag=True,
    help="Build these steps into the model, so that it takes and gives uint8 RGB pixels. "
    "Without this, the values given are only stored in its metadata.",
)
@_WEBNN.option("--demo", is_flag=True, help="Also write a page that runs the model on a picture.")
@_WEBNN.option("--demo-runtime", metavar="DIR|URL", help="Load ONNX Runtime Web from here if the browser has no WebNN.")
@_DEBUGGING.option(
    "--reproducer", metavar="DIR", help="On a mismatch, write the smallest part that fails to this folder."
)
@_DEBUGGING.option("--dump-passes", metavar="DIR", help="Write the graph as text after each pass to this folder.")
@_DEBUGGING.option(
    "--skip-pass",
    "skip_passes",
    multiple=True,
    metavar="NAME",
    help="Leave out an optional pass or rule. --dump-passes shows their names.",
)
@json_option
def command(
    paths: tuple[str, ...],
    to: str | None,
    out_dir: str | None,
    verify: str | None,
    no_verify: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Convert a model, and check that the result gives the same outputs.

    The suffix of DST names the format: .onnx, .tflite, .xml (OpenVINO IR) or .mjs (WebNN).
    With the source's own format, this simplifies the model. If the outputs differ, nothing is written.

    \b
    Examples:
      nnferry convert model.onnx model.tflite
      nnferry convert model.onnx simpler.onnx --dim batch=1
      nnferry convert a.onnx b.xml --to tflite --out-dir converted
    """
    if no_verify and (verify or options["verify_with"] or options["tolerance"] is not None):
        raise click.UsageError("--no-verify excludes --verify, --verify-with and --tolerance")
    options["verify"] = "strict" if verify == "strict" else not no_verify
    if to is not None:
        _convert_all([Path(path) for path in paths], to, Path(out_dir or "."), as_json, options)
    elif len(paths) == 2 and out_dir is None:
        _convert_one(Path(paths[0]), Path(paths[1]), as_json, options)
    else:
        raise click.UsageError("give a source and a destination, or any number of sources and --to FORMAT")


def _converted(source: Path, destination: Path, options: dict[str, Any]) -> Conversion:
    with progress_bar("reading") as progress:
        return nnferry.convert(source, destination, progress=progress, **options)


def _convert_one(source: Path, destination: Path, as_json: bool, options: dict[str, Any]) -> None:
    from nnferry.render.conversion import failure_record, render_conversion, render_json

    try:
        # Verification builds and drops many graphs, so it needs the collector.
        with nullcontext() if options["verify"] else collector_skipped():
            result = _converted(source, destination, options)
    except Error as error:
        if as_json:
            click.echo(render_json(failure_record(source, error)))
        raise
    tell("note", result.notices)
    tell("warning", result.warnings)
    click.echo(render_json(result) if as_json else render_conversion(result))


def _convert_all(sources: list[Path], format: str, folder: Path, as_json: bool, options: dict[str, Any]) -> None:
    from nnferry.engines.isolated import reusing_children
    from nnferry.render.conversion import failure_record, render_batch, render_json

    make_folder(folder)
    destinations = _destinations(list(dict.fromkeys(sources)), folder, FORMATS[format].suffix)
    outcomes: list[tuple[Path, Conversion | Error]] = []
    folders = {key: options[key] for key in ("dump_passes", "reproducer") if options[key] is not None}
    with reusing_children():
        for number, (source, destination) in enumerate(destinations.items(), 1):
            click.echo(printable(f"[{number}/{len(destinations)}] {source} -> {destination}"), err=True)
            try:
                _check_is_no_source(destination, [other for other in sources if other != source])
                options |= {key: Path(each, destination.stem) for key, each in folders.items()}
                result = _converted(source, destination, options)
            except Exception as error:
                report_failure(error)
                outcomes.append((source, as_error(error)))
                continue
            is_unverified = result.verification is not None and result.verification.status != "verified"
            tell("note", result.notices)
            tell("warning", [*result.warnings, *([str(result.verification)] if is_unverified else [])])
            outcomes.append((source, result))
    records = [failure_record(source, found) if isinstance(found, Error) else found for source, found in outcomes]
    click.echo(render_json(records) if as_json else render_batch(outcomes))
    if any(isinstance(outcome, Error) for _, outcome in outcomes):
        raise click.exceptions.Exit(1)


def _destinations(sources: list[Path], folder: Path, suffix: str) -> dict[Path, Path]:
    """A name for each result. Namesakes, such as FP16/model.xml and FP32/model.xml, are numbered."""
    stems: dict[str, Path] = {}
    for source in sources:
        candidates = (source.stem + f"-{n}" * (n > 1) for n in range(1, len(sources) + 1))
        taken = {stem.casefold() for stem in stems}
        stems[next(stem for stem in candidates if stem.casefold() not in taken)] = source
    return {source: folder / (stem + suffix) for stem, source in stems.items()}


def _check_is_no_source(destination: Path, others: list[Path]) -> None:
    if destination.exists() and any(os.path.exists(other) and destination.samefile(other) for other in others):
        raise ArgumentError(f"cannot write {destination}: it is one of the sources", "choose another --out-dir")
