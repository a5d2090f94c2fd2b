"""Decides which input of a model takes the picture, and what the others get."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from nnferry.errors import ArgumentError
from nnferry.feeds.inputs import checked_arrays
from nnferry.feeds.matching import find_input
from nnferry.images.files import PictureSource, read_picture
from nnferry.images.ports import PicturePort, open_picture_inputs, picture_input
from nnferry.images.sizing import SizedModel
from nnferry.ir import Array, Model, TensorType
from nnferry.support.records import frozen


@frozen
class Feeding:
    """The inputs of a model, by position."""

    model: Model
    ports: Mapping[int, PicturePort]  # those that can take a picture
    arrays: Mapping[int, Array]
    pictures: Mapping[int, Array]  # the pixels of those that have their own
    is_named: bool  # the first of `ports` takes the picture, and not the smallest

    @property
    def types(self) -> dict[int, TensorType]:
        return {n: self.model.graph.inputs[n].type.with_shape(array.shape) for n, array in self.arrays.items()}

    @property
    def tensors(self) -> dict[str, Array]:
        return {self.model.inputs[n].name: array for n, array in self.arrays.items()}

    @functools.cached_property
    def sized(self) -> SizedModel:
        """Raises an error if no output is a picture."""
        return SizedModel(self.model, self.ports, self.types, smallest_first=not self.is_named)

    def missing(self, index: int) -> ArgumentError:
        name, type = self.model.inputs[index].name, self.model.graph.inputs[index].type
        return ArgumentError(f'no value is given for the input "{name}" ({type})', f"give it with -i {name}=FILE")


def feeding(
    model: Model,
    name: str | None = None,
    inputs: Mapping[str, ArrayLike | PictureSource] | None = None,
    pictures: Sequence[PictureSource] = (),
) -> Feeding:
    """`name` is the input that takes the picture, if not the first or the smallest one that can.

    `inputs` holds arrays and pictures for other inputs by name, and `pictures` more for those left, in order.
    """
    inputs = inputs or {}
    named: dict[str, PictureSource] = {
        key: item for key, item in inputs.items() if isinstance(item, str | os.PathLike | Image.Image)
    }
    arrays = checked_arrays(model, model.inputs, {k: np.asarray(v) for k, v in inputs.items() if k not in named})
    given = {find_input(model.inputs, key): source for key, source in named.items()}
    first = {} if name is None else {(index := find_input(model.inputs, name)): picture_input(model, index)}
    left = open_picture_inputs(model, [*inputs, *filter(None, [name])], len(pictures) + (name is None))
    given.update(zip(list(left)[name is None :], pictures))
    ports = {**first, **left, **{index: picture_input(model, index) for index in given}}
    pixels = {index: read_picture(source).pixels for index, source in given.items()}
    return Feeding(model, ports, arrays, pixels, name is not None or bool(given))
