"""The default solver reaches the optimum of the stated objective."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import jaxens as je
from jaxens.linear import curvature
from tests.linear import oracle
from tests.linear.oracle import excess
from tests.support import CLASSES, COLUMNS, KEY, ROWS, blobs, fit_small, widen

ONES = np.ones(ROWS)


@pytest.mark.parametrize("seed", range(12))
def test_the_optimum_is_reached_whatever_the_units_weights_and_penalty(seed):
    rng = np.random.default_rng(seed)
    X, y = blobs(seed)
    X[:, 3] = X[:, seed % 3] + X[:, 3] * rng.choice([0, 1e-2, 1])  # collinear, or nearly
    X = ((X + rng.choice([0, 100], COLUMNS)) * 10.0 ** rng.integers(-4, 6, COLUMNS)).astype("f4")
    weights, l2 = rng.exponential(size=ROWS) * 10.0 ** rng.integers(-2, 3), 10 ** rng.uniform(-2, 2)
    model = je.fit(je.softmax(l2=l2), KEY, X, y, weights=weights)
    assert model.converged
    assert abs(excess(model, X, y, weights, l2)) < 1e-4
    stated = oracle.objective(model.coef, model.intercept, X, y, weights, l2)
    assert model.loss == pytest.approx(stated, rel=1e-4)


def test_l2_is_one_over_c_for_three_classes():
    X, y = blobs()
    theirs = LogisticRegression(tol=1e-10).fit(X.astype(float), y)
    model = je.fit(je.softmax(l2=1.0), KEY, X, y)
    np.testing.assert_allclose(model.coef, theirs.coef_.T, atol=1e-3)
    np.testing.assert_allclose(model.intercept, theirs.intercept_, atol=1e-3)


def test_l2_is_two_over_c_for_two_classes_on_a_raw_table():
    X, y = load_breast_cancer(return_X_y=True)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    model = je.fit(je.softmax(l2=2.0), KEY, X, y)
    np.testing.assert_allclose(je.predict_proba(model, X), theirs.predict_proba(X), atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width", "n_classes", "limits", "n_blocks"),
    [
        (11, 4, {}, 4),
        (12, 4, {"MOST_ENTRIES": 0}, 1),
        (13, 2, {}, 1),
        (14, 4, {"WIDEST_BLOCK": 0}, 0),
    ],
)
def test_coarser_estimates_of_the_hessian_end_at_the_same_optimum(
    width, n_classes, limits, n_blocks, monkeypatch
):
    for name, value in (limits | {"LARGEST_HESSIAN": 0}).items():
        monkeypatch.setattr(curvature, name, value)
    assert curvature.plan((n_classes - 1, width + 1)).n_blocks == n_blocks
    rng = np.random.default_rng(width)
    X = rng.normal(size=(1000, width))
    y = np.argmax(2 * X[:, :n_classes] + rng.gumbel(size=(1000, n_classes)), axis=1)
    X = ((X + X[:, :1]) * 10.0 ** rng.integers(-2, 4, width)).astype("f4")
    model = je.fit(je.softmax(), KEY, X, y)
    assert model.converged
    assert excess(model, X, y, np.ones(len(y)), 1.0) < 1e-4


def test_without_a_penalty_probabilities_are_frequencies():
    model = fit_small(je.softmax(l2=0), [0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 1, 1, 1])
    np.testing.assert_allclose(
        je.predict_proba(model, widen([0, 1]))[:, 1], [0.25, 0.75], atol=1e-3
    )


def test_separable_rows_need_no_penalty():
    x, y = [-3, -2, 0, 1, 3, 4], [0, 0, 1, 1, 2, 2]
    model = fit_small(je.softmax(l2=0), x, y)
    assert 0 <= model.loss < 1e-3
    assert je.predict(model, widen(x)).tolist() == y


def test_a_class_of_weight_zero_gets_nearly_nothing():
    x = [-2, -1, 0, 1, 2]
    model = fit_small(je.softmax(), x, [0, 0, 1, 2, 2], [1, 1, 0, 1, 1])
    assert (je.predict_proba(model, widen(x))[:, 1] < 1e-6).all()


def test_one_class():
    X, _ = blobs()
    model = je.fit(je.softmax(), KEY, X, np.zeros(ROWS))
    np.testing.assert_array_equal(je.predict_proba(model, X), np.ones((ROWS, 1)))


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_extreme_units_change_no_unpenalised_prediction(unit):
    X, y = blobs()
    usual, scaled = (je.fit(je.softmax(l2=0), KEY, X * np.float32(u), y) for u in (1, unit))
    np.testing.assert_allclose(
        je.predict_proba(scaled, X * np.float32(unit)), je.predict_proba(usual, X), atol=1e-3
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_refused_by_column(bad):
    X, y = blobs()
    model = je.fit(je.softmax(), KEY, X, y)
    X[5, 2] = bad
    with pytest.raises(ValueError, match="column 2"):
        je.fit(je.softmax(), KEY, X, y)
    with pytest.raises(ValueError, match="column 2"):
        je.predict(model, X)


def test_stopping_short_warns_and_still_predicts():
    X, y = blobs()
    with pytest.warns(RuntimeWarning, match="raise max_steps"):
        model = je.fit(je.softmax(max_steps=1), KEY, X, y)
    assert (model.steps, model.converged) == (1, False)
    assert np.mean(je.predict(model, X) == y) > 0.7


@pytest.mark.slow
def test_float64_goes_further():
    X, y = blobs()
    with jax.enable_x64():
        model = je.fit(je.softmax(tol=1e-9), KEY, X.astype(float), y)
    np.testing.assert_allclose(model.coef, oracle.optimum(X, y, ONES, 1.0, CLASSES)[0], atol=1e-6)


@pytest.mark.parametrize("offset", [1e3, 1e6, 1.7e9])
def test_an_offset_costs_no_accuracy(offset):
    X, y = blobs()
    grain = np.spacing(np.float32(2 * offset))
    X = np.round(4 * X) * grain  # So the shifted table is exact.
    plain, shifted = (je.fit(je.softmax(l2=0), KEY, rows, y) for rows in (X, X + offset))
    expected = je.predict_proba(plain, X)
    np.testing.assert_allclose(je.predict_proba(shifted, X + offset), expected, atol=1e-5)
    assert je.linear.loss(shifted, X + offset, y) == pytest.approx(float(plain.loss), rel=1e-5)
    logits = (X + offset).astype(float) @ np.asarray(shifted.coef) + shifted.wide_intercept()
    np.testing.assert_allclose(logits, je.linear.logits(plain, X), atol=1e-4)
    np.testing.assert_allclose(shifted.intercept, shifted.wide_intercept(), rtol=1e-5)


def test_edited_parameters_take_effect_despite_an_offset():
    X, y = blobs()
    X += 100
    model, shift = je.fit(je.softmax(), KEY, X, y), jnp.array([0.0, 1.0, 2.0])
    edited = dataclasses.replace(model, intercept=model.intercept + shift)
    expected = je.linear.logits(model, X) + shift[None]
    np.testing.assert_allclose(je.linear.logits(edited, X), expected, atol=1e-3)
    slope = jax.grad(lambda b: je.linear.logits(model.replace(intercept=b), X[0]).sum())
    np.testing.assert_array_equal(slope(model.intercept), [1, 1, 1])


@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_strict_promotion_and_nan_checks(x64):
    X, y = blobs()

    def held_out(l2):
        return je.linear.loss(je.fit(je.softmax(l2=l2), KEY, X, y), *blobs(1))

    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"), jax.debug_nans(True):
        value, slope = jax.value_and_grad(held_out)(1.0)
        assert value == pytest.approx(float(held_out(1.0)), rel=1e-4)
        assert slope == pytest.approx(float(held_out(1.1) - held_out(0.9)) / 0.2, rel=0.05)
        params = je.linear.init(COLUMNS, CLASSES)
        gradient = jax.grad(je.linear.loss)(params, X, y, l2=1.0)
    np.testing.assert_allclose(gradient.intercept, ROWS / CLASSES - np.bincount(y), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"l2": -1}, "l2"), ({"batch_size": 8}, "optax.adam"), ({"max_steps": 0}, "max_steps")],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        je.softmax(**settings)


def test_the_loss_of_ones_own_loop_is_the_stated_objective():
    X, y = blobs()
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda a: rng.normal(size=a.shape), je.linear.init(COLUMNS, CLASSES))
    weights = rng.random(ROWS)
    stated = oracle.objective(params.coef, params.intercept, X, y, weights, 3.0)
    assert je.linear.loss(params, X, y, weights=weights, l2=3.0) == pytest.approx(stated, rel=1e-5)
    expected = np.argmax(X @ params.coef + params.intercept, axis=1)
    np.testing.assert_array_equal(je.predict(params, X), expected)


def test_huge_logits_give_a_finite_loss_and_gradient():
    params = je.linear.init(1, 2).replace(coef=jnp.array([[-1e4, 1e4]]))
    loss, gradient = jax.value_and_grad(je.linear.loss)(params, [[1.0], [1.0]], [0, 1])
    assert loss == 2e4
    np.testing.assert_array_equal(gradient.coef, [[-1, 1]])


def test_a_bad_label_in_ones_own_loop_raises_or_gives_nan():
    params, X, y = je.linear.init(1, 2), jnp.ones((2, 1)), jnp.array([0, 2])
    with pytest.raises(ValueError, match="labels"):
        je.linear.loss(params, X, y)
    assert jnp.isnan(jax.jit(je.linear.loss)(params, X, y))


def test_rows_of_weight_zero_stay_out_of_ones_own_loop():
    X, y = blobs()
    params = je.linear.init(COLUMNS, CLASSES).replace(coef=4 * jnp.eye(COLUMNS, CLASSES))
    weights, dirty = np.arange(ROWS) > 2, X.copy()
    dirty[:3, 0] = np.nan, np.inf, 3e38
    clean, found = (
        jax.value_and_grad(je.linear.loss)(params, rows, y, weights=weights) for rows in (X, dirty)
    )
    jax.tree.map(np.testing.assert_array_equal, found, clean)
