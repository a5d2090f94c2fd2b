"""`nnferry.run_picture`: a picture through a model, and a picture back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from nnferry.api.storage import check_model
from nnferry.images.files import PictureSource
from nnferry.images.preprocessing import PictureOptions
from nnferry.images.runner import PictureResult, PictureRunner
from nnferry.ir import Model
from nnferry.options import PathLike


def run_picture(
    model: Model,
    picture: PictureSource,
    output: PathLike | None = None,
    *,
    inputs: Mapping[str, ArrayLike | PictureSource] | None = None,
    engine: str = "numpy",
    tile: int | None = None,
    overlay: bool = False,
    side_by_side: PathLike | None = None,
    reference: PictureSource | None = None,
    repeat: int | None = None,
    preset: str | None = None,
    value_range: Sequence[float] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
    output_range: Sequence[float] | None = None,
) -> PictureResult:
    """Run a model from `nnferry.load` on a picture file or a Pillow image, and write the result to `output` if given.

    `inputs` holds arrays or pictures for the model's other inputs. The model gets
    (pixel in `value_range` - `mean`) / `std`; these, `bgr` and `output_range` override the `preset`, and what is not
    given comes from the model. `overlay` draws a mask on the picture.
    """
    check_model(model)
    runner = PictureRunner(
        model,
        PictureOptions(preset, value_range, mean, std, bgr, output_range),
        engine,
        tile,
        inputs=inputs,
        overlay=overlay,
    )
    paths = [None if path is None else Path(path) for path in (output, side_by_side)]
    result = runner.run(picture, paths[0], paths[1], reference, repeat)
    return replace(result, notices=[*runner.notices, *result.notices], warnings=[*runner.warnings, *result.warnings])
