import operator
import random

from nnferry.ir.dims import free, is_nonnegative, substitute


def test_two_unknowns_are_never_equal():
    assert free("n") != free("n")


def test_strided_sizes_simplify():
    h = free("h")
    assert ((h + 1) // 2 + 1) // 2 == (h + 3) // 4
    assert (h * 6 + 4) // 2 == h * 3 + 2
    assert h // 2 * 2 != h


def test_division_by_unknowns_is_exact_or_unknown():
    n, h = free("n"), free("h")
    assert (n * (h + 1) * 4) // (h + 1) == n * 4
    assert (n * h + 1) // h not in (n, n + 1)


def test_expressions_agree_with_integers():
    rng = random.Random(0)
    symbols = [free("a"), free("b")]
    for _ in range(300):
        sizes = [rng.randrange(50), rng.randrange(50)]
        pairs = list(zip(symbols, sizes))
        for _ in range(5):
            (x, m), number = rng.choice(pairs), rng.randrange(1, 7)
            apply = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv])
            y, n = (number, number) if apply is operator.floordiv else rng.choice([*pairs[:2], (number, number)])
            pairs.append((apply(x, y), apply(m, n)))
        for expression, number in pairs:
            assert substitute(expression, dict(zip(symbols, sizes))) == number
            assert number >= 0 or not is_nonnegative(expression)
