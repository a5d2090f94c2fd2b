"""Holds the user's arrays against a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nnferry.errors import ArgumentError
from nnferry.feeds.matching import find_input
from nnferry.ir import Array, DType, Free, Model, Port, TensorType


def checked_arrays(model: Model, ports: Sequence[Port], given: Mapping[str, ArrayLike]) -> dict[int, Array]:
    """The given arrays by position among the graph's inputs, which `ports` names, in those inputs' types."""
    if not isinstance(given, Mapping):
        raise ArgumentError(f"the inputs must be a mapping from names to arrays, not {type(given).__name__}")
    arrays: dict[int, Array] = {}
    sizes: dict[Free, int] = {}
    for name, data in given.items():
        index = find_input(ports, name)
        if index in arrays:
            raise ArgumentError(f'the input "{ports[index].name}" is given twice')
        expected = model.graph.inputs[index].type
        arrays[index] = _converted(name, data, expected.dtype)
        _check_shape(name, arrays[index], expected, sizes)
    return arrays


def checked_inputs(model: Model, ports: Sequence[Port], given: Mapping[str, ArrayLike]) -> list[Array]:
    """One array for each of the graph's inputs, which `ports` names. A state that is not given is the initial one."""
    arrays = checked_arrays(model, ports, given)
    named = {ports[index].name: array for index, array in arrays.items()}
    for index, state in enumerate(model.states, len(model.inputs)):
        arrays.setdefault(index, state.first_value(named))
    missing = [f'"{p.name}" ({v.type})' for n, (p, v) in enumerate(zip(ports, model.graph.inputs)) if n not in arrays]
    if missing:
        raise ArgumentError(f"no value is given for the input{'s' * (len(missing) > 1)} {', '.join(missing)}")
    return [arrays[index] for index in range(len(ports))]


def _converted(name: str, data: ArrayLike, dtype: DType) -> Array:
    """Any number becomes a float. An integer or bool input takes only values that it holds exactly."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ArgumentError(f'the input "{name}" is no array: {error}') from error
    if dtype is DType.UNKNOWN:
        return array
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f'the input "{name}" must be {dtype}, but is {array.dtype.name}')
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy, copy=False)
    if dtype.is_float or (array.dtype == dtype.numpy and dtype.bits >= 8):
        return converted
    low, high = dtype.limits if dtype.is_integer else (0, 1)
    if array.size and not (np.array_equal(converted, array) and low <= int(array.min()) <= int(array.max()) <= high):
        raise ArgumentError(
            f'the input "{name}" must be {dtype}, which cannot hold the {array.dtype.name} values given'
        )
    return converted


def _check_shape(name: str, array: Array, expected: TensorType, sizes: dict[Free, int]) -> None:
    if not expected.is_known:
        return
    problem = f'the input "{name}" must be {expected}, but has the shape {list(array.shape)}'
    if not expected.admits(expected.with_shape(array.shape)):
        is_permuted = expected.is_static and sorted(expected.static_shape) == sorted(array.shape)
        raise ArgumentError(problem, "its axes are in another order" if is_permuted else None)
    for dim, size in zip(expected.shape, array.shape):
        if isinstance(dim, Free) and sizes.setdefault(dim, size) != size:
            raise ArgumentError(f"{problem}, and {dim} is {sizes[dim]} elsewhere")
