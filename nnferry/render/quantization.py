"""What `quantize` prints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nnferry.render.text import byte_size, printable

if TYPE_CHECKING:
    from nnferry.api.quantize import Quantized


def render_quantized(result: Quantized) -> str:
    sizes = f"{byte_size(result.size_before)} -> {byte_size(result.size_after)}"
    width = max((len(printable(cost.name)) for cost in result.costliest), default=0)
    lines = [
        f"wrote {result.destination}: {_layers(result)}, {sizes}",
        f"error against float, on {_basis(result)}:",
        *(f"  {error:8.2%}  {name}" for name, error in result.errors.items()),
        *_psnr(result),
        "costliest operators, each quantized alone (spare one with --keep-float NAME):",
        *(f"  {cost.error:8.2%}  {printable(cost.name):{width}}  {cost.op}" for cost in result.costliest),
        *([result.verification] if result.verification else []),
    ]
    return "\n".join(map(printable, lines))


def _basis(result: Quantized) -> str:
    if result.samples:
        return "the samples"
    return "a generated input" if result.psnr is None else "nnferry's sample photograph"


def _psnr(result: Quantized) -> Iterator[str]:
    if result.psnr is not None:
        lowest = f", and {result.lowest_psnr:.1f} dB on the worst" if result.samples > 1 else ""
        yield f"PSNR against float: {result.psnr:.1f} dB on {_basis(result)}{lowest}"
    if result.held_out_psnr is not None and result.psnr_margin is not None:
        expected = result.held_out_psnr - result.psnr_margin
        held_out = f"{result.held_out_psnr:.1f} dB on the worst held-out sample"
        margin = f"a margin of {result.psnr_margin:.1f} dB"
        yield f"estimate for new pictures: {expected:.1f} dB, from {held_out} less {margin}"
        yield f"kept in float: {', '.join(result.kept_float)}" if result.kept_float else "no layer had to stay in float"


def _layers(result: Quantized) -> str:
    in_int8 = result.quantized_layers - result.four_bit_layers
    if not result.four_bit_layers:
        wide = " with int16 activations" if result.activations == "int16" else ""
        return f"{in_int8} of {result.layers} layers in int8{wide}"
    return f"{result.four_bit_layers} of {result.layers} layers in 4 bits" + (
        f" and {in_int8} in int8" if in_int8 else ""
    )
