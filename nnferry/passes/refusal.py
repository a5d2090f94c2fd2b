"""Why a target does not take a node, as data."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from nnferry.ir import Node, ops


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
    UNREADABLE = "unreadable"  # the importer has no equivalent


@dataclass(frozen=True, slots=True)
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
