"""The .bin file, and the element types of what it holds."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.openvino import TYPE_NAMES
from nnferry.importers.files import map_file, refuse_placeholder
from nnferry.ir import Array, DType, TensorType, Weights, ops
from nnferry.ir.packing import from_bfloat16_bits, unpack
from nnferry.options import PathLike

_DTYPES = {name.lower(): dtype for dtype, names in TYPE_NAMES.items() for name in names}


def element_type(name: str) -> DType:
    if name.lower() not in _DTYPES:
        raise UnsupportedError(f"element type {name}")
    return _DTYPES[name.lower()]


def computed_in(dtype: DType) -> DType:
    """OpenVINO treats 16-bit floats as a way to store: on a processor it computes such a network in float32."""
    return DType.FLOAT32 if dtype in (DType.FLOAT16, DType.BFLOAT16) else dtype


def bits_of(type_name: str) -> int:
    packed = _PACKED.get(type_name.lower())
    return packed[0] if packed else element_type(type_name).bits


def _bits(order: Literal["big", "little"]) -> Callable[[Array], Array]:
    return lambda raw: np.unpackbits(raw, bitorder=order)


def _small_floats(exponent_bits: int, fraction_bits: int, special: Mapping[int, float]) -> Array:
    """The number of every code. `special` has the positive codes that stand for no finite one."""
    exponents, fractions = np.divmod(np.arange(2 ** (exponent_bits + fraction_bits)), 2**fraction_bits)
    bias = 2 ** (exponent_bits - 1) - 1
    numbers = np.ldexp((exponents > 0) + fractions / 2**fraction_bits, np.maximum(exponents, 1) - bias)
    numbers[list(special)] = list(special.values())
    return np.concatenate([numbers, -numbers]).astype(np.float16)


_F4E2M1, _F8E4M3 = _small_floats(2, 1, {}), _small_floats(4, 3, {127: np.nan})
_F8E5M2 = _small_floats(5, 2, {124: np.inf, 125: np.nan, 126: np.nan, 127: np.nan})
_F8E8M0 = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)

# Types that NumPy cannot view in place: their width, what they become, and how.
_PACKED: dict[str, tuple[int, DType, Callable[[Array], Array]]] = {
    "u1": (1, DType.UINT8, _bits("big")),
    "bin": (1, DType.UINT8, _bits("little")),
    "u2": (2, DType.UINT2, lambda raw: unpack(raw, DType.UINT2)),
    "u4": (4, DType.UINT4, lambda raw: unpack(raw, DType.UINT4)),
    "i4": (4, DType.INT4, lambda raw: unpack(raw, DType.INT4)),
    "nf4": (4, DType.FLOAT32, lambda raw: ops.Codebook.NF4.array()[unpack(raw, DType.UINT4)]),
    "f4e2m1": (4, DType.FLOAT16, lambda raw: _F4E2M1[unpack(raw, DType.UINT4)]),
    "f8e4m3": (8, DType.FLOAT16, lambda raw: _F8E4M3[raw]),
    "f8e5m2": (8, DType.FLOAT16, lambda raw: _F8E5M2[raw]),
    "f8e8m0": (8, DType.FLOAT32, lambda raw: _F8E8M0[raw]),
    "bf16": (16, DType.BFLOAT16, from_bfloat16_bits),
    "boolean": (8, DType.BOOL, lambda raw: raw != 0),
}


class WeightFile:
    """Opened at the first need, since a model without constants needs none."""

    def __init__(self, model: Path, given: PathLike | None) -> None:
        beside = [model.with_suffix(".bin"), model.with_suffix(".BIN"), model.resolve().with_suffix(".bin")]
        self.path = Path(given) if given else next(filter(Path.is_file, beside), beside[0])
        self._data: bytes | mmap.mmap | None = None
        self._key = object()

    @property
    def was_read(self) -> bool:
        return self._data is not None

    def _contents(self) -> bytes | mmap.mmap:
        if self._data is None:
            if not self.path.is_file():
                hint = "put it beside the .xml, or name it with --weights"
                raise InvalidModelError(f"the weights file {self.path} is missing", hint)
            refuse_placeholder(self.path)
            self._data = map_file(self.path)
        return self._data

    def tensor(self, type_name: str, shape: Sequence[int], offset: int, size: int) -> Weights:
        """The `size` bytes at `offset`. A 16-bit float comes as float32 that is stored as it was."""
        packed = _PACKED.get(type_name.lower())
        type = TensorType(packed[1] if packed else element_type(type_name), tuple(shape))
        count = math.prod(shape)
        needed = (count * bits_of(type_name) + 7) // 8
        if size < needed or offset < 0 or math.prod(filter(None, shape)) >= 2**56:
            raise InvalidModelError(f"the weights do not match their shape: {type} needs {needed} bytes, not {size}")
        data = self._contents() if needed else b""
        if needed and offset + size > len(data):
            problem = f"the weights file {self.path} is too short: it has {len(data)} bytes, and needs {offset + size}"
            raise InvalidModelError(problem, "it is cut short or belongs to another model")
        raw = np.frombuffer(data, np.uint8, needed, offset if needed else 0)
        key = self._key, type_name.lower(), offset, count  # tied weights are layers with one offset
        if packed:
            weights = Weights(type.dtype, tuple(shape), lambda: packed[2](raw)[:count], key=key)
        else:
            weights = Weights(type.dtype, tuple(shape), lambda: raw.view(type.dtype.numpy), key=key)
        return weights if computed_in(type.dtype) is type.dtype else weights.widened()
