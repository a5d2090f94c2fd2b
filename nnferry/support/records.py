"""Frozen dataclasses that are quick to define."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """As `dataclass(frozen=True)`, but it is mypy that forbids changing a field.

    `dataclass` compiles six methods for each class, which took a quarter of the time to convert a small model. Here
    only `__init__` is compiled.
    """
    made: Any = dataclass(cls, repr=False, eq=False)
    key = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    methods = {
        "__eq__": lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented,
        "__hash__": lambda self: hash(key(self)),
        "__repr__": _repr,
    }
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
