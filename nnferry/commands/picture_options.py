"""The options that say how a picture's values become a model's."""

from __future__ import annotations

import click

from nnferry.commands.shared import together
from nnferry.images.preprocessing import PRESETS


def _numbers(ctx: click.Context, parameter: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(float(word) for word in text.replace("..", ",").split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 0,255") from None


# One for each field of PictureOptions but `output_range`, under the field's name.
picture_options = together(
    click.option("--preset", type=click.Choice(list(PRESETS)), help="A usual set of the next options."),
    click.option("--range", "value_range", callback=_numbers, metavar="BLACK,WHITE", help="The input's range."),
    click.option("--mean", callback=_numbers, metavar="A[,B,C]", help="Subtract this from the input."),
    click.option("--std", callback=_numbers, metavar="A[,B,C]", help="Then divide it by this."),
    click.option("--bgr/--rgb", default=None, help="The model's channel order."),
)
output_range_option = click.option(
    "--output-range", callback=_numbers, metavar="BLACK,WHITE", help="The output's range."
)
