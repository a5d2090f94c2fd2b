"""The Fourier transform, and the ways from complex tensors back to real ones."""

from __future__ import annotations

from nnferry.importers.tflite.call import Call, converts
from nnferry.importers.tflite.complex import parts
from nnferry.ir import Builder, Value, ops
from nnferry.ir.op import require


@converts("RFFT2D", takes_complex=True)
def rfft2d(call: Call, b: Builder) -> Value:
    x, lengths = call.input(0), call.integers(1, "the transform's lengths")
    require(len(lengths) == 2 and min(lengths) > 0 and x.rank >= 2, f"the lengths {lengths} do not fit {x.type}")
    rows, columns = x.rank - 2, x.rank - 1
    if x.shape[rows:] != tuple(lengths):
        x = b.slice(x, [rows, columns], [0, 0], lengths)
        missing = [b.sub(length, b.dim(x, axis)) for axis, length in zip((rows, columns), lengths)]
        x = b.pad(x, [0] * x.rank, [*[0] * rows, *missing])
        x.type = x.type.with_shape((*x.shape[:rows], *lengths))
    spectrum = b.emit(ops.Dft(columns, one_sided=True), b.unsqueeze(x, [-1]))
    return spectrum if lengths[0] == 1 else b.emit(ops.Dft(rows), spectrum)


@converts("REAL", "IMAG", takes_complex=True)
def part(call: Call, b: Builder) -> Value:
    require(call.tensor(0).is_complex, "the operand is not complex")
    return parts(b, call.raw(0))[call.kind == "IMAG"]


@converts("COMPLEX_ABS", takes_complex=True)
def magnitude(call: Call, b: Builder) -> Value:
    require(call.tensor(0).is_complex, "the operand is not complex")
    real, imaginary = parts(b, call.raw(0))
    return b.emit(ops.Sqrt(), b.add(b.mul(real, real), b.mul(imaginary, imaginary)))
