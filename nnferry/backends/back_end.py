"""What a target file says, and its verdict on one node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from nnferry.backends.conditions import Condition
from nnferry.backends.facts import answer
from nnferry.ir import Source

Support: TypeAlias = Literal["native", "missing", "unknown"]


@dataclass(frozen=True)
class Verdict:
    status: Support
    names: tuple[str, ...] = ()  # the back end's operators, if it takes the node
    reason: str | None = None  # why not


@dataclass(frozen=True)
class Row:
    """One way in which the back end may take an operator."""

    name: str
    conditions: tuple[Condition, ...] = ()
    since: float | None = None
    status: Support = "native"  # where the conditions hold
    remark: str | None = None  # the reason, for another status than native


@dataclass(frozen=True)
class BackEnd:
    name: str
    title: str
    source: str
    date: str
    # By IR operator ("Conv"), or by a format's ("onnx:Conv").
    rows: Mapping[str, Sequence[Row]]
    reads: str | None = None  # the format of its files
    unlisted: Support = "missing"
    falls_back: bool = False  # what it lacks runs on the CPU
    opset: int | None = None  # the ONNX opset to write for it
    levels: tuple[tuple[str, float], ...] = ()  # the names of its levels, oldest first
    level: float | None = None  # the one chosen; None is the newest
    notes: tuple[str, ...] = ()

    @property
    def is_format(self) -> bool:
        """Whether it is a format itself, and takes all that our exporter writes."""
        return self.reads is not None and self.unlisted == "native"

    def verdict(self, key: str, node: Source) -> Verdict:
        """On a node whose operator is listed under `key`, if at all."""
        nearest: tuple[tuple[bool, int], Verdict] | None = None
        for row in self.rows.get(key, ()):
            held, verdict = self._tried(row, node)
            if verdict.status == "native" or (row.status != "native" and held == len(row.conditions)):
                return verdict
            # A row that may take the node outweighs any that does not.
            closeness = (verdict.status == "unknown", held)
            if row.status == "native" and (nearest is None or closeness > nearest[0]):
                nearest = closeness, verdict
        if nearest is not None:
            return nearest[1]
        if self.unlisted == "native":
            return Verdict("native", (node.qualified_op,))
        return Verdict(self.unlisted, reason="no such operator" if self.unlisted == "missing" else "not in our facts")

    def _tried(self, row: Row, node: Source) -> tuple[int, Verdict]:
        """How many of the row's conditions hold before one fails, and the verdict."""
        doubt = None
        for held, condition in enumerate(row.conditions):
            if condition.before is not None and not self._is_below(condition.before):
                continue
            found = answer(condition.fact, node)
            wrong = next((item for item in found or () if not condition.holds(item)), None)
            if found is None:
                doubt = doubt or f"its {condition.fact.removeprefix('attr.')} is not known"
            elif wrong is not None and condition.is_unsure:
                doubt = doubt or f"our facts do not cover {condition.complaint(wrong)}"
            elif wrong is not None:
                lifted = "" if condition.before is None else f" before level {self._level_name(condition.before)}"
                return held, Verdict("missing", reason=condition.complaint(wrong) + lifted)
        held = len(row.conditions)
        if row.since is not None and self._is_below(row.since):
            return held, Verdict("missing", reason=f"{row.name} needs level {self._level_name(row.since)}")
        if row.status != "native":
            default = "no such operator" if row.status == "missing" else "not in our facts"
            return held, Verdict(row.status, reason=row.remark or default)
        return held, Verdict("unknown", reason=doubt) if doubt else Verdict("native", (row.name,))

    def _is_below(self, level: float) -> bool:
        return self.level is not None and self.level < level

    def _level_name(self, level: float) -> str:
        return next((name for name, value in self.levels if value == level), f"{level:g}")
