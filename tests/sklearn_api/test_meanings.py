"""Where the core and scikit-learn differ, the estimators follow scikit-learn."""

import itertools

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.linear_model
from sklearn.metrics import balanced_accuracy_score

import jaxens as je
import jaxens.sklearn as js
from tests.support import ROWS, Guesser, blobs

X, Y = blobs()
WEIGHTS = 1.0 + np.arange(ROWS) % 4


def both(name, *arguments, **options):
    return (getattr(module, name)(*arguments, **options) for module in (js, sklearn.ensemble))


@pytest.mark.parametrize("weights", [None, 50 * WEIGHTS])
def test_a_boosted_logistic_regression_has_weights_that_sum_to_one(weights):
    member = sklearn.linear_model.LogisticRegression(tol=1e-8)
    ours, theirs = (
        e.fit(X, Y, weights) for e in both("AdaBoostClassifier", member, n_estimators=3)
    )
    np.testing.assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, atol=1e-4)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_a_perfect_member_has_a_vote_weight_of_one():
    y = X[:, 0] > 0.5
    ours, theirs = (
        e.fit(X, y) for e in both("AdaBoostClassifier", n_estimators=4, learning_rate=3)
    )
    assert ours.estimator_weights_.tolist() == theirs.estimator_weights_.tolist() == [1, 0, 0, 0]
    assert ours.estimator_errors_.tolist() == theirs.estimator_errors_.tolist()
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X))


def test_without_a_bootstrap_weights_set_the_odds_and_do_not_reach_the_members(tmp_path):
    x, y, odds = np.zeros((4, 1)), [0, 1, 2, 3], np.array([1, 2, 3, 10]) / 16
    bagging = js.BaggingClassifier(je.stump(), 4000, bootstrap=False, max_samples=2, random_state=0)
    je.save(bagging.fit(x, y, 1e3 * odds), tmp_path / "model")
    counts = np.asarray(je.inbag_counts(je.load(tmp_path / "model").model_))
    drawn = np.zeros(4)
    for first, second in itertools.permutations(range(4), 2):
        drawn[[first, second]] += odds[first] * odds[second] / (1 - odds[first])
    assert counts.max() == 1 and set(counts.sum(axis=1)) == {2}
    np.testing.assert_allclose(counts.mean(axis=0), drawn, atol=0.025)
    np.testing.assert_allclose(bagging.predict_proba(x)[0], counts.mean(axis=0) / 2, atol=1e-5)


@pytest.mark.filterwarnings("ignore:When fitting BaggingClassifier with sample_weight")
def test_a_bag_of_all_rows_ignores_the_weights_as_scikit_learns_does():
    member = sklearn.linear_model.LogisticRegression(tol=1e-8)
    ours, theirs = (
        e.fit(X, Y, WEIGHTS) for e in both("BaggingClassifier", member, 2, bootstrap=False)
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)


def test_more_features_than_there_are_means_all():
    many, every = (
        js.RandomForestClassifier(4, max_features=n, random_state=0).fit(X, Y) for n in (99, 4)
    )
    np.testing.assert_array_equal(many.predict_proba(X), every.predict_proba(X))


def test_a_score_that_leaves_out_a_class_is_nan_and_says_why():
    rng = np.random.default_rng(0)
    noise, y = rng.normal(size=(2000, 4)), np.where(np.arange(2000) < 40, "fraud", "fine")
    forest = js.RandomForestClassifier(
        20, max_depth=1, class_weight="balanced", oob_score=balanced_accuracy_score, random_state=0
    )
    with pytest.warns(RuntimeWarning, match="all rows of class fraud are in every bag"):
        assert np.isnan(forest.fit(noise, y).oob_score_)
    assert np.isnan(forest.oob_decision_function_[:40]).all()
    cured = forest.set_params(max_samples=40).fit(noise, y)
    assert cured.oob_score_ == pytest.approx(0.5, abs=0.2)


def test_a_regression_score_that_leaves_out_much_weight_is_nan():
    forest = js.RandomForestRegressor(20, max_depth=1, oob_score=True, random_state=0)
    with pytest.warns(RuntimeWarning, match="% of the weight are in every bag"):
        assert np.isnan(forest.fit(X, X[:, 0], np.where(np.arange(ROWS) < 3, 99, 1)).oob_score_)
    assert forest.fit(X, X[:, 0], WEIGHTS).oob_score_ > 0.5


def test_a_regression_forest_keeps_an_offset():
    y = 1e6 + np.float32(X[:, 0] > 0.5)
    forest = js.RandomForestRegressor(max_depth=1, oob_score=True, random_state=0).fit(X, y)
    assert forest.score(X, y) > 0.99 and forest.oob_score_ > 0.9


@pytest.mark.parametrize("ensemble", [js.BaggingClassifier, js.AdaBoostClassifier])
def test_a_members_nan_is_not_taken_for_the_last_class(ensemble):
    fitted, far = ensemble(Guesser(), n_estimators=3).fit(X, Y), X + np.float32([[0, 0, 0, 200]])
    assert np.isnan(fitted.predict_proba(far)).all()
    for ask in (fitted.predict, getattr(fitted, "decision_function", fitted.predict)):
        with pytest.raises(ValueError, match="gives NaN"):
            ask(far)
