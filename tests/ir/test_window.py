import itertools

import pytest

from nnferry.errors import InvalidModelError
from nnferry.ir import free
from nnferry.ir.dims import substitute
from nnferry.ir.ops import Padding, Rounding, Window


def test_ceil_rounding_is_pytorchs():
    symbol = free()
    for size, kernel, stride, pad in itertools.product(range(4, 10), (1, 2, 3, 4), (1, 2, 3), (0, 1, 2)):
        if 2 * pad > kernel:
            continue
        count = -(-(size + 2 * pad - kernel) // stride) + 1
        count -= (count - 1) * stride >= size + pad
        window = Window.of([kernel], [stride], pads=[(pad, pad)], rounding=Rounding.CEIL)
        assert window.output_sizes([size]) == window.floored([size]).output_sizes([size]) == (count,)
        assert substitute(window.floored([symbol]).output_sizes([symbol])[0], {symbol: size}) == count


def test_same_padding_is_explicit_only_where_no_free_size_matters():
    assert Window.of([4], padding=Padding.SAME_LOWER).explicit_pads([free()]) == ((2, 1),)
    assert Window.of([3], [2], padding=Padding.SAME_UPPER).explicit_pads([8]) == ((0, 1),)
    assert Window.of([3], [2], padding=Padding.SAME_UPPER).explicit_pads([free()]) is None


def test_output_sizes_choose_the_rounding():
    window = Window.of([3, 3], [2, 2])
    assert window.rounded_to([8, 8], [3, 3]).rounding is Rounding.FLOOR
    assert window.rounded_to([8, 8], [4, 4]).rounding is Rounding.CEIL
    with pytest.raises(InvalidModelError, match=r"neither rounding.*floor gives \[3, 3\] and ceil gives \[4, 4\]"):
        window.rounded_to([8, 8], [3, 4])
