"""Reads `[NAME=]FILE` arguments, and finds the input that each is for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nnferry.errors import ArgumentError
from nnferry.feeds.array_files import are_unnamed, is_array_file, read_arrays
from nnferry.ir import Array, Model


@dataclass
class InputFiles:
    arrays: dict[str, Array] = field(default_factory=dict)
    named_pictures: dict[str, Path] = field(default_factory=dict)
    pictures: list[Path] = field(default_factory=list)  # without a name, so for the picture inputs in their order
    paths: list[Path] = field(default_factory=list)  # every file that was named


def read_input_files(model: Model, items: Sequence[str]) -> InputFiles:
    """Arrays are read. Any other file is taken for a picture, and left for the caller to read."""
    inputs, unnamed = InputFiles(), []
    for name, path in (_split(model, item) for item in items):
        inputs.paths.append(path)
        found = _members(read_arrays(path), name, path) if is_array_file(path) else [(name, path)]
        for key, item in found:
            if key is None:
                unnamed.append(item)
            elif key in inputs.arrays or key in inputs.named_pictures:
                raise ArgumentError(f'the input "{key}" is given twice')
            elif isinstance(item, Path):
                inputs.named_pictures[key] = item
            else:
                inputs.arrays[key] = item
    _place(model, unnamed, inputs)
    return inputs


def _split(model: Model, item: str) -> tuple[str | None, Path]:
    """Names and paths may both hold an equals sign."""
    if "=" not in item or os.path.exists(item):
        name, path = None, item
    else:
        names = [name for port in model.inputs for name in port.names if item.startswith(f"{name}=")]
        name = max(names, key=len, default=item.partition("=")[0])
        path = os.path.expanduser(item[len(name) + 1 :])
    if not os.path.exists(path):
        raise ArgumentError(f"cannot read {path}: there is no such file")
    return name, Path(path)


def _place(model: Model, unnamed: list[Array | Path], inputs: InputFiles) -> None:
    """Give the files without a name to the inputs that are left, in order."""
    taken = {*inputs.arrays, *inputs.named_pictures}
    left = [(port, value) for port, value in zip(model.inputs, model.graph.inputs) if taken.isdisjoint(port.names)]
    if len(unnamed) > len(left):
        raise ArgumentError(f"there are more files than inputs: the model has {len(model.inputs)}")
    inputs.pictures = [item for item in unnamed if isinstance(item, Path)]
    for array in (item for item in unnamed if not isinstance(item, Path)):
        # Beside pictures, an array goes where its shape fits.
        fitting = (n for n, (_, value) in enumerate(left) if value.type.admits(value.type.with_shape(array.shape)))
        position = next(fitting, len(left) - 1) if inputs.pictures else 0
        inputs.arrays[left.pop(position)[0].name] = array


def _members(arrays: dict[str, Array], name: str | None, path: Path) -> list[tuple[str | None, Array | Path]]:
    """The arrays of a file, each with the input that it is for."""
    if name is None:
        is_in_order = are_unnamed(arrays)
        return [(None if is_in_order else key, array) for key, array in arrays.items()]
    if name not in arrays and len(arrays) != 1:
        raise ArgumentError(f'{path} has {len(arrays)} arrays, and none is named "{name}"')
    return [(name, arrays[name] if name in arrays else next(iter(arrays.values())))]
