"""The preprocessing to calibrate with. It is found as for `run`, and one that is stated is checked.

A float model survives a wrong range, to be run rightly later. A calibrated one has that range in its scales.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from nnferry.errors import ArgumentError, Error
from nnferry.formats.preprocessing import without_preprocessing
from nnferry.images.detection import find_preprocessing, with_preprocessing
from nnferry.images.feeding import Feeding, feeding
from nnferry.images.first_layer import FirstLayerTrial, first_layer
from nnferry.images.hints import hints, is_near
from nnferry.images.masks import find_mask
from nnferry.images.metadata import with_options
from nnferry.images.ports import PicturePort
from nnferry.images.preprocessing import PictureOptions, Preprocessing, Range, range_text
from nnferry.images.renderer import Renderer
from nnferry.images.sizing import SizedModel
from nnferry.images.trial import SAMPLE, PictureTrial
from nnferry.ir import Array, Model
from nnferry.options import Progress
from nnferry.quantizer.picture_output import PictureOutput
from nnferry.quantizer.pictures import Crop, picture_sample
from nnferry.quantizer.samples import Samples, SampleSource

# Ranges this many times apart are of different conventions, such as 0..1 and 0..255.
_WRONG_SPAN = 16


def prepare_samples(
    original: Model,
    model: Model,
    source: SampleSource | None,
    options: PictureOptions,
    needs_picture: bool,
    progress: Progress | None,
) -> tuple[Samples, PictureOutput | None]:
    """The samples, and the picture that the model gives, if any.

    `model` is the float model, whose metadata gets the preprocessing. Only the `original` shows it in its first layers.
    """
    sized = _sized(model, needs_picture)
    if source is None and sized is not None and _takes_one_picture(model):
        samples = Samples(model, SAMPLE, progress)
    else:
        samples, sized = Samples(model, source, progress), None if source is None else sized
    if sized is None and not samples.has_pictures:
        _store_unused(samples, options)
        samples.check()
        return samples, None
    samples.progress("finding the preprocessing", 0, 1)
    found = find_preprocessing(original, options)
    samples.preprocessing = found.options
    samples.check()
    samples.notices += found.notices
    picture = None if sized is None else PictureOutput(model, sized, found.preprocessing)
    if samples.has_pictures:
        objection = _objection(original, found.preprocessing) if found.is_stated else None
    else:
        objection = _misfit_of_arrays(picture, samples.first()) if picture else None
    samples.warnings += [*found.warnings, *filter(None, [objection])]
    # What was only found is stored too once it is in the scales.
    is_calibrated_for = source is not None and samples.has_pictures
    model.properties = with_options(model, found.options if is_calibrated_for else options).properties
    return samples, picture


def _sized(model: Model, is_needed: bool) -> SizedModel | None:
    try:
        return feeding(model).sized
    except Error as error:
        if is_needed:
            hint = "--min-psnr and --side-by-side are for models that turn one picture into another"
            raise ArgumentError(error.message, hint) from error
        return None


def _takes_one_picture(model: Model) -> bool:
    try:
        tensors, _ = picture_sample(model, Crop(SAMPLE), PictureOptions())
    except Error:
        return False
    return len(tensors) == len(model.inputs)


def _store_unused(samples: Samples, options: PictureOptions) -> None:
    try:
        if options != PictureOptions():
            samples.model.properties = with_preprocessing(samples.model, options).properties
    except ArgumentError as error:
        samples.warnings.append(f"the options for pictures were left out: {error.message}")


def _objection(model: Model, stated: Preprocessing) -> str | None:
    bare = replace(model, properties=without_preprocessing(model.properties))
    fed, better = feeding(bare), find_preprocessing(bare).preprocessing
    trial, port = _picture_trial(fed), next(iter(fed.ports.values()))
    if trial is not None:
        is_wrong, reason = trial.beats(better, stated), "gives a clearly better picture in a trial"
    else:
        is_wrong, reason = _first_layers_object(bare, port, stated, better), "is nearer to what its first layers expect"
    if not is_wrong:
        return None
    wrong, right = (each.flags(port.channels, has_output=trial is not None) for each in (stated, better))
    return f"{wrong} does not suit the model, so the result is calibrated for wrong values: {right} {reason}"


def _picture_trial(fed: Feeding) -> PictureTrial | None:
    with suppress(Error):  # it gives no picture, or needs further inputs
        return None if find_mask(fed) else Renderer(fed, "numpy").trial()
    return None


def _first_layers_object(model: Model, port: PicturePort, stated: Preprocessing, better: Preprocessing) -> bool:
    """Arithmetic on the input tells the range. A convolution's biases tell only its order of size."""
    if suitable := hints(model, port, None).inputs:
        return not any(is_near(stated.extremes, each) for each in suitable)
    layer = first_layer(model, port) if _are_far_apart(stated.extremes, better.extremes) else None
    return layer is not None and FirstLayerTrial(layer, keeps_unit=False).beats(better, stated)


def _are_far_apart(first: Range, second: Range) -> bool:
    return not 1 / _WRONG_SPAN < max(map(abs, first)) / max(map(abs, second)) < _WRONG_SPAN


def _misfit_of_arrays(picture: PictureOutput, inputs: list[Array]) -> str | None:
    """Of a sample that came as arrays, which no preprocessing is applied to."""
    array, extremes = inputs[next(iter(picture.sized.feeds))], picture.preprocessing.extremes
    own = float(array.min()), float(array.max())
    if array.dtype.kind != "f" or not _are_far_apart(own, extremes):
        return None
    return f"the first sample has values in {range_text(own)}, but the model seems to take {range_text(extremes)}"
