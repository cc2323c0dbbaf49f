"""Numbers, gaps and categories that trees are known to get wrong."""

import jax
import numpy as np
import pytest

import jaxens as je
from tests.support import KEY, fit_small, widen

nan, inf = np.nan, np.inf
BOTH = pytest.mark.parametrize("learner", [je.tree(), je.stump()], ids=["tree", "stump"])


def labels(model, x):
    return je.predict(model, widen(x)).tolist()


@BOTH
@pytest.mark.parametrize(
    "x, y",
    [
        ([2.5e38, 3e38], [0, 1]),
        ([-3e38, 3e38], [0, 1]),
        ([1, np.nextafter(np.float32(1), 2)], [0, 1]),
        (np.array([1, 2, 3, 4]) * 1e-9, [0, 0, 1, 1]),
        ([nan, 4, nan, 4], [1, 0, 1, 0]),
        ([1, 2, 8, 9, nan, nan], [0, 0, 1, 1, 0, 0]),
        ([1, 2, 8, 9, nan, nan], [0, 0, 1, 1, 1, 1]),
    ],
)
def test_one_split_fits(learner, x, y):
    model = fit_small(learner, x, y)
    assert labels(model, x) == y
    assert np.isfinite(model.threshold[0]) or np.isnan(x[0])


@pytest.mark.parametrize(
    "x, y",
    [
        ([-inf, -3, 5, inf], [0, 1, 1, 2]),
        ([-inf, inf, nan], [0, 1, 2]),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),
        (list(range(128)), [0, 1] * 64),
    ],
)
def test_a_full_tree_fits(x, y):
    assert labels(fit_small(je.tree(), x, y), x) == y


@BOTH
@pytest.mark.parametrize("heavy", [2.0**24, 1e30])
def test_light_rows_count_beside_a_heavy_one(learner, heavy):
    model = fit_small(learner, range(5), [0, 1, 1, 1, 1], [heavy, 1, 1, 1, 1])
    assert labels(model, range(5)) == [0, 1, 1, 1, 1]
    model = fit_small(learner, [0, 1, 1], [2, 0, 1], [heavy, 1, 3])
    np.testing.assert_allclose(je.predict_proba(model, widen([1])), [[0.25, 0.75, 0]], atol=1e-6)


@BOTH
def test_a_threshold_sits_in_the_middle_of_a_gap(learner):
    x = np.arange(100)
    model = fit_small(learner, x, x >= 50, np.isin(x, [0, 1, 98, 99]))
    assert model.threshold[0] == 49.5


@BOTH
@pytest.mark.parametrize("heavier", [0, 1])
def test_a_first_missing_value_follows_the_heavier_child(learner, heavier):
    model = fit_small(learner, [1, 2], [0, 1], [1 + 2 * (heavier == 0), 2])
    assert labels(model, [nan]) == [heavier]


@BOTH
def test_a_tie_goes_to_the_lowest_class(learner):
    model = fit_small(learner, [5, 5], [0, 1])
    assert je.predict_proba(model, widen([5])).tolist() == [[0.5, 0.5, 0]]
    assert labels(model, [5]) == [0]


@BOTH
def test_a_class_without_weight_gets_nothing(learner):
    model = fit_small(learner, [-2, -1, 0, 1, 2], [0, 0, 1, 2, 2], [1, 1, 0, 1, 1])
    assert je.predict_proba(model, widen([-1, 1])).tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "y", [[0, 0, 1e-12, 1e-12], [1e6, 1e6, 1e6 + 1, 1e6 + 1], [-3e38, 3e38, 1, 1.5], [0.1] * 4]
)
def test_regression_reproduces_its_targets(y):
    model = fit_small(je.tree(task="regression"), range(4), y)
    np.testing.assert_array_equal(je.predict(model, widen(range(4))), np.float32(y))
    assert (model.child[0] < 0) == (len(set(y)) == 1)


def test_units_never_change_a_tree():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(128, 4)), rng.integers(0, 3, 128)
    plain, scaled = (fit_small(je.tree(), X * unit, y) for unit in (1, 1e-9))
    np.testing.assert_array_equal(plain.child, scaled.child)
    np.testing.assert_array_equal(plain.column, scaled.column)


@pytest.mark.parametrize(
    "learner, n",
    [
        (je.stump(), 2000),
        (je.stump(), 70_000),
        pytest.param(je.tree(), 70_000, marks=pytest.mark.slow),
    ],
)
def test_rare_values_survive_binning(learner, n):
    x = np.zeros((n, 1), "f4")
    x[[11, 502, 1003, 14, 505, 1006, 7], 0] = [1, 1, 1, 2, 2, 2, 3]
    y = x[:, 0] >= 2
    np.testing.assert_array_equal(je.predict(je.fit(learner, KEY, x, y), x), y)


@pytest.mark.slow
def test_resolution_is_finer_than_256_bins():
    x = np.random.default_rng(0).random((25_000, 1), "f4")
    y = np.floor(600 * x[:, 0]) % 2
    model = je.fit(je.random_forest(20), KEY, x[:20_000], y[:20_000])
    assert np.mean(je.predict(model, x[20_000:]) == y[20_000:]) >= 0.96


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 64])
def test_the_worst_case_fills_the_reserved_nodes(n_classes):
    x, y = np.arange(64.0)[:, None], np.arange(64) % n_classes
    model = jax.jit(lambda: je.fit(je.tree(), KEY, x, y))()
    assert model.child.shape == (127,) and model.child.all()
    np.testing.assert_array_equal(je.predict(model, x), y)


def test_float64_that_float32_would_flatten():
    X = np.stack([np.arange(4.0), 1.7e9 + np.arange(4)], axis=1)
    with pytest.raises(ValueError, match=r"column 1 of X .* subtract its mean"):
        je.fit(je.stump(), KEY, X, [0, 0, 1, 1])
    with jax.enable_x64():
        model = je.fit(je.stump(), KEY, X[:, 1:], [0, 0, 1, 1])
        assert je.predict(model, X[:, 1:]).tolist() == [0, 0, 1, 1]


def test_one_stump_splits_a_set_of_levels():
    model = fit_small(je.stump(), [0, 0, 1, 1, 2, 2], [0, 0, 1, 1, 0, 0], categorical=[0])
    asked = [0, 1, 2, 7, -1, nan, 5, 1.5, 1e12]
    assert labels(model, asked) == [0, 1, 0, 0, 0, 0, 0, 0, 0]
    assert [int(je.predict(model, row)) for row in widen(asked)] == labels(model, asked)
    assert any(rule in je.describe(model) for rule in ("x0 in {1}:", "x0 in {0, 2} or missing:"))


@pytest.mark.parametrize("code, message", [(0.5, "whole codes"), (1e6, "number its levels")])
def test_bad_category_codes_are_refused(code, message):
    with pytest.raises(ValueError, match=message):
        fit_small(je.stump(), [0, 2, code], [0, 1, 1], categorical=[0])


@pytest.mark.slow
def test_thousands_of_levels_are_learned_only_where_they_carry_signal():
    rng = np.random.default_rng(0)
    n, n_levels = 24_000, 2_000
    X = np.stack([*rng.integers(0, n_levels, (2, n)), rng.normal(size=n)], axis=1).astype("f4")
    truth = rng.choice([-1, 1], n_levels)[X[:, 0].astype(int)] + X[:, 2] > 0
    y = truth ^ (rng.random(n) < 0.1)
    model = je.fit(je.random_forest(30), KEY, X[:20_000], y[:20_000], categorical=[0, 1])
    test_error = float(np.mean(je.predict(model, X[20_000:]) != y[20_000:]))
    assert test_error < 0.22  # The numeric column alone errs 0.30 of the time, and the truth 0.10.
    assert je.oob_error(model, X[:20_000], y[:20_000]) == pytest.approx(test_error, abs=0.04)


@pytest.mark.slow
def test_members_with_their_own_columns_keep_categories_apart():
    rng = np.random.default_rng(0)
    X = np.stack([rng.normal(size=128), *rng.integers(0, 6, (2, 128)), rng.normal(size=128)], 1)
    y = X[:, 2] % 2
    model = fit_small(je.stump_forest(24), X, y, categorical=[1, 2])
    right = (je.member_predictions(model, X) == y[None]).all(axis=1)
    np.testing.assert_array_equal(right, je.member_features(model)[:, 2])
