"""Sizes that are known only at run time: integer polynomials with floor division by constants.

Two sizes compare equal only when they are the same expression, so `!=` means "not known to be equal".
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import TypeAlias

from nnferry.support.records import frozen

_serials = itertools.count()


@frozen
class _Symbol:
    name: str | None
    serial: int = field(default_factory=lambda: next(_serials))

    def __str__(self) -> str:
        return self.name or "?"


@frozen
class _Quotient:
    dividend: Free
    divisor: int

    def __str__(self) -> str:
        return f"({self.dividend})//{self.divisor}"


_Atom: TypeAlias = _Symbol | _Quotient
_Monomial: TypeAlias = frozenset[tuple[_Atom, int]]  # atoms with their powers
_ONE: _Monomial = frozenset()
# Past this, an expression proves nothing useful and only costs time.
_MAX_COMPLEXITY = 48


class Free:
    """A size that depends on at least one unknown."""

    __slots__ = ("_complexity", "_hash", "_terms")

    def __init__(self, terms: Mapping[_Monomial, int]) -> None:
        self._terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._complexity: int = sum(
            power + (atom.dividend._complexity if isinstance(atom, _Quotient) else 0)
            for monomial in terms
            for atom, power in monomial
        )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Free) and self._terms == other._terms)

    def __add__(self, other: Dim) -> Dim:
        total = Counter(self._terms)
        total.update(_terms(other))
        return _polynomial(total)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Free):
            return self if other == 1 else _polynomial({m: c * int(other) for m, c in self._terms.items()})
        total: Counter[_Monomial] = Counter()
        for (left, a), (right, b) in itertools.product(self._terms.items(), other._terms.items()):
            total[frozenset((Counter(dict(left)) + Counter(dict(right))).items())] += a * b
        return _polynomial(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, divisor: Dim) -> Dim:
        if isinstance(divisor, Free):
            return self._divided_exactly(divisor)
        if divisor <= 0:
            return free()
        whole = _polynomial({m: c // divisor for m, c in self._terms.items()})
        rest = _polynomial({m: c % divisor for m, c in self._terms.items()})
        return whole + (0 if isinstance(rest, int) else rest._quotient(divisor))

    def __rfloordiv__(self, dividend: int) -> Dim:
        return free()

    def _quotient(self, divisor: int) -> Dim:
        common = math.gcd(divisor, *self._terms.values())
        dividend, divisor = Free({m: c // common for m, c in self._terms.items()}), divisor // common
        offset = dividend._terms.get(_ONE, 0)
        inner = _as_atom(dividend - offset)
        if isinstance(inner, _Quotient):  # (a // m + c) // n is (a + c m) // (m n)
            return (inner.dividend + offset * inner.divisor) // (inner.divisor * divisor)
        return _polynomial({frozenset({(_Quotient(dividend, divisor), 1)}): 1})

    def _divided_exactly(self, divisor: Free) -> Dim:
        """Try the ratio of each of our terms to one of the divisor's as the whole quotient."""
        below, factor = next(iter(divisor._terms.items()))
        ratios: dict[_Monomial, int] = {}
        for monomial, coefficient in self._terms.items():
            powers = Counter(dict(monomial))
            powers.subtract(dict(below))
            if coefficient % factor == 0 and min(powers.values(), default=0) >= 0:
                ratios[frozenset((+powers).items())] = coefficient // factor
        candidates = [_polynomial(ratios), *(_polynomial({m: c}) for m, c in ratios.items())]
        return next((q for q in candidates if q * divisor == self), free())

    @property
    def name(self) -> str | None:
        """The model's own name for this size, if it is a named unknown."""
        atom = _as_atom(self)
        return atom.name if isinstance(atom, _Symbol) else None

    @property
    def is_symbol(self) -> bool:
        return isinstance(_as_atom(self), _Symbol)

    def __str__(self) -> str:
        def text(monomial: _Monomial, coefficient: int) -> str:
            factors = sorted(str(atom) for atom, power in monomial for _ in range(power))
            return "*".join(factors if coefficient == 1 and factors else [str(coefficient), *factors])

        terms = sorted(self._terms.items(), key=lambda term: (not term[0], text(*term)))
        return "+".join(text(*term) for term in terms).replace("+-", "-")

    __repr__ = __str__


Dim: TypeAlias = int | Free


def _terms(dim: Dim) -> Mapping[_Monomial, int]:
    return dim._terms if isinstance(dim, Free) else {_ONE: int(dim)}


def _polynomial(terms: Mapping[_Monomial, int]) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    if not any(terms):
        return terms.get(_ONE, 0)
    result = Free(terms)
    return result if result._complexity <= _MAX_COMPLEXITY else free()


def _as_atom(dim: Dim) -> _Atom | None:
    match list(_terms(dim).items()):
        case [(monomial, 1)] if len(monomial) == 1:
            ((atom, power),) = monomial
            return atom if power == 1 else None
    return None


def free(name: str | None = None) -> Free:
    """A new unknown size, equal to no other, whatever its name."""
    return Free({frozenset({(_Symbol(name), 1)}): 1})


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceil_div(dim: Dim, divisor: int) -> Dim:
    return (dim + (divisor - 1)) // divisor


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim` is at least 0 for every value of its unknowns."""
    return all(coefficient >= 0 for coefficient in _terms(dim).values())


def substitute(dim: Dim, sizes: Mapping[Free, Dim]) -> Dim:
    """`dim` with some of its unknowns replaced."""
    if isinstance(dim, int):
        return dim

    def value(atom: _Atom) -> Dim:
        if isinstance(atom, _Quotient):
            return substitute(atom.dividend, sizes) // atom.divisor
        symbol = Free({frozenset({(atom, 1)}): 1})
        return sizes.get(symbol, symbol)

    total: Dim = 0
    for monomial, coefficient in dim._terms.items():
        total = total + coefficient * product(value(atom) for atom, power in monomial for _ in range(power))
    return total
