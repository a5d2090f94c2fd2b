"""`nnferry.quantize`: post-training quantization, as Quantize and Dequantize nodes that the target then fuses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path

import numpy as np

from nnferry.api.resizing import read_at_size
from nnferry.compiler.writing import write_model
from nnferry.engines.browser import find_browser
from nnferry.errors import ArgumentError
from nnferry.formats.destination import check_destination, staged
from nnferry.formats.registry import format_of
from nnferry.images.files import Picture
from nnferry.images.preprocessing import PictureOptions
from nnferry.images.writing import check_picture_path, write_picture
from nnferry.options import ExportOptions, ImportOptions, IoLayout, IoType, PathLike, Progress, Shapes
from nnferry.quantizer.accuracy import OperatorCost, accuracy, costliest
from nnferry.quantizer.insertion import quantized
from nnferry.quantizer.preparation import float_model, take_apart_attention
from nnferry.quantizer.preprocessing import prepare_samples
from nnferry.quantizer.procedure import calibrate_model
from nnferry.quantizer.ranges import Activations, Method
from nnferry.quantizer.samples import SampleSource
from nnferry.quantizer.settings import Settings
from nnferry.support.records import frozen
from nnferry.verify.results import Comparison
from nnferry.verify.verifier import Verifier, insist


@frozen
class Quantized:
    """What `quantize` did. An error is the L2 norm of the difference from the float model's output, over its norm."""

    source: Path
    destination: Path
    samples: int  # 0 if the errors were measured on a generated input, or on our own photograph
    layers: int  # operators with weights
    quantized_layers: int
    size_before: int
    size_after: int
    errors: dict[str, float]  # by output
    costliest: list[OperatorCost]
    notices: list[str]
    warnings: list[str]
    verification: Comparison | None  # of the file against the quantized model; None if it was turned off
    four_bit_layers: int = 0  # of the quantized ones; the others are in int8
    activations: str = "int8"  # or int16; float32 with `weights_only`
    # In dB, against the float model. None unless the result is a picture.
    psnr: float | None = None  # over the samples
    lowest_psnr: float | None = None
    # These come with `min_psnr`.
    held_out_psnr: float | None = None  # the lowest of a sample that the ranges had not seen
    psnr_margin: float | None = None  # how much lower a new picture's may be
    kept_float: list[str] = field(default_factory=list)  # the layers, the most harmful first


def quantize(
    src: PathLike,
    dst: PathLike,
    calibrate: SampleSource | None = None,
    *,
    method: Method = "mse",
    activations: Activations = "int8",
    weights_only: bool = False,
    bits: int = 8,
    block: int | None = None,
    keep_float: Sequence[str] = (),
    min_psnr: float | None = None,
    reduce_range: bool | None = None,
    side_by_side: PathLike | None = None,
    verify: bool = True,
    browser: PathLike | None = None,
    progress: Progress | None = None,
    shapes: Shapes | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | None = None,
    weights: PathLike | None = None,
    operators: PathLike | Sequence[PathLike] = (),
    target: PathLike | None = None,
    opset: int | None = None,
    fp16: bool = False,
    io_layout: IoLayout = "keep",
    io_type: IoType | None = None,
    dequantize: bool = False,
    dynamic_kernels: bool | None = None,
    preset: str | None = None,
    value_range: Sequence[float] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
    output_range: Sequence[float] | None = None,
) -> Quantized:
    """Quantize a float model to int8, and write it in the format that the suffix of `dst` names.

    `calibrate` is a folder of pictures or of .npy and .npz files, or a list of such files or of arrays by input.
    With `weights_only` and `bits=4`, the weights of matrix products get 4 bits, in blocks of `block`, by default 32.
    `keep_float` has names of nodes, or patterns. `progress` is called with a stage, the steps done and their total.
    For a model that gives a picture, `min_psnr` keeps the most harmful layers in float until held-out samples reach
    that many decibels, and `side_by_side` is a file for the float and the quantized picture of the worst sample.
    `reduce_range` halves the weights' range, for x86 without VNNI; such a model has it by default in ONNX and OpenVINO.
    The other keywords are those of `load`, `save` and `run_picture`.
    """
    reading = ImportOptions(shapes or {}, dims or {}, inputs, outputs, signature, weights, operators)
    writing = ExportOptions(target, opset, fp16, io_layout, io_type, dequantize, dynamic_kernels=dynamic_kernels)
    pictures = PictureOptions(preset, value_range, mean, std, bgr, output_range)
    spared = [keep_float] if isinstance(keep_float, str) else keep_float
    settings = Settings(method, activations, weights_only, bits, block, spared, min_psnr, reduce_range, writing)
    source, destination = Path(src), Path(dst)
    _check_samples(calibrate, settings, side_by_side)
    format = format_of(destination)
    if browser and format != "webnn":
        raise ArgumentError("--browser is for WebNN", "end the destination's name with .mjs")
    check_destination(destination, [source, *map(Path, reading.operator_files)])
    program = find_browser(None if browser is None else str(browser)) if format == "webnn" and verify else None
    original = read_at_size(source, reading)
    model = float_model(original)
    if not weights_only:
        take_apart_attention(model)
    samples, picture = prepare_samples(original, model, calibrate, pictures, bool(min_psnr or side_by_side), progress)
    if side_by_side is not None:
        check_picture_path(Path(side_by_side), samples.files)
    calibrated, choice = calibrate_model(samples, settings, picture, format)
    result, layers = quantized(calibrated, calibrated.plan.nodes), calibrated.plan.layers
    measured, costs = accuracy(result, samples, picture), costliest(calibrated, samples, picture)
    with staged(destination, original.files) as stage:
        written, verification = write_model(result, stage, writing), None
        size_after = sum(file.stat().st_size for file in stage.parent.iterdir())
        if verify:
            in_memory = replace(result, path=None, format=None, specialize=None)
            verifier = Verifier(in_memory, ImportOptions(), samples.first_by_name(), None, program)
            verification = verifier.check(written.model, stage, writing)
            insist(verification, destination, is_strict=False)
        if side_by_side is not None and measured.worst is not None:
            both = Picture(np.concatenate(measured.worst, axis=1)).image()
            samples.notices += write_picture(both, Path(side_by_side))
    return Quantized(
        source=source,
        destination=destination,
        samples=0 if calibrate is None else len(samples),
        layers=calibrated.plan.layer_count,
        quantized_layers=len(layers),
        size_before=sum(file.stat().st_size for file in set(original.files)),
        size_after=size_after,
        errors=measured.errors,
        costliest=costs,
        notices=[*samples.notices, *written.notices],
        warnings=[*samples.warnings, *written.warnings],
        verification=verification,
        four_bit_layers=sum(map(calibrated.rounder.has_blocks, layers)),
        activations="float32" if weights_only else activations,
        psnr=measured.psnr,
        lowest_psnr=measured.lowest_psnr,
        held_out_psnr=choice.held_out if choice else None,
        psnr_margin=choice.margin if choice else None,
        kept_float=[layer.label for layer in choice.in_float] if choice else [],
    )


def _check_samples(calibrate: SampleSource | None, settings: Settings, side_by_side: PathLike | None) -> None:
    if calibrate is None and not settings.weights_only:
        raise ArgumentError("there are no samples to calibrate with", "give --calibrate DIR, or --weights-only")
    if calibrate is None and (settings.min_psnr or side_by_side):
        raise ArgumentError("--min-psnr and --side-by-side need pictures to run on", "give --calibrate DIR")
