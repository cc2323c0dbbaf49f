import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import analysis as an


def reference(T, r, ties=0.0, correlation=0.0):
    """The error and its logarithm at 40 digits, from the smaller tail summed term by term."""
    with mpmath.workdps(60):
        r, ties, c = mpmath.mpf(r), mpmath.mpf(ties), mpmath.mpf(correlation)
        mirrored = r > 0.5
        if mirrored:
            r, ties = 1 - r, 1 - ties
        k, step = (T + 1) // 2, c / (1 - c)
        term = mpmath.binomial(T, k)
        if c:
            a, b = r / step, (1 - r) / step
            term *= mpmath.beta(a + k, b + T - k) / mpmath.beta(a, b)
        else:
            term *= r**k * (1 - r) ** (T - k)
        total = term * (ties if 2 * k == T else 1)
        for j in range(k, T):
            term *= (T - j) * (r + j * step) / ((j + 1) * (1 - r + (T - j - 1) * step))
            total += term
            if term < total * 1e-25:
                break
        if mirrored:
            return float(1 - total), float(mpmath.log1p(-total))
        return float(total), float(mpmath.log(total))


def random_rate(rng, T):
    """Tiny, nearly 1, anywhere, or within a few standard deviations of one half."""
    tiny = 10 ** rng.uniform(-12, -0.3)
    near_half = np.clip(0.5 + rng.normal() * 4 / math.sqrt(T), 1e-12, 1 - 1e-12)
    return float(rng.choice([tiny, 1 - tiny, rng.uniform(), near_half]))


def assert_matches_reference(T, r, tolerance, **options):
    got = an.ensemble_error(T, r, **options), an.ensemble_error(T, r, log=True, **options)
    assert got == pytest.approx(reference(T, r, **options), rel=tolerance, abs=1e-305), (T, r)


def test_independent_sweep_against_mpmath():
    rng = np.random.default_rng(0)
    for _ in range(400):
        T = int(10 ** rng.uniform(0, 5))
        assert_matches_reference(T, random_rate(rng, T), 1e-10, ties=rng.choice([0, 0.5, 1, 0.1]))


@pytest.mark.parametrize("T", [1, 2, 3, 99_999, 100_000])
@pytest.mark.parametrize("r", [1e-300, 1e-12, 0.49, 0.5, 1 - 1e-12])
def test_corners_against_mpmath(T, r):
    assert_matches_reference(T, r, 1e-10)


def test_correlated_sweep_against_mpmath():
    rng = np.random.default_rng(1)
    for T in [100_000, *(10 ** rng.uniform(0, 3.5, 60)).astype(int).tolist()]:
        c = 10 ** rng.uniform(-14, -0.001 if T < 100_000 else -5)
        ties = rng.choice([0, 0.5, 1])
        assert_matches_reference(T, random_rate(rng, T), 1e-9, ties=ties, correlation=c)


@pytest.mark.parametrize(
    ("T", "r", "correlation", "expected"),
    [
        (11, 0.25, 0, 0.03432750701904297),
        (1001, 0.3, 0, 3.630681019336554e-40),
        (101, 0.3, 1e-12, 1.294255434e-5),
        (101, 0.3, 0.1, 0.109100898393),
        (20_000_000, 0.5, 0, 0.49991079379),
    ],
)
def test_known_values(T, r, correlation, expected):
    got = an.ensemble_error(T, r, correlation=correlation)
    assert type(got) is float
    assert got == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("z", [0.5, 3, 7, 9, 40])
def test_a_trillion_voters_follow_the_normal_law(z):
    T = 10**12 - 1
    r = 0.5 - z / (2 * math.sqrt(T))
    expected = mpmath.log(mpmath.ncdf(-(0.5 - r) * math.sqrt(T / (r * (1 - r)))))
    assert an.ensemble_error(T, r, log=True) == pytest.approx(float(expected), rel=1e-8)


@pytest.mark.parametrize("T", range(1, 8))
@pytest.mark.parametrize("c", [Fraction(0), Fraction(1, 10)])
def test_fractions_against_every_outcome(T, c):
    r, step = Fraction(2, 7), c / (1 - c)
    law = [Fraction(0)] * (T + 1)
    for outcome in itertools.product([0, 1], repeat=T):
        chance = Fraction(1)
        for t, wrong in enumerate(outcome):
            next_wrong = (r + sum(outcome[:t]) * step) / (1 + t * step)
            chance *= next_wrong if wrong else 1 - next_wrong
        law[sum(outcome)] += chance
    error = sum(law[T // 2 + 1 :]) + (law[T // 2] / 2 if T % 2 == 0 else 0)
    assert list(an.wrong_votes_pmf(T, r, correlation=float(c))) == law
    assert an.ensemble_error(T, r, ties=0.5, correlation=c) == error
    np.testing.assert_allclose(
        an.wrong_votes_pmf(T, float(r), correlation=c), np.array(law, float), rtol=1e-13
    )


def test_the_logarithm_of_a_fraction_survives_underflow():
    assert an.ensemble_error(2001, Fraction(1, 10), log=True) == pytest.approx(-1027.170050108625)
    nearly_one = an.ensemble_error(1001, Fraction(7, 10), log=True)
    assert nearly_one == pytest.approx(-3.630681019336554e-40, rel=1e-12, abs=0)


def test_a_long_pmf_keeps_its_digits():
    law = an.wrong_votes_pmf(100_000, 0.3)
    with mpmath.workdps(40):
        r = mpmath.mpf(0.3)
        for k in (25_500, 30_000, 34_000):
            expected = mpmath.binomial(100_000, k) * r**k * (1 - r) ** (100_000 - k)
            assert law[k] == pytest.approx(float(expected), rel=1e-10, abs=0)


@pytest.mark.parametrize("number", [float, Fraction])
@pytest.mark.parametrize("correlation", [0, 0.3, 1])
def test_certain_voters(number, correlation):
    for T, ties in itertools.product([1, 4, 5], [0, 1]):
        options = {"ties": ties, "correlation": correlation}
        assert an.ensemble_error(T, number(0), **options) == 0
        assert an.ensemble_error(T, number(1), **options) == 1
        assert an.ensemble_error(T, number(0), log=True, **options) == -math.inf
    assert list(an.wrong_votes_pmf(2, number(1), correlation=correlation)) == [0, 0, 1]


def test_identical_voters_are_one_voter():
    assert an.ensemble_error(10, 0.3, correlation=1) == pytest.approx(0.3)
    assert an.error_floor(0.3, correlation=1) == 0.3


def test_arrays_broadcast():
    T, r, c = np.array([[3], [10]]), [0.1, 0.6, 0.3], [0, 0, 0.2]
    expected = [
        [an.ensemble_error(t, x, correlation=y) for x, y in zip(r, c, strict=True)] for t in (3, 10)
    ]
    np.testing.assert_array_equal(an.ensemble_error(T, r, correlation=c), expected)
    assert an.wrong_votes_pmf(4, r, correlation=c).shape == (3, 5)
    assert list(an.ensemble_error([1, 3], Fraction(1, 4))) == [Fraction(1, 4), Fraction(5, 32)]


def test_floor_is_the_limit():
    for r, c in [(0.3, 0.1), (0.7, 0.4), (0.5, 0.2)]:
        limit = an.ensemble_error(200_001, r, correlation=c)
        assert an.error_floor(r, correlation=c) == pytest.approx(limit, abs=1e-5)
    for c in (0, 1e-320, 1e-90, 1e-20):
        assert list(an.error_floor([0, 0.3, 0.5, 0.7, 1], correlation=c)) == [0, 0, 0.5, 1, 1]


def test_members_needed():
    assert list(an.members_needed(0.49, [0.05, 0.01, 0.001, 1e-6])) == [6763, 13527, 23869, 56477]
    assert an.members_needed(0.1, 0.028) == 3
    assert an.members_needed(0.6, 0.7) == 1
    T = an.members_needed(0.3, 0.105, correlation=0.1)
    assert type(T) is int
    assert reference(T, 0.3, 0, 0.1)[0] <= 0.105 < reference(T - 2, 0.3, 0, 0.1)[0]


def test_variance_of_mean_against_the_covariance_matrix():
    for c in (-0.25, 0, 0.3, 1):
        covariance = 2.0 * (c + (1 - c) * np.eye(5))
        assert an.variance_of_mean(2.0, 5, correlation=c) == pytest.approx(covariance.mean())
    assert an.variance_of_mean(Fraction(1, 3), 4, correlation=0.1) == Fraction(13, 120)
    assert an.variance_of_mean(1e308, 10, correlation=0.5) == pytest.approx(5.5e307)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: an.ensemble_error(3, 25), "r must be between 0 and 1, got 25"),
        (lambda: an.ensemble_error(3, [0.1, math.nan]), "r must be finite"),
        (lambda: an.ensemble_error(3, "0.1"), "r must be a number"),
        (lambda: an.ensemble_error(2.5, 0.1), "T must be a whole number, got 2.5"),
        (lambda: an.ensemble_error(0, 0.1), "T must be at least 1"),
        (lambda: an.ensemble_error(10**13, 0.1), "limited to"),
        (lambda: an.ensemble_error(10**7, 0.1, correlation=0.1), "limited to 1,000,000"),
        (lambda: an.ensemble_error(10**9, Fraction(1, 3)), "use decimals"),
        (lambda: an.ensemble_error(3, 0.1, ties=2), "ties must be between"),
        (lambda: an.ensemble_error([1, 3], [0.1, 0.2, 0.3]), r"T \(2,\), r \(3,\)"),
        (lambda: an.wrong_votes_pmf([1, 2], 0.1), "single number"),
        (lambda: an.members_needed(0.3, 0.05, correlation=0.1), "floor is 0.100401"),
        (lambda: an.members_needed(0.6, 0.1), "floor is 0.6"),
        (lambda: an.members_needed(0.3, 0), "never reached"),
        (lambda: an.members_needed(0.5 - 1e-9, 0.01), "more than the limit"),
        (lambda: an.variance_of_mean(1, 5, correlation=-0.3), "correlation must be between"),
        (lambda: an.variance_of_mean(-1, 5), "variance must not be negative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
