"""Several nodes in one model, for the faults that come from a back end's sharing of shaders and textures."""

import itertools

import numpy as np

from nnferry.ir import DType, ops
from tests.helpers.graphs import noise
from tests.helpers.operator_cases import FIRST, Case, Kind, Window, ints, x

PICTURE = x(1, 4, 5, 6)
ACTIVATIONS = (ops.Relu(), ops.Sigmoid(), ops.Clip(0, 6), ops.Clip(-1, 1), ops.LeakyRelu(0.1), ops.LeakyRelu(0.5))


def conv(b, v, outputs, kernel, groups=1, seed=0):
    filters = b.constant(noise(outputs, v.shape[1] // groups, *kernel, seed=seed))
    return b.emit(ops.Conv(FIRST, Window(kernel), groups), v, filters, b.constant(noise(outputs, seed=seed)))


def fused_activations():
    """Convolutions of equal sizes, each with another activation."""
    for outputs, kernel, groups in ((2, (1, 1), 1), (8, (1, 1), 1), (4, (3, 3), 1), (4, (3, 3), 4), (2, (5, 6), 1)):

        def build(b, v, form=(outputs, kernel, groups)):
            activated = [b.emit(op, conv(b, v, *form, seed=n)) for n, op in enumerate(ACTIVATIONS, 1)]
            return [*activated, conv(b, v, *form)]

        yield Case("Activations", build, (PICTURE,))
    for first, second in ((ops.Sigmoid(), ops.Clip(0.2, 0.6)), (ops.Relu(), ops.Tanh())):

        def chain(b, v, activations=(first, second)):
            return conv(b, b.emit(activations[1], b.emit(activations[0], conv(b, v, 8, (3, 3)))), 8, (1, 1))

        yield Case("TwoActivations", chain, (PICTURE,))


def odd_channels():
    for channels, outputs, kernel in itertools.product((3, 5, 6, 9), (4, 6), ((1, 1), (3, 3))):
        yield Case("Channels", lambda b, v, form=(outputs, kernel): conv(b, v, *form), (x(1, channels, 5, 6),))


def twins():
    """One operator twice on one operand, with other settings or another type."""
    linear, square = ops.Resize((2, 3), ops.Interpolation.LINEAR), x(4, 4)
    pairs = {
        "Resize": lambda b, v: [b.emit(linear, v, b.vector(size)) for size in ([7, 9], [3, 4])],
        "Tile": lambda b, v: [b.emit(ops.Tile(), v, b.vector(counts)) for counts in ([1, 2, 1, 1], [1, 1, 3, 1])],
        "Pad": lambda b, v: [b.pad(v, [0, 0, 1, 1], [0, 0, 1, 0], fill=fill) for fill in (1, 3e9, -np.inf)],
        "Clip": lambda b, v: [b.clip(b.mul(v, 1e10), *ends) for ends in ((-np.inf, 1), (-3e9, 3e9), (1, np.inf))],
        "Reduce": lambda b, v: [b.reduce(kind, v, [axis]) for kind in (Kind.SUM, Kind.MAX) for axis in (1, 2)],
        "Gather": lambda b, v: [b.gather(v, ints(1, 0), axis) for axis in (1, 2)],
        "Types": lambda b, v: [b.add(w, w) for w in (v, b.cast(b.clip(v, -9, 9), DType.INT32))],
    }
    yield from (Case(f"Twin{name}", build, (PICTURE,)) for name, build in pairs.items())
    flags = list(itertools.product((False, True), repeat=2))
    yield Case("TwinProducts", lambda b, v, w: [b.emit(ops.MatMul(*f), v, w) for f in flags], (square, x(4, 4, seed=1)))


def after_reshapes():
    """An operator whose operand has just been reshaped."""
    users = {
        "Tanh": lambda b, v: b.emit(ops.Tanh(), v),
        "Mul": lambda b, v: b.mul(v, b.constant(noise(*v.shape))),
        "Less": lambda b, v: b.emit(ops.Less(), v, b.constant(noise(*v.shape))),
        "Softmax": lambda b, v: b.emit(ops.Softmax(v.rank - 1), v),
        "Pad": lambda b, v: b.pad(v, [1] * v.rank, [0] * v.rank),
    }
    for (name, user), shape in itertools.product(users.items(), ((120,), (120, 1), (20, 6), (6, 5, 4), (4, 1, 5, 6))):
        yield Case(f"Reshaped{name}", lambda b, v, u=user, s=shape: u(b, b.reshape(v, list(s))), (PICTURE,))
    blocks = ops.DepthToSpace(FIRST, 2, ops.BlockOrder.CRD)
    yield Case("ReshapedBlocks", lambda b, v: b.emit(ops.Tanh(), b.emit(blocks, v)), (PICTURE,))
    yield Case("ReshapedScalar", lambda b, v: b.add(v, b.reduce(Kind.MAX, v, range(4), keep=False)), (PICTURE,))

    def mask(b, v):
        return b.emit(ops.Not(), b.reshape(b.emit(ops.Less(), v, 0), [20, 6]))

    yield Case("ReshapedMask", mask, (PICTURE,))


def shared_tensors():
    def before_and_after(b, v):
        before = conv(b, v, 4, (3, 3))
        return before, b.emit(ops.Relu(), before)

    def outputs_in_use(b, v):
        first = b.emit(ops.Relu(), conv(b, v, 4, (3, 3)))
        second = b.emit(ops.Tanh(), first)
        return first, second, b.add(first, second), second, v, b.constant(noise(3))

    def filter_as_factor(b, v):
        weights = noise(1, 4, 1, 1)
        return b.mul(v, b.constant(weights)), b.emit(ops.Conv(FIRST, Window([1, 1])), v, b.constant(weights))

    yield from (Case(f.__name__, f, (PICTURE,)) for f in (before_and_after, outputs_in_use, filter_as_factor))


def neighbours():
    for family in (fused_activations, odd_channels, twins, after_reshapes, shared_tensors):
        yield from family()
