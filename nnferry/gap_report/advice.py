"""What `convert` tells the user to do about a refusal or a warning."""

from __future__ import annotations

import shlex
from dataclasses import replace

from nnferry.backends.catalog import SHIPPED, find_back_end
from nnferry.gap_report.causes import rank
from nnferry.gap_report.dry_run import DryRun
from nnferry.gap_report.remedies import remedies
from nnferry.ir import Model
from nnferry.options import ExportOptions
from nnferry.support.collector import collector_paused


@collector_paused()
def advice(model: Model, format: str, options: ExportOptions) -> str | None:
    """The options that a dry run has shown to help, if there are any."""
    if options.target is None and format not in SHIPPED:
        return None
    options, back_end = replace(options, dump_passes=None), find_back_end(options.target or format)
    if not any(remedies(model, back_end, options)):  # with nothing to try, a second compilation would be wasted
        return None
    ranking = rank(DryRun(model, back_end, options), options)
    if not ranking.options:
        return None
    text = f"{' and '.join(ranking.advice)} with {shlex.join(ranking.options)}"
    if ranking.is_cured:
        return text
    left = [cause for cause in ranking.causes[len(ranking.advice) :] if cause.status == "missing"]
    rest = f"; to take the part before, use {shlex.join(left[0].options)}" if left[0].options else ""
    return f"{text}. That leaves {'; '.join(cause.summary for cause in left[:3])}{rest}"
