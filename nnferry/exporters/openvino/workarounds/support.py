"""The versions that have a fault, and ways to keep the plug-in from fusing layers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from nnferry.exporters.openvino.net import Net, Tensor
from nnferry.exporters.workaround import Affected
from nnferry.ir import DType, Node, Value, ops

CPU = Affected("OpenVINO", ("2026.5",))
AVX512 = Affected("OpenVINO", ("2026.5",), "AVX-512")
NO_VNNI = Affected("OpenVINO", ("2026.5",), "x86 without VNNI")
OLD = Affected("OpenVINO", ("2024.6",), fixed_in="2025.1")
UNCONFIRMED = Affected("OpenVINO", ())
MAX_FUSED = 64  # how many layers to follow in search of what the plug-in may fuse
FUSIBLE = (ops.Elementwise, ops.Affine)
# The plug-in may cancel, merge or move these, so that the layer before them meets the one after.
TRANSPARENT = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Convert", "Negative", "Pad")


def barrier(net: Net, x: Tensor) -> Tensor:
    """x, through a layer that the plug-in neither drops nor fuses, as it has two computed operands."""
    return net.binary(ops.Or() if x.type.dtype is DType.BOOL else ops.Max(), x, x)


def users_through(x: Value, passes_on: Callable[[Node], bool]) -> Iterator[tuple[Value, Node]]:
    """Each use of x, and of what the nodes that `passes_on` accepts make of it."""
    pending = [x]
    for value in itertools.islice(pending, MAX_FUSED):
        for user in value.users:
            yield value, user
            if passes_on(user):
                pending += user.outputs
