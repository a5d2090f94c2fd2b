"""`nnferry.compare`: do two model files compute the same?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from nnferry.options import ImportOptions, PathLike, Shapes
from nnferry.verify.given import Inputs
from nnferry.verify.results import Comparison
from nnferry.verify.verifier import compare_files


def compare(
    first: PathLike,
    second: PathLike,
    *,
    verify_with: Inputs = (),
    tolerance: float | None = None,
    layers: bool = False,
    shapes: Shapes | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | None = None,
    weights: PathLike | None = None,
    operators: PathLike | Sequence[PathLike] = (),
) -> Comparison:
    """Compare two model files of any formats. `verify_with`, and the keywords of `load`, are for the first."""
    reading = ImportOptions(shapes or {}, dims or {}, inputs, outputs, signature, weights, operators)
    return compare_files(Path(first), Path(second), reading, verify_with, tolerance, layers)
