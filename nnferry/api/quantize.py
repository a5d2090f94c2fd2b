"""`nnferry.quantize`: post-training int8 or 4 bits, as Quantize and Dequantize nodes that the target then fuses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nnferry.api.resizing import read_at_size
from nnferry.compiler.writing import write_model
from nnferry.errors import ArgumentError, UnsupportedError
from nnferry.formats.destination import check_destination, staged
from nnferry.formats.registry import format_of
from nnferry.images.preprocessing import PictureOptions
from nnferry.options import ExportOptions, ImportOptions, IoLayout, IoType, PathLike, Shapes
from nnferry.passes.quantization.matrices import BLOCK_SIZES
from nnferry.quantizer.accuracy import OperatorCost, costliest, output_errors
from nnferry.quantizer.blocks import DEFAULT_BLOCK
from nnferry.quantizer.equalization import equalize
from nnferry.quantizer.insertion import Calibrated, quantized
from nnferry.quantizer.plan import Plan, make_plan
from nnferry.quantizer.preparation import float_model, take_apart_attention
from nnferry.quantizer.ranges import METHODS, Method, choose_parameters
from nnferry.quantizer.samples import Progress, Samples, SampleSource
from nnferry.quantizer.statistics import input_energies, observe
from nnferry.quantizer.weights import WeightRounder
from nnferry.verify.results import Comparison
from nnferry.verify.verifier import Verifier, insist


@dataclass(frozen=True)
class Quantized:
    """What `quantize` did. An error is the L2 norm of the difference from the float model's output, over its norm."""

    source: Path
    destination: Path
    samples: int  # 0 if the errors were measured on a generated input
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


def quantize(
    src: PathLike,
    dst: PathLike,
    calibrate: SampleSource | None = None,
    *,
    method: Method = "mse",
    weights_only: bool = False,
    bits: int = 8,
    block: int | None = None,
    keep_float: Sequence[str] = (),
    verify: bool = True,
    progress: Progress | None = None,
    shapes: Shapes | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | None = None,
    weights: PathLike | None = None,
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
    The other keywords are those of `load`, `save` and `run_picture`.
    """
    reading = ImportOptions(shapes or {}, dims or {}, inputs, outputs, signature, weights)
    writing = ExportOptions(target, opset, fp16, io_layout, io_type, dequantize, dynamic_kernels=dynamic_kernels)
    pictures = PictureOptions(preset, value_range, mean, std, bgr, output_range)
    source, destination = Path(src), Path(dst)
    _check_arguments(calibrate, method, weights_only, writing)
    block = _block_size(bits, block, weights_only)
    format_of(destination)
    check_destination(destination, [source])
    original = read_at_size(source, reading)
    model = float_model(original)
    if not weights_only:
        take_apart_attention(model)
    samples = Samples(model, calibrate, pictures, progress)
    spared = [keep_float] if isinstance(keep_float, str) else keep_float
    to_the_ports = writing.io_type in ("int8", "uint8")
    plan = make_plan(model, spared, weights_only=weights_only, to_the_ports=to_the_ports)
    if not weights_only and equalize(plan, samples):
        plan = make_plan(model, spared, weights_only=False, to_the_ports=to_the_ports)
    rounder = WeightRounder(plan, block)
    in_blocks = list(filter(rounder.has_blocks, plan.layers))
    if block and not in_blocks:
        problem = f"no matrix product of {model.label} has a number of inputs that blocks of {block} fill"
        raise UnsupportedError(problem, "choose another --block, or leave out --bits 4")
    if block:
        rounder.energies = input_energies(in_blocks, samples)
    calibrated = Calibrated(model, plan, {}, {}, rounder) if weights_only else _calibrated(samples, plan, method)
    result = quantized(calibrated, calibrated.plan.nodes)
    errors, costs = output_errors(result, samples), costliest(calibrated, samples)
    with staged(destination, original.files) as stage:
        written, verification = write_model(result, stage, writing), None
        size_after = sum(file.stat().st_size for file in stage.parent.iterdir())
        if verify:
            in_memory = replace(result, path=None, format=None, specialize=None)
            verifier = Verifier(in_memory, ImportOptions(), samples.first_by_name(), None, None)
            verification = verifier.check(written.model, stage, writing)
            insist(verification, destination, is_strict=False)
    return Quantized(
        source=source,
        destination=destination,
        samples=0 if calibrate is None else len(samples),
        layers=plan.layer_count,
        quantized_layers=len(calibrated.plan.layers),
        size_before=sum(file.stat().st_size for file in set(original.files)),
        size_after=size_after,
        errors=errors,
        costliest=costs,
        notices=[*samples.notices, *written.notices],
        warnings=written.warnings,
        verification=verification,
        four_bit_layers=len(in_blocks),
    )


def _calibrated(samples: Samples, plan: Plan, method: Method) -> Calibrated:
    statistics = observe(plan, samples, with_histograms=method != "minmax")
    reached = plan.reached(statistics.bounds)
    if not reached.layers:
        raise ArgumentError(
            "no sample reaches an operator with weights", "give samples that take the model's other branches"
        )
    if missed := len(plan.layers) - len(reached.layers):
        samples.notices.append(f"no sample reaches {missed} operator(s) with weights, so they stay in float")
    parameters = choose_parameters(reached, statistics, method)
    return Calibrated(samples.model, reached, parameters, statistics.means, WeightRounder(reached))


def _block_size(bits: int, block: int | None, weights_only: bool) -> int | None:
    """None for int8, which has a scale a channel."""
    if bits not in (4, 8):
        raise ArgumentError(f"weights cannot be quantized to {bits} bits", "choose 4 or 8")
    if bits == 8:
        if block is not None:
            raise ArgumentError("only 4-bit weights have blocks", "add --bits 4, or leave out --block")
        return None
    if not weights_only:
        raise ArgumentError("activations cannot be quantized to 4 bits", "add --weights-only")
    if block not in (None, *BLOCK_SIZES):
        raise ArgumentError(
            f"no runtime has a kernel for blocks of {block}", f"choose one of {', '.join(map(str, BLOCK_SIZES))}"
        )
    return block or DEFAULT_BLOCK


def _check_arguments(calibrate: SampleSource | None, method: str, weights_only: bool, writing: ExportOptions) -> None:
    if calibrate is None and not weights_only:
        raise ArgumentError("there are no samples to calibrate with", "give --calibrate DIR, or --weights-only")
    if method not in METHODS:
        raise ArgumentError(f'there is no method "{method}"', f"choose one of {', '.join(METHODS)}")
    if weights_only and writing.io_type in ("int8", "uint8"):
        raise ArgumentError(f"--io-type {writing.io_type} needs quantized activations", "leave out --weights-only")
    if writing.dequantize:
        raise ArgumentError("a model cannot be quantized and dequantized at once")
