"""The options that say how a picture's values become a model's."""

from __future__ import annotations

import click

from nnferry.commands.sections import Section
from nnferry.commands.shared import together
from nnferry.images.preprocessing import PRESETS


def _numbers(ctx: click.Context, parameter: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(float(word) for word in text.replace("..", ",").split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 0,255") from None


PREPROCESSING = Section("How pixels become the model's values")

# One for each field of PictureOptions, under the field's name.
picture_options = together(
    PREPROCESSING.option("--preset", type=click.Choice(list(PRESETS)), help="Use a common set of the values below."),
    PREPROCESSING.option(
        "--range",
        "value_range",
        callback=_numbers,
        metavar="BLACK,WHITE",
        help="Scale the input to this range, as in 0,255.",
    ),
    PREPROCESSING.option("--mean", callback=_numbers, metavar="A[,B,C]", help="Then subtract this from each channel."),
    PREPROCESSING.option("--std", callback=_numbers, metavar="A[,B,C]", help="Then divide each channel by this."),
    PREPROCESSING.option("--bgr/--rgb", default=None, help="Give the model its channels in this order."),
    PREPROCESSING.option(
        "--output-range", callback=_numbers, metavar="BLACK,WHITE", help="Read the output as having this range."
    ),
)
