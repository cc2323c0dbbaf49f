"""Answers that rest on the incomplete beta function, which each SciPy gets wrong somewhere."""

import itertools

import mpmath
import numpy as np
import pytest

import analysis as an

NODES, WEIGHTS = np.polynomial.legendre.leggauss(20)


@mpmath.workdps(80)
def beta_above(a, b, x):
    """P(Beta(a, b) > x); for large shapes, by integrating the log-odds away from their mode."""
    a, b, x = map(mpmath.mpf, (a, b, x))
    n = a + b
    if n < 60:
        return mpmath.betainc(b, a, 0, 1 - x, regularized=True)
    step = (1 if n * x >= a else -1) / (abs(n * x - a) + mpmath.sqrt(n * x * (1 - x)))

    def density(steps):
        return mpmath.exp(a * step * steps - n * mpmath.log1p(x * mpmath.expm1(step * steps)))

    area, low, high = 0, 0, 1
    while density(low) > 1e-18:
        points = low + (high - low) * (NODES + 1) / 2
        area += (high - low) / 2 * mpmath.fdot(WEIGHTS, map(density, points))
        low, high = high, 2 * high
    tail = abs(step) * area * x**a * (1 - x) ** b / mpmath.beta(a, b)
    return tail if step > 0 else 1 - tail


def assert_is_the_bound(k, n, delta, bound):
    assert beta_above(k + 1, n - k, bound * (1 - 1e-10)) > delta, (k, n, delta)
    if bound * (1 + 1e-10) < 1:
        assert beta_above(k + 1, n - k, bound * (1 + 1e-10)) < delta, (k, n, delta)


@pytest.mark.parametrize("n", [2000, 10**7, 10**10, 10**12])
def test_holdout_bound_at_a_shape_of_1000(n):
    for k, delta in itertools.product([999, n - 1000], [0.05, 1e-9]):
        assert_is_the_bound(k, n, delta, an.holdout_bound(k, n, delta=delta))


def test_holdout_sweep_against_mpmath():
    rng, cases = np.random.default_rng(0), [(999_994, 10**6, 1e-235)]
    for _ in range(60):
        n = int(10 ** rng.uniform(0, 12))
        k = int(n ** rng.uniform()) - 1
        small = 10 ** rng.uniform(-15, 0)
        cases.append((rng.choice([k, n - 1 - k]), n, rng.choice([small, small**20, 1 - small])))
    k, n, delta = zip(*cases, strict=True)
    for case, bound in zip(cases, an.holdout_bound(k, n, delta=delta), strict=True):
        assert_is_the_bound(*map(float, case), bound)


def test_floor_sweep_against_mpmath():
    rng, cases = np.random.default_rng(0), [(0.5 - 1e-10, 1e-20), (1e-297, 1 - 1e-12)]
    for c in [*10 ** rng.uniform(-33, 0, 40), *10 ** rng.uniform(-9, 0, 40), 1 / 2001, 0.99e-8]:
        near_half = np.clip(0.5 + rng.uniform(-18, 3) * c**0.5, 1e-9, 1 - 1e-9)
        cases.append((rng.choice([near_half, rng.uniform()], p=[0.8, 0.2]), c))
    for r, c in cases:
        with mpmath.workdps(80):
            size = 1 / mpmath.mpf(c) - 1
            expected = float(beta_above(r * size, size - r * size, 0.5))
        assert an.error_floor(r, correlation=c) == pytest.approx(expected, rel=1e-10, abs=1e-310)


def test_huge_ensembles_against_mpmath():
    rng = np.random.default_rng(0)
    for half in [999, 1000, 1001, *(10 ** rng.uniform(3, 11.6, 30)).round()]:
        r = 0.5 + rng.uniform(-5, 2) / half**0.5
        expected = float(beta_above(half, half, 1 - mpmath.mpf(r)))
        assert an.ensemble_error(2 * half - 1, r) == pytest.approx(expected, rel=1e-10, abs=0)
