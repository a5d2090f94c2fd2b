"""Which input or output is meant by a name, and which of one list stands for which of another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from nnferry.errors import ArgumentError

if TYPE_CHECKING:
    from nnferry.ir import Port

Names = tuple[str, ...]  # every name of one input or output


def namesakes(names: Names, among: Sequence[Names], key: Callable[[str], str] = str) -> list[int]:
    """The positions of those that share a name with `names`, as `key` spells it."""
    wanted = set(map(key, names)) - {""}
    return [n for n, others in enumerate(among) if not wanted.isdisjoint(map(key, others))]


def match(wanted: Sequence[Names], among: Sequence[Names]) -> list[int]:
    """Where each wanted one is among the others: by name where that is beyond doubt, and otherwise in order."""
    found = [namesakes(names, among) for names in wanted]
    unique = [positions[0] for positions in found if len(positions) == 1]
    return unique if len(set(unique)) == len(wanted) else list(range(len(wanted)))


def find_input(inputs: Sequence[Port], name: str) -> int:
    """The position of the input with this name, or failing that, this alias or signature key."""
    matches = [n for n, port in enumerate(inputs) if port.name == name]
    matches = matches or namesakes((name,), [port.names for port in inputs])
    if not matches:
        known = ", ".join(f'"{port.name}"' for port in inputs)
        raise ArgumentError(f'the model has no input "{name}"', f"its inputs are {known}" if inputs else "it has none")
    return matches[0]


def stem(name: str) -> str:
    """A name without what converters add to it or replace in it."""
    name = name.removeprefix("serving_default_").removesuffix(":0")
    return "".join(character if character.isalnum() else "_" for character in name).strip("_")
