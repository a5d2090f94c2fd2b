"""Narrows a format to what one of its back ends takes, for `convert --target`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnferry.backends.back_end import BackEnd
from nnferry.backends.catalog import find_back_end
from nnferry.backends.conditions import Condition
from nnferry.backends.judge import Judge
from nnferry.errors import ArgumentError
from nnferry.exporters.interface import exporter_for
from nnferry.formats.registry import FORMATS
from nnferry.ir import Model, ops
from nnferry.options import ExportOptions
from nnferry.passes.legalize import Gap, Target

_USUAL_OPSET = 17
_STATE_OPERATORS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")


@dataclass(frozen=True)
class Narrowed:
    """Fit the model to `target`, `review` the result, and write it with `options`."""

    target: Target
    options: ExportOptions
    judge: Judge

    def review(self, fitted: Model) -> tuple[list[Gap], list[str]]:
        """What keeps the model from being written, and warnings of what the back end may leave to the CPU."""
        back_end, base = self.judge.back_end, self.judge.base
        assert base is not None
        errors = []
        doubtful: dict[tuple[str, str, str], list[str]] = {}
        for node in fitted.graph.walk():
            verdict = self.judge.in_place(node)
            if verdict.status == "native":
                continue
            reason = verdict.reason or ""
            if base.refusal(node) is not None:
                errors.append(Gap(node, node.op.reason if isinstance(node.op, ops.Opaque) else reason))
            elif verdict.status == "missing" and not back_end.falls_back:
                errors.append(Gap(node, reason))
            else:
                op = node.sources[0].qualified_op if node.sources else node.op.name
                doubtful.setdefault((op, verdict.status, reason), []).append(node.label)
        warnings = [_warning(back_end, *kind, labels) for kind, labels in doubtful.items()]
        if fitted.states and back_end.reads == "tflite" and not back_end.is_format:
            lacking = [name for name in _STATE_OPERATORS if f"tflite:{name}" not in back_end.rows]
            warnings += [f"{back_end.name} has no {', '.join(lacking)} for the model's state"] if lacking else []
        return errors, warnings


def _warning(back_end: BackEnd, op: str, status: str, reason: str, labels: Sequence[str]) -> str:
    nodes = f'"{labels[0]}"' if len(labels) == 1 else f'{len(labels)} nodes, first "{labels[0]}"'
    outcome = f"leaves {op} to the CPU" if status == "missing" else f"may not run {op}"
    return f"{back_end.name} {outcome} ({nodes}): {reason}"


def options_for(back_end: BackEnd, options: ExportOptions) -> ExportOptions:
    """With the opset that suits the back end, unless the user chose one."""
    if back_end.reads != "onnx" or back_end.is_format or options.opset is not None:
        return options
    rows = (row for key, rows in back_end.rows.items() if "::" not in key for row in rows[-1:])
    conditions = [c for row in rows for c in row.conditions if c.fact == "opset" and c.relation in ("=", "<=", "<")]
    return replace(options, opset=back_end.opset or min([_USUAL_OPSET, *map(_newest_opset, conditions)]))


def _newest_opset(condition: Condition) -> int:
    return max((opset for opset in range(1, _USUAL_OPSET + 1) if condition.holds(opset)), default=_USUAL_OPSET)


def opset_of(back_end: BackEnd, model: Model, options: ExportOptions) -> int:
    """0 for a back end that does not read ONNX."""
    if back_end.reads != "onnx":
        return 0
    from nnferry.exporters.onnx.exporter import opset_limit

    return opset_limit(model, options)


def narrowed(model: Model, format: str, options: ExportOptions) -> Narrowed:
    """The way to write `model` in `format` for the back end `options.target`."""
    assert options.target is not None
    back_end = find_back_end(options.target)
    if back_end.reads is None:
        hint = f"`nnferry gaps --target {options.target}` shows what it would lack"
        raise ArgumentError(f"{back_end.name} reads no file that nnferry writes", hint)
    if back_end.reads != format:
        hint = f"end the destination's name with {FORMATS[back_end.reads].suffix}"
        raise ArgumentError(f"{back_end.name} reads {back_end.reads} files, not {format} files", hint)
    options = options_for(back_end, options)
    judge = Judge(back_end, exporter_for(format).target(model, options), opset_of(back_end, model, options))
    return Narrowed(judge.target(), options, judge)
