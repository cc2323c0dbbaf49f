"""Offsets, units and the scale of weights cost no accuracy, or are refused."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble

import jaxens as je
from jaxens.core.exact import RunningMean
from jaxens.core.precision import blurred_columns
from tests.support import KEY, ROWS, blobs

X, Y = blobs()
STEP = (X[:, 0] > 0.5).astype(np.float32)
LARGEST = np.finfo(np.float32).max
TARGETS = {
    "offset": 1e6 + STEP,
    "last bit": -(2**24) + STEP,
    "two offsets": 1e6 * np.sign(X[:, 1]) + STEP,
    "huge": 1e37 * (1 + STEP),
    "both ends": LARGEST * (2 * STEP - 1),
    "small": 1e-25 * STEP,
}


@pytest.fixture(autouse=True, scope="module")
def optimised():
    """Compile as users do, since an optimiser may round differently."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def assert_rounded_mean(found, values, counted=True):
    """Allow an error of one last place, and a millionth of the values' spread."""
    values = np.asarray(values, float)
    exact = np.sum(values, axis=0, where=counted) / np.sum(counted + 0 * values, axis=0)
    allowed = 2.0**-24 * np.abs(exact) + 1e-6 * np.ptp(values, axis=0)
    assert (np.abs(np.asarray(found, float) - exact) <= allowed).all()


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(
    "forest", [je.stump_forest, pytest.param(je.random_forest, marks=pytest.mark.slow)]
)
def test_a_forest_predicts_the_mean_of_its_members(forest, name):
    model = je.fit(forest(100, task="regression"), KEY, X, TARGETS[name])
    each = je.member_predictions(model, X)
    assert_rounded_mean(je.predict(model, X), each)
    assert_rounded_mean(je.predict(model, np.tile(X, (5, 1)))[:ROWS], each)
    assert_rounded_mean(je.oob_predict(model, X), each, np.asarray(je.inbag_counts(model)) == 0)


@pytest.mark.parametrize("name", ["offset", "huge"])
def test_a_converted_forest_keeps_an_offset(name):
    theirs = sklearn.ensemble.RandomForestRegressor(100, random_state=0).fit(X, TARGETS[name])
    for rows in (X, np.tile(X, (5, 1))):
        found = je.predict(je.from_sklearn(theirs), rows)
        np.testing.assert_allclose(found, theirs.predict(rows), rtol=2.0**-23)


def test_a_running_mean_of_many_values_matches_exact_fractions():
    rng = np.random.default_rng(0)
    rare = np.arange(20_000) == 0
    columns = [1e7 + rng.integers(2, size=rare.shape), rare, np.full(rare.shape, 0.1)]
    values = np.stack(columns, axis=1).astype(np.float32)
    start, counted = RunningMean.empty(jnp.zeros(3)), jnp.ones((1, 1), bool)
    mean = jax.lax.scan(lambda mean, row: (mean.add(row[None], counted), None), start, values)[0]
    exact = [float(sum(map(Fraction, column.tolist())) / len(values)) for column in values.T]
    np.testing.assert_allclose(mean.value, exact, rtol=2e-7)


@pytest.mark.parametrize("n", [4, 4000, 100_000, 2_000_000])
@pytest.mark.parametrize("step", [1, 0.001, 30.0])
def test_timestamps_are_refused_at_any_length(n, step):
    x = np.random.default_rng(0).permutation(1_700_000_000 + step * np.arange(n))
    with pytest.raises(ValueError, match=r"column 1 of X would lose.*jax_enable_x64"):
        je.fit(je.stump(), KEY, np.stack([x * 0, x], axis=1), np.arange(n) % 2)


def test_which_columns_are_blurred():
    rng, n = np.random.default_rng(0), 300_000
    few = np.arange(n) % 30_000 == 7
    blurred = [
        np.where(few, 1e6 + np.arange(n) * 1e-8, 0),
        np.where(np.arange(n) % 3, rng.normal(size=n), 1.7e9 + np.arange(n)),
        np.where(np.arange(n) % 2, np.nan, -1e7 + 0.01 * np.arange(n)),
        rng.normal(size=n) * 1e-60,
    ]
    sharp = [
        rng.normal(size=n),
        rng.normal(100, size=n),
        rng.lognormal(12, 3, size=n),
        rng.integers(2**40, size=n),
        1.7e9 + 86_400.0 * rng.integers(999, size=n),
        rng.choice([0.3, 0.1 + 0.2, np.inf, np.nan], n),
        np.where(few, 1e300, rng.normal(size=n)),
        np.full(n, np.nan),
    ]
    table = np.stack(blurred + sharp, axis=1)
    assert blurred_columns(table, slice(None)).tolist() == [True] * 4 + [False] * 8
    assert not blurred_columns(table[:, :1], ~few).any()


@pytest.mark.parametrize("x64", [False, True])
def test_long_integers_are_refused_and_not_merged(x64):
    ids, y = 1234567890123456000 + np.arange(10), np.arange(10) % 2
    for table in (ids[:, None], pd.DataFrame({"size": y / 2, "id": ids})):
        with jax.enable_x64(x64), pytest.raises(ValueError, match=r"would lose.*rescale it$"):
            je.fit(je.stump(), KEY, table, y)


@pytest.mark.parametrize(
    "learner", [je.random_forest(4), je.adaboost(n_rounds=20), je.bagging(je.softmax(), 4)]
)
def test_the_scale_of_weights_changes_nothing(learner):
    def fitted(weights):
        return je.predict_proba(je.fit(learner, KEY, X, Y, weights=weights), X)

    uneven = 1.0 + np.arange(ROWS) % 4
    for scale in (1e-50, 1e50, np.float32(1e38), np.float32(1e-42)):
        np.testing.assert_allclose(fitted(np.full(ROWS, scale)), fitted(np.ones(ROWS)), atol=1e-5)
    for scale in (2.0**-170, 2.0**170):
        np.testing.assert_allclose(fitted(scale * uneven), fitted(uneven), atol=1e-5)


def test_a_faint_weight_is_not_zero_and_an_impossible_one_is_named():
    x, y = np.float32([[0], [1]]), [0, 1]
    model = je.fit(je.stump(), KEY, x, y, weights=[1, 1e-60])
    assert je.predict(model, x).tolist() == y
    with pytest.raises(ValueError, match="not negative"):
        je.fit(je.stump(), KEY, x, y, weights=[1, -1e-60])
    with pytest.raises(ValueError, match="outside the range of float32"):
        je.fit(je.softmax(), KEY, x, y, weights=[1e50, 1e50])
