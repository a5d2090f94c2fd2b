"""From a model to the files of a format."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from nnferry.compiler.compilation import Compilation
from nnferry.compiler.diagnostics import doubts, refuse_gaps, warnings
from nnferry.compiler.pipeline import compile_model
from nnferry.compiler.signatures import with_signatures
from nnferry.errors import ArgumentError
from nnferry.exporters.interface import exporter_for
from nnferry.formats.registry import FORMATS, format_of
from nnferry.ir import Model
from nnferry.options import ExportOptions
from nnferry.passes.rules import RewriteLog
from nnferry.support.collector import collector_paused
from nnferry.support.records import frozen


@frozen
class Written:
    model: Model  # as it was written
    log: RewriteLog
    notices: list[str]
    warnings: list[str]  # what the back end will not run
    operators: int  # in the file


@collector_paused()
def write_model(model: Model, path: Path, options: ExportOptions) -> Written:
    """Compile the model for the format that the suffix names, and write it in place: stage the path first."""
    format = format_of(path)
    if options.stateful and format != "openvino":
        raise ArgumentError("--stateful is for OpenVINO, whose state can grow", "end the destination's name with .xml")
    main, left_out = _with_signatures(model, format, options)
    notices = [*main.model.notices, *main.log.notices, *doubts(main), *left_out]
    if model.format != format:
        notices.extend(f"{format} cannot carry the source's {what}" for what in model.attachments)
        main.model.attachments = {}
    result = exporter_for(format).write(main.model, path, main.options)
    return Written(main.model, main.log, [*notices, *result.notices], warnings(main), result.operators)


def _with_signatures(model: Model, format: str, options: ExportOptions) -> tuple[Compilation, list[str]]:
    """The compiled model with the other signatures that its file is to have, and notes on the rest."""
    main = _compiled(model, format, options)
    main.model.other_signatures = []
    if not model.other_signatures:
        return main, []
    if not (FORMATS[format].has_signatures and main.target.has_signatures):
        names = ", ".join(f'"{other.signature}"' for other in model.other_signatures)
        return main, [f'took the signature "{model.signature}" and left out {names}; --signature chooses another']
    quiet = replace(options, dump_passes=None)
    shared, others, notices = with_signatures(model, lambda other: _compiled(other, format, quiet).model)
    if shared is not model:
        main = _compiled(shared, format, options)
    main.model.other_signatures = others
    return main, notices


def _compiled(model: Model, format: str, options: ExportOptions) -> Compilation:
    if options.target is None:
        target = exporter_for(format).target(model, options)
    else:
        # Other conversions need not load the reader of target files.
        from nnferry.backends.capabilities import Capabilities
        from nnferry.backends.catalog import find_reader_of

        capabilities = Capabilities(find_reader_of(format, options.target), model, options)
        target, options = capabilities.target, capabilities.options
    compilation = compile_model(model, target, options)
    refuse_gaps(f"convert {model.label} to {target.name}", compilation.model, compilation.gaps)
    return compilation
