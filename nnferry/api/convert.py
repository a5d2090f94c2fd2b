"""`nnferry.convert`: read, compile, write, verify, and only then touch the destination."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from nnferry.api.resizing import read_at_size
from nnferry.api.writing import write_or_advise
from nnferry.errors import ArgumentError
from nnferry.formats.destination import check_destination, staged
from nnferry.formats.registry import format_of
from nnferry.images.preprocessing import PictureOptions
from nnferry.options import ExportOptions, ImportOptions, IoLayout, IoType, PathLike, Progress, Shapes, no_progress
from nnferry.support.records import frozen

if TYPE_CHECKING:
    from nnferry.verify.given import Inputs
    from nnferry.verify.results import Comparison


@frozen
class Conversion:
    """What `convert` did. Sizes are in bytes, and count the files of weights too."""

    source: Path
    destination: Path
    files: list[Path]  # all that were written
    operators_before: int
    operators_after: int
    size_before: int
    size_after: int
    rewrites: dict[str, int]
    notices: list[str]
    warnings: list[str]  # what the format's runtime, or the back end that `target` names, will not run as meant
    verification: Comparison | None  # None if it was turned off


def convert(
    src: PathLike,
    dst: PathLike,
    *,
    verify: bool | Literal["strict"] = True,
    verify_with: Inputs = (),
    tolerance: float | None = None,
    reproducer: PathLike | None = None,
    demo: bool = False,
    demo_runtime: PathLike | None = None,
    browser: PathLike | None = None,
    shapes: Shapes | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | None = None,
    weights: PathLike | None = None,
    operators: PathLike | Sequence[PathLike] = (),
    target: PathLike | None = None,
    opset: int | None = None,
    fp16: bool = False,
    io_layout: IoLayout = "keep",
    io_type: IoType | None = None,
    dequantize: bool = False,
    dynamic_kernels: bool | None = None,
    skip_passes: Sequence[str] = (),
    dump_passes: PathLike | None = None,
    stateful: bool = False,
    preset: str | None = None,
    value_range: Sequence[float] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
    output_range: Sequence[float] | None = None,
    embed_preprocessing: bool = False,
    progress: Progress | None = None,
) -> Conversion:
    """Convert a model to the format that the suffix of `dst` names, and compare the result with it.

    A result that is wrong raises VerificationError and is not written; with `verify="strict"`, so does one that
    cannot be checked. `reproducer` is a folder for the smallest part of the source whose result is wrong too.
    `demo_runtime` is the folder or the address of ONNX Runtime Web, for a demo page in a browser without WebNN.
    `progress` is called with a stage, the steps done and their total, which is 0 where it is not known.
    The other keywords are those of `load`, of `save` and of `run_picture`. The last are stored in the result's
    metadata, and are the first settings of the page that `demo` adds to a WebNN module. With
    `embed_preprocessing` they become part of the graph, which then takes and gives uint8 RGB pixels.
    """
    reading = ImportOptions(shapes or {}, dims or {}, inputs, outputs, signature, weights, operators)
    writing = ExportOptions(
        target, opset, fp16, io_layout, io_type, dequantize, skip_passes, dump_passes, stateful, dynamic_kernels
    )
    pictures = PictureOptions(preset, value_range, mean, std, bgr, output_range)
    source, destination = Path(src), Path(dst)
    is_webnn = format_of(destination) == "webnn"
    if (demo or browser) and not is_webnn:
        raise ArgumentError("--demo and --browser are for WebNN", "end the destination's name with .mjs")
    if demo_runtime is not None and not demo:
        raise ArgumentError("--demo-runtime is for a demo page", "add --demo")
    if verify not in (True, False, "strict"):
        raise ArgumentError(f'verify is {verify!r}, but must be True, False or "strict"')
    if reproducer is not None and not verify:
        raise ArgumentError("a reproducer comes from a mismatch, so it needs verification", "leave out --no-verify")
    check_destination(destination, [source, *map(Path, reading.operator_files)])
    progress = progress or no_progress
    progress("reading", 0, 0)
    model = read_at_size(source, reading)
    if pictures != PictureOptions():
        from nnferry.images.detection import with_preprocessing

        model = with_preprocessing(model, pictures)
    size_before = sum(file.stat().st_size for file in set(model.files))
    doubts: list[str] = []
    if embed_preprocessing:
        from nnferry.images.detection import find_preprocessing
        from nnferry.images.embedding import embedded

        found = find_preprocessing(model, pictures)
        model = embedded(replace(model, notices=[*model.notices, *found.notices]), found.preprocessing)
        reading, pictures, doubts = ImportOptions(), PictureOptions(), found.warnings
    verifier = verification = None
    if verify:
        from nnferry.verify.verifier import Verifier, insist

        verifier = Verifier(model, reading, verify_with, tolerance, _browser(browser) if is_webnn else None, progress)
    progress("converting", 0, 0)
    with staged(destination, model.files) as stage, verifier.opening_source() if verifier else nullcontext():
        written = write_or_advise(model, stage, writing)
        size_after = sum(file.stat().st_size for file in stage.parent.iterdir())
        page = None
        if demo:
            from nnferry.images.demo_page.writer import write_demo

            page = write_demo(model, written.model, stage, writing, pictures, demo_runtime)
            written.notices.extend(page.notices)
            written.warnings.extend(page.warnings)
        files = [destination.with_name(file.name) for file in sorted(stage.parent.iterdir())]
        if verifier is not None:
            verification = verifier.check(written.model, stage, writing)
            told = None
            if reproducer is not None and verification.status == "mismatch":
                told = verifier.write_reproducer(Path(reproducer), destination.suffix, writing)
            insist(verification, destination, verify == "strict", told)
            if page is not None and (onnx := page.fallback) is not None:
                verdict = verifier.check(onnx.model, onnx.path, onnx.options)
                insist(verdict, destination.with_name(onnx.path.name), verify == "strict")
                if verdict.status != "verified":
                    written.warnings.append(f"{onnx.path.name}, which the page runs without WebNN, is {verdict}")
    return Conversion(
        source=source,
        destination=destination,
        files=files,
        operators_before=len(model.sources),
        operators_after=written.operators,
        size_before=size_before,
        size_after=size_after,
        rewrites=written.log.counts(),
        notices=written.notices,
        warnings=[*doubts, *written.warnings],
        verification=verification,
    )


def _browser(given: PathLike | None) -> Path | None:
    from nnferry.engines.browser import find_browser

    return find_browser(None if given is None else str(given))
