import math

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier

import analysis as an


@pytest.mark.parametrize("n", [1, 20, 500])
@pytest.mark.parametrize("delta", [1e-9, 0.05])
def test_holdout_bound_fails_no_more_often_than_it_claims(n, delta):
    k = np.arange(n + 1)
    bounds = an.holdout_bound(k, n, delta=delta)
    for truth in np.linspace(0.001, 0.999, 40):
        assert stats.binom.pmf(k, n, truth)[bounds < truth].sum() <= delta * (1 + 1e-9)
    np.testing.assert_allclose(stats.binom.cdf(k[:-1], n, bounds[:-1]), delta, rtol=1e-4)
    assert bounds[-1] == 1


@pytest.mark.parametrize(
    ("method", "rate", "n", "published"),
    [
        ("first_order", 0.20806, 9451, 0.45075),
        ("tandem", 0.12108, 3354, 0.57764),
        ("first_order", 0.06375, 3153, 0.16454),
        ("tandem", 0.01819, 1104, 0.15126),
    ],
)
def test_oob_bound_gives_the_published_values(method, rate, n, published):
    # Identical members err together exactly as often as alone; interpolate between whole counts.
    def bound(errors):
        votes = np.tile(np.arange(n) < errors, (2, 1))
        return an.oob_bound(votes, np.zeros(n, bool), np.zeros((2, n)), method=method)

    low = math.floor(rate * n)
    got = np.interp(rate * n, [low, low + 1], [bound(low), bound(low + 1)])
    assert got == pytest.approx(published, abs=2e-4)


def test_tandem_bound_solves_its_equation():
    rng = np.random.default_rng(0)
    wrong, inbag = rng.random((4, 9000)) < 0.2, rng.poisson(1, (4, 9000))
    common = [(s, t, (inbag[s] == 0) & (inbag[t] == 0)) for s in range(4) for t in range(4)]
    seen = np.mean([(wrong[s] & wrong[t])[rows].mean() for s, t, rows in common])
    n = min(rows.sum() for _, _, rows in common)
    data = wrong, np.zeros(9000, int), inbag
    p = an.oob_bound(*data, method="tandem") / 4
    assert p > seen
    assert stats.entropy([seen, 1 - seen], [p, 1 - p]) == pytest.approx(
        math.log(2 * math.sqrt(n) / 0.05) / n
    )
    halves = [an.oob_bound(*data, method=m, delta=0.025) for m in ("first_order", "tandem")]
    assert an.oob_bound(*data) == min(halves)


def test_oob_bound_holds_where_it_is_nearly_tight():
    # On a tenth of the rows 6 of 11 members err, and elsewhere none: the vote's error is 0.1.
    rng, bounds = np.random.default_rng(0), []
    for _ in range(100):
        wrong = rng.permuted(np.tile(np.arange(11)[:, None] < 6, 2000), axis=0)
        wrong &= rng.random(2000) < 0.1
        inbag = rng.multinomial(2000, np.full(2000, 1 / 2000), size=11)
        bounds.append(an.oob_bound(wrong & (inbag == 0), np.zeros(2000, int), inbag))
    assert 0.1 < min(bounds) <= max(bounds) < 0.25


def test_oob_bound_masks_rows_and_knows_when_it_knows_nothing():
    rng = np.random.default_rng(0)
    votes, inbag = rng.random((5, 900)) < 0.1, rng.poisson(1, (5, 900))
    y, mask = np.zeros(900, int), np.arange(900) < 600
    expected = an.oob_bound(votes[:, mask], y[mask], inbag[:, mask])
    assert an.oob_bound(votes, y, inbag * mask, weights=mask / 3) == expected < 1
    assert an.oob_bound([[0, 1], [0, 1]], [0, 1], [[1, 1], [2, 0]]) == 1


@pytest.mark.parametrize(("K", "rate"), [(2, 1.0), (2, 0.3), (3, 0.5), (3, 1.0)])
def test_adaboost_bound_is_the_exponential_loss_of_scikit_learn(K, rate):
    X, y = make_classification(
        150, 4, n_redundant=0, n_classes=K, n_clusters_per_class=1, class_sep=1.5, random_state=0
    )
    model = AdaBoostClassifier(n_estimators=12, learning_rate=rate, random_state=0).fit(X, y)
    signs = np.array([np.where(member.predict(X) == y, -0.5, 0.5) for member in model])
    loss = np.exp(np.cumsum(model.estimator_weights_[:, None] * signs, axis=0)).mean(axis=1)
    options = {"n_classes": K, "learning_rate": rate}
    bounds = an.adaboost_bound(model.estimator_errors_, cumulative=True, **options)
    np.testing.assert_allclose(bounds, np.minimum(loss, 1))
    assert all(bounds >= [(labels != y).mean() for labels in model.staged_predict(X)])
    assert an.adaboost_bound(model.estimator_errors_, **options) == bounds[-1] < 1


def test_adaboost_rounds_at_the_extremes():
    assert an.adaboost_bound([0.1, 0.5, 1.0]) == pytest.approx(0.6)
    assert an.adaboost_bound([0.3, 0.0]) == 0
    assert an.adaboost_bound([1e-300] * 9, learning_rate=50) == 1
    bounds = an.adaboost_bound([0.1, 0.1, 0.0, 0.1], learning_rate=1e308, cumulative=True)
    assert list(bounds) == [1, 1, 0, 0]


def test_oob_bound_at_a_delta_whose_reciprocal_overflows():
    n, delta = 100_000, 1e-308
    perfect = np.zeros((1, n), int)
    expected = -2 * math.expm1((math.log(delta) - math.log(2 * math.sqrt(n))) / n)
    got = an.oob_bound(perfect, perfect[0], perfect, delta=delta, method="first_order")
    assert got == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: an.holdout_bound(0.1, 100), "a count of mistakes"),
        (lambda: an.holdout_bound(11, 10), "cannot exceed"),
        (lambda: an.holdout_bound(1, 10, delta=0), "delta must be above 0"),
        (lambda: an.oob_bound([[0, 1]], [0, 1], None), "inbag must be"),
        (lambda: an.oob_bound([[0, 1]], [1, 2], [[0, 0]]), "class indices"),
        (lambda: an.oob_bound([[0, 1]], [0, 1], [[0, 0]], weights=[1, 2]), "must be a mask"),
        (lambda: an.oob_bound([[0, 1]], [0, 1], [[0, 0]], method="x"), "method must be"),
        (lambda: an.adaboost_bound([0.1], n_classes=1), "at least 2"),
        (lambda: an.adaboost_bound([0.1], learning_rate=0), "positive"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
