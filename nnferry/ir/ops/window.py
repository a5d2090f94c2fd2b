"""The geometry that convolutions and pools share."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from dataclasses import replace

from nnferry.errors import InvalidModelError
from nnferry.ir.dims import Dim, ceil_div
from nnferry.ir.op import require
from nnferry.support.records import frozen

Pads = tuple[tuple[int, int], ...]


class Padding(enum.Enum):
    EXPLICIT = "explicit"
    SAME_UPPER = "same_upper"  # ceil(size / stride) windows; an odd unit of padding goes at the end
    SAME_LOWER = "same_lower"

    __hash__ = object.__hash__


class Rounding(enum.Enum):
    FLOOR = "floor"
    CEIL = "ceil"  # keeps a last window that hangs over, unless it would start past the input

    __hash__ = object.__hash__


@frozen
class Window:
    """One element for each spatial axis. `pads` and `rounding` apply to explicit padding only."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads
    padding: Padding = Padding.EXPLICIT
    rounding: Rounding = Rounding.FLOOR

    @staticmethod
    def of(
        kernel: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[Sequence[int]] | None = None,
        padding: Padding = Padding.EXPLICIT,
        rounding: Rounding = Rounding.FLOOR,
    ) -> Window:
        ones, explicit = (1,) * len(kernel), padding is Padding.EXPLICIT
        pairs = tuple([(int(a), int(b)) for a, b in pads]) if pads and explicit else ((0, 0),) * len(kernel)
        sizes = [tuple(map(int, n)) for n in (kernel, strides or ones, dilations or ones)]
        return _shared_window(*sizes, pairs, padding, rounding if explicit else Rounding.FLOOR)

    def __post_init__(self) -> None:
        if not len(self.kernel) == len(self.strides) == len(self.dilations) == len(self.pads) > 0:
            raise InvalidModelError("the kernel, strides, dilations and padding differ in length")
        if min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise InvalidModelError("a kernel size, stride or dilation is below 1")

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @functools.cached_property
    def extents(self) -> tuple[int, ...]:
        """The kernel's reach, with dilation."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations))

    def output_sizes(self, sizes: Sequence[Dim]) -> tuple[Dim, ...]:
        if self.padding is not Padding.EXPLICIT:
            return tuple(ceil_div(size, stride) for size, stride in zip(sizes, self.strides))
        counts = []
        for size, extent, stride, (before, after) in zip(sizes, self.extents, self.strides, self.pads):
            require(before >= 0 and after >= 0, "the padding is negative")
            slack = after - extent
            if self.rounding is Rounding.CEIL:
                slack = max(slack, min(slack + stride - 1, -1))
            count = (size + before + slack) // stride + 1
            if isinstance(count, int) and count < 1:
                raise InvalidModelError(f"a window of {extent} does not fit a size of {size}")
            counts.append(count)
        return tuple(counts)

    def spanned_sizes(self, counts: Sequence[Dim]) -> list[Dim]:
        """The sizes that so many windows cover, with any padding."""
        return [(count - 1) * stride + extent for count, stride, extent in zip(counts, self.strides, self.extents)]

    def explicit_pads(self, sizes: Sequence[Dim]) -> Pads | None:
        """The declared padding as numbers, or None where that depends on a free size."""
        if self.padding is Padding.EXPLICIT:
            return self.pads
        pads = []
        for size, extent, stride in zip(sizes, self.extents, self.strides):
            total = 0 if extent == 1 else (ceil_div(size, stride) - 1) * stride + extent - size
            if not isinstance(total, int):
                return None
            less, more = max(total, 0) // 2, (max(total, 0) + 1) // 2
            pads.append((less, more) if self.padding is Padding.SAME_UPPER else (more, less))
        return tuple(pads)

    def floored(self, sizes: Sequence[Dim]) -> Window | None:
        """The same windows by explicit padding and floor rounding; what hangs over becomes padding."""
        if self.padding is Padding.EXPLICIT and self.rounding is Rounding.FLOOR:
            return self
        pads = self.explicit_pads(sizes)
        if pads is None:
            return None
        if self.rounding is Rounding.CEIL:
            widened = []
            for size, count, extent, stride, (before, after) in zip(
                sizes, self.output_sizes(sizes), self.extents, self.strides, pads
            ):
                needed = (count - 1) * stride + extent - size - before
                always_enough = min(after + stride, extent) - 1
                widened.append((before, max(after, needed if isinstance(needed, int) else always_enough)))
            pads = tuple(widened)
        return _shared_window(self.kernel, self.strides, self.dilations, pads)

    def rounded_to(self, sizes: Sequence[Dim], outputs: Sequence[int]) -> Window:
        """This window with the rounding that gives `outputs`: its own, if both do."""
        found = {}
        for rounding in (self.rounding, *Rounding):
            window = replace(self, rounding=rounding)
            try:
                found[rounding] = list(window.output_sizes(sizes))
            except InvalidModelError:
                found[rounding] = [0] * self.rank
            if found[rounding] == list(outputs):
                return window
        raise InvalidModelError(
            f"the output sizes {list(outputs)} fit neither rounding: from {list(sizes)}, "
            f"floor gives {found[Rounding.FLOOR]} and ceil gives {found[Rounding.CEIL]}"
        )


# One object for equal windows is checked once, and compares by identity.
_shared_window = functools.lru_cache(maxsize=256)(Window)
