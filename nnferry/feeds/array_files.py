"""Arrays in .npy and .npz files. Pickled objects, which can run code, are refused."""

from __future__ import annotations

import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from nnferry.errors import ArgumentError
from nnferry.formats.destination import staged
from nnferry.ir import Array

SUFFIXES = (".npy", ".npz")
_DAMAGE = (ValueError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of a .npy file, or those of a .npz file by name."""
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return _read_array(file, path.stat().st_size)
        with zipfile.ZipFile(path) as archive:
            return {
                member.filename.removesuffix(".npy"): _read_array(archive.open(member), member.file_size)
                for member in archive.infolist()
            }
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from error
    except (*_DAMAGE, MemoryError) as error:
        raise ArgumentError(f"cannot read {path} as NumPy arrays: {error}") from error


def _read_array(file: IO[bytes], size: int) -> Array:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it is too short for {dtype.name}{list(shape)}")
    file.seek(0)
    return np.asarray(npy.read_array(file, allow_pickle=False))


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write every array to a .npz file, in order, or the only one to a .npy file."""
    is_single = path.suffix.lower() == ".npy"
    if is_single and len(arrays) != 1:
        raise ArgumentError(f"{path} can hold one array, but there are {len(arrays)} outputs", "write a .npz file")
    with staged(path) as stage, stage.open("wb") as file:
        if is_single:
            npy.write_array(file, next(iter(arrays.values())), allow_pickle=False)
            return
        # np.savez would take an output named "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)
