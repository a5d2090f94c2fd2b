"""What the user asks of the quantizer. Whatever contradicts itself is refused before any work is done."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.errors import ArgumentError
from nnferry.ir import DType
from nnferry.options import ExportOptions
from nnferry.passes.quantization.matrices import BLOCK_SIZES
from nnferry.quantizer.blocks import DEFAULT_BLOCK
from nnferry.quantizer.ranges import ACTIVATIONS, METHODS, Activations, Method
from nnferry.support.records import frozen


@frozen
class Settings:
    method: Method
    activations: Activations
    weights_only: bool
    bits: int
    block: int | None
    keep_float: Sequence[str]
    min_psnr: float | None
    reduce_range: bool | None
    writing: ExportOptions

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ArgumentError(f'there is no method "{self.method}"', f"choose one of {', '.join(METHODS)}")
        if self.min_psnr is not None and not 0 < self.min_psnr < math.inf:
            raise ArgumentError(f"the PSNR to reach is {self.min_psnr}", "give it in decibels, such as 35")
        if self.writing.dequantize:
            raise ArgumentError("a model cannot be quantized and dequantized at once")
        self._check_activations()
        self._check_weights()

    @property
    def activation_type(self) -> DType | None:
        return None if self.weights_only else DType(self.activations)

    @property
    def block_size(self) -> int | None:
        """None for int8, which has a scale a channel."""
        return self.block or DEFAULT_BLOCK if self.bits == 4 else None

    @property
    def to_the_ports(self) -> bool:
        return self.writing.io_type in ("int8", "uint8")

    def _check_activations(self) -> None:
        if self.activations not in ACTIVATIONS:
            hint = f"choose one of {', '.join(ACTIVATIONS)}"
            raise ArgumentError(f"activations cannot be quantized to {self.activations}", hint)
        if self.weights_only and self.activations != "int8":
            raise ArgumentError("--weights-only leaves the activations in float", "leave out that or --activations")
        if self.to_the_ports and self.activation_type is not DType.INT8:
            needed, flag = ("quantized", "--weights-only") if self.weights_only else ("int8", "--activations int16")
            raise ArgumentError(f"--io-type {self.writing.io_type} needs {needed} activations", f"leave out {flag}")

    def _check_weights(self) -> None:
        if self.bits not in (4, 8):
            raise ArgumentError(f"weights cannot be quantized to {self.bits} bits", "choose 4 or 8")
        if self.bits == 8 and self.block is not None:
            raise ArgumentError("only 4-bit weights have blocks", "add --bits 4, or leave out --block")
        if self.bits == 4 and not self.weights_only:
            raise ArgumentError("activations cannot be quantized to 4 bits", "add --weights-only")
        if self.block not in (None, *BLOCK_SIZES):
            hint = f"choose one of {', '.join(map(str, BLOCK_SIZES))}"
            raise ArgumentError(f"no runtime has a kernel for blocks of {self.block}", hint)
