import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import analysis as an


def enumerated(T, shares, true_class):
    """The exact error from every way to split T votes, for whole-number shares."""
    lost = Fraction(0)
    for first in itertools.product(range(T + 1), repeat=len(shares) - 1):
        counts = (*first, T - sum(first))
        if counts[-1] >= 0:
            ways = math.factorial(T) // math.prod(map(math.factorial, counts))
            won = Fraction(counts[true_class] == max(counts), counts.count(max(counts)))
            lost += ways * math.prod(map(pow, shares, counts)) * (1 - won)
    return lost / sum(shares) ** T


def test_against_every_split():
    rng = np.random.default_rng(0)
    for _ in range(60):
        T, K = int(rng.integers(1, 9)), int(rng.integers(1, 6))
        shares, true_class = rng.integers(0, 5, K).tolist(), int(rng.integers(K))
        shares[-1] += 1
        chances = [Fraction(share, sum(shares)) for share in shares]
        expected = enumerated(T, shares, true_class)
        exact = an.plurality_error(T, chances, true_class)
        assert (exact, type(exact)) == (expected, Fraction)
        got = an.plurality_error(T, np.array(chances, float), true_class)
        assert got == pytest.approx(float(expected), rel=1e-12, abs=0)


@pytest.mark.parametrize(("T", "shares"), [(150, [90, 6, 4]), (20, [10**12, 1, 2])])
def test_a_small_error_keeps_its_digits(T, shares):
    expected = float(enumerated(T, shares, 0))
    got = an.plurality_error(T, np.divide(shares, sum(shares)))
    assert expected < 1e-40
    assert got == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize(("T", "K"), [(1000, 3), (200, 10), (5, 300)])
def test_guessing_voters_guess(T, K):
    assert an.plurality_error(T, np.full(K, 1 / K)) == pytest.approx(1 - 1 / K, rel=1e-10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, [0.5, 0.4]), "sum to 1, got 0.9"),
        ((3, [0.5, 0.5], 2), "true_class"),
        ((3.5, [0.5, 0.25, 0.25]), "whole number"),
        ((10**6, [0.5, 0.25, 0.25]), "limited to 2,001"),
        ((1000, [0.01] * 100), "T times K is limited"),
        ((1000, [Fraction(1, 3)] * 3), "with fractions"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        an.plurality_error(*arguments)
