"""Runs two models on the same inputs, and says whether they agree, and if not, where they part."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nnferry.compiler.signatures import sharing
from nnferry.compiler.writing import write_model
from nnferry.engines.base import EngineUnavailable
from nnferry.engines.isolated import reusing_children
from nnferry.engines.registry import ENGINES, EngineSpec, engine_for
from nnferry.errors import ArgumentError, Error
from nnferry.feeds.sampling import Given, InputSpec, Sampler
from nnferry.feeds.sizes import first_sizes
from nnferry.formats.registry import format_of
from nnferry.importers.reading import read_model
from nnferry.ir import Array, DType, Model, ops
from nnferry.options import ExportOptions, ImportOptions, Progress, flags, no_progress
from nnferry.verify.decoding import with_decoding
from nnferry.verify.draws import nodes_alone, random_nodes, with_fixed_noise
from nnferry.verify.given import Inputs, read_given
from nnferry.verify.outputs import FirstModelFails
from nnferry.verify.pair import Pair, Settings
from nnferry.verify.regions import RegionCheck
from nnferry.verify.results import SUPPLY_INPUTS, Comparison, VerificationError
from nnferry.verify.same_noise import with_same_noise
from nnferry.verify.side import BackEndSide, BrowserSide, MemorySide, Side, side_of
from nnferry.verify.stages import Verdict, run_stages
from nnferry.verify.states import with_states_of


def compare_files(
    first: Path, second: Path, reading: ImportOptions, verify_with: Inputs, tolerance: float | None, layers: bool
) -> Comparison:
    _check_tolerance(tolerance)
    other_reading = ImportOptions(operators=reading.operators)
    model, other = read_model(first, reading), read_model(second, other_reading)
    if model.signature in [each.signature for each in other.other_signatures]:
        other_reading = replace(other_reading, signature=model.signature)
        other = read_model(second, other_reading)
    model, other = with_states_of(model, other), with_states_of(other, model)
    is_rounded = _is_rounded(model, other) or _is_rounded(other, model)
    settings = Settings(read_given(model, verify_with), tolerance, is_foreign=True, has_rounded_weights=is_rounded)
    sides = side_of(model, reading), side_of(other, other_reading)
    return _compare(*sides, settings, partial(_compare_regions, settings), True, layers).comparison


def _compare_regions(settings: Settings, first: Model, second: Model | None) -> Comparison:
    assert second is not None
    sides, check_region = (MemorySide(first), MemorySide(second)), partial(_compare_regions, settings)
    return _compare(*sides, replace(settings, given=Given()), check_region, may_stand_in=False).comparison


class Verifier:
    """Checks the conversion of one model. It is made first, so that bad arguments are refused before the work."""

    def __init__(
        self,
        model: Model,
        reading: ImportOptions,
        inputs: Inputs,
        tolerance: float | None,
        browser: Path | None,
        progress: Progress = no_progress,
    ) -> None:
        _check_tolerance(tolerance)
        self._model, self._reading, self._browser = model, reading, browser
        self._settings = Settings(read_given(model, inputs), tolerance, progress=progress)
        self._failure: tuple[Side, list[Array]] | None = None  # the source, and inputs on which the result is wrong
        self._source = side_of(model, reading)

    @contextmanager
    def opening_source(self) -> Iterator[None]:
        """Within this, the source's runtime opens it, which can take as long as the conversion."""
        with reusing_children(), closing(self._source):
            with suppress(EngineUnavailable):  # `check` tries again, and gives the reason
                self._source.start()
            yield

    def check(self, written: Model, path: Path, options: ExportOptions) -> Comparison:
        """Compare every signature that the file at `path` has, and give the least good result."""
        settings = replace(self._settings, has_rounded_weights=options.fp16, is_dequantized=options.dequantize)
        signatures = [(self._model, self._reading, written, ImportOptions(), settings)]
        by_key = {each.signature: each for each in self._model.other_signatures}
        for after in written.other_signatures:
            before = by_key[after.signature]
            reading = ImportOptions(signature=before.signature, operators=self._reading.operators)
            signatures.append((before, reading, after, reading, replace(settings, given=Given())))
        results: list[Comparison] = []
        for before, reading, after, other_reading, each in signatures:
            before = sharing(before, {state.name for state in after.states})
            source = self._source if before is self._model else side_of(before, reading)
            result = self._result_side(after, path, other_reading, options)
            # Only on the user's word may a file be one that its own runtime does not open.
            may_stand_in = format_of(path) != "webnn" and (options.opset is not None or _has_opaque(after))
            check_region = partial(self._check_region, path.suffix, options)
            verdict = _compare(source, result, each, check_region, may_stand_in)
            if verdict.has_own_noise:
                verdict = Verdict(self._with_fixed_noise(before, each, verdict.comparison, path.suffix, options))
            elif verdict.comparison.status != "mismatch" and (engine := _engine_of(options, format_of(path))):
                sides = side_of(before, reading), BackEndSide(after, path, other_reading, engine)
                verdict = _on_back_end(verdict, _compare(*sides, each, check_region, may_stand_in=False), engine)
            if verdict.inputs is not None and self._failure is None:
                self._failure = source, verdict.inputs
            results.append(_of_signature(verdict.comparison, after.signature) if results else verdict.comparison)
        order = ("mismatch", "unverified", "verified")
        return min(results, key=lambda result: (order.index(result.status), not result.weaker))

    def _result_side(self, written: Model, path: Path, reading: ImportOptions, options: ExportOptions) -> Side:
        """The one place that chooses what runs a converted file. A side whose engine shows no inner tensors says so
        with `can_cut`, and is compared end to end."""
        format = format_of(path)
        if format == "webnn":
            return BrowserSide(written, path, self._browser)
        return Side(written, path, format, reading, is_imported=False)

    def _with_fixed_noise(
        self, model: Model, settings: Settings, unverified: Comparison, suffix: str, options: ExportOptions
    ) -> Comparison:
        """Convert a copy whose noise comes from a table, and each kind of random node by itself."""
        fixed = with_fixed_noise(model, takes_start=True)
        found = self._converted(fixed, dict(settings.given.arrays), suffix, options)
        for alone in nodes_alone(model) if found.status == "verified" else ():
            apart = self._check_region(suffix, options, alone, None)
            if apart.status != "verified":
                return apart
            found = replace(found, noise_samples=apart.noise_samples)
        return replace(found, weaker=f"{unverified.reason}, so a copy with fixed noise was converted and compared")

    def _check_region(self, suffix: str, options: ExportOptions, region: Model, partner: Model | None) -> Comparison:
        return self._converted(region, (), suffix, replace(options, io_layout="keep", io_type=None, stateful=False))

    def _converted(self, model: Model, inputs: Inputs, suffix: str, options: ExportOptions) -> Comparison:
        """The verdict on a piece of the model that is converted like the whole."""
        with tempfile.TemporaryDirectory(prefix="nnferry-") as folder:
            path, options = Path(folder, f"result{suffix}"), replace(options, dump_passes=None)
            verifier = Verifier(model, ImportOptions(), inputs, self._settings.tolerance, self._browser)
            return verifier.check(write_model(model, path, options).model, path, options)

    def write_reproducer(self, folder: Path, suffix: str, options: ExportOptions) -> str:
        """After a mismatch. Returns what to tell the user."""
        from nnferry.verify.reproducer import write_reproducer

        def fails(part: Path, inputs: dict[str, Array]) -> bool:
            return self._converted(read_model(part, ImportOptions()), inputs, suffix, options).status == "mismatch"

        if self._failure is None:
            return "no reproducer was written, since no input of the whole model shows the fault"
        command = [suffix, *(word for flag in flags(replace(options, dump_passes=None)) for word in flag)]
        if self._settings.tolerance is not None:
            command += ["--tolerance", str(self._settings.tolerance)]
        try:
            with reusing_children(), np.errstate(all="ignore"):
                return write_reproducer(*self._failure, fails, folder, command)
        except Error as error:
            return f"no reproducer was written: {error.message}"


def _of_signature(comparison: Comparison, key: str | None) -> Comparison:
    reason, weaker = (text and f'for the signature "{key}", {text}' for text in (comparison.reason, comparison.weaker))
    return replace(comparison, reason=reason, weaker=weaker)


def insist(verification: Comparison, destination: Path, is_strict: bool, reproducer: str | None = None) -> None:
    """Raise unless the file may go to `destination`. `reproducer` is what `write_reproducer` said."""
    if verification.status == "mismatch":
        how = f": {reproducer}" if reproducer else ", with the files that convert --reproducer DIR writes"
        hint = f"please report this{how}. --tolerance allows a larger error, and --no-verify writes the file as it is"
    elif verification.status == "unverified" and is_strict:
        hint = "without --verify strict, the file is written all the same"
    else:
        return
    raise VerificationError(f"did not write {destination}: {verification}", hint, verification)


def _engine_of(options: ExportOptions, format: str) -> EngineSpec | None:
    """The engine of the back end that a file is for, if that is not the format's own runtime."""
    if options.target is None:
        return None
    from nnferry.backends.catalog import find_back_end

    name = find_back_end(options.target).engine
    if name is not None and (name not in ENGINES or ENGINES[name].format != format):
        choices = ", ".join(spec.name for spec in ENGINES.values() if spec.format == format)
        raise ArgumentError(f'the target\'s engine "{name}" does not run {format} files', f"choose one of {choices}")
    return None if name is None or ENGINES[name] is engine_for(format) else ENGINES[name]


def _on_back_end(in_runtime: Verdict, on_back_end: Verdict, engine: EngineSpec) -> Verdict:
    """Only the format's runtime shows the layers, so its verdict stands where the back end gives none."""
    if on_back_end.comparison.status != "unverified":
        return on_back_end
    why = f"{engine.title} gave no verdict: {on_back_end.comparison.reason}"
    weaker = " and ".join(filter(None, (in_runtime.comparison.weaker, why)))
    return replace(in_runtime, comparison=replace(in_runtime.comparison, weaker=weaker))


def _check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise ArgumentError(f"the tolerance is {tolerance}", "give a number from 0 on, such as 1e-3")


def _has_opaque(model: Model) -> bool:
    return any(isinstance(node.op, ops.Opaque) for node in model.graph.walk())


def _is_rounded(model: Model, other: Model) -> bool:
    """Whether `model` has its weights in float16, and `other` has weights that float16 cannot hold."""
    if not _has_half(model) or _has_half(other):
        return False
    arrays = (value.array() for value in other.graph.constants() if value.dtype is DType.FLOAT32)
    with np.errstate(over="ignore"):
        return any(array.size > 1 and (array.astype(np.float16) != array).any() for array in arrays)


def _has_half(model: Model) -> bool:
    return any(value.weights is not None and value.weights.half for value in model.graph.constants())


def _compare(
    first: Side, second: Side, settings: Settings, check_region: RegionCheck, may_stand_in: bool, layers: bool = False
) -> Verdict:
    with reusing_children(), closing(first), closing(second), np.errstate(all="ignore"):
        try:
            if any(name in settings.given.arrays for name in first.import_options.inputs):
                first.stand_in(f"{first.title} cannot start from an inner tensor")
            settings.progress(f"verifying: starting {second.title}", 0, 0)
            first.start()
            second.start()
            if unopened := _open(second, may_stand_in, first):
                verdict = Verdict(unopened, _any_inputs(first, settings) if unopened.status == "mismatch" else None)
            else:
                verdict = _run(first, second, settings, check_region, layers)
        except EngineUnavailable as error:
            reason = f"{error.message}: {error.hint}" if error.hint else error.message
            verdict = Verdict(Comparison("unverified", (first.title, second.title), reason))
    weaker = " and ".join(dict.fromkeys(side.weaker for side in (first, second) if side.weaker)) or None
    return replace(verdict, comparison=replace(verdict.comparison, weaker=weaker))


def _any_inputs(side: Side, settings: Settings) -> list[Array] | None:
    sampler = Sampler(side.driven, settings.given)
    shapes = next(first_sizes(side.driven, sampler.known_sizes), None)
    return None if shapes is None else sampler.make(InputSpec(shapes, style=0))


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


def _run(first: Side, second: Side, settings: Settings, check_region: RegionCheck, with_layers: bool) -> Verdict:
    action = "open"
    try:
        try:
            first.check()
        except EngineUnavailable:
            raise
        except Error as error:
            raise FirstModelFails(error.message) from error
        action = "run"
        if random_nodes(first.model) and random_nodes(second.model):
            return with_same_noise(first, second, settings, lambda pair: run_stages(pair, check_region, with_layers))
        return with_decoding(
            first, second, settings, lambda each: run_stages(Pair(first, second, each), check_region, with_layers)
        )
    except FirstModelFails as error:
        if first.weaker:
            raise EngineUnavailable(error.message, SUPPLY_INPUTS) from error
        first.stand_in(f"{first.title} cannot {action} {first.path.name}")
        return _run(first, second, settings, check_region, with_layers)
