import jax
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import analysis
import jaxens as je
from jaxens.run import threads
from tests.support import KEY, blobs, fit_small


def by_hand(model, each, weights):
    left_out = (np.asarray(je.inbag_counts(model)) == 0) & (weights > 0)
    with np.errstate(invalid="ignore"):
        return np.einsum("tn,tnk->nk", left_out, each) / left_out.sum(axis=0)[:, None]


def test_estimates_come_from_the_members_that_left_each_row_out():
    X, y = blobs()
    weights = np.arange(len(y)) % 4
    model = fit_small(je.random_forest(4), X, y, weights)
    expected = by_hand(model, np.asarray(je.member_probabilities(model, X)), weights)
    counted = ~np.isnan(expected[:, 0])
    assert (~counted & (weights > 0)).any(), "some rows should be in every bag"
    np.testing.assert_allclose(je.oob_predict_proba(model, X), expected, atol=1e-6)
    np.testing.assert_array_equal(
        je.oob_predict(model, X), np.where(counted, expected.argmax(1), -1)
    )
    error = np.average((expected.argmax(axis=1) != y)[counted], weights=weights[counted])
    assert je.oob_error(model, X, y) == pytest.approx(error)
    assert jax.jit(je.oob_error)(model, X, y) == pytest.approx(error)


def test_the_regression_error_is_the_mean_squared_one():
    X, _ = blobs()
    y = X[:, 0] ** 2
    model = fit_small(je.random_forest(5, task="regression", max_depth=1), X, y)
    expected = by_hand(model, np.asarray(je.member_predictions(model, X))[..., None], np.ones(1))[
        :, 0
    ]
    np.testing.assert_allclose(je.oob_predict(model, X), expected, rtol=1e-5)
    assert je.oob_error(model, X, y) == pytest.approx(np.nanmean((expected - y) ** 2), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_noise_has_an_error_of_a_half(weighted):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 4)), rng.permutation(400) % 2
    weights = rng.uniform(0.2, 3, 400) if weighted else np.ones(400)
    model = je.fit(je.random_forest(100), KEY, X, y, weights=weights)
    assert je.oob_error(model, X, y) == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_analysis_reads_the_same_error_from_the_votes():
    X, y = load_breast_cancer(return_X_y=True)
    model = je.fit(je.random_forest(101, vote="hard"), KEY, X, y)
    report = analysis.diagnose(je.member_predictions(model, X), y, inbag=je.inbag_counts(model))
    assert report.observed_error == pytest.approx(float(je.oob_error(model, X, y)), abs=0.004)
    assert report.independent_error < 1e-9 < 0.02 < report.predicted_error < 0.06


def test_misuse_is_named():
    X, y = blobs()
    model = fit_small(je.random_forest(4), X, y)
    with pytest.raises(ValueError, match="the 128 training rows"):
        je.oob_error(model, X[:100], y[:100])
    with pytest.raises(ValueError, match="labels must be"):
        je.oob_error(model, X, y + 1)
    with pytest.raises(ValueError, match="no row is out of any bag"):
        je.oob_error(fit_small(je.bagging(je.stump(), 4, replace=False), X, y), X, y)
    with pytest.raises(TypeError, match="bagging"):
        je.inbag_counts(fit_small(je.stump(), X, y))


def other_tables(X):
    nudged, swapped = X.copy(), X.copy()
    nudged[77, 2] = np.nextafter(nudged[77, 2], np.float32(9))
    swapped[[3, 4]] = X[[4, 3]]
    return [X[::-1], X[:, ::-1], blobs(1)[0], nudged, swapped, -X]


def test_other_rows_are_refused(tmp_path):
    X, y = blobs()
    je.save(fit_small(je.random_forest(4), X, y), tmp_path / "model")
    model, traced = je.load(tmp_path / "model"), jax.jit(je.oob_error)
    for other in other_tables(X):
        for estimate in (je.oob_predict, je.oob_predict_proba, lambda *a: je.oob_error(*a, y)):
            with pytest.raises(ValueError, match="X is not what the model was fitted on"):
                estimate(model, other)
        assert np.isnan(traced(model, other, y))
    assert (jax.jit(je.oob_predict)(model, X[::-1]) == -1).all()
    with pytest.raises(ValueError, match="y is not what the model was fitted on"):
        je.oob_error(model, X, y[::-1])
    assert np.isnan(traced(model, X, y[::-1]))


def test_the_same_rows_are_known_in_any_form():
    X, y = blobs()
    X[:2, 0], live = (0.0, np.nan), np.arange(len(y)) != 9
    model = fit_small(je.random_forest(4), X, y, live)
    same = np.asfortranarray(X, float)
    same[:2, 0], same[9] = (-0.0, -np.nan), 1e30
    expected = je.oob_error(model, X, y)
    assert je.oob_error(model, same, np.where(live, y, -1).tolist()) == expected
    with jax.enable_x64():
        assert je.oob_error(model, same, y) == pytest.approx(float(expected))


def test_a_bagged_member_knows_its_rows_too():
    X, y = blobs()
    inner = je.member(je.fit(je.bagging(je.bagging(je.stump(), 8), 2), KEY, X, y), 1)
    assert je.oob_error(inner, X, y) < 0.5
    with pytest.raises(ValueError, match="not what the model was fitted on"):
        je.oob_error(inner, X[::-1], y[::-1])


@pytest.mark.parametrize(
    ("task", "heavy", "cause"),
    [
        ("classification", [0, 1], "all rows of class 2"),
        ("classification", [1, 2], "rows with 7\\d% of the weight"),
        ("regression", [1, 2], "rows with 7\\d% of the weight"),
    ],
)
def test_an_error_that_leaves_out_a_class_or_much_weight_is_nan(task, heavy, cause):
    X, y = blobs()
    y = np.where(np.arange(len(y)) < 2, 2, y % 2)
    weights = np.where(np.isin(np.arange(len(y)), heavy), 200, 1)
    model = fit_small(je.bagging(je.stump(task=task), 40), X, y, weights)
    with pytest.warns(RuntimeWarning, match=cause):
        assert np.isnan(je.oob_error(model, X, y))
    assert np.isnan(jax.jit(je.oob_error)(model, X, y))


@pytest.mark.parametrize("seed", range(8))
def test_a_tied_vote_goes_to_the_lowest_class_on_any_number_of_threads(seed):
    X, y = blobs()[0], np.arange(128) % 2
    model = fit_small(je.stump_forest(60), X, y, key=jax.random.key(seed))
    votes = np.eye(3, dtype=int)[np.asarray(je.member_predictions(model, X))]
    counts = np.einsum("tn,tnk->nk", np.asarray(je.inbag_counts(model)) == 0, votes)
    tied = counts[:, 0] == counts[:, 1]
    assert tied.any()
    for n_threads in (1, 2):
        with threads.thread_limit(n_threads):
            shares = np.asarray(je.oob_predict_proba(model, X))
            np.testing.assert_array_equal(shares[tied, 0], shares[tied, 1])
            np.testing.assert_array_equal(je.oob_predict(model, X), counts.argmax(axis=1))
