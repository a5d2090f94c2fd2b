"""Conversions and comparisons as text and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nnferry.errors import Error
from nnferry.render.text import byte_size, printable, printable_lines

if TYPE_CHECKING:
    from nnferry.api.convert import Conversion
    from nnferry.verify.results import Comparison, TensorError

_MAX_REWRITES = 8
_MAX_COLUMN = 60


def render_conversion(result: Conversion) -> str:
    rewrites = [f"rewrote {count} x {description}" for description, count in result.rewrites.items()]
    if len(rewrites) > _MAX_REWRITES + 1:
        rewrites[_MAX_REWRITES:] = [f"and {len(rewrites) - _MAX_REWRITES} more kinds, which --json lists"]
    others = [file.name for file in result.files if file != result.destination]
    written = f"{result.destination}{' with ' + ', '.join(others) if others else ''}"
    sizes = f"{byte_size(result.size_before)} -> {byte_size(result.size_after)}"
    lines = [*rewrites, f"wrote {written}: {result.operators_before} -> {result.operators_after} operators, {sizes}"]
    return "\n".join(map(printable, [*lines, *([result.verification] if result.verification else [])]))


def render_batch(outcomes: Sequence[tuple[Path, Conversion | Error]]) -> str:
    rows = [("model", "result", "error", "operators", "size")]
    for source, outcome in outcomes:
        if isinstance(outcome, Error):
            rows.append((str(source), "FAILED", "", "", ""))
            continue
        check = outcome.verification
        status = (
            "not verified" if not check or check.status != "verified" else "verified" + " (weaker)" * bool(check.weaker)
        )
        error = f"{check.worst.error:.2g}" if check and check.worst else ""
        operators = f"{outcome.operators_before} -> {outcome.operators_after}"
        rows.append((str(source), status, error, operators, byte_size(outcome.size_after)))
    done = sum(not isinstance(outcome, Error) for _, outcome in outcomes)
    return "\n".join([*_table(rows), f"converted {done} of {len(outcomes)}"])


def render_comparison(result: Comparison) -> str:
    lines: list[str] = []
    for title, tensors in (("output", result.outputs), ("inner tensor", result.layers)):
        if tensors:
            lines += [*_table([(title, "paired with", "error", "tolerance", ""), *map(_row, tensors)]), ""]
    return "\n".join([*lines, printable_lines(result)])


def _row(tensor: TensorError) -> tuple[str, ...]:
    if tensor.error is None:
        why = "not judged" if tensor.other_name else "no partner"
        return tensor.name, tensor.other_name or "-", "-", "-", why
    whole = f"{tensor.end_to_end:.2g} end to end" if tensor.end_to_end is not None else ""
    noise = f"{tensor.left_out} left out as rounding noise" if tensor.left_out else ""
    verdict = "DIFFERS" if tensor.diverges else ", ".join(filter(None, (whole, noise)))
    return tensor.name, tensor.other_name, f"{tensor.error:.2g}", f"{tensor.tolerance:.2g}", verdict


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _MAX_COLUMN) for column in zip(*cells)]
    return ("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells)


def failure_record(source: Path, error: Error) -> dict[str, object]:
    """What stands for a Conversion in JSON when there was none."""
    verification = getattr(error, "comparison", None)
    return {"source": source, "error": error.message, "hint": error.hint, "verification": verification}


def render_json(result: object) -> str:
    return json.dumps(_plain(result), indent=2, allow_nan=False)


def _plain(item: object) -> object:
    if is_dataclass(item) and not isinstance(item, type):
        item = asdict(item)
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    if isinstance(item, float) and not math.isfinite(item):
        return 1e308  # JSON has no infinity
    return str(item) if isinstance(item, Path) else item
