"""What the samples show of a model, from which any part of it can be quantized."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from nnferry.errors import ArgumentError
from nnferry.ir import DType, Node
from nnferry.quantizer.insertion import Calibrated
from nnferry.quantizer.plan import Plan
from nnferry.quantizer.ranges import Method, choose_parameters
from nnferry.quantizer.samples import Samples
from nnferry.quantizer.statistics import merged, observe
from nnferry.quantizer.weights import WeightRounder


class Calibration:
    """`planner` gives the plan that keeps some layers in float. `folds` are the samples, in one or more parts."""

    def __init__(
        self,
        planner: Callable[[Collection[Node]], Plan],
        folds: Sequence[Samples],
        method: Method,
        rounder: WeightRounder,
    ) -> None:
        self.model = folds[0].model
        self._planner, self._method, self._rounder = planner, method, rounder
        plan = planner(())
        self._has_ranges = plan.activations is not None
        # In int16, clipping never lowers the squared error.
        clips = method == "percentile" or (method == "mse" and plan.activations is DType.INT8)
        self._statistics = observe(plan, folds, with_histograms=clips) if self._has_ranges else []
        self._whole = merged(self._statistics)
        reached = self.plan(()).layers
        if not reached:
            hint = "give samples that take the model's other branches"
            raise ArgumentError("no sample reaches an operator with weights", hint)
        if missed := len(plan.layers) - len(reached):
            folds[0].notices.append(f"no sample reaches {missed} operator(s) with weights, so they stay in float")

    def plan(self, in_float: Collection[Node]) -> Plan:
        plan = self._planner(in_float)
        return plan.reached(self._whole.bounds) if self._has_ranges else plan

    def calibrated(self, in_float: Collection[Node] = (), held_out: int | None = None) -> Calibrated:
        """With `held_out`, as if the samples of that fold had not been given."""
        plan, statistics = self.plan(in_float), self._whole
        if held_out is not None and len(self._statistics) > 1:
            statistics = merged([each for fold, each in enumerate(self._statistics) if fold != held_out])
            plan = plan.reached(statistics.bounds)
        parameters = choose_parameters(plan, statistics, self._method)
        return Calibrated(self.model, plan, parameters, statistics.means, self._rounder)
