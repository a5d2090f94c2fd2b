"""From a model to the files of a format."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from nnferry.compiler.blockers import blocked
from nnferry.compiler.pipeline import fit
from nnferry.exporters.interface import exporter_for
from nnferry.formats.registry import format_of
from nnferry.ir import Model
from nnferry.options import ExportOptions
from nnferry.passes.rules import RewriteLog
from nnferry.support.collector import collector_paused


@dataclass(frozen=True)
class Written:
    model: Model  # as it was written
    log: RewriteLog
    notices: list[str]
    warnings: list[str]  # what a delegate will leave to the CPU
    operators: int = 0  # in the file


@collector_paused()
def write_model(model: Model, path: Path, options: ExportOptions) -> Written:
    """Fit the model to the format that the suffix names, and write it in place: stage the path first."""
    format = format_of(path)
    main, options = _fitted(model, format, options)
    # Only TFLite has signatures.
    others = model.other_signatures if format == "tflite" else []
    main.model.other_signatures = [_fitted(other, format, options)[0].model for other in others]
    if model.other_signatures and not others:
        names = ", ".join(f'"{other.signature}"' for other in model.other_signatures)
        main.notices.append(f'took the signature "{model.signature}"; choose one of {names} with --signature')
    if model.format != format:
        main.notices.extend(f"{format} cannot carry the source's {what}" for what in model.attachments)
        main.model.attachments = {}
    receipt = exporter_for(format).write(main.model, path, options)
    return replace(main, notices=[*main.notices, *receipt.notices], operators=receipt.operators)


def _fitted(model: Model, format: str, options: ExportOptions) -> tuple[Written, ExportOptions]:
    """The model ready to write, and the options to write it with: a narrower target may set the opset."""
    warnings: list[str] = []
    if options.target is None:
        target = exporter_for(format).target(model, options)
        result = fit(model, target, options)
        gaps = result.gaps
    else:
        from nnferry.backends.selection import narrowed  # reads the targets' files, which other conversions do not need

        narrow = narrowed(model, format, options)
        target, options = narrow.target, narrow.options
        result = fit(model, target, options)
        gaps, warnings = narrow.review(result.model)
    if gaps:
        raise blocked(f"convert {model.path.name if model.path else model.name} to {target.name}", result.model, gaps)
    return Written(result.model, result.log, [*result.model.notices, *result.log.notices], warnings), options
