"""The inputs that the user wants a comparison made on."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike

from nnferry.feeds.input_files import read_input_files
from nnferry.feeds.inputs import checked_arrays
from nnferry.feeds.matching import find_input
from nnferry.feeds.sampling import Given
from nnferry.images.preprocessing import PictureOptions
from nnferry.ir import Model
from nnferry.options import PathLike

# Arrays by name, or what `nnferry run -i` takes.
Inputs: TypeAlias = Mapping[str, ArrayLike] | PathLike | Sequence[PathLike]


def read_given(model: Model, inputs: Inputs) -> Given:
    if isinstance(inputs, Mapping):
        given = Given(inputs)
    else:
        items = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        files = read_input_files(model, [os.fspath(item) for item in items])
        given = Given(files.arrays)
        if files.pictures or files.named_pictures:
            from nnferry.images.whole import picture_tensors

            tensors, _ = picture_tensors(model, files.pictures, files.named_pictures, files.arrays, PictureOptions())
            floats = (name for name in tensors if model.graph.inputs[find_input(model.inputs, name)].type.is_float)
            given = Given({**files.arrays, **tensors}, tuple(floats))
    checked_arrays(model, model.inputs, given.arrays)
    return given
