"""The two models of a comparison, with what is known of them before any input is tried."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from nnferry.errors import Error
from nnferry.feeds.sampling import Given, Sampler
from nnferry.ir import Array, Value
from nnferry.verify import comparator as limits
from nnferry.verify.bridge import Bridge
from nnferry.verify.comparator import Comparator
from nnferry.verify.encodings import output_encoding
from nnferry.verify.flow import Flow
from nnferry.verify.side import Side

# In steps of an 8-bit quantizer, a fraction of one: enough to turn some roundings, which turn the others.
_QUANTIZED_JITTER = 0.005


@dataclass(frozen=True)
class Settings:
    given: Given
    tolerance: float | None = None
    is_foreign: bool = False  # the second model was not just converted from the first, so its interface may differ
    has_rounded_weights: bool = False  # the second model's were rounded to float16
    is_dequantized: bool = False  # the second model has lost its inner quantization


class Pair:
    def __init__(self, first: Side, second: Side, settings: Settings) -> None:
        self.first, self.second, self.settings = first, second, settings
        self.flow, self._other_flow = Flow(first.model), Flow(second.model)
        self.sampler = Sampler(first.driven, settings.given)
        self.bridge = Bridge(first, second, settings.is_foreign)
        self._is_settled = not self.bridge.is_ambiguous
        self.comparators = [self._output_comparator(position, value) for position, value in enumerate(first.outputs)]

    def comparator(self, is_quantized: bool) -> Comparator:
        """For real numbers, which are computed from quantized ones in either model or not."""
        flows = (self.flow, self._other_flow)
        if self.settings.tolerance is not None:
            return Comparator(self.settings.tolerance, is_quantized, is_fixed=True)
        if not is_quantized and self.settings.has_rounded_weights:
            return Comparator(limits.ROUNDED_TOLERANCE)
        if not is_quantized:
            is_half = any(flow.has_half_arithmetic for flow in flows)
            return Comparator(limits.HALF_TOLERANCE if is_half else limits.FLOAT_TOLERANCE)
        is_uneven = self.settings.is_dequantized or len({flow.has_quantized_activations for flow in flows}) > 1
        is_coarse = is_uneven or any(flow.has_quantized_recurrence for flow in flows)
        return Comparator(limits.COARSE_TOLERANCE if is_coarse else limits.QUANTIZED_TOLERANCE, True)

    @property
    def is_quantized(self) -> bool:
        return any(comparator.is_quantized for comparator in self.comparators)

    def is_varying(self, output: Value) -> bool:
        return output in self.flow.varying and 0 not in output.shape

    def _output_comparator(self, position: int, value: Value) -> Comparator:
        others = [self.second.outputs[link.position] for link in self.bridge.output_choices[position]]
        comparator = self.comparator(value in self.flow.quantized or not self._other_flow.quantized.isdisjoint(others))
        encoding = output_encoding(value)
        if value.type.is_float:
            link = self.bridge.outputs[position]
            if encoding is None and link is not None and self.second.outputs[link.position].dtype.is_integer:
                encoding = output_encoding(self.second.imported.graph.outputs[link.position])
            return replace(comparator, step=encoding.scale if encoding else 0.0)
        is_picture = value.dtype.is_integer and value.dtype.bits <= 16 and value in self.flow.inexact
        if encoding is not None or (
            is_picture and (comparator.is_quantized or comparator.tolerance > limits.FLOAT_TOLERANCE)
        ):
            return replace(comparator, is_quantized=True, step=1.0)
        is_exact = value not in self.flow.inexact and not comparator.is_fixed
        return replace(comparator, tolerance=0.0 if is_exact else comparator.tolerance, is_discrete=True)

    def second_inputs(self, inputs: list[Array]) -> list[Array]:
        return self.bridge.forward(self.first.entering(inputs))

    def jittered(self, inputs: list[Array], seed: int) -> list[Array]:
        """Inputs that differ by about as much as rounding makes the tensors after them differ."""
        amount = _QUANTIZED_JITTER if self.is_quantized else self.comparator(False).tolerance / 20
        return self.sampler.jittered(inputs, amount, seed)

    def actual(self, inputs: list[Array], expected: Sequence[Array], plain: bool = False) -> list[Array | None]:
        """The second model's outputs as the first's; None for one that it does not have."""
        if not self._is_settled:
            self._settle(inputs, expected)
        outputs = self.second.run(self.second_inputs(inputs), plain)
        return [self.bridge.backward(outputs, n, link) if link else None for n, link in enumerate(self.bridge.outputs)]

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

    def unstable(self, inputs: list[Array]) -> list[Array] | None:
        """The elements of each output that ties decide, or None if the inputs have no defined result."""
        with suppress(Error):
            # Runtimes differ in what Relu, Max and the like make of a NaN.
            if self.first.meets_nan(inputs):
                return None
        with suppress(Error):
            return self.first.unstable(inputs, self.comparator(self.is_quantized).tolerance)
        return []
