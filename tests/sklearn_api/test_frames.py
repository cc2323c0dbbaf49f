"""Awkward frames through fitted estimators. Most have 32 rows, to share compiled programs."""

import pickle
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import sklearn.ensemble
import sklearn.linear_model
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.feature_selection import SelectFromModel
from sklearn.preprocessing import OneHotEncoder

import jaxens as je
import jaxens.sklearn as js
from jaxens.sklearn import parameters

ID = 1234567890123456000
SIZES = ["XS", "S", "M", "L", "XL", "XXL"]
RNG = np.random.default_rng(0)
NUMBERS = RNG.normal(size=(32, 2))
NOISY = NUMBERS[:, 0] + RNG.normal(size=32) > 0
STUMPS = js.RandomForestClassifier(20, max_depth=1, max_features=None, random_state=0)
LOGISTIC = js.LogisticRegression(C=100)
ENSEMBLES = {
    "forest": STUMPS,
    "bagging": js.BaggingClassifier(je.stump(), 20, random_state=0),
    "adaboost": js.AdaBoostClassifier(n_estimators=5, random_state=0),
}


def copies(estimator, folder):
    je.save(estimator, folder / "model")
    return estimator, pickle.loads(pickle.dumps(estimator)), je.load(folder / "model")


@pytest.mark.parametrize(
    ("estimator", "outlier"),
    [
        (clone(STUMPS).set_params(bootstrap=False), ID),
        (clone(STUMPS).set_params(bootstrap=False), 7),
        (clone(STUMPS).set_params(bootstrap=False, categorical_features=["id"]), 7),
        (LOGISTIC, ID),
    ],
    ids=["origin", "ranks", "levels", "logistic"],
)
@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_long_identifiers_and_labels_stay_apart(estimator, outlier, dtype, tmp_path):
    k = np.arange(32) % 10
    frame = pd.DataFrame({"id": [outlier, *(ID + k[1:])], "x": 0.5}).astype({"id": dtype})
    y = ID + (k >= 5)
    for copy in copies(clone(estimator).fit(frame, y), tmp_path):
        assert copy.predict(frame).tolist() == y.tolist()
        assert copy.predict(pl.DataFrame({"id": [ID + 5], "x": [0.5]})).tolist() == [ID + 1]


@pytest.mark.slow
def test_a_long_column_of_seconds_is_not_blurred():
    X = 1.7e9 + np.arange(100_000)[:, None]
    y = np.arange(100_000) >= 50_010
    fitted = js.LogisticRegression().fit(X, y)
    np.testing.assert_array_equal(fitted.encode(X), X)
    assert np.sum(fitted.predict(X) != y) < 10


@pytest.mark.parametrize("name", [*ENSEMBLES, "logistic"])
def test_an_ordered_category_that_the_fit_lacked_keeps_its_place(name, tmp_path):
    sizes = pd.Categorical(np.resize(np.delete(SIZES, 4), 32), SIZES, ordered=True)
    frame = pd.DataFrame({"size": sizes, "x": 0.5})
    estimator = clone(ENSEMBLES.get(name, LOGISTIC)).fit(frame, sizes >= "L")
    for copy in copies(estimator, tmp_path):
        found = copy.predict_proba(pd.DataFrame({"size": SIZES, "x": 0.5}))[:, 1]
        np.testing.assert_allclose(
            found, [0, 0, 0, 1, 1, 1], atol=0.3 if name == "adaboost" else 0.06
        )


@pytest.mark.parametrize(
    "estimator",
    [
        *ENSEMBLES.values(),
        clone(STUMPS).set_params(bootstrap=False),
        clone(STUMPS).set_params(class_weight="balanced"),
    ],
    ids=[*ENSEMBLES, "no bootstrap", "balanced"],
)
def test_a_common_factor_on_the_weights_changes_no_tree(estimator):
    def shares(weights):
        return clone(estimator).fit(NUMBERS, NOISY, weights).predict_proba(NUMBERS)

    uneven = 3.0 * (np.arange(32) % 5)
    for factor in (1e-50, 1e50, 1e-300, 0.1):
        np.testing.assert_allclose(shares(factor), shares(None), atol=1e-6)
        np.testing.assert_array_equal(shares(factor * uneven), shares(uneven))


@pytest.mark.parametrize("factor", [1e-50, 1e50])
def test_a_common_factor_on_the_class_weights_changes_no_tree(factor):
    found, expected = (
        clone(STUMPS).set_params(class_weight={False: 3 * f, True: 7 * f}).fit(NUMBERS, NOISY)
        for f in (factor, 1)
    )
    np.testing.assert_array_equal(found.predict_proba(NUMBERS), expected.predict_proba(NUMBERS))


@pytest.mark.parametrize("factor", [1e-50, 1e50])
def test_logistic_regression_weighs_rows_against_its_penalty(factor):
    expected = sklearn.linear_model.LogisticRegression(tol=1e-10).fit(NUMBERS, NOISY).coef_
    found = js.LogisticRegression(C=1 / factor).fit(NUMBERS, NOISY, factor).coef_
    np.testing.assert_allclose(found, expected, atol=2e-3)
    if factor < 1:
        assert np.abs(js.LogisticRegression().fit(NUMBERS, NOISY, factor).coef_).max() < 1e-10


@pytest.fixture(scope="module")
def users():
    rng = np.random.default_rng(0)
    user, x = rng.integers(20_000, size=20_000), rng.normal(size=20_000)
    frame = pd.DataFrame({"blank": None, "user": [f"user{u}" for u in user], "x": x})
    return frame, x + user % 2 + rng.logistic(size=20_000) > 0


@pytest.mark.slow
def test_many_levels_give_the_exact_model_without_a_dense_table(users):
    frame, y = users
    tracemalloc.start()
    try:
        ours = js.LogisticRegression().fit(frame, y)
        found = ours.predict_proba(frame)
        assert tracemalloc.get_traced_memory()[1] < 200 * 2**20
    finally:
        tracemalloc.stop()
    one_hot = OneHotEncoder().fit_transform(frame[["user"]])
    X = sparse.hstack([one_hot, frame[["x"]].to_numpy()], "csr")
    theirs = sklearn.linear_model.LogisticRegression(tol=1e-10, max_iter=1000).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=5e-3)
    np.testing.assert_allclose(found, theirs.predict_proba(X), atol=1e-3)
    np.testing.assert_allclose(ours.encode(frame[:5]), X[:5].toarray(), atol=1e-6)
    inside = je.predict_proba(ours.model_, ours.encode(frame[:5]))
    np.testing.assert_allclose(inside, found[:5], atol=1e-5)


def test_a_member_that_needs_a_huge_dense_table_is_refused(users):
    with pytest.raises(ValueError, match=r"column 'user' has 12,\d+ levels, too many"):
        js.BaggingClassifier(js.LogisticRegression()).fit(*users)


COLOURS = pd.DataFrame(
    {"noise": NUMBERS[:, 1], "colour": ["red", "green", "blue", None] * 8, "shape": list("ab" * 16)}
).assign(shape=lambda frame: RNG.permutation(frame["shape"]))
GREEN = COLOURS.colour == "green"


def test_members_answer_a_one_hot_table_in_batches(monkeypatch):
    bagged = js.BaggingClassifier(js.LogisticRegression(), 3, random_state=0).fit(COLOURS, GREEN)
    expected = je.predict_proba(bagged.model_, bagged.encode(COLOURS))
    monkeypatch.setattr("jaxens.sklearn.base.ONE_HOT_AT_ONCE", 60)
    np.testing.assert_allclose(bagged.predict_proba(COLOURS), expected, atol=1e-6)


def test_select_from_model_picks_among_the_columns_of_the_frame():
    selector = SelectFromModel(js.LogisticRegression()).fit(COLOURS, GREEN)
    assert selector.get_feature_names_out().tolist() == ["colour"]
    assert selector.transform(COLOURS).shape == (32, 1)
    assert selector.estimator_.coef_.shape == (1, len(selector.estimator_.encoded_names_))


def test_the_model_inside_knows_the_encoded_names():
    fitted = js.LogisticRegression().fit(COLOURS, GREEN)
    encoded = pd.DataFrame(fitted.encode(COLOURS), columns=fitted.encoded_names_)
    assert je.predict(fitted.model_, encoded).tolist() == GREEN.tolist()
    with pytest.raises(ValueError, match="same order"):
        je.predict(fitted.model_, encoded.iloc[:, ::-1])
    assert js.LogisticRegression().fit(NUMBERS, NOISY).model_.signature.names is None


@pytest.mark.parametrize("name", js.__all__)
def test_a_counterparts_parameters_are_taken(name):
    theirs = getattr(sklearn.ensemble, name, sklearn.linear_model.LogisticRegression)()
    sample = parameters.Sample(32, None if is_regressor(theirs) else 2, None, 4)
    given, default = getattr(js, name)(**theirs.get_params()), getattr(js, name)()
    assert parameters.learner_for(given, sample) == parameters.learner_for(default, sample)


def test_threads_leave_global_state_alone():
    def state():
        return list(warnings.filters), sklearn.get_config(), np.geterr(), jax.enable_x64.value

    def work(index):
        estimator = clone(STUMPS).set_params(oob_score=True) if index % 2 else clone(LOGISTIC)
        estimator.fit(NUMBERS, NOISY, np.ones(32))
        return [estimator.score(NUMBERS, NOISY) for _ in range(5)]

    expected, before, interval = [work(0), work(1)] * 20, state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(work, range(40))) == expected
    finally:
        sys.setswitchinterval(interval)
    assert state() == before
