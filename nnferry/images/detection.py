"""Finds a model's preprocessing: from what is stated, then from the model's hints and a trial of the candidates."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import field, replace
from typing import Protocol

from nnferry.errors import ArgumentError, Error
from nnferry.images.feeding import Feeding, feeding
from nnferry.images.first_layer import FirstLayerTrial, first_layer
from nnferry.images.hints import Hints, hints, is_near
from nnferry.images.masks import find_mask
from nnferry.images.metadata import stated_options, with_options
from nnferry.images.ports import PicturePort
from nnferry.images.preprocessing import CONVENTIONS, PictureOptions, Preprocessing, Range
from nnferry.images.renderer import Renderer
from nnferry.ir import Model
from nnferry.support.records import frozen

_OUTPUT_RANGES: tuple[Range, ...] = ((0, 1), (0, 255), (-1, 1))


class Trial(Protocol):
    source: str  # how a notice begins that names its choice

    def beats(self, candidate: Preprocessing, other: Preprocessing) -> bool:
        """Whether the first is clearly the better one."""

    def displaces(self, candidate: Preprocessing, usual: Preprocessing) -> bool:
        """Whether the first is reason enough to give up the likeliest candidate."""

    def differ(self, candidate: Preprocessing, other: Preprocessing) -> bool:
        """Whether the choice between them matters."""

    def misfit(self, candidate: Preprocessing) -> tuple[float, ...]:
        """Orders the candidates of which none is clearly better."""


@frozen
class Finding:
    preprocessing: Preprocessing
    options: PictureOptions  # state all of `preprocessing`
    is_stated: bool = False  # by the user or the metadata, so nothing was assumed
    notices: list[str] = field(default_factory=list)  # where it comes from, as the options that repeat it
    warnings: list[str] = field(default_factory=list)  # what fits about as well


def find_preprocessing(
    model: Model, options: PictureOptions | None = None, engine: str = "numpy", fed: Feeding | None = None
) -> Finding:
    """For the input that takes the picture. `options` win over the metadata, and the rest is found.

    `fed` has the model's other inputs, if there are any.
    """
    options, fed = options or PictureOptions(), fed or feeding(model)
    if find_mask(fed):
        found = choose_for_network(fed, options, is_mask=True)
        preprocessing = replace(found.preprocessing, output_range=found.preprocessing.output_range or (0, 1))
        return replace(found, preprocessing=preprocessing, options=preprocessing.as_options(found.options.preset))
    try:
        sized = fed.sized
    except Error:
        return choose_for_network(fed, options, is_mask=False)

    def trial() -> Trial | None:
        with suppress(ArgumentError):  # the model needs further inputs
            return Renderer(fed, engine).trial()
        return None

    return choose(model, sized.subject, sized.output, trial, list(fed.ports.values()), options)


def choose_for_network(fed: Feeding, options: PictureOptions, *, is_mask: bool) -> Finding:
    """Where no picture comes out that could be judged."""
    port = next(iter(fed.ports.values()))

    def trial() -> Trial | None:
        layer = None if hints(fed.model, port, None).inputs else first_layer(fed.model, port)
        return FirstLayerTrial(layer, keeps_unit=not is_mask) if layer else None

    return choose(fed.model, port, None, trial, list(fed.ports.values()), options)


def with_preprocessing(model: Model, options: PictureOptions) -> Model:
    """The model with the options in its metadata. Raises an error if they do not suit it."""
    ports = feeding(model).ports.values()
    max(ports, key=lambda port: port.channels).preprocessing(stated_options(model, options))
    return with_options(model, options)


def choose(
    model: Model,
    port: PicturePort,
    output: PicturePort | None,
    make_trial: Callable[[], Trial | None],
    ports: Sequence[PicturePort],
    options: PictureOptions,
) -> Finding:
    """`output` is the picture that the model gives, if any. `ports` are all the inputs that get a picture."""
    stated = stated_options(model, options)
    port.preprocessing(stated)
    value = model.graph.outputs[[each.name for each in model.outputs].index(output.name)] if output else None
    found = Hints() if stated.preset else hints(model, port, value)
    is_colour = min(each.channels for each in (port, *ports)) > 1
    candidates = _candidates(port, output, stated, found, is_colour)
    ranks = {candidate: _rank(candidate, found) for candidate in candidates}
    candidates.sort(key=ranks.__getitem__)
    has_open_order = stated.preset is None and stated.bgr is None and is_colour

    flags = functools.partial(Preprocessing.flags, channels=port.channels, has_output=output is not None)
    choice, rival, other_order = candidates[0], None, None
    is_open = len(candidates) > 1 or (has_open_order and output is not None)
    trial = make_trial() if is_open else None
    if trial is not None:
        choice, rival = _best(candidates, ranks, trial)
        swapped = _in_order(choice, not choice.bgr, stated)
        if has_open_order and output is not None and trial.displaces(swapped, choice):
            choice, rival = swapped, rival and _in_order(rival, swapped.bgr, stated)
        elif has_open_order and found.bgr is None and _is_close(swapped, choice, trial):
            other_order = swapped
    is_doubtful = trial is not None and rival is not None and trial.misfit(rival) <= trial.misfit(choice)
    if trial is not None and not is_doubtful:
        source = trial.source
    elif not is_open and stated != options:
        source = "the metadata gives"
    else:
        has_evidence = found.inputs or port.natural_range() or stated != options
        source = "the model suggests" if not is_doubtful and has_evidence else "assumed"
    is_stated = stated.preset is not None or stated.value_range is not None
    notices = [] if is_stated and not is_open and stated == options else [f"{source} {flags(choice)}"]
    if other_order is not None:
        notices.append(f"nothing shows the channel order, and {flags(other_order)} would give another result")
    doubts = [f"{flags(rival)} may be meant instead, and gives another result"] if rival else []
    told = (notices, doubts) if is_doubtful else (notices + doubts, [])
    return Finding(choice, choice.as_options(stated.preset), is_stated, *told)


def _candidates(
    port: PicturePort, output: PicturePort | None, stated: PictureOptions, found: Hints, is_colour: bool
) -> list[Preprocessing]:
    """All that agree with what is stated, each in its likelier channel order."""
    if stated.preset is not None:
        return [stated.resolved()]
    if stated.value_range is not None or port.natural_range():
        inputs = [port.preprocessing(stated)]
    elif stated.has_scaling:
        inputs = [stated.resolved(each) for each in CONVENTIONS[:2]]
    else:
        inputs = [each for each in CONVENTIONS if is_colour or len(each.mean) == 1]
    if (bgr := found.bgr if stated.bgr is None else stated.bgr) is not None and is_colour:
        inputs = [_in_order(each, bgr, stated) for each in inputs]
    known = stated.resolved().output_range or (output.natural_range() if output else None)
    if known or output is None:
        return [replace(each, output_range=known) for each in inputs]
    candidates = []
    for each in inputs:
        others = (bounds for bounds in _OUTPUT_RANGES if bounds != each.extremes)
        candidates += [replace(each, output_range=bounds) for bounds in (None, *others)]
    if port.channels == output.channels == 1 and not stated.has_scaling:
        # The preset of these ranges is for a model of text, whose result is grey.
        is_text = [(each.value_range, each.output_range) == ((0, 255), (0, 1)) for each in candidates]
        return [replace(each, one_channel="grey") if text else each for each, text in zip(candidates, is_text)]
    return candidates


def _in_order(candidate: Preprocessing, bgr: bool, stated: PictureOptions) -> Preprocessing:
    """A convention's mean goes with its colours. One that is stated is in the model's order, whichever that is."""
    if bgr != candidate.bgr and not stated.has_scaling:
        return replace(candidate, bgr=bgr, mean=candidate.mean[::-1], std=candidate.std[::-1])
    return replace(candidate, bgr=bgr)


def _rank(candidate: Preprocessing, found: Hints) -> tuple[bool, ...]:
    """Lower is likelier: what agrees with the hints, and then an output that is scaled as the input is."""
    output = Preprocessing(candidate.output_range) if candidate.output_range else candidate
    return (
        not any(is_near(candidate.extremes, each) for each in found.inputs),
        found.output is None or not is_near(found.output, output),
        not is_near(output.extremes, candidate),
    )


def _best(
    candidates: Sequence[Preprocessing], ranks: dict[Preprocessing, tuple[bool, ...]], trial: Trial
) -> tuple[Preprocessing, Preprocessing | None]:
    """The likeliest candidate unless another is clearly better, and one that is about as good but differs."""
    usual = candidates[0]
    unbeaten = [each for each in candidates if not any(trial.beats(other, each) for other in candidates)]
    unbeaten = sorted(unbeaten or candidates, key=lambda each: (ranks[each], trial.misfit(each)))
    choice = unbeaten[0] if any(trial.displaces(each, usual) for each in candidates) else usual
    rivals = (each for each in unbeaten if ranks[each] == ranks[choice] and trial.differ(each, choice))
    return choice, next(rivals, None)


def _is_close(candidate: Preprocessing, choice: Preprocessing, trial: Trial) -> bool:
    return not trial.beats(choice, candidate) and trial.differ(candidate, choice)
