import jax
import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier

import analysis
import jaxens as je
from tests.support import KEY, blobs, fit_small, widen

BOOSTED = je.adaboost(n_rounds=20)
X6, Y6 = np.arange(6), [0, 0, 0, 1, 1, 2]


def test_one_round_by_hand():
    model = fit_small(je.adaboost(n_rounds=1), X6, Y6)
    assert model.errors[0] == pytest.approx(1 / 6)
    assert model.vote_weights[0] == pytest.approx(np.log(10))
    np.testing.assert_allclose(
        je.predict_proba(model, widen([0]))[0], np.array([10, 1, 1]) / 12, rtol=1e-5
    )


def test_a_huge_learning_rate_stays_finite():
    model = fit_small(je.adaboost(n_rounds=200, learning_rate=50), X6, Y6)
    assert np.isfinite(model.vote_weights).all() and (model.vote_weights > 0).all()
    np.testing.assert_allclose(je.predict_proba(model, widen(X6)).sum(axis=1), 1, rtol=1e-6)


def test_a_perfect_member_ends_boosting():
    model = fit_small(BOOSTED, range(4), [0, 0, 1, 1])
    assert 0 < model.vote_weights[0] < np.inf and not model.vote_weights[1:].any()
    assert je.predict(model, widen(range(4))).tolist() == [0, 0, 1, 1]


def test_nothing_better_than_chance_gives_class_frequencies():
    model = fit_small(BOOSTED, np.zeros(6), [0, 1, 2] * 2)
    assert not model.vote_weights.any()
    np.testing.assert_allclose(je.predict_proba(model, widen([0])), 1 / 3, rtol=1e-6)


def test_rounds_match_scikit_learn_and_respect_the_bound():
    X, y = blobs()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = fit_small(BOOSTED, X, y, weights)
    peer = AdaBoostClassifier(n_estimators=20, random_state=0).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.errors, peer.estimator_errors_, atol=1e-4)
    np.testing.assert_allclose(model.vote_weights, peer.estimator_weights_, atol=1e-3)
    np.testing.assert_array_equal(je.predict(model, X), peer.predict(X))
    np.testing.assert_allclose(je.feature_importances(model), peer.feature_importances_, atol=1e-3)
    error = np.average(je.predict(model, X) != y, weights=weights)
    assert error <= analysis.adaboost_bound(np.asarray(model.errors), n_classes=3)


def test_one_round_of_softmax_is_softmax():
    X, y = blobs()
    alone = fit_small(je.softmax(l2=30), X, y)
    boosted = fit_small(je.adaboost(je.softmax(l2=30), 1), X, y)
    np.testing.assert_array_equal(je.predict(boosted, X), je.predict(alone, X))
    np.testing.assert_allclose(boosted.members.coef[0], alone.coef, atol=1e-3)


@pytest.mark.slow
def test_vmap_sweeps_the_learning_rate_and_flags_a_bad_one():
    X, y = blobs()
    sweep = jax.vmap(lambda rate: je.fit(je.adaboost(n_rounds=2, learning_rate=rate), KEY, X, y))
    models = sweep(np.array([1.0, 0.5, -1.0], "f4"))
    assert models.vote_weights[1, 0] == pytest.approx(float(models.vote_weights[0, 0]) / 2)
    assert je.ok(models).tolist() == [True, True, False]
    with pytest.raises(ValueError, match="learning_rate"):
        je.check(models)
