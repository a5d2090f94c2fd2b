"""Writes a model for the public functions, and says what would help where its target does not take it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from nnferry.compiler.diagnostics import RefusedError, with_definition_hint
from nnferry.compiler.writing import Written, write_model
from nnferry.formats.registry import format_of
from nnferry.ir import Model
from nnferry.options import ExportOptions


def write_or_advise(model: Model, path: Path, options: ExportOptions) -> Written:
    try:
        written = write_model(model, path, options)
    except RefusedError as error:
        from nnferry.engines.passthrough import passthrough

        if kept := passthrough(model, format_of(path), options):
            return kept.write(path)
        error.hint = with_definition_hint(model, _advice(model, path, options)) or error.hint
        raise
    if options.target is not None and written.warnings and (advice := _advice(model, path, options)):
        return replace(written, notices=[*written.notices, f"to leave less to the CPU, {advice}"])
    return written


def _advice(model: Model, path: Path, options: ExportOptions) -> str | None:
    from nnferry.gap_report.advice import advice  # a conversion that succeeds need not load the report

    return advice(model, format_of(path), options)
