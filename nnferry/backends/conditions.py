"""One cell of a target file, such as `rank <= 4`: how it reads, whether it holds, and how its failure is told."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from nnferry.backends.facts import FACT_NAMES, Item, is_fact
from nnferry.errors import suggestion
from nnferry.passes.refusal import (
    Cause,
)
from nnferry.support.records import frozen

_SYNTAX = re.compile(
    r"(?P<fact>[\w.-]+)\s*(?P<relation><=|>=|!=|=|<|>)\s*(?P<values>[^<>=]+?)"
    r"(?:\s+before\s+(?P<before>\S+))?(?:\s+else\s+(?P<otherwise>unknown|wrong))?",
    re.IGNORECASE,
)
_RANGE = re.compile(r"(\d+)-(\d+)")
_ORDERS: dict[str, tuple[Callable[[float, float], bool], str]] = {
    "<=": (operator.le, "above"),
    "<": (operator.lt, "not below"),
    ">=": (operator.ge, "below"),
    ">": (operator.gt, "not above"),
}
_INTEGER_TYPES = tuple(f"{kind}int{bits}" for kind in ("", "u") for bits in (4, 8, 16, 32, 64))
_QUANTIZED_TYPES = tuple(f"q{name}" for name in _INTEGER_TYPES)
_TYPES = ("bool", "float16", "float32", "float64", *_INTEGER_TYPES, *_QUANTIZED_TYPES)
_YES_OR_NO = ("yes", "no")
# The facts whose answers are words, by their last part.
_WORDS = {
    "type": _TYPES,
    "shapes": ("fixed", "free"),
    "tensor": ("constant", "computed", "absent"),
    **dict.fromkeys(("shrinks", "same_types", "same_quantization", "same_ranks", "same_batch"), _YES_OR_NO),
    **dict.fromkeys(("raises_rank", "broadcasts_computed", "broadcasts_constant"), _YES_OR_NO),
}
_CAUSES = {
    **dict.fromkeys(("type", "same_types"), Cause.TYPE),
    **dict.fromkeys(("rank", "same_ranks", "raises_rank"), Cause.RANK),
    **dict.fromkeys(("opset", "version"), Cause.VERSION),
    **dict.fromkeys(("scales", "zero_point", "scale_ratio", "scale_product", "same_quantization"), Cause.QUANTIZATION),
    **dict.fromkeys(("attr.layout", "attr.spatial"), Cause.LAYOUT),
    **dict.fromkeys(("tensor", "computed_inputs"), Cause.COMPUTED_OPERAND),
    "shapes": Cause.FREE_DIMENSION,
}


class Mistake(Exception):
    """Something wrong in a line of a target file."""


def number(text: str) -> float:
    above, _, below = text.partition("/")
    try:
        value = float(above) / float(below or 1)
    except (ValueError, ZeroDivisionError):
        value = float("nan")
    if value != value:
        raise Mistake(f'"{text}" is not a number like 4, 2.1 or 1/256')
    return value


@frozen
class Condition:
    fact: str
    relation: str
    words: tuple[str, ...]  # as written
    choices: tuple[str | tuple[float, float], ...]  # words, and ranges of numbers
    before: float | None  # the level from which it is lifted
    otherwise: str  # what a node that fails it is: "missing", "unknown", or taken and computed "wrong"

    @staticmethod
    def parse(text: str) -> Condition:
        found = _SYNTAX.fullmatch(text)
        if found is None:
            raise Mistake(f'"{text}" is not a condition like "rank <= 4" or "attr.mode = constant reflect"')
        fact, relation, words = found["fact"], found["relation"], tuple(found["values"].lower().split())
        fact = fact if fact.startswith("attr.") else fact.lower()
        if not is_fact(fact):
            raise Mistake(f'there is no fact "{fact}"{suggestion(fact, FACT_NAMES)}')
        if relation in _ORDERS and (len(words) > 1 or _subject(fact) in _WORDS):
            raise Mistake(f'"{text}": {relation} compares one number with one number')
        choices = tuple(_choice(fact, word, is_ordered=relation in _ORDERS) for word in words)
        before = None if found["before"] is None else number(found["before"])
        return Condition(fact, relation, words, choices, before, (found["otherwise"] or "missing").lower())

    def holds(self, item: Item) -> bool:
        limit = self.choices[0]
        if self.relation in _ORDERS:
            return (
                not isinstance(item, str) and not isinstance(limit, str) and _ORDERS[self.relation][0](item, limit[0])
            )
        return any(_matches(item, choice) for choice in self.choices) == (self.relation == "=")

    def cause(self, item: Item | None = None) -> Cause:
        """The kind of refusal that it is if `item` fails."""
        cause = _CAUSES.get(self.fact) or _CAUSES.get(_subject(self.fact), Cause.ATTRIBUTE)
        return Cause.QUANTIZATION if cause is Cause.TYPE and item in _QUANTIZED_TYPES else cause

    def complaint(self, item: Item) -> str:
        """Why `item` fails, in a few words."""
        name = self.fact.removeprefix("attr.")
        name = (
            name
            if self.fact.startswith("attr.")
            else re.sub(r"put(\d+)\.?", r"put \1 ", name).replace("_", " ").strip()
        )
        shown = item if isinstance(item, str) else f"{item:g}"
        if self.relation in _ORDERS:
            return f"{name} {shown}, {_ORDERS[self.relation][1]} {self.words[0]}"
        if self.relation == "=" and not isinstance(item, str):
            is_range = any(_RANGE.fullmatch(word) for word in self.words)
            return f"{name} {shown}, {'outside' if is_range else 'not'} {' or '.join(self.words)}"
        special = {
            "free": "free dimensions",
            "computed": f"{name} computed at run time",
            "absent": f"no {name}",
            "constant": f"a constant {name}",
        }
        if not self.fact.startswith("attr.") and shown in special:
            return special[shown]
        if name in ("mode", "order", "interpolation", "coordinates", "rounding"):
            return f"{shown.upper() if name == 'order' else shown} {name}"
        if name == "layout":
            return shown.replace("_", " ")
        return f"{name}: {shown}" if shown in _YES_OR_NO else f"{name} {shown}"


def _subject(fact: str) -> str:
    if fact.startswith("attr."):
        return "attribute"
    return "tensor" if fact[-1].isdecimal() and "." not in fact else fact.rpartition(".")[2]


def _choice(fact: str, word: str, *, is_ordered: bool) -> str | tuple[float, float]:
    subject = _subject(fact)
    if subject in _WORDS:
        if word not in _WORDS[subject]:
            raise Mistake(f'{fact} cannot be "{word}"{suggestion(word, _WORDS[subject])}')
        return word
    if not is_ordered and (bounds := _RANGE.fullmatch(word)):
        if int(bounds[1]) > int(bounds[2]):
            raise Mistake(f'the range "{word}" is empty')
        return float(bounds[1]), float(bounds[2])
    if subject == "attribute" and not is_ordered and word[0].isalpha():
        return word
    return number(word), number(word)


def _matches(item: Item, choice: str | tuple[float, float]) -> bool:
    """Yes and no are also 1 and 0, as formats have them."""
    as_number = {"yes": 1.0, "no": 0.0}
    if isinstance(choice, str):
        return item == choice or item == as_number.get(choice)
    value = as_number.get(item) if isinstance(item, str) else item
    return value is not None and choice[0] <= value <= choice[1]
