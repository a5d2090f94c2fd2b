"""Why a target does not take a node, as data."""

from __future__ import annotations

import enum
import shlex
from collections.abc import Callable
from typing import TypeAlias

from nnferry.ir import Model, Node, ops
from nnferry.support.records import frozen


class Cause(enum.Enum):
    OPERATOR = "operator"
    ATTRIBUTE = "attribute"
    TYPE = "type"
    RANK = "rank"
    LAYOUT = "layout"
    FREE_DIMENSION = "free dimension"
    COMPUTED_OPERAND = "computed operand"  # one that must be constant
    SIZE = "size"  # an empty tensor, or too large a one
    VERSION = "version"  # an ONNX opset, or a back end's level
    QUANTIZATION = "quantization"
    STATE = "state"
    WRONG_RESULT = "wrong result"  # the back end takes the node, and computes it wrongly or crashes
    PRECISION = "precision"  # it runs, but in a narrower type
    UNREADABLE = "unreadable"  # the importer has no equivalent


@frozen
class Refusal:
    """Code looks at `cause` and `is_certain`. `detail` is for the user alone, as in "rank 6, above 4"."""

    cause: Cause
    detail: str
    is_certain: bool = True  # if not, what we know of the target does not say
    remedy: str | None = None  # the option that would help

    def __str__(self) -> str:
        return self.detail


NO_SUCH_OPERATOR = Refusal(Cause.OPERATOR, "no such operator")
FREE_DIMENSIONS = Refusal(Cause.FREE_DIMENSION, "free dimensions")

# The one question that a target answers. None means that it takes the node as it is.
Check: TypeAlias = Callable[[Node], Refusal | None]


def of_type(dtype: object) -> Refusal:
    return Refusal(Cause.TYPE, f"type {dtype}")


def of_attribute(detail: str) -> Refusal:
    return Refusal(Cause.ATTRIBUTE, detail)


def unreadable(op: ops.Opaque) -> Refusal:
    """Nothing is known of a node that only follows an unreadable one."""
    return Refusal(Cause.UNREADABLE, op.reason, is_certain=not op.is_consequence)


def free_inputs(model: Model, taker: str) -> list[Refusal]:
    """For a target that takes inputs of fixed sizes only: one refusal, if the model has others."""
    free = [(port, x) for port, x in zip(model.inputs, model.graph.inputs) if not x.type.is_static]
    names = dict.fromkeys(size.name for _, x in free for size in x.shape if not isinstance(size, int))
    if None in names:
        sizes = (",".join(str(size) if isinstance(size, int) else "N" for size in x.shape) for _, x in free)
        flags = [f"--shape {shlex.quote(f'{port.name}={shape}')}" for (port, _), shape in zip(free, sizes)]
    else:
        flags = [f"--dim {shlex.quote(f'{name}=N')}" for name in names]
    listed = ", ".join(f'"{port.name}" is {x.type}' for port, x in free)
    message = f"{taker} takes no free dimensions, but the input {listed}"
    remedy = f"add {' '.join(flags)}, with a size for each N"
    return [Refusal(Cause.FREE_DIMENSION, message, remedy=remedy)] if free else []
