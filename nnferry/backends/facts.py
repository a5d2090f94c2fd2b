"""What a target file can ask about a node.

Every node is asked as a Source: that of a model file, one that an exporter would write, or an IR node put so.
"""

from __future__ import annotations

import enum
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnferry.ir import Op, Source, SourceTensor, TensorType

Item: TypeAlias = str | float
# Every item must meet a condition, so an empty list meets all. None is an answer that is not known.
Answer: TypeAlias = Sequence[Item] | None

_TENSOR = re.compile(r"(input|output)(\d{1,4})(?:\.(.+))?")


def _present(tensors: Iterable[SourceTensor | None]) -> list[SourceTensor]:
    return [tensor for tensor in tensors if tensor is not None]


def _type(tensor: SourceTensor) -> Answer:
    return [f"{'q' if tensor.scales and not tensor.type.is_float else ''}{tensor.type.dtype}"]


def _values(tensor: SourceTensor) -> Answer:
    return None if tensor.weights is None else np.unique(tensor.weights.array()).tolist()


def _rank(source: Source) -> Answer:
    tensors = _present([*source.inputs, *source.outputs])
    return [max((x.type.rank for x in tensors), default=0)] if all(x.type.is_known for x in tensors) else None


def _shapes(source: Source) -> Answer:
    return ["fixed" if all(x.type.is_static for x in _present([*source.inputs, *source.outputs])) else "free"]


def _computed(source: Source) -> list[SourceTensor]:
    return [tensor for tensor in _present(source.inputs) if tensor.weights is None]


def _scale_ratios(source: Source) -> list[float]:
    result = source.outputs[0] if source.outputs else None
    if result is None or not result.scales or not result.scales[0]:
        return []
    return [x.scales[0] / result.scales[0] for x in _present(source.inputs) if x.scales]


def _scale_product(source: Source) -> Answer:
    ratios, result = _scale_ratios(source), _present(source.outputs)
    return [math.prod(ratios) * result[0].scales[0] ** (len(ratios) - 1)] if ratios else []


def _stride_over_filter(source: Source) -> Answer:
    pairs = [("stride_h", "filter_height"), ("stride_w", "filter_width")]
    sizes: list[Any] = [(source.attributes.get(stride, 1), source.attributes.get(size, 1)) for stride, size in pairs]
    return [stride / max(size, 1) for stride, size in sizes]


def _shrinks(source: Source) -> Answer:
    if not source.inputs or not source.outputs:
        return []
    x, y = source.inputs[0], source.outputs[0]
    if x is None or y is None or not (x.type.is_static and y.type.is_static and y.type.is_known):
        return None
    return items(any(after < before for before, after in zip(x.type.static_shape, y.type.static_shape)))


def _all_alike(trait: Callable[[SourceTensor], object]) -> Callable[[Source], Answer]:
    return lambda source: items(len({trait(x) for x in _present([*source.inputs, *source.outputs])}) <= 1)


def _size(axis: int) -> Callable[[SourceTensor], Answer]:
    def size(tensor: SourceTensor) -> Answer:
        found = tensor.type.shape[axis] if axis < tensor.type.rank else 1
        return [found] if isinstance(found, int) else None

    return size


def _constants(source: Source) -> list[SourceTensor]:
    return [tensor for tensor in _present(source.inputs) if tensor.weights is not None]


def _of_result(fact: Callable[[Source, TensorType], Answer]) -> Callable[[Source], Answer]:
    """For a fact that holds the operands against the first result."""

    def asked(source: Source) -> Answer:
        results = _present(source.outputs)
        if not all(x.type.is_known for x in (*_present(source.inputs), *results)):
            return None
        return fact(source, results[0].type) if results else []

    return asked


def _constant_rank(source: Source) -> Answer:
    return [len([*itertools.dropwhile(lambda size: size == 1, x.type.shape)]) for x in _constants(source)]


def _constant_batch(source: Source, result: TensorType) -> Answer:
    return [x.type.static_shape[0] if 0 < result.rank == x.type.rank else 1 for x in _constants(source)]


def _broadcasts_computed(source: Source, result: TensorType) -> Answer:
    return items(any(x.type.shape != result.shape for x in _computed(source)))


def _broadcasts_constant(source: Source, result: TensorType) -> Answer:
    return items(any(x.type.shape != result.shape and x.type.size != 1 for x in _constants(source)))


def _raises_rank(source: Source, result: TensorType) -> Answer:
    return items(any(x.type.rank < result.rank for x in _computed(source)))


def _groups(source: Source) -> Answer:
    last = [x.type.shape[-1] for x in _present(source.inputs[:2]) if x.type.is_known and x.type.rank]
    channels = [size for size in last if isinstance(size, int) and size]
    return [channels[0] / channels[1]] if len(channels) == 2 else None


def _stride_remainder(source: Source, result: TensorType) -> Answer:
    strides: list[Any] = [source.attributes.get(name, 1) for name in ("stride_h", "stride_w")]
    shapes = [result.shape, *(x.type.shape for x in _computed(source) if x.type.rank == result.rank)]
    pairs = [pair for shape in shapes for pair in zip(shape[1:], strides)]
    remainders = [size % max(stride, 1) for size, stride in pairs if isinstance(size, int)]
    return remainders if len(remainders) == len(pairs) else None


_OF_TENSOR: dict[str, Callable[[SourceTensor], Answer]] = {
    "type": _type,
    "rank": lambda tensor: [tensor.type.rank],
    "values": _values,
    "scales": lambda tensor: [len(tensor.scales)],
    "zero_point": lambda tensor: tensor.zero_points,
    **{f"size{axis}": _size(axis) for axis in range(4)},
}
_OF_NODE: dict[str, Callable[[Source], Answer]] = {
    "type": lambda source: answer("input0.type", source),
    "rank": _rank,
    "shapes": _shapes,
    "opset": lambda source: None if source.version is None else [source.version],
    "version": lambda source: None if source.version is None else [source.version],
    "inputs": lambda source: [len(_present(source.inputs))],
    "outputs": lambda source: [len(_present(source.outputs))],
    "computed_inputs": lambda source: [len(_computed(source))],
    "constants": lambda source: [len(_constants(source))],
    "scale_ratio": _scale_ratios,
    "scale_product": _scale_product,
    "stride_over_filter": _stride_over_filter,
    "shrinks": _shrinks,
    "same_types": _all_alike(lambda x: x.type.dtype),
    "same_quantization": _all_alike(lambda x: (x.scales, x.zero_points)),
    "same_ranks": lambda source: items(len({x.type.rank for x in _computed(source)}) <= 1),
    "same_batch": lambda source: items(len({x.type.shape[:-2] for x in _present(source.inputs)}) <= 1),
    "raises_rank": _of_result(_raises_rank),
    "broadcasts_computed": _of_result(_broadcasts_computed),
    "broadcasts_constant": _of_result(_broadcasts_constant),
    "constant_rank": _constant_rank,
    "constant_batch": _of_result(_constant_batch),
    "groups": _groups,
    "stride_remainder": _of_result(_stride_remainder),
}
FACT_NAMES = (*_OF_NODE, "input0", *(f"input0.{name}" for name in _OF_TENSOR), "attr.NAME")


def is_fact(name: str) -> bool:
    tensor = _TENSOR.fullmatch(name)
    if tensor is not None:
        return tensor[3] is None or tensor[3] in _OF_TENSOR
    return name in _OF_NODE or re.fullmatch(r"attr\.[\w-]+", name) is not None


def answer(fact: str, source: Source) -> Answer:
    if fact in _OF_NODE:
        return _OF_NODE[fact](source)
    if fact.startswith("attr."):
        return items(source.attributes.get(fact.removeprefix("attr.")))
    found = _TENSOR.fullmatch(fact)
    assert found is not None
    tensors, index = source.inputs if found[1] == "input" else source.outputs, int(found[2])
    tensor = tensors[index] if index < len(tensors) else None
    if found[3] is None:
        return ["absent" if tensor is None else "computed" if tensor.weights is None else "constant"]
    if tensor is None:
        return []
    return _OF_TENSOR[found[3]](tensor) if tensor.type.is_known else None


def items(value: object) -> list[Item]:
    """An attribute as a flat list of numbers and lower-case words."""
    if value is None:
        return []
    if isinstance(value, bool | np.bool_):
        return ["yes" if value else "no"]
    if isinstance(value, int | float | np.number):
        return [float(value)]
    if isinstance(value, list | tuple | np.ndarray):
        return [item for part in value for item in items(part)]
    text = value.name if isinstance(value, enum.Enum | Op) else str(value)
    return [text.lower()]
