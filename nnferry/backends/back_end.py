"""What a target file says, and its verdict on one node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from nnferry.backends.conditions import Condition
from nnferry.backends.facts import answer
from nnferry.ir import Source
from nnferry.passes.refusal import (
    NO_SUCH_OPERATOR,
    Cause,
    Refusal,
)
from nnferry.support.records import frozen

Support: TypeAlias = Literal["native", "missing", "unknown"]

_USUAL_OPSET = 17
_UNLISTED = {
    "missing": NO_SUCH_OPERATOR,
    "unknown": Refusal(Cause.OPERATOR, "not in the target file", is_certain=False),
}


@frozen
class Verdict:
    names: tuple[str, ...] = ()  # the back end's operators, if it takes the node
    refusal: Refusal | None = None

    @property
    def status(self) -> Support:
        return "native" if self.refusal is None else "missing" if self.refusal.is_certain else "unknown"


@frozen
class Row:
    """One way in which the back end may take an operator."""

    name: str
    conditions: tuple[Condition, ...] = ()
    since: float | None = None
    status: Support | Literal["wrong"] = "native"  # where the conditions hold
    remark: str | None = None  # the reason, for another status than native


@frozen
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
    spec: str = ""  # what --target took to find it
    rules: str | None = None  # the name of its own rewrites
    engine: str | None = None  # the name of the engine that runs it
    tested: str | None = None  # the release that its rows were tried on; None, if they were only read

    @property
    def is_format(self) -> bool:
        """Whether it is a format itself, and takes all that our exporter writes."""
        return self.reads is not None and self.unlisted == "native"

    def preferred_opset(self) -> int | None:
        """The newest ONNX opset that all its rows allow, unless its file names one."""
        if self.reads != "onnx" or self.is_format:
            return None
        last_rows = [rows[-1] for key, rows in self.rows.items() if "::" not in key]
        limits = [
            c for row in last_rows for c in row.conditions if c.fact == "opset" and c.relation in ("=", "<=", "<")
        ]
        newest = (max(filter(limit.holds, range(1, _USUAL_OPSET + 1)), default=_USUAL_OPSET) for limit in limits)
        return self.opset or min(newest, default=_USUAL_OPSET)

    def verdict(self, key: str, node: Source) -> Verdict:
        """On a node whose operator is listed under `key`, if at all."""
        rows = self.rows.get(key, ())
        verdict = self._verdict([row for row in rows if row.status != "wrong"], node)
        if verdict.status != "missing":
            for row in rows:
                if row.status == "wrong" and (tried := self._tried(row, node))[0] == len(row.conditions):
                    return tried[1]
        return verdict

    def _verdict(self, rows: Sequence[Row], node: Source) -> Verdict:
        nearest: tuple[tuple[bool, int], Verdict] | None = None
        for row in rows:
            held, verdict = self._tried(row, node)
            if verdict.status == "native" or (row.status != "native" and held == len(row.conditions)):
                return verdict
            # A row that may take the node outweighs any that does not.
            closeness = (verdict.status == "unknown", held)
            if row.status == "native" and (nearest is None or closeness > nearest[0]):
                nearest = closeness, verdict
        if nearest is not None:
            return nearest[1]
        return Verdict((node.qualified_op,)) if self.unlisted == "native" else Verdict(refusal=_UNLISTED[self.unlisted])

    def _tried(self, row: Row, node: Source) -> tuple[int, Verdict]:
        """How many of the row's conditions hold before one fails, and the verdict."""
        doubt = fault = None
        for held, condition in enumerate(row.conditions):
            if condition.before is not None and not self._is_below(condition.before):
                continue
            found = answer(condition.fact, node)
            wrong = next((item for item in found or () if not condition.holds(item)), None)
            if found is None:
                detail = f"its {condition.fact.removeprefix('attr.')} is not known"
                doubt = doubt or Refusal(condition.cause(), detail, is_certain=False)
            elif wrong is not None and condition.otherwise == "wrong":
                fault = fault or _fault(f"{row.name} is computed wrongly with {condition.complaint(wrong)}")
            elif wrong is not None and condition.otherwise == "unknown":
                detail = f"the target file does not cover {condition.complaint(wrong)}"
                doubt = doubt or Refusal(condition.cause(wrong), detail, is_certain=False)
            elif wrong is not None:
                lifted = "" if condition.before is None else f" before level {self._level_name(condition.before)}"
                return held, Verdict(refusal=Refusal(condition.cause(wrong), condition.complaint(wrong) + lifted))
        held = len(row.conditions)
        if row.since is not None and self._is_below(row.since):
            return held, Verdict(
                refusal=Refusal(Cause.VERSION, f"{row.name} needs level {self._level_name(row.since)}")
            )
        if row.status == "wrong":
            return held, Verdict(refusal=doubt or _fault(row.remark or f"{row.name} is computed wrongly"))
        if row.status != "native":
            plain = _UNLISTED[row.status]
            return held, Verdict(refusal=replace(plain, detail=row.remark) if row.remark else plain)
        return held, Verdict(refusal=fault or doubt) if fault or doubt else Verdict((row.name,))

    def _is_below(self, level: float) -> bool:
        return self.level is not None and self.level < level

    def _level_name(self, level: float) -> str:
        return next((name for name, value in self.levels if value == level), f"{level:g}")


def _fault(detail: str) -> Refusal:
    return Refusal(Cause.WRONG_RESULT, detail)
