"""Pictures as whole input tensors, for results that are arrays, and the notes on what was assumed of any picture."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from nnferry.feeds.matching import find_input
from nnferry.images.files import PictureSource, read_picture
from nnferry.images.ports import PicturePort, open_picture_inputs, picture_input, picture_tensor
from nnferry.images.preprocessing import PictureOptions, Preprocessing, range_text
from nnferry.ir import Array, Model


def picture_tensors(
    model: Model,
    pictures: Sequence[PictureSource],
    named: Mapping[str, PictureSource],
    arrays: Mapping[str, object],
    options: PictureOptions,
) -> tuple[dict[str, Array], list[str]]:
    """Tensors by input name for the pictures, each resampled to a fixed input's size, and what was assumed.

    Pictures without a name go to the picture inputs that are left, in order. One picture also serves a second,
    larger input, as in Intel's super-resolution models.
    """
    given = [(picture_input(model, find_input(model.inputs, name)), source) for name, source in named.items()]
    left = list(open_picture_inputs(model, [*named, *arrays], len(pictures)).values())
    if len(pictures) == 1:
        left.sort(key=lambda port: math.prod(size or 0 for size in port.size))
    given += zip(left, pictures)
    tensors, notices, is_stated = {}, [], bool(options.preset or options.value_range)
    for port, source in given:
        preprocessing, picture = port.beside(given[0][0], given[0][0].preprocessing(options)), read_picture(source)
        tensors[port.name] = picture_tensor(picture.pixels, port, preprocessing)
        notices += [*picture.notices, *[f"took the first of {picture.frames} frames"] * (picture.frames > 1)]
        resampled = f", resampled to {port.size[1]}x{port.size[0]}" if None not in port.size else ""
        notices.append(describe_input(port, preprocessing, is_stated) + resampled)
    if len(given) == 1:
        ((small, _),) = given
        for port in left[len(pictures) :]:
            if all(a and b and a > b and a % b == 0 for a, b in zip(port.size, small.size)):
                tensors[port.name] = picture_tensor(
                    picture.pixels, port, port.beside(small, preprocessing), through=small.size
                )
                notices.append(describe_enlargement(port))
    return tensors, notices


def describe_input(port: PicturePort, preprocessing: Preprocessing, is_stated: bool) -> str:
    guess = ", as its sizes suggest" if port.is_guessed else ""
    axis = "" if port.channel_axis is None else f", with channels on axis {port.channel_axis}{guess}"
    verb = "takes" if is_stated else "is assumed to take"
    return f'the input "{port.name}" {verb} {preprocessing.describe(port.channels)}{axis}'


def describe_enlargement(port: PicturePort) -> str:
    return f'the input "{port.name}" takes the picture\'s bicubic enlargement'


def describe_output(port: PicturePort, preprocessing: Preprocessing) -> str:
    scaling = f"in {range_text(preprocessing.output_range)}" if preprocessing.output_range else "scaled as the input is"
    return f'the output "{port.name}" is taken to be {scaling}'
