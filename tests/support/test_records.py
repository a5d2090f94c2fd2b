import dataclasses
import pickle
from dataclasses import field, replace

import pytest

from nnferry.ir import DType, ops
from nnferry.support.records import frozen


def defined(decorator):
    @decorator
    class Point:
        x: float
        y: tuple = field(default_factory=tuple)
        note: str = field(default="", compare=False, repr=False)

    return Point


@pytest.mark.parametrize("others", [(1.0,), (2.0,), (1.0, (3,)), (1.0, (), "noted")])
def test_it_compares_and_prints_as_a_frozen_dataclass_does(others):
    def observed(kind):
        a, b = kind(1.0), kind(*others)
        return a == b, a != b, len({a, b}), a == (1.0, ()), repr(b), repr(replace(b, x=5))

    assert observed(defined(frozen)) == observed(defined(dataclasses.dataclass(frozen=True)))


def test_operators_of_different_classes_differ_though_their_fields_agree():
    assert len({ops.Add(), ops.Add(), ops.Sub(), ops.Cast(DType.INT8), ops.BitCast(DType.INT8)}) == 4
    assert pickle.loads(pickle.dumps(ops.Cast(DType.INT8))) == ops.Cast(DType.INT8)


@pytest.mark.parametrize("kind", [ops.RandomUniform, ops.RandomNormal, lambda: ops.Opaque("Warp", "unknown", ())])
def test_an_operator_that_is_not_pure_equals_only_itself(kind):
    one = kind()
    assert len({one, one, kind()}) == 2
