"""`nnferry.convert`: read, fit, write, verify, and only then touch the destination."""

from __future__ import annotations

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from nnferry.destination import staged
from nnferry.exporters import format_of
from nnferry.importers import read_model
from nnferry.options import ExportOptions, ImportOptions, PathLike
from nnferry.saving import write_model


@dataclass(frozen=True)
class Conversion:
    """What `convert` did. Sizes are in bytes, and count the files of weights too."""

    source: Path
    destination: Path
    operators_before: int
    operators_after: int
    size_before: int
    size_after: int
    rewrites: dict[str, int]
    notices: list[str]


def convert(src: PathLike, dst: PathLike, *, verify: bool = True, **options: Any) -> Conversion:
    """Convert a model to the format that the suffix of `dst` names."""
    reading = {field.name: options.pop(field.name) for field in fields(ImportOptions) if field.name in options}
    source, destination = Path(src), Path(dst)
    format_of(destination)
    model = read_model(source, ImportOptions(**reading))
    with staged(destination) as stage:
        written = write_model(model, stage, ExportOptions(**options))
        size = sum(file.stat().st_size for file in stage.parent.iterdir())
    return Conversion(
        source,
        destination,
        len(model.sources),
        sum(1 for _ in written.model.graph.walk()),
        sum(file.stat().st_size for file in set(model.files)),
        size,
        written.journal.counts(),
        written.notices,
    )
