"""What a comparison found."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from nnferry.errors import Error
from nnferry.support.records import frozen

_MAX_LISTED, _MAX_NAME = 4, 60
SUPPLY_INPUTS = "give inputs that the model was made for with --verify-with [NAME=]FILE"


@frozen
class TensorError:
    """How far a tensor of the second model is from the first's. `error` is None if they could not be compared."""

    name: str
    other_name: str
    error: float | None
    tolerance: float
    node: str | None = None  # the first model's node that gives an inner tensor
    left_out: int = 0  # elements that differ by no more than their own rounding noise
    end_to_end: float | None = None  # where `error` is that of an output's last layer: the error of the whole model

    @property
    def diverges(self) -> bool:
        return self.error is not None and self.error > self.tolerance


@frozen
class Divergence:
    """The first node of the first model whose result the second does not have."""

    node: str
    op: str
    tensor: str
    other_suspects: list[str]  # later nodes that it may be fused with, so that the fault may be theirs


@frozen
class Decoding:
    """Two language models on prompts and on the steps after them."""

    calls: int
    tokens: int  # that each model chose
    same_tokens: int
    error: float  # the largest, of the logits


@frozen
class Comparison:
    """Two models on the same inputs. "unverified" means that nothing could show a difference, if there is one."""

    status: Literal["verified", "unverified", "mismatch"]
    engines: tuple[str, str]
    reason: str | None = None  # why it is unverified, or what is wrong other than an error too large
    weaker: str | None = None  # why our executor stood in for a runtime, or a runtime for a back end
    runs: int = 0
    sizes: list[dict[str, list[int]]] = field(default_factory=list)  # the inputs' shapes, for each size tried
    outputs: list[TensorError] = field(default_factory=list)
    layers: list[TensorError] = field(default_factory=list)
    divergence: Divergence | None = None
    unreached: list[str] = field(default_factory=list)  # what no input reached, and kinds of input that were left out
    on_their_own: list[str] = field(default_factory=list)  # branches and loop bodies that were compared as models
    rounded_inside: list[str] = field(default_factory=list)  # tensors after a rounding that only one file shows
    decoding: Decoding | None = None
    noise_samples: int | None = None  # on how many numbers each random node's distribution was compared, at least

    @property
    def worst(self) -> TensorError | None:
        """The tensor that the verdict rests on."""
        compared = [tensor for tensor in self.outputs if tensor.error is not None]
        if self.end_to_end is not None or (self.status == "mismatch" and not any(t.diverges for t in compared)):
            compared += self.layers
        return max(compared, key=lambda tensor: (tensor.diverges, tensor.error), default=None)

    @property
    def end_to_end(self) -> float | None:
        """The largest error among the outputs that were compared a layer at a time."""
        return max((tensor.end_to_end for tensor in self.outputs if tensor.end_to_end is not None), default=None)

    def __str__(self) -> str:
        if self.status == "unverified":
            return f"not verified: {self.reason}"
        worst, engines = self.worst, f"{self.engines[1]} against {self.engines[0]}"
        weaker = f"; a weaker check, since {self.weaker}" if self.weaker else ""
        if self.status == "mismatch":
            what = self.reason or (f'"{worst.name}" has the error {_figures(worst)}' if worst else "the outputs differ")
            return f"mismatch: {what}, {engines}{weaker}{self._whereabouts()}"
        runs = f"{self.runs} input{'s' * (self.runs != 1)}" + f" of {len(self.sizes)} sizes" * (len(self.sizes) > 1)
        error = f"error {_figures(worst)}, " if worst else ""
        return f"verified: {error}{engines} on {runs}{self._details()}{weaker}"

    def _whereabouts(self) -> str:
        if (found := self.divergence) is None:
            return ""
        others = ", ".join(f'"{name}"' for name in found.other_suspects)
        text = f'\n  the first tensor that diverges is "{found.tensor}", of the {found.op} node "{found.node}"'
        return text + (f"\n  the fault may also be in a node that is fused with that one: {others}" if others else "")

    def _details(self) -> str:
        details = []
        if (worst := self.worst) is not None and worst.left_out:
            elements = f"{worst.left_out} element{'s' * (worst.left_out > 1)}"
            details.append(f"left out as rounding noise: {elements} with a larger error")
        if (found := self.decoding) is not None:
            tokens = f"{found.same_tokens} of {found.tokens} tokens agree"
            details.append(f"in {found.calls} calls of decoding, {tokens} and the error is {found.error:.2g}")
        if self.noise_samples is not None:
            details.append(f"both had the same noise, and its distribution agrees in {self.noise_samples} samples")
        if self.end_to_end is not None:
            count = len(self.layers) + 1
            parts = f"{count} part{'s' * (count > 1)}"
            details.append(f"compared in {parts}, a layer at a time (the end-to-end error is {self.end_to_end:.2g})")
        if self.rounded_inside:
            first, *others = self.rounded_inside
            more = f" and {len(others)} more" if others else ""
            details.append(f'a wider tolerance for "{first[:_MAX_NAME]}"{more}, after a rounding that was not compared')
        if self.on_their_own:
            details.append(f"compared separately, as no input reached them: {_listed(self.on_their_own)}")
        if self.unreached:
            details.append(f"not reached: {_listed(self.unreached)}")
        return "".join(f"; {detail}" for detail in details)


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_MAX_LISTED]) + f" and {len(items) - _MAX_LISTED} more" * (len(items) > _MAX_LISTED)


def _figures(tensor: TensorError) -> str:
    return f"{tensor.error:.2g} (tolerance {tensor.tolerance:.2g})"


class VerificationError(Error):
    """A converted model is wrong, or had to be verified and could not be."""

    def __init__(self, message: str, hint: str | None, comparison: Comparison) -> None:
        super().__init__(message, hint)
        self.comparison = comparison

    def __reduce__(self) -> tuple[object, ...]:
        """A pool of processes pickles what a worker raises."""
        return type(self), (self.message, self.hint, self.comparison)
