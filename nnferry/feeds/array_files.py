"""Arrays in .npy and .npz files. Pickled objects, which can run code, are refused."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from numpy.lib import format as npy

from nnferry.errors import ArgumentError
from nnferry.formats.destination import staged
from nnferry.ir import Array

SUFFIXES = (".npy", ".npz")
_DAMAGE = (ValueError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of a .npz file by name, or that of a .npy file under the name that np.savez would give it."""
    try:
        # np.load would take any other content for a pickle, and advise loading it as one.
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return {"arr_0": npy.read_array(file, allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): npy.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from error
    except (*_DAMAGE, OverflowError, MemoryError) as error:
        hint = "give a whole file from np.save or np.savez; pickled objects are refused, since they can run code"
        raise ArgumentError(f"cannot read {path} as NumPy arrays: {error}", hint) from error


def are_unnamed(arrays: Mapping[str, Array]) -> bool:
    """Whether they were saved without names, so that they go to a model's inputs in order."""
    return list(arrays) == [f"arr_{n}" for n in range(len(arrays))]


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
