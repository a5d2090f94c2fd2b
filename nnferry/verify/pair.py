"""Two models on one set of inputs, and whether anything innocent explains how they differ."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nnferry.errors import Error
from nnferry.ir import Array, Value
from nnferry.verify import gauge as gauges
from nnferry.verify.bridge import Bridge
from nnferry.verify.flow import Flow, output_encoding
from nnferry.verify.gauge import Gauge
from nnferry.verify.given import Given
from nnferry.verify.sampling import Sampler
from nnferry.verify.side import Side

_NOISE_RUNS = 3


@dataclass(frozen=True)
class Settings:
    given: Given
    tolerance: float | None = None
    is_foreign: bool = False  # the second model was not just converted from the first, so its ports may differ
    has_rounded_weights: bool = False  # the second model's were rounded to float16


@dataclass(frozen=True)
class Reading:
    """One output on one set of inputs."""

    error: float
    allowance: float
    is_excused: bool = False  # it is beyond the allowance, but so uncertain that this shows nothing
    ignored: Array | None = None  # the elements that ties decide
    is_undefined: bool = False  # it is excused because the inputs were not valid

    @property
    def agrees(self) -> bool:
        return self.error <= self.allowance and not self.is_excused

    @property
    def diverges(self) -> bool:
        return self.error > self.allowance and not self.is_excused


class Pair:
    def __init__(self, first: Side, second: Side, settings: Settings) -> None:
        self.first, self.second, self.settings = first, second, settings
        self.flow, self._other_flow = Flow(first.model), Flow(second.model)
        self.sampler = Sampler(first.driven, settings.given)
        self.bridge = Bridge(first, second, settings.is_foreign)
        self._is_settled = not self.bridge.is_ambiguous
        self.gauges = [self._output_gauge(position, value) for position, value in enumerate(first.outputs)]

    def gauge(self, is_quantized: bool) -> Gauge:
        """For real numbers, which are computed from quantized ones in either model or not."""
        flows = (self.flow, self._other_flow)
        if self.settings.tolerance is not None:
            return Gauge(self.settings.tolerance, is_quantized, is_fixed=True)
        if not is_quantized:
            is_half = self.settings.has_rounded_weights or any(flow.has_half_arithmetic for flow in flows)
            return Gauge(gauges.HALF_TOLERANCE if is_half else gauges.FLOAT_TOLERANCE)
        is_uneven = len({flow.has_quantized_activations for flow in flows}) > 1
        is_coarse = is_uneven or any(flow.has_quantized_recurrence for flow in flows)
        return Gauge(gauges.COARSE_TOLERANCE if is_coarse else gauges.QUANTIZED_TOLERANCE, True)

    @property
    def is_quantized(self) -> bool:
        return any(gauge.is_quantized for gauge in self.gauges)

    def is_varying(self, output: Value) -> bool:
        return output in self.flow.varying and 0 not in output.shape

    def _output_gauge(self, position: int, value: Value) -> Gauge:
        others = [self.second.outputs[link.position] for link in self.bridge.output_choices[position]]
        gauge = self.gauge(value in self.flow.quantized or not self._other_flow.quantized.isdisjoint(others))
        encoding = output_encoding(value)
        if value.type.is_float:
            link = self.bridge.outputs[position]
            if encoding is None and link is not None and self.second.outputs[link.position].dtype.is_integer:
                encoding = output_encoding(self.second.imported.graph.outputs[link.position])
            return replace(gauge, step=encoding.scale if encoding else 0.0)
        is_picture = value.dtype.is_integer and value.dtype.bits <= 16 and value in self.flow.inexact
        if encoding is not None or (is_picture and (gauge.is_quantized or gauge.tolerance > gauges.FLOAT_TOLERANCE)):
            return replace(gauge, is_quantized=True, step=1.0)
        is_exact = value not in self.flow.inexact and not gauge.is_fixed
        return replace(gauge, tolerance=0.0 if is_exact else gauge.tolerance, is_discrete=True)

    def second_inputs(self, inputs: list[Array]) -> list[Array]:
        return self.bridge.forward(self.first.entering(inputs))

    def jittered(self, inputs: list[Array], seed: int) -> list[Array]:
        """Inputs that differ by about as much as rounding makes the tensors after them differ."""
        amount = 0.005 if self.is_quantized else self.gauge(False).tolerance / 20
        return self.sampler.jittered(inputs, amount, seed)

    def actual(self, inputs: list[Array], expected: Sequence[Array], plain: bool = False) -> list[Array | None]:
        """The second model's outputs as the first's; None for one that it does not have."""
        if not self._is_settled:
            self._settle(inputs, expected)
        outputs = self.second.run(self.second_inputs(inputs), plain)
        return [self.bridge.backward(outputs, n, link) if link else None for n, link in enumerate(self.bridge.outputs)]

    def _settle(self, inputs: list[Array], expected: Sequence[Array]) -> None:
        """Take the correspondence of ports under which the models agree best."""
        bridge, trials, failure = self.bridge, [], None
        for guess in bridge.input_guesses:
            bridge.inputs = guess
            try:
                outputs = self.second.run(self.second_inputs(inputs))
            except Error as error:
                failure = failure or error
                continue
            total = bridge.settle_outputs(outputs, lambda n, array: self.gauges[n].error(expected[n], array))
            trials.append((total, bridge.inputs, bridge.outputs))
        if failure and not trials:
            raise failure
        _, bridge.inputs, bridge.outputs = min(trials, key=lambda trial: trial[0])
        self._is_settled = True

    def measure(self, inputs: list[Array], expected: list[Array]) -> list[Reading]:
        """Compare every output. Each explanation of a difference costs more than the last, so they come in turn."""
        expectations, actuals = [expected], [self.actual(inputs, expected)]

        def error(n: int, ignored: Array | None = None) -> float:
            pairs = ((wanted[n], found[n]) for wanted in expectations for found in actuals)
            fitting = (
                self.gauges[n].error(
                    wanted, found, ignored if ignored is None or ignored.shape == wanted.shape else None
                )
                for wanted, found in pairs
                if found is not None
            )
            return min(fitting, default=np.inf)

        readings = [Reading(error(n), gauge.tolerance, actuals[0][n] is None) for n, gauge in enumerate(self.gauges)]
        if not any(reading.diverges for reading in readings):
            return readings

        # A runtime's own fusions are not the model's doing, and its integer ones vary with the processor.
        with suppress(Error):
            if not self.first.weaker:
                expectations.append(self.first.run(inputs, plain=True))
        with suppress(Error):
            if self.is_quantized and not self.second.weaker:
                actuals.append(self.actual(inputs, expected, plain=True))
        readings = [replace(reading, error=error(n)) for n, reading in enumerate(readings)]

        # Both of LiteRT's sets of kernels are right. The others' fusions may overflow, which is no noise.
        variants = expectations[1:] if self.is_quantized and self.first.format == "tflite" else []
        for seed in range(_NOISE_RUNS):
            if not any(reading.diverges for reading in readings) or self.settings.tolerance is not None:
                break
            with suppress(Error):
                variants.append(self.first.run(self.jittered(inputs, seed)))
            readings = [self._with_noise(reading, n, expected, variants) for n, reading in enumerate(readings)]

        if any(reading.diverges or (reading.is_excused and not self.is_quantized) for reading in readings):
            masks = self.unstable(inputs)
            if masks is None:
                return [replace(reading, is_excused=True, is_undefined=True) for reading in readings]
            for n, mask in enumerate(masks):
                if not readings[n].agrees and mask.any() and actuals[0][n] is not None:
                    reading = Reading(error(n, mask), self.gauges[n].tolerance, bool(mask.all()), mask)
                    readings[n] = self._with_noise(reading, n, expected, variants)
        return readings

    def unstable(self, inputs: list[Array]) -> list[Array] | None:
        """The elements of each output that ties decide, or None if the inputs have no defined result."""
        with suppress(Error):
            # Runtimes differ in what Relu, Max and the like make of a NaN.
            if self.first.meets_nan(inputs):
                return None
        with suppress(Error):
            return self.first.unstable(inputs, self.gauge(self.is_quantized).tolerance)
        return []

    def _with_noise(self, reading: Reading, n: int, expected: list[Array], variants: list[list[Array]]) -> Reading:
        """Allow for how much the first model's own output moves between `variants` that should all be the same."""
        if reading.error <= reading.allowance:
            return reading
        gauge = self.gauges[n]
        ignored = reading.ignored if reading.ignored is None or reading.ignored.shape == expected[n].shape else None
        noise = max((gauge.error(expected[n], variant[n], ignored) for variant in variants), default=0.0)
        explained = gauge.allowance(noise)
        # After a decision, such noise means that the rows or classes themselves change, so no error is small.
        least = 0 if explained > gauge.ceiling and self.first.outputs[n] in self.flow.decided else gauge.ceiling
        is_excused = reading.is_excused or least < reading.error <= explained
        return replace(reading, allowance=min(explained, gauge.ceiling), is_excused=is_excused)
