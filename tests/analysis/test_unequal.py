import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import analysis as an


def enumerated(rates, weights, ties):
    """The exact error, from every outcome. Weights are read as decimals."""
    rates, weights = [Fraction(r) for r in rates], [Fraction(str(w)) for w in weights]
    error = Fraction(0)
    for outcome in itertools.product([False, True], repeat=len(rates)):
        lead = 2 * sum(itertools.compress(weights, outcome)) - sum(weights)
        chance = math.prod(r if wrong else 1 - r for r, wrong in zip(rates, outcome, strict=True))
        error += chance * (Fraction(ties) if lead == 0 else lead > 0)
    return error


def recursed(rates, weights, ties):
    """The logarithm of the error for whole weights, a voter at a time in mpmath."""
    law = {0: mpmath.mpf(1)}
    for r, w in zip(map(mpmath.mpf, rates), map(int, weights), strict=True):
        previous, law = law, {s: p * (1 - r) for s, p in law.items()}
        for s, p in previous.items():
            law[s + w] = law.get(s + w, 0) + p * r
    half = int(sum(weights)) / 2
    lost = sum(p * (ties if s == half else s > half) for s, p in law.items())
    won = sum(p * (1 - ties if s == half else s < half) for s, p in law.items())
    return float(mpmath.log(lost) if lost < 0.5 else mpmath.log1p(-won))


def random_rates(rng, T):
    tiny = 10 ** rng.uniform(-12, 0, T)
    mixed = rng.choice([0, 1, 1e-12, 1 - 1e-12, 0.3], T)
    return [tiny, 1 - tiny, rng.random(T), mixed][rng.integers(4)]


def test_small_votes_against_every_outcome():
    rng = np.random.default_rng(0)
    for case in range(120):
        T, ties = rng.integers(1, 8), rng.choice([0, 0.5, 1])
        kinds = [np.ones(T), rng.integers(4, size=T), rng.integers(1, 6, T) / 10, rng.random(T)]
        rates, weights = random_rates(rng, T), kinds[case % 4]
        weights[0] = weights[0] or 1
        expected = enumerated(rates, weights, ties)
        got = an.unequal_ensemble_error(rates, weights=weights, ties=ties)
        assert got == pytest.approx(float(expected), rel=1e-10, abs=0), (rates, weights, ties)
        exact = [Fraction(r) for r in rates]
        assert an.unequal_ensemble_error(exact, weights=weights, ties=ties) == expected


def test_larger_votes_against_mpmath():
    rng = np.random.default_rng(1)
    for case in range(36):
        T, ties = rng.integers(41, 70), rng.choice([0, 0.5, 1])
        lumpy = np.append(np.ones(T - 3), rng.integers(50, 3000, 3))
        rates, weights = random_rates(rng, T), [np.ones(T), rng.integers(1, 5, T), lumpy][case % 3]
        got = an.unequal_ensemble_error(rates, weights=weights, ties=ties, log=True)
        assert got == pytest.approx(recursed(rates, weights, ties), rel=1e-10, abs=1e-305), case


@pytest.mark.parametrize("T", [1001, 100_000])
@pytest.mark.parametrize("r", [1e-12, 0.3, 0.499, 0.51])
def test_equal_rates_give_the_binomial(T, r):
    got = an.unequal_ensemble_error(np.full(T, r), log=True)
    assert got == pytest.approx(an.ensemble_error(T, r, log=True), rel=1e-10, abs=0)


@pytest.mark.parametrize("unit", [0.1, 1 / 3, 1e-300, 1e300, np.float32(0.1)])
def test_the_unit_of_the_weights_does_not_matter(unit):
    rates, weights = np.linspace(0.1, 0.6, 60), np.tile(np.float32([1, 2, 3]), 20)
    scaled = weights.astype(type(unit)) * unit
    expected = an.unequal_ensemble_error(rates, weights=weights)
    assert an.unequal_ensemble_error(rates, weights=scaled) == expected


def test_ties_among_irrational_and_huge_weights():
    weights = [math.sqrt(2), math.pi, math.sqrt(2) + math.pi]
    assert an.unequal_ensemble_error([0.5] * 3, weights=weights) == pytest.approx(3 / 8)
    assert an.unequal_ensemble_error([0.1, 0.3], weights=[10**14, 10**14 + 1]) == pytest.approx(0.3)


def test_real_weights_are_bracketed_and_never_passed_off_as_exact():
    rng = np.random.default_rng(2)
    rates, weights = rng.uniform(0.2, 0.45, 45), np.repeat([1, math.sqrt(2), math.pi], 15)
    with pytest.raises(an.NotExactError, match="unequal_error_bracket"):
        an.unequal_ensemble_error(rates, weights=weights)

    laws = [np.poly(-r / (1 - r)) * np.prod(1 - r) for r in rates.reshape(3, 15)]
    sums = sum(w * k for w, k in zip(weights[::15], np.indices((16, 16, 16)), strict=True))
    truth = np.einsum("i,j,k->ijk", *laws)[sums > weights.sum() / 2].sum()
    for resolution in (10, 1000, 100_000):
        lower, upper = an.unequal_error_bracket(rates, weights=weights, resolution=resolution)
        assert lower * (1 - 1e-12) <= truth <= upper * (1 + 1e-12)
    assert upper / lower < 1.01
    assert an.unequal_error_bracket([0.1, 0.2, 0.3]) == pytest.approx((0.098, 0.098))


@pytest.mark.parametrize(
    ("rates", "options", "message"),
    [
        ([], {}, "non-empty"),
        (0.3, {}, "non-empty list"),
        ([0.1, 1.2], {}, "between 0 and 1"),
        ([0.1, 0.2], {"weights": [1]}, "one for each voter"),
        ([0.1, 0.2], {"weights": [1, -1]}, "negative"),
        ([0.1, 0.2], {"weights": [0, 0]}, "all zero"),
        (np.zeros(4_000_001), {}, "limited to"),
        ([Fraction(1, 3)] * 20_000, {}, "use decimals"),
    ],
)
def test_bad_input(rates, options, message):
    with pytest.raises(ValueError, match=message):
        an.unequal_ensemble_error(rates, **options)
