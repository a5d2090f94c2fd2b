"""The quantizer's steps in order: plan, equalize, calibrate, and choose the layers that stay in float."""

from __future__ import annotations

from functools import partial

from nnferry.errors import UnsupportedError
from nnferry.ir import DType
from nnferry.quantizer.calibration import Calibration
from nnferry.quantizer.equalization import equalize
from nnferry.quantizer.insertion import Calibrated
from nnferry.quantizer.mixed_precision import ENOUGH_PICTURES, FOLDS, Choice, choose_float_layers
from nnferry.quantizer.picture_output import PictureOutput
from nnferry.quantizer.plan import Plan, make_plan
from nnferry.quantizer.samples import Samples
from nnferry.quantizer.settings import Settings
from nnferry.quantizer.statistics import input_energies
from nnferry.quantizer.weights import WeightRounder

# The runtimes of these formats have int8 kernels that overflow on some processors.
_OVERFLOWING = ("onnx", "openvino")


def calibrate_model(
    samples: Samples, settings: Settings, picture: PictureOutput | None, format: str
) -> tuple[Calibrated, Choice | None]:
    """Edits the model of `samples`, without changing what it computes. There is a choice if a PSNR was asked for."""
    planner = partial(make_plan, samples.model, settings.keep_float, settings.activation_type, settings.to_the_ports)
    if not settings.weights_only:
        equalize(planner(), samples)
    reduce_range = settings.reduce_range
    if reduce_range is None and picture and settings.activation_type is DType.INT8 and format in _OVERFLOWING:
        reduce_range = True
        samples.notices.append(
            "the weights use half of int8's range, so that the PSNR also holds on x86 without VNNI; "
            "--no-reduce-range uses all of it"
        )
    rounder = _rounder(planner(), samples, settings.block_size, bool(reduce_range))
    folds = [samples] if settings.min_psnr is None else _folds(samples)
    # A few pictures seldom have every colour from black to white, and a new one would be clipped.
    is_few = picture is not None and len(samples) < ENOUGH_PICTURES
    shown = [fold.augmented() for fold in folds] if is_few else folds
    calibration = Calibration(planner, shown, settings.method, rounder)
    if settings.min_psnr is None or picture is None:
        return calibration.calibrated(), None
    choice = choose_float_layers(calibration, folds, picture, settings.min_psnr)
    calibrated = calibration.calibrated(choice.in_float)
    if len(choice.in_float) > len(calibrated.plan.layers) and settings.activation_type is DType.INT8:
        samples.notices.append("most layers stay in float: --activations int16 may reach the figure with none")
    return calibrated, choice


def _rounder(plan: Plan, samples: Samples, block: int | None, reduce_range: bool) -> WeightRounder:
    rounder = WeightRounder(plan, block, reduce_range)
    if block:
        in_blocks = list(filter(rounder.has_blocks, plan.layers))
        if not in_blocks:
            problem = f"no matrix product of {samples.model.label} has a number of inputs that blocks of {block} fill"
            raise UnsupportedError(problem, "choose another --block, or leave out --bits 4")
        rounder.energies = input_energies(in_blocks, samples)
    return rounder


def _folds(samples: Samples) -> list[Samples]:
    if len(samples) > 1:
        return samples.split(FOLDS)
    halves = samples.halves()
    how = "each half was held out from the other" if halves else "nothing could be held out"
    samples.warnings.append(f"with one sample, {how}, so other pictures may well get a lower PSNR: give more samples")
    return halves or [samples]
