import math

import pytest

from nnferry.ir import ops
from tests.helpers.graphs import noise, tensor
from tests.helpers.rewriting import canonical_ops

MEAN = ops.Reduction.MEAN
IMAGE = tensor(2, 3, 3, 3)


def pytorch_norm(axes, shape, variance_axes=None, exponent=2):
    def build(b, x):
        centred = b.sub(x, b.reduce(MEAN, x, axes))
        variance = b.reduce(MEAN, b.emit(ops.Pow(), centred, exponent), variance_axes or axes)
        normal = b.div(b.sub(x, b.reduce(MEAN, x, axes)), b.emit(ops.Pow(), b.add(variance, 1e-3), 0.5))
        return b.add(b.mul(b.constant(noise(*shape)), normal), b.constant(noise(*shape, seed=1)))

    return build


def test_instance_and_layer_norm_are_raised():
    assert canonical_ops(pytorch_norm((2, 3), (3, 1, 1)), IMAGE) == {"InstanceNorm": 1}
    assert canonical_ops(pytorch_norm((1, 2), (3,)), tensor("n", "h", "w", 3)) == {"InstanceNorm": 1}
    assert canonical_ops(pytorch_norm((3,), (3,)), IMAGE) == {"LayerNorm": 1}


def test_scale_along_space_stays_outside_the_norm():
    assert canonical_ops(pytorch_norm((2, 3), (3,)), IMAGE) == {"InstanceNorm": 1, "Mul": 1, "Add": 1}


@pytest.mark.parametrize("change", [{"variance_axes": (1, 2)}, {"exponent": 4}])
def test_near_norm_stays(change):
    assert not {"InstanceNorm", "LayerNorm"} & set(canonical_ops(pytorch_norm((2, 3), (3, 1, 1), **change), IMAGE))


def test_tensorflow_norm_with_computed_scale():
    def build(b, x, scale, bias):
        mean = b.reduce(MEAN, x, (1, 2))
        variance = b.reduce(MEAN, b.emit(ops.SquaredDifference(), x, mean), (1, 2))
        factor = b.mul(b.emit(ops.Rsqrt(), b.add(variance, 1e-5)), scale)
        return b.add(b.mul(x, factor), b.sub(bias, b.mul(mean, factor)))

    assert canonical_ops(build, IMAGE, tensor(3), tensor(3)) == {"InstanceNorm": 1, "Mul": 1, "Add": 1}


def gelu(root_two):
    return lambda b, x: b.mul(b.mul(x, b.add(b.emit(ops.Erf(), b.div(x, root_two)), 1)), 0.5)


def tanh_gelu(b, x):
    inner = b.mul(math.sqrt(2 / math.pi), b.add(x, b.mul(0.044715, b.emit(ops.Pow(), x, 3))))
    return b.mul(b.mul(0.5, x), b.add(1, b.emit(ops.Tanh(), inner)))


def jax_gelu(factor):
    def build(b, x):
        inner = b.mul(math.sqrt(2 / math.pi), b.add(x, b.mul(x, b.mul(x, b.mul(factor, x)))))
        return b.mul(x, b.mul(0.5, b.add(1, b.emit(ops.Tanh(), inner))))

    return build


def hard_swish(top):
    return lambda b, x: b.div(b.mul(x, b.emit(ops.Clip(0, top), b.add(x, 3))), 6)


@pytest.mark.parametrize(
    ("build", "name", "is_raised"),
    [
        (gelu(math.sqrt(2)), "Gelu", True),
        (gelu(1.414), "Gelu", False),
        (tanh_gelu, "Gelu", True),
        (jax_gelu(0.044715), "Gelu", True),
        (jax_gelu(0.0447), "Gelu", False),
        (hard_swish(6), "HardSwish", True),
        (hard_swish(5), "HardSwish", False),
        (lambda b, x: b.mul(b.emit(ops.HardSigmoid(1 / 6, 0.5), x), x), "HardSwish", True),
        (lambda b, x: b.mul(b.emit(ops.HardSigmoid(0.2, 0.5), x), x), "HardSwish", False),
        (lambda b, x: b.mul(b.emit(ops.Sigmoid(), x), x), "Swish", True),
        (lambda b, x: b.mul(b.emit(ops.Sigmoid(), b.mul(x, 2)), x), "Swish", False),
    ],
)
def test_activation(build, name, is_raised):
    assert (canonical_ops(build, IMAGE) == {name: 1}) is is_raised
