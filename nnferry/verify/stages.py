"""The stages of a comparison in order, and the verdict."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from nnferry.errors import Error
from nnferry.feeds.sampling import InputSpec
from nnferry.ir import Array
from nnferry.support.records import frozen
from nnferry.verify.judgement import Judgement, Outcome
from nnferry.verify.layer_stage import UNSTABLE, Findings, compare_layers
from nnferry.verify.outputs import Mismatch, Outputs
from nnferry.verify.pair import Pair
from nnferry.verify.regions import RegionCheck, compare_regions
from nnferry.verify.results import SUPPLY_INPUTS, Comparison, TensorError

_USUAL_INPUTS, _WORST_INPUTS = 2, 2


@frozen
class Verdict:
    comparison: Comparison
    inputs: list[Array] | None = None  # on which the models differ
    has_own_noise: bool = False  # nothing was compared, as the models cannot be given the same random numbers


def run_stages(pair: Pair, check_region: RegionCheck, with_layers: bool) -> Verdict:
    outputs = Outputs(pair)
    try:
        outputs.run()
    except Mismatch as mismatch:
        return _located(pair, mismatch, with_layers)
    wanted = [n for n in pair.paired if not outputs.evidence[n].is_enough]
    findings = _layers(pair, outputs, wanted, with_layers) if outputs.specs and (wanted or with_layers) else Findings()
    layers = list(findings.layers.values())
    if findings.spec is not None and wanted:
        result = _comparison(pair, [findings.spec], findings.outputs, findings.end_to_end)
        result = replace(
            result, status="mismatch", reason=findings.reason, layers=layers, divergence=findings.divergence
        )
        return Verdict(result, pair.sampler.make(findings.spec))

    judged, doubts = _judged(pair, outputs, findings)
    result = _comparison(pair, outputs.specs, judged, {n: findings.end_to_end[n] for n in findings.agreed})
    regions = compare_regions(pair, outputs.coverage, check_region) if not pair.sampler.is_all_given else None
    unreached = [*(regions.unreached if regions else ()), *outputs.coverage.unreached_bounds(), *outputs.left_out]
    result = replace(result, layers=layers, unreached=unreached, on_their_own=regions.alone if regions else [])
    result = replace(result, rounded_inside=list(findings.rounded_inside))
    if regions and regions.differing:
        # Two foreign models may share the work out among their branches in other ways.
        region, found = regions.differing
        what = f"{region}, which no input reached, differs on its own" + f": {found.reason}" * bool(found.reason)
        result = replace(result, reason=what, divergence=found.divergence)
        return Verdict(replace(result, status="unverified" if pair.settings.is_foreign else "mismatch"))
    reason = _unpaired(pair) or _why_unjudged(pair, doubts)
    return Verdict(replace(result, status="unverified", reason=reason) if reason else result)


def _layers(pair: Pair, outputs: Outputs, wanted: list[int], with_layers: bool) -> Findings:
    """On the usual inputs, on a second size, and on those on which the outputs were farthest apart."""
    errors: dict[InputSpec, float] = {}
    for n in wanted:
        for spec, found in outputs.evidence[n].having(Outcome.IN_DOUBT).items():
            errors[spec] = max(errors.get(spec, 0), found.error)
    usual = outputs.specs[:_USUAL_INPUTS]
    resized = [spec for spec in outputs.specs if spec.shapes != usual[0].shapes][:1] if errors else []
    worst = sorted((spec for spec in errors if spec not in usual), key=errors.__getitem__, reverse=True)
    specs = list(dict.fromkeys([*usual, *worst[: 1 if outputs.coverage.is_large else _WORST_INPUTS], *resized]))
    try:
        pair.first.close()  # which leaves their processes for the engines that follow
        pair.second.close()
        responding = [n for n in wanted if outputs.evidence[n].moves]
        # Where only ties or a saturated output are in the way, the last few cuts are enough, and cost far less.
        if outputs.coverage.is_large and not with_layers and not any(pair.quantized):
            findings = compare_layers(pair, specs, wanted, responding, only_last=True)
            if findings.spec is None and not findings.doubts:
                return findings
        return compare_layers(pair, specs, wanted, responding)
    except Error as error:
        return Findings(doubts=dict.fromkeys(wanted, f"its layers could not be compared ({error.message})"))


def _judged(pair: Pair, outputs: Outputs, findings: Findings) -> tuple[dict[int, Judgement], dict[int, str]]:
    """For each output, the worst of what its verdict rests on, or why there is none."""
    judged, doubts = {}, {}
    for n in pair.paired:
        evidence = outputs.evidence[n]
        agreeing = evidence.having(Outcome.AGREES).values()
        if n in findings.agreed:
            judged[n] = findings.outputs[n]
        elif evidence.is_enough or (not pair.second.can_cut and evidence.is_mostly_enough):
            judged[n] = max(agreeing, key=lambda found: found.error)
        else:
            is_steady = len(agreeing) == len(evidence.judgements) and agreeing
            doubts[n] = findings.doubts.get(n) or ("it is constant" if is_steady else f"it {UNSTABLE}")
    return judged, doubts


def _located(pair: Pair, mismatch: Mismatch, with_layers: bool) -> Verdict:
    """Outputs differ. The layers show where that begins."""
    judged = {n: f for n, f in mismatch.judgements.items() if f.outcome in (Outcome.AGREES, Outcome.DIFFERS)}
    reasons = (f'"{pair.first.model.outputs[n].name}" {found.reason}' for n, found in judged.items() if found.reason)
    result = _comparison(pair, [mismatch.spec], judged, {})
    result = replace(result, status="mismatch", reason=mismatch.reason or next(reasons, None))
    with suppress(Error):
        if judged:
            findings = compare_layers(pair, [mismatch.spec], (), ())
            layers = list(findings.layers.values()) if with_layers else []
            result = replace(result, layers=layers, divergence=findings.divergence)
    return Verdict(result, pair.sampler.make(mismatch.spec))


def _comparison(
    pair: Pair, specs: list[InputSpec], judged: dict[int, Judgement], end_to_end: dict[int, float]
) -> Comparison:
    outputs = []
    for n, (port, link) in enumerate(zip(pair.first.model.outputs, pair.bridge.outputs)):
        other = pair.second.model.outputs[link.position].name if link else ""
        if found := judged.get(n):
            outputs.append(
                TensorError(port.name, other, found.error, found.tolerance, None, found.left_out, end_to_end.get(n))
            )
        else:
            outputs.append(TensorError(port.name, other, None, pair.comparators[n].tolerance))
    names = [port.name for port in pair.first.driven.inputs]
    sizes = [dict(zip(names, map(list, shapes))) for shapes in dict.fromkeys(spec.shapes for spec in specs)]
    return Comparison("verified", (pair.first.title, pair.second.title), runs=len(specs), sizes=sizes, outputs=outputs)


def _unpaired(pair: Pair) -> str | None:
    paired = {link.position for link in pair.bridge.outputs if link}
    alone = [port for port, link in zip(pair.first.model.outputs, pair.bridge.outputs) if link is None]
    alone += [port for n, port in enumerate(pair.second.model.outputs) if n not in paired]
    return f'the output "{alone[0].name}" has no partner in the other model' if alone else None


def _why_unjudged(pair: Pair, doubts: dict[int, str]) -> str | None:
    if not doubts:
        return None
    (n, why), more = next(iter(doubts.items())), f" and {len(doubts) - 1} more" * (len(doubts) > 1)
    inputs = "the given inputs" if pair.sampler.is_all_given else "any input that was tried"
    return f'"{pair.first.model.outputs[n].name}"{more} could not be judged on {inputs}: {why}; {SUPPLY_INPUTS}'
