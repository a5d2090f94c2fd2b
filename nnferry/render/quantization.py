"""What `quantize` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnferry.render.text import byte_size, printable

if TYPE_CHECKING:
    from nnferry.api.quantize import Quantized


def render_quantized(result: Quantized) -> str:
    sizes = f"{byte_size(result.size_before)} -> {byte_size(result.size_after)}"
    basis = "the samples" if result.samples else "a generated input"
    width = max((len(printable(cost.name)) for cost in result.costliest), default=0)
    lines = [
        f"wrote {result.destination}: {_layers(result)}, {sizes}",
        f"error against float, on {basis}:",
        *(f"  {error:8.2%}  {name}" for name, error in result.errors.items()),
        "costliest operators, each quantized alone (spare one with --keep-float NAME):",
        *(f"  {cost.error:8.2%}  {printable(cost.name):{width}}  {cost.op}" for cost in result.costliest),
        *([result.verification] if result.verification else []),
    ]
    return "\n".join(map(printable, lines))


def _layers(result: Quantized) -> str:
    in_int8 = result.quantized_layers - result.four_bit_layers
    if not result.four_bit_layers:
        return f"{in_int8} of {result.layers} layers in int8"
    return f"{result.four_bit_layers} of {result.layers} layers in 4 bits" + (
        f" and {in_int8} in int8" if in_int8 else ""
    )
