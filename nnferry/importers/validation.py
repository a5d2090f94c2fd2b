"""Checks of what a file gives a converter. After them, any exception but an `Error` is a bug of ours."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, TypeVar

from nnferry.errors import InvalidModelError
from nnferry.ir import Value
from nnferry.ir.op import check_rank, require

T = TypeVar("T")
U = TypeVar("U")


def exactly(count: int, items: Sequence[T], what: str) -> Sequence[T]:
    if len(items) != count:
        raise InvalidModelError(f"it has {len(items)} {what}, but must have {count}")
    return items


def at_least(count: int, items: Sequence[T], what: str) -> Sequence[T]:
    if len(items) < count:
        raise InvalidModelError(f"it has {len(items)} {what}, but must have at least {count}")
    return items


def paired(first: Sequence[T], second: Sequence[U], what: str) -> list[tuple[T, U]]:
    """Each of `first` with its one of `second`, which `what` names."""
    return list(zip(first, exactly(len(first), second, what)))


def whole_numbers(constant: Value) -> list[int]:
    """The elements of a constant that holds axes or sizes. Old files hold them as floats."""
    items = constant.array().ravel().tolist()
    require(all(map(math.isfinite, items)), "an axis or size is not finite")
    return list(map(int, items))


def static_sizes(x: Value, rank: int, what: str) -> tuple[int, ...]:
    check_rank(x.type, rank, what)
    return x.type.static_shape


def check_operand_count(function: Callable[..., Any], operands: Sequence[Value]) -> None:
    """Whether `function` takes that many operands after its first parameter."""
    code: CodeType = function.__code__
    most = code.co_argcount - 1
    at_least(most - len(function.__defaults__ or ()), operands, "operands")
    if len(operands) > most and not code.co_flags & inspect.CO_VARARGS:
        raise InvalidModelError(f"it has {len(operands)} operands, but takes at most {most}")
