import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import analysis as an


@pytest.mark.parametrize("n", [1, 2, 10, 10**7, 10**17])
def test_exclusion_against_mpmath(n):
    with mpmath.workdps(50):
        for draws in (None, 0, 3, 5 * n):
            expected = (1 - mpmath.mpf(1) / n) ** (n if draws is None else draws)
            got = an.exclusion_probability(n, draws)
            assert got == pytest.approx(float(expected), rel=1e-13, abs=0)


@pytest.mark.parametrize(("n", "draws"), [(1, 1), (1, 4), (4, 0), (7, 1), (10, 10), (30, 200)])
def test_distinct_rows_against_inclusion_and_exclusion(n, draws):
    def onto(d):
        return sum((-1) ** j * math.comb(d, j) * (d - j) ** draws for j in range(d + 1))

    law = [Fraction(math.comb(n, d) * onto(d), n**draws) for d in range(n + 1)]
    mean = sum(d * p for d, p in enumerate(law))
    variance = sum((d - mean) ** 2 * p for d, p in enumerate(law))
    np.testing.assert_allclose(an.distinct_rows_pmf(n, draws), np.array(law, float), rtol=1e-12)
    assert an.distinct_rows_moments(n, draws) == pytest.approx((mean, variance), abs=1e-12)


def test_large_samples():
    law, d = an.distinct_rows_pmf(20_000), np.arange(20_001)
    mean, variance = an.distinct_rows_moments(20_000)
    assert (law.sum(), law @ d, law @ (d - mean) ** 2) == pytest.approx((1, mean, variance), 1e-10)
    assert an.distinct_rows_moments(1e15)[1] / 1e15 == pytest.approx(0.0972089, abs=1e-7)


@pytest.mark.parametrize("n", [10**6, 10**12, 10**17, 10**300])
def test_few_draws_from_many_rows_keep_their_variance(n):
    # Three draws give 1, 2 or 3 distinct rows.
    law = [Fraction(ways, n**2) for ways in (1, 3 * (n - 1), (n - 1) * (n - 2))]
    mean, square = (sum(p * d**power for d, p in enumerate(law, 1)) for power in (1, 2))
    expected = float(mean), float(square - mean**2)
    assert an.distinct_rows_moments(n, 3) == pytest.approx(expected, rel=1e-14, abs=0)


def test_oob_members_when_a_row_is_almost_never_drawn():
    # A row is in one bag with chance 1/n, so some row surely is; in both of two, 1/n.
    assert list(an.oob_members_needed([1e3, 1e17, 1e300], draws=1)) == [2, 2, 2]


@pytest.mark.parametrize(("n", "risk"), [(2, 0.01), (20, 0.05), (300, 0.01)])
def test_oob_members_against_the_exact_risk(n, risk):
    def exact_risk(T):
        """Inclusion and exclusion over the sets of rows that are in every bag."""
        absent = [(1 - mpmath.mpf(j) / n) ** n for j in range(13)]
        drawn = [
            sum((-1) ** j * math.comb(k, j) * absent[j] for j in range(k + 1)) for k in range(13)
        ]
        return sum((-1) ** (k + 1) * math.comb(n, k) * drawn[k] ** T for k in range(1, 13))

    T = an.oob_members_needed(n, risk)
    assert exact_risk(T) <= risk < exact_risk(T - 1)


@pytest.mark.parametrize("draws", [1, 2, 5])
def test_weighted_expectations_against_every_sample(draws):
    chances = np.array([0.6, 0.25, 0.1, 0.05])
    samples = list(itertools.product(range(4), repeat=draws))
    odds = np.array([chances[list(sample)].prod() for sample in samples])
    distinct = np.array([len(set(sample)) for sample in samples])
    check = an.check_bootstrap([[draws, 0, 0, 0, 0]], weights=[12, 5, 2, 1, 0])
    mean = odds @ distinct
    assert (check.rows, check.draws) == (4, draws)
    assert check.expected_distinct == pytest.approx(mean)
    assert check.expected_exclusion == pytest.approx(1 - mean / 4)
    assert check.expected_distinct_variance == pytest.approx(odds @ (distinct - mean) ** 2)


@pytest.mark.parametrize(
    ("T", "n", "draws", "skew"),
    [(1, 1, 1, 0), (3, 4, 4, 0), (40, 200, 200, 0), (30, 300, 20, 0), (20, 150, 400, 3)],
)
def test_true_bootstraps_raise_few_alarms(T, n, draws, skew):
    rng = np.random.default_rng(0)
    weights = np.append(np.exp(skew * rng.normal(size=n)), 0)
    samples = rng.multinomial(draws, weights / weights.sum(), size=(200, T))
    p = np.array([an.check_bootstrap(inbag, weights=weights).p_value for inbag in samples])
    assert (p < 0.05).mean() <= 0.08
    assert p.min() > 1e-4


def test_false_bootstraps_are_caught():
    rng = np.random.default_rng(0)
    even, tilted = np.full(500, 1 / 500), np.linspace(0.8, 1.2, 500) / 500
    good = rng.multinomial(500, even, size=200)
    typical = good[np.count_nonzero(good, axis=1) == 316][0]
    faults = {
        "size of each sample": rng.poisson(1, (200, 500)),
        "evenness over rows": rng.multinomial(500, tilted, size=200),
        "mean of distinct rows": rng.permuted(np.tile([1, 0], (200, 250)), axis=1),
        "spread of distinct rows": rng.permuted(np.tile(typical, (200, 1)), axis=1),
    }
    for name, inbag in faults.items():
        check = an.check_bootstrap(inbag)
        assert max(check.p_value, check.p_values[name]) < 1e-9, name
    assert an.check_bootstrap(np.tile(good[:50], (4, 1))).p_value < 1e-9
    assert an.check_bootstrap(good, draws=499).p_value == 0
    assert "rows of weight 0" in an.check_bootstrap(good, weights=np.arange(500) > 0).p_values
    assert an.check_bootstrap(faults["evenness over rows"], weights=tilted).p_value > 0.01
    assert "200 samples of 500 draws from 500 rows" in str(an.check_bootstrap(good.astype("u1")))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: an.exclusion_probability(0), "n must be at least 1"),
        (lambda: an.exclusion_probability(10, 0.5), "draws must be a whole number"),
        (lambda: an.distinct_rows_pmf(10**6), "limited to 200,000"),
        (lambda: an.oob_members_needed(1), "in every bag"),
        (lambda: an.oob_members_needed(10, 0), "risk must be above 0"),
        (lambda: an.oob_members_needed(10, draws=10**6), "no row is ever left out"),
        (lambda: an.check_bootstrap([1, 2, 0]), "matrix"),
        (lambda: an.check_bootstrap([[1, 2], [3]]), "differ in length"),
        (lambda: an.check_bootstrap([[1, -1]]), "at least 0"),
        (lambda: an.check_bootstrap([[1.5, 0.5]]), "whole number"),
        (lambda: an.check_bootstrap([[True, False]]), "booleans"),
        (lambda: an.check_bootstrap([[1, 1]], weights=[1]), "one for each row"),
        (lambda: an.check_bootstrap([[1, 1]], weights=[0, 0]), "all zero"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
