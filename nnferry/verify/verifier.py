"""Runs two models on the same inputs, and says whether they agree, and if not, where they part."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnferry.engines.base import EngineUnavailable
from nnferry.errors import ArgumentError, Error
from nnferry.feeds.sampling import Given
from nnferry.formats.registry import format_of
from nnferry.importers.reading import read_model
from nnferry.ir import Model, ops
from nnferry.options import ExportOptions, ImportOptions
from nnferry.verify.given import Inputs, read_given
from nnferry.verify.pair import Pair, Settings
from nnferry.verify.results import SUPPLY_INPUTS, Comparison, VerificationError
from nnferry.verify.search import FirstModelFails, Search
from nnferry.verify.side import BrowserSide, Side, side_of


def compare_files(
    first: Path, second: Path, reading: ImportOptions, verify_with: Inputs, tolerance: float | None, layers: bool
) -> Comparison:
    _check_tolerance(tolerance)
    model, other = read_model(first, reading), read_model(second, ImportOptions())
    other_reading = ImportOptions()
    if model.signature in [each.signature for each in other.other_signatures]:
        other_reading = ImportOptions(signature=model.signature)
        other = read_model(second, other_reading)
    is_rounded = _has_half(model) != _has_half(other)
    settings = Settings(read_given(model, verify_with), tolerance, is_foreign=True, has_rounded_weights=is_rounded)
    sides = side_of(model, reading), side_of(other, other_reading)
    return _compare(*sides, settings, may_stand_in=True, with_layers=layers)


class Verifier:
    """Checks the conversion of one model. It is made first, so that bad arguments are refused before the work."""

    def __init__(
        self, model: Model, reading: ImportOptions, inputs: Inputs, tolerance: float | None, browser: Path | None
    ) -> None:
        _check_tolerance(tolerance)
        self._model, self._reading, self._browser = model, reading, browser
        self._settings = Settings(read_given(model, inputs), tolerance)

    def check(self, written: Model, path: Path, options: ExportOptions) -> Comparison:
        """Compare every signature that the file at `path` has, and give the least good result."""
        format = format_of(path)
        settings = replace(self._settings, has_rounded_weights=options.fp16, is_dequantized=options.dequantize)
        if format == "webnn":
            module = BrowserSide(written, path, self._browser)
            return _compare(side_of(self._model, self._reading), module, settings, may_stand_in=False)
        # Only on the user's word may a file be one that its own runtime does not open.
        may_stand_in = options.opset is not None or _has_opaque(written)
        side = Side(written, path, format, ImportOptions(), is_imported=False)
        results = [_compare(side_of(self._model, self._reading), side, settings, may_stand_in)]
        for before, after in zip(self._model.other_signatures, written.other_signatures):
            reading = ImportOptions(signature=before.signature)
            sides = side_of(before, reading), Side(after, path, format, reading, is_imported=False)
            results.append(_compare(*sides, replace(settings, given=Given()), may_stand_in or _has_opaque(after)))
        return min(results, key=lambda result: ("mismatch", "unverified", "verified").index(result.status))


def insist(verification: Comparison, destination: Path, is_strict: bool) -> None:
    """Raise unless the file may go to `destination`."""
    if verification.status == "mismatch":
        hint = "please report this. --tolerance allows a larger error, and --no-verify writes the file as it is"
    elif verification.status == "unverified" and is_strict:
        hint = "without --verify strict, the file is written all the same"
    else:
        return
    raise VerificationError(f"did not write {destination}: {verification}", hint, verification)


def _check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise ArgumentError(f"the tolerance is {tolerance}", "give a number from 0 on, such as 1e-3")


def _has_opaque(model: Model) -> bool:
    return any(isinstance(node.op, ops.Opaque) for node in model.graph.walk())


def _has_half(model: Model) -> bool:
    return any(value.weights is not None and value.weights.half for value in model.graph.constants())


def _compare(
    first: Side, second: Side, settings: Settings, may_stand_in: bool, with_layers: bool = False
) -> Comparison:
    with closing(first), closing(second), np.errstate(all="ignore"):
        try:
            if any(name in settings.given.arrays for name in first.import_options.inputs):
                first.stand_in(f"{first.title} cannot start from an inner tensor")
            first.start()
            second.start()
            result = _open(second, may_stand_in, first) or _search(first, second, settings, with_layers)
        except EngineUnavailable as error:
            reason = f"{error.message}: {error.hint}" if error.hint else error.message
            result = Comparison("unverified", (first.title, second.title), reason)
    return replace(result, weaker=" and ".join(dict.fromkeys(s.weaker for s in (first, second) if s.weaker)) or None)


def _open(side: Side, may_stand_in: bool, first: Side) -> Comparison | None:
    """The verdict, if the second model's file does not even open."""
    try:
        side.check()
    except EngineUnavailable:
        raise
    except Error as error:
        if not may_stand_in or side.weaker:
            return Comparison("unverified" if side.weaker else "mismatch", (first.title, side.title), error.message)
        side.stand_in(f"{side.title} cannot open {side.path.name}")
        if _has_opaque(side.model):
            raise EngineUnavailable(error.message) from error
    return None


def _search(first: Side, second: Side, settings: Settings, with_layers: bool) -> Comparison:
    action = "open"
    try:
        try:
            first.check()
        except EngineUnavailable:
            raise
        except Error as error:
            raise FirstModelFails(error.message) from error
        action = "run"
        return Search(Pair(first, second, settings)).run(with_layers)
    except FirstModelFails as error:
        if first.weaker:
            raise EngineUnavailable(error.message, SUPPLY_INPUTS) from error
        first.stand_in(f"{first.title} cannot {action} {first.path.name}")
        return _search(first, second, settings, with_layers)
