"""Typed access to the text of a layer's attributes."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from nnferry.errors import InvalidModelError, UnsupportedError

T = TypeVar("T")
EnumT = TypeVar("EnumT", bound=enum.Enum)

# A list that a C library printed in a locale with decimal commas: "30,000000,60,000000".
_DECIMAL_COMMA_LIST = re.compile(r"-?\d+,\d{6,}(,-?\d+,\d{6,})*")
_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def _integer(text: str) -> int:
    try:
        number = int(text)
    except ValueError:
        real = _real(text)
        if not real.is_integer():
            raise
        number = int(real)
    if not -(2**63) <= number < 2**63:
        raise ValueError(text)
    return number


def _real(text: str) -> float:
    return float(text.replace(",", "."))


def _items(text: str) -> list[str]:
    return [item for item in map(str.strip, text.strip("[]()").split(",")) if item]


@functools.lru_cache(maxsize=256)
def _integers(text: str) -> Sequence[int]:
    return tuple(map(_integer, _items(text)))


class Attributes:
    """Each accessor treats an empty attribute as absent, and needs a default for one that may be."""

    def __init__(self, attributes: Mapping[str, str]) -> None:
        self.attributes = attributes

    def has(self, name: str) -> bool:
        return bool(self.attributes.get(name, "").strip())

    def spelling(self, *names: str) -> str:
        """The one of an attribute's names that the file uses."""
        return next(filter(self.has, names), names[0])

    def _parsed(self, name: str, default: T | None, parse: Callable[[str], T], what: str) -> T:
        text = self.attributes.get(name, "").strip()
        if not text:
            if default is None:
                raise InvalidModelError(f'the attribute "{name}" is missing')
            return default
        try:
            return parse(text)
        except (ValueError, KeyError):
            raise InvalidModelError(f'the attribute {name}="{text[:80]}" is not {what}') from None

    def text(self, name: str, default: str | None = None) -> str:
        return self._parsed(name, default, str, "text")

    def word(self, name: str, default: str | None = None) -> str:
        """A choice in lower case, without a prefix such as "caffe.PriorBoxParameter."."""
        return self.text(name, default).rpartition(".")[2].lower()

    def words(self, name: str, default: Sequence[str]) -> list[str]:
        return _items(self.text(name, "").lower()) or list(default)

    def choice(self, name: str, meanings: Mapping[T, str], default: str | None = None) -> T:
        word = self.word(name, default)
        for meaning, known in meanings.items():
            if known == word:
                return meaning
        raise UnsupportedError(f'{name} "{word}"')

    def member(self, name: str, kind: type[EnumT], default: str | None = None) -> EnumT:
        """A choice among the values of one of the IR's enumerations."""
        return self.choice(name, {member: member.value for member in kind}, default)

    def flag(self, name: str, default: bool = False) -> bool:
        return self._parsed(name, default, lambda text: _FLAGS[text.lower()], "true or false")

    def integer(self, name: str, default: int | None = None) -> int:
        return self._parsed(name, default, _integer, "a whole number")

    def real(self, name: str, default: float | None = None) -> float:
        return self._parsed(name, default, _real, "a number")

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return list(self._parsed(name, default, _integers, "a list of whole numbers"))

    def reals(self, name: str, lengths: Sequence[int] = ()) -> list[float]:
        """Commas are decimal ones only where the digits show it, or where that alone gives one of `lengths`."""

        def parse(text: str) -> list[float]:
            items = _items(text)
            only_paired = len(items) not in lengths and len(items) / 2 in lengths
            if "." not in text and (only_paired or _DECIMAL_COMMA_LIST.fullmatch(text)):
                items = [f"{whole}.{fraction}" for whole, fraction in zip(items[::2], items[1::2])]
            return [float(item) for item in items]

        return self._parsed(name, [], parse, "a list of numbers")
