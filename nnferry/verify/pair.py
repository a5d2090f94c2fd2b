"""The two models of a comparison, with what is known of them before any input is tried."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from nnferry.errors import Error
from nnferry.feeds.sampling import Given, Sampler
from nnferry.ir import Array, Value, ops
from nnferry.ir.queries import is_half
from nnferry.options import Progress, no_progress
from nnferry.support.records import frozen
from nnferry.verify import comparator as limits
from nnferry.verify.bridge import Bridge
from nnferry.verify.comparator import Comparator, Measure
from nnferry.verify.encodings import output_encoding
from nnferry.verify.flow import Flow
from nnferry.verify.judgement import NoiseSource
from nnferry.verify.noise import FLOAT_NOISE, HALF_NOISE, Noise
from nnferry.verify.side import Side


@frozen
class Settings:
    given: Given
    tolerance: float | None = None
    is_foreign: bool = False  # the second model was not just converted from the first, so its interface may differ
    has_rounded_weights: bool = False  # the second model's were rounded to float16
    is_dequantized: bool = False  # the second model has lost its inner quantization
    progress: Progress = no_progress


class Pair:
    def __init__(self, first: Side, second: Side, settings: Settings) -> None:
        self.first, self.second, self.settings = first, second, settings
        self.flow, other = Flow(first.model), Flow(second.model)
        self.sampler = Sampler(first.driven, settings.given)
        self.bridge = Bridge(first, second, settings.is_foreign)
        self._is_settled = not self.bridge.is_ambiguous
        self._has_bfloat16 = self.flow.has_bfloat16 or other.has_bfloat16
        self._is_half = self.flow.has_half_arithmetic or other.has_half_arithmetic or self._has_bfloat16
        # Such a range holds its zero point only to the precision of float16.
        self._has_half_ranges = any(
            isinstance(node.op, ops.FakeQuantize) and any(map(is_half, node.inputs[1:]))
            for side in (first, second)
            for node in side.model.graph.nodes()
        )
        self._has_quantized_recurrence = self.flow.has_quantized_recurrence or other.has_quantized_recurrence
        # One model is the other, quantized: then the two are not meant to have the same numbers.
        is_one_sided = settings.is_foreign and bool(self.flow.quantized) != bool(other.quantized)
        self.is_uneven = (settings.is_dequantized or is_one_sided) and (
            self.flow.has_quantizers or other.has_quantizers
        )
        self.has_quantized_weights = self.flow.has_quantized_weights or other.has_quantized_weights
        self._has_other_weights = settings.is_foreign and self.flow.has_quantized_weights != other.has_quantized_weights
        self.quantized = [
            value in self.flow.quantized or any(second.outputs[link.position] in other.quantized for link in links)
            for value, links in zip(first.outputs, self.bridge.output_choices)
        ]
        self.comparators = [
            self.output_comparator(n, is_quantized or self._has_other_weights)
            for n, is_quantized in enumerate(self.quantized)
        ]

    @property
    def noise_amount(self) -> float:
        return HALF_NOISE if self._is_half or self.settings.has_rounded_weights else FLOAT_NOISE

    def comparator(self, value: Value, is_after_quantization: bool, is_stepped: bool = False) -> Comparator:
        """For the real numbers of one of the first model's tensors."""
        if is_after_quantization:
            is_coarse = self.is_uneven or self._has_quantized_recurrence
            found = Comparator(limits.COARSE_TOLERANCE if is_coarse else limits.QUANTIZED_TOLERANCE, Measure.NORM)
        elif self.settings.has_rounded_weights:
            found = Comparator(limits.ROUNDED_TOLERANCE, keeps_offsets=True)
        elif value in self.flow.quantized and self._has_half_ranges and not is_stepped:
            found = Comparator(limits.HALF_TOLERANCE)
        elif self._has_bfloat16:
            found = Comparator(limits.BFLOAT16_TOLERANCE)
        else:
            found = Comparator(limits.HALF_TOLERANCE if self._is_half else limits.FLOAT_TOLERANCE)
        if value in self.flow.approximated or self._is_half:
            found = replace(found, floor=limits.APPROXIMATED_FLOOR)
        return (
            found
            if self.settings.tolerance is None
            else replace(found, tolerance=self.settings.tolerance, keeps_offsets=True)
        )

    def output_comparator(self, position: int, is_after_quantization: bool) -> Comparator:
        value, link = self.first.outputs[position], self.bridge.outputs[position]
        comparator, encoding = self.comparator(value, is_after_quantization), output_encoding(value)
        if value.type.is_float:
            if encoding is None and link is not None and self.second.outputs[link.position].dtype.is_integer:
                encoding = output_encoding(self.second.imported.graph.outputs[link.position])
            return replace(comparator, step=encoding.scale if encoding else 0.0)
        is_picture = value.dtype.is_integer and value.dtype.bits <= 16 and value in self.flow.inexact
        if encoding is not None or (is_picture and comparator.tolerance > limits.FLOAT_TOLERANCE):
            return replace(comparator, step=1.0)
        is_exact = value not in self.flow.inexact and self.settings.tolerance is None
        return Comparator(0.0 if is_exact else comparator.tolerance, Measure.SHARE)

    def is_varying(self, output: Value) -> bool:
        return output in self.flow.varying and 0 not in output.shape

    def second_inputs(self, inputs: list[Array]) -> list[Array]:
        return self.bridge.forward(self.first.entering(inputs))

    def noise_sources(self, inputs: list[Array], positions: Sequence[int]) -> list[NoiseSource]:
        """For these outputs. Noise that a conversion has added is a fault, so only a foreign model's own counts."""
        sources: list[NoiseSource] = [
            (lambda: Noise(self.first.model, self.first.entering(inputs)), lambda found: [found[n] for n in positions])
        ]
        if self.settings.is_foreign:
            arrange = partial(self.as_first, positions=positions)
            sources.append((lambda: Noise(self.second.model, self.second_inputs(inputs)), arrange))
        return sources

    @property
    def paired(self) -> list[int]:
        """The positions of the outputs that the second model has too."""
        return [n for n, link in enumerate(self.bridge.outputs) if link]

    def as_first(self, outputs: Sequence[Array], positions: Sequence[int]) -> list[Array]:
        """The second model's outputs as the first's at these positions."""
        return [self.bridge.backward(outputs, n, link) for n in positions if (link := self.bridge.outputs[n])]

    def actual(self, inputs: list[Array], expected: Sequence[Array], plain: bool = False) -> list[Array]:
        """The second model's outputs as the first's, one for each of `paired`."""
        if not self._is_settled:
            self._settle(inputs, expected)
        return self.as_first(self.second.run(self.second_inputs(inputs), plain), self.paired)

    def begin(self, inputs: list[Array]) -> Future[list[Array]] | None:
        """Start the second model, if it can run while the first does. The future gives its own outputs."""
        if not (self._is_settled and self.first.runs_alone and self.second.runs_alone):
            return None
        thread = ThreadPoolExecutor(1)
        running = thread.submit(self.second.run, self.second_inputs(inputs))
        thread.shutdown(wait=False)
        return running

    def _settle(self, inputs: list[Array], expected: Sequence[Array]) -> None:
        """Take the matching of inputs and outputs under which the models agree best."""
        bridge, trials, failure = self.bridge, [], None
        for guess in bridge.input_guesses:
            bridge.inputs = guess
            try:
                outputs = self.second.run(self.second_inputs(inputs))
            except Error as error:
                failure = failure or error
                continue
            total = bridge.settle_outputs(outputs, lambda n, array: self.comparators[n].error(expected[n], array))
            trials.append((total, bridge.inputs, bridge.outputs))
        if failure and not trials:
            raise failure
        _, bridge.inputs, bridge.outputs = min(trials, key=lambda trial: trial[0])
        self._is_settled = True
