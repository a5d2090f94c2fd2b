"""The element types that NumPy lacks, as every format stores them. A byte's first element is in its lowest bits."""

from __future__ import annotations

import numpy as np

from nnferry.ir.types import Array, DType


def unpack(packed: Array, dtype: DType) -> Array:
    """Along the last axis, each byte becomes its elements. Shifting a signed byte down extends its sign."""
    spare = 8 - dtype.bits
    parts = np.stack([packed << shift for shift in range(spare, -1, -dtype.bits)], axis=-1).view(dtype.numpy)
    parts >>= spare
    return parts.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // dtype.bits)


def pack(elements: Array, bits: int) -> Array:
    """Along the last axis, whose last byte is filled with zeros."""
    count = 8 // bits
    packed = np.zeros((*elements.shape[:-1], -(-elements.shape[-1] // count)), np.uint8)
    for place in range(count):
        part = elements[..., place::count].view(np.uint8) & np.uint8(2**bits - 1)
        packed[..., : part.shape[-1]] |= part << place * bits
    return packed


def bfloat16_bits(x: Array) -> Array:
    """The upper half of each float32, rounded to the nearest with ties to even."""
    bits = np.asarray(x, np.float32).view(np.uint32)
    rounded = np.add(bits, (bits >> 16 & 1) + 0x7FFF) >> 16
    return np.where(np.isnan(x), 0x7FC0, rounded).astype(np.uint16)


def from_bfloat16_bits(bits: Array) -> Array:
    return np.asarray(bits.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
