"""From a model to the files of a format."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from nnferry.blockers import blocked
from nnferry.collector import collector_paused
from nnferry.exporters import exporter_for, format_of
from nnferry.ir import Model
from nnferry.options import ExportOptions
from nnferry.passes.rules import Journal
from nnferry.pipeline import fit


@dataclass(frozen=True)
class Written:
    model: Model  # as it was written
    journal: Journal
    notices: list[str]


@collector_paused()
def write_model(model: Model, path: Path, options: ExportOptions) -> Written:
    """Fit the model to the format that the suffix names, and write it in place: stage the path first."""
    format = format_of(path)
    exporter = exporter_for(format)

    def fitted(signature: Model) -> Written:
        target = exporter.target(signature, options)
        result = fit(signature, target, options)
        if result.gaps:
            name = model.path.name if model.path else model.name
            raise blocked(f"convert {name} to {target.name}", result.model, result.gaps)
        return Written(result.model, result.journal, [*result.model.notices, *result.journal.notices])

    main = fitted(model)
    # Only TFLite has signatures.
    others = model.other_signatures if format == "tflite" else []
    main.model.other_signatures = [fitted(other).model for other in others]
    if model.other_signatures and not others:
        names = ", ".join(f'"{other.signature}"' for other in model.other_signatures)
        main.notices.append(f'took the signature "{model.signature}"; choose one of {names} with --signature')
    if model.format != format:
        main.notices.extend(f"{format} cannot carry the source's {what}" for what in model.attachments)
        main.model.attachments = {}
    main.notices.extend(exporter.write(main.model, path, options))
    return main
