"""Which function computes which operator."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from nnferry.ir import Array, Node, Op, ops
from nnferry.support.discovery import modules_in

# Called with the operator, then one array an operand. Returns an array, or a tuple or list of them.
Kernel = Callable[..., Array | Sequence[Array]]
KernelT = TypeVar("KernelT", bound=Kernel)

_kernels: dict[type[Op], Kernel] = {}


def kernel(*kinds: type[Op]) -> Callable[[KernelT], KernelT]:
    def register(function: KernelT) -> KernelT:
        _kernels.update(dict.fromkeys(kinds, function))
        return function

    return register


@functools.cache
def _all_kernels() -> dict[type[Op], Kernel]:
    # Kernels are plug-ins, found by name: they import this module to register.
    modules_in(importlib.import_module(f"{__package__}.kernels"))
    return _kernels


def has_kernel(op: Op) -> bool:
    return type(op) in _all_kernels()


def kernel_of(op: Op) -> Kernel:
    return _all_kernels()[type(op)]


def evaluate(node: Node, operands: Sequence[Array]) -> list[Array]:
    """The node's results, in their declared element types."""
    with np.errstate(all="ignore"):
        results = kernel_of(node.op)(node.op, *operands)
        arrays = results if isinstance(results, tuple | list) else [results]
        if isinstance(node.op, ops.Quantize) and node.output.dtype.bits < 8:
            arrays = [np.clip(arrays[0], *node.output.dtype.limits)]  # a kernel sees narrower types as 8-bit ones
        return [np.asarray(array, value.dtype.numpy) for array, value in zip(arrays, node.outputs, strict=True)]
