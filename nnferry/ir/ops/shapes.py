"""Operators that read a shape, or change it and leave the elements in their order."""

from __future__ import annotations

from nnferry.errors import InvalidModelError
from nnferry.ir.dims import Dim, free, is_nonnegative, product
from nnferry.ir.op import Op, check_axes, check_rank, require, same_dtype, vector
from nnferry.ir.types import DType, TensorType, differ
from nnferry.support.records import frozen


class ShapeOf(Op):
    """The operand's sizes, as an int64 vector."""

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(DType.INT64, (x.rank,)).with_contents(x.shape)


class Reshape(Op):
    """Operands: x, and an int64 vector of sizes. One size may be -1; a 0 is a size, and copies nothing."""

    moves_data = True

    def infer(self, x: TensorType, shape: TensorType) -> TensorType:
        sizes = vector(shape, "the new shape")
        require(sizes.count(-1) <= 1, "the new shape has more than one -1")
        open_axes = [axis for axis, size in enumerate(sizes) if size is None or size == -1]
        dims: list[Dim] = [free() if size is None or size == -1 else size for size in sizes]
        if len(open_axes) == 1:
            rest = [size for axis, size in enumerate(dims) if axis != open_axes[0]]
            if 0 not in rest:
                dims[open_axes[0]] = _quotient(list(x.shape), rest)
        elif not open_axes and x.is_static:
            unknown = [axis for axis, size in enumerate(dims) if not isinstance(size, int)]
            known = product(size for size in dims if isinstance(size, int))
            if len(unknown) == 1 and known != 0:
                dims[unknown[0]] = x.size // known
        if differ(product(dims), x.size):
            raise InvalidModelError(f"cannot reshape {x} to {list(sizes)}")
        return x.with_shape(dims).with_contents(x.contents)


def _quotient(above: list[Dim], below: list[Dim]) -> Dim:
    """Cancel equal sizes first: their product may be too complex to divide."""
    remaining = []
    for size in below:
        if size in above:
            above.remove(size)
        else:
            remaining.append(size)
    return product(above) // product(remaining)


@frozen
class Squeeze(Op):
    """Drop axes of size 1. The builder uses it only where a Reshape would need sizes from run time."""

    axes: tuple[int, ...]

    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        check_axes(x, *self.axes)
        require(not any(differ(x.shape[a], 1) for a in self.axes), f"cannot squeeze {self.axes} out of {x}")
        return x.with_shape(d for a, d in enumerate(x.shape) if a not in self.axes).with_contents(x.contents)


@frozen
class Unsqueeze(Op):
    """Insert axes of size 1 at these positions of the result. Used like Squeeze."""

    axes: tuple[int, ...]

    moves_data = True

    def infer(self, x: TensorType) -> TensorType:
        rank = x.rank + len(self.axes)
        check_axes(x.with_shape((1,) * rank), *self.axes)
        sizes = iter(x.shape)
        return x.with_shape(1 if a in self.axes else next(sizes) for a in range(rank)).with_contents(x.contents)


class Range(Op):
    """Operands: the scalars start, stop and step."""

    def infer(self, start: TensorType, stop: TensorType, step: TensorType) -> TensorType:
        for operand in (start, stop, step):
            check_rank(operand, 0, "a bound of the range")
        result = TensorType(same_dtype(start, stop, step), (free(),))
        (first,), (last,), (stride,) = (operand.contents or (None,) for operand in (start, stop, step))
        require(stride != 0, "the step of the range is 0")
        if first is None or last is None or not isinstance(stride, int):
            return result
        span = last - first if stride > 0 else first - last
        length = (span + abs(stride) - 1) // abs(stride)
        if isinstance(length, int):
            return result.with_shape((max(length, 0),))
        return result.with_shape((length,)) if is_nonnegative(length) else result
