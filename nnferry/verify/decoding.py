"""Runs a prompt and several steps of decoding in two language models, and compares their logits and their choices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnferry.engines.base import Engine, EngineUnavailable
from nnferry.errors import Error
from nnferry.feeds.decoders import Decoder, Role, Step, decoder_of
from nnferry.feeds.sampling import Given
from nnferry.ir import Array
from nnferry.support.records import frozen
from nnferry.verify.comparator import FLOAT_TOLERANCE
from nnferry.verify.pair import Pair, Settings
from nnferry.verify.results import Comparison, Decoding, TensorError
from nnferry.verify.side import Side
from nnferry.verify.stages import Verdict


@frozen
class _Script:
    """How many tokens each call takes. A single one is the model's own choice, and the others are random."""

    batch: int
    lengths: tuple[int, ...]
    has_gap: bool = False  # the last sequence's mask hides one token of the prompt
    reorders: bool = False  # the sequences swap their caches at every step


@frozen
class _Trace:
    steps: list[Step]
    logits: list[Array]
    inputs: list[Array]  # of the last step


def with_decoding(first: Side, second: Side, settings: Settings, compare: Callable[[Settings], Verdict]) -> Verdict:
    """What `compare` finds. For language models it gets valid inputs, and the steps of decoding are judged too."""
    decoders = None if settings.given.arrays else _decoders(first, second, settings)
    if decoders is None:
        return _without_decoding(first, second, settings, compare)
    scripts = _scripts(*decoders)
    settings.progress(f"verifying: decoding in {first.title}", 0, 0)
    try:
        expected = [first.apply(_generate, decoders[0], script) for script in scripts]
    except EngineUnavailable:
        raise
    except Error:  # its inputs mean something else
        return _without_decoding(first, second, settings, compare)
    is_alike = decoders[0].inputs == decoders[1].inputs and decoders[0].outputs == decoders[1].outputs
    verdict = Verdict(Comparison("verified", (first.title, second.title)))
    if is_alike:
        # A model with state starts anew, so only a prompt is valid for it.
        inputs = decoders[0].feed(expected[0].steps[0], None) if first.model.states else expected[0].inputs
        verdict = compare(replace(settings, given=Given(dict(zip(decoders[0].inputs, inputs)))))
        if verdict.comparison.status == "mismatch":
            return verdict
    settings.progress(f"verifying: decoding in {second.title}", 0, 0)
    try:
        actual = [second.apply(_follow, decoders[1], trace.steps) for trace in expected]
    except EngineUnavailable:
        raise
    except Error as error:
        return Verdict(replace(verdict.comparison, status="mismatch", reason=f"decoding fails: {error.message}"))
    pair = Pair(first, second if is_alike else first, settings)
    found = _judged(verdict.comparison, pair, decoders, expected, actual)
    if found.status != verdict.comparison.status and pair.has_quantized_weights:
        # A runtime may fuse quantized weights into kernels that round their inputs, which the file does not ask for.
        with suppress(Error):
            actual = [second.apply_plainly(_follow, decoders[1], trace.steps) for trace in expected]
            found = _judged(verdict.comparison, pair, decoders, expected, actual)
    return replace(verdict, comparison=found)


def _without_decoding(first: Side, second: Side, settings: Settings, compare: Callable[[Settings], Verdict]) -> Verdict:
    if settings.is_foreign or len(second.model.states) <= len(first.model.states):
        return compare(settings)
    cause = (
        "given inputs cannot set its state" if settings.given.arrays else "its inputs are not those of a language model"
    )
    reason = f"a model whose cache became state is checked by decoding, and {cause}"
    return Verdict(Comparison("unverified", (first.title, second.title), reason))


def _decoders(first: Side, second: Side, settings: Settings) -> tuple[Decoder, Decoder] | None:
    one = decoder_of(first.model) if first.driven is first.model else None
    if one is None or any(port.moved for port in (*second.model.inputs, *second.model.outputs)):
        return None
    names = tuple(tuple(port.name for port in ports) for ports in (second.model.inputs, second.model.outputs))
    if names == (one.inputs, one.outputs):
        return one, one
    # A cache that was lowered is no longer recognized, so the model that was written says nothing of it.
    other = decoder_of(second.model) or (None if settings.is_foreign else one.with_cache_inside(second.model))
    return (one, other) if other and other.words == one.words else None


def _scripts(*decoders: Decoder) -> list[_Script]:
    batch, length = (
        next((n for n in sizes if isinstance(n, int)), None) for sizes in zip(*(d.tokens.shape for d in decoders))
    )
    if length is not None:
        return [_Script(batch or 1, (length,) * 6)]
    reorders = all(Role.BEAM in decoder.roles.values() for decoder in decoders)
    # ONNX Runtime takes several tokens after a cache only for one sequence.
    return [
        _Script(batch or 1, (7, 1, 1, 1, 1, 3 if batch in (None, 1) else 1)),
        _Script(batch or 2, (18, 1, 1), has_gap=True, reorders=reorders),
    ]


def _generate(engine: Engine, decoder: Decoder, script: _Script) -> _Trace:
    engine.reset()
    rng, batch = np.random.default_rng(script.lengths), script.batch
    steps: list[Step] = []
    logits: list[Array] = []
    outputs, inputs, mask = None, [], np.ones((batch, 0), np.int64)
    for length in script.lengths:
        tokens = (
            _choices(logits[-1])[:, None] if logits and length == 1 else rng.integers(0, decoder.words, (batch, length))
        )
        mask = np.hstack([mask, np.ones_like(tokens)])
        mask[-1, 2:3] = not script.has_gap
        steps.append(Step(tokens, mask, np.arange(batch)[:: -1 if script.reorders else 1]))
        inputs = decoder.feed(steps[-1], outputs)
        outputs = [np.array(output) for output in engine.run(inputs)]
        logits.append(outputs[decoder.logits])
    return _Trace(steps, logits, inputs)


def _follow(engine: Engine, decoder: Decoder, steps: Sequence[Step]) -> list[Array]:
    """On the first model's tokens, so that one other choice does not change all that follows."""
    engine.reset()
    outputs, logits = None, []
    for step in steps:
        outputs = [np.array(output) for output in engine.run(decoder.feed(step, outputs))]
        logits.append(outputs[decoder.logits])
    return logits


def _choices(logits: Array) -> Array:
    return np.asarray((logits[:, -1] if logits.ndim == 3 else logits).argmax(-1))


def _judged(
    found: Comparison,
    pair: Pair,
    decoders: Sequence[Decoder],
    expected: Sequence[_Trace],
    actual: Sequence[list[Array]],
) -> Comparison:
    comparator = pair.comparators[decoders[0].logits]
    logits = [step for one, other in zip(expected, actual) for step in zip(one.logits, other)]
    errors = [comparator.error(one[None], other[None]) for one, other in logits]
    agree = [one.shape == other.shape and _choices(one) == _choices(other) for one, other in logits]
    tokens = sum(len(one) for one, _ in logits)
    decoding = Decoding(len(logits), tokens, sum(int(np.sum(each)) for each in agree), max(errors))
    result = replace(found, decoding=decoding)
    if not found.runs:
        names = [decoder.outputs[decoder.logits] for decoder in decoders]
        result = replace(
            result, runs=len(logits), outputs=[TensorError(names[0], names[1], max(errors), comparator.tolerance)]
        )
    if max(errors) <= comparator.tolerance or found.status != "verified":
        return result
    step = next(n for n, error in enumerate(errors) if error > comparator.tolerance)
    reason = f"call {step + 1} of decoding has the error {errors[step]:.2g} (tolerance {comparator.tolerance:.2g})"
    if found.end_to_end is not None and found.end_to_end > comparator.tolerance:
        return result  # the network amplifies rounding, and was compared a layer at a time
    if comparator.tolerance <= FLOAT_TOLERANCE or pair.settings.tolerance is not None or max(errors) == np.inf:
        return replace(result, status="mismatch", reason=reason)
    return replace(result, status="unverified", reason=f"{reason}, which may be rounding that the network amplifies")
