"""Far rows neither keep the solver from the optimum nor make it claim one."""

import warnings

import jax
import numpy as np
import pytest

import jaxens as je
from jaxens.linear import curvature
from jaxens.sklearn import LogisticRegression
from tests.linear.oracle import excess
from tests.support import KEY

ROWS, COLUMNS = 500, 6
ONES = np.ones(ROWS)
LEARNER = je.softmax(max_steps=100)
KINDS = [
    "right side",
    "wrong side",
    "several",
    "whole row",
    "whole row, wrong side",
    "whole rows",
    "code for missing",
    "code that tells the class",
    "code in most rows",
    "many scales",
    "sparse column",
    "heavy tails",
    "rare class",
]


def table(kind, far, n_classes, seed=0):
    """Return rows from a softmax model in which column 0 favours the last class, and spoil them."""
    rng = np.random.default_rng(seed)
    X, coef = rng.normal(size=(ROWS, COLUMNS)), 0.7 * rng.normal(size=(COLUMNS, n_classes))
    coef[0] = np.linspace(-1, 1, n_classes)
    if kind == "heavy tails":
        X = rng.standard_t(0.5, X.shape)
    if kind == "sparse column":
        X[:, 0] *= 3 * (rng.random(ROWS) < 0.05)
    y = np.argmax(X @ coef + rng.gumbel(size=(ROWS, n_classes)), axis=1)
    rows, favoured = rng.permutation(ROWS), np.argmax(far * coef[0])
    match kind:
        case "right side" | "sparse column":
            X[rows[0], 0], y[rows[0]] = far, favoured
        case "wrong side":
            X[rows[0], 0], y[rows[0]] = far, n_classes - 1 - favoured
        case "several":
            X[rows[:5], range(5)] = far * rng.choice([-1, 1], 5)
        case "whole row":
            X[rows[0]], y[rows[0]] = far, np.argmax(far * coef.sum(axis=0))
        case "whole row, wrong side":
            X[rows[0]], y[rows[0]] = far, np.argmin(far * coef.sum(axis=0))
        case "whole rows":
            X[rows[:3]] *= far
        case "code for missing":
            X[rows[:50], 0] = far
        case "code that tells the class":
            X[rows[:50], 0], y[rows[:50]] = far, favoured
        case "code in most rows":
            X[rows[:350], 0], y[rows[:350]] = far, favoured
        case "many scales":
            X[rows[:4], 0], y[rows[:4]] = far / np.abs(far) ** np.linspace(0, 0.7, 4), favoured
        case "rare class":
            y[y == favoured] = n_classes - 1 - favoured
            rows = np.argsort(far * X[:, 0])[-3:]
            X[rows[-1], 0], y[rows] = far, favoured
    return X.astype(np.float32), y


def assert_optimal(model, X, y, weights=ONES, l2=1.0):
    assert model.converged
    assert excess(model, X, y, weights, l2) < 3e-4


@pytest.mark.parametrize("whole_row", [False, True])
@pytest.mark.parametrize("far", [999_999, 1e8, 1e10, 3e38])
def test_one_far_positive_row_leaves_the_slope_alone(far, whole_row):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, COLUMNS)).astype(np.float32)
    y = (2 * X[:, 0] + X[:, 1] + rng.logistic(size=ROWS) > 0).astype(int)
    X[y.argmax(), : COLUMNS if whole_row else 1] = far
    model = je.fit(je.softmax(), KEY, X, y)
    assert_optimal(model, X, y)
    assert np.diff(model.coef[0]) == pytest.approx(2, abs=0.4)
    assert je.predict(model, X)[y.argmax()] == 1
    assert LogisticRegression().fit(X, y).coef_[0, 0] == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize("n_classes", [2, pytest.param(4, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_optimum_is_reached_in_a_hundred_steps(kind, n_classes):
    for seed, far in enumerate([3e3, -999_999, 1e10, -1e30]):
        X, y = table(kind, far, n_classes, seed)
        rng = np.random.default_rng(seed)
        weights, l2 = rng.exponential(size=ROWS) ** (seed % 2), 10 ** rng.uniform(-2, 1)
        model = je.fit(LEARNER.replace(l2=l2), KEY, X, y, weights=weights)
        assert_optimal(model, X, y, weights, l2)
        stated = je.linear.loss(model, X, y, weights=weights, l2=l2)
        assert model.loss == pytest.approx(float(stated), rel=1e-4)


def test_a_table_that_only_looks_tame():
    X, y = table("code in most rows", 1.0, 2)
    X[:, 0] = np.where(X[:, 0] == 1, np.linspace(1, 2, ROWS), X[:, 0] * 1e-7)
    assert_optimal(je.fit(LEARNER.replace(l2=0.0), KEY, X, y), X, y, l2=0.0)


@pytest.mark.parametrize("far", [-9999, 999_999, 1e8])
def test_whole_rows_of_a_code_for_missing_values_with_either_label(far):
    X, y = table("none", far, 2)
    X[:10] = far
    assert_optimal(LogisticRegression(C=2).fit(X, y).model_, X, y)
    if abs(far) < 1e6:
        model = je.fit(LEARNER, KEY, X, y)
        assert model.coef.dtype == np.float32
        assert_optimal(model, X, y)


@pytest.mark.parametrize("far", [1e10, 1e30])
def test_ties_that_float32_cannot_hold_are_not_called_converged(far):
    X, y = table("none", far, 2)
    X[:10] = far
    with pytest.warns(RuntimeWarning, match="jax_enable_x64"):
        assert not je.fit(LEARNER, KEY, X, y).converged


@pytest.mark.parametrize("seed", range(6))
def test_a_far_code_in_two_columns_of_the_same_rows_misleads_no_fit(seed):
    X, y = table("none", 1, 2, seed)
    X[:30, :2] = 1e8
    with warnings.catch_warnings(action="ignore"):
        model, estimator = je.fit(LEARNER, KEY, X, y), LogisticRegression(C=2).fit(X, y)
    assert not model.converged or excess(model, X, y, ONES, 1.0) < 3e-4
    assert excess(estimator.model_, X, y, ONES, 1.0) < 3e-4


def test_columns_that_differ_in_their_last_digits():
    X, y = table("none", 1, 2)
    X[:, 5] *= 3e5
    X[:, 0] += X[:, 5]
    assert_optimal(je.fit(LEARNER, KEY, X, y), X, y)
    assert not jax.jit(je.fit, static_argnames="n_classes")(
        LEARNER, KEY, X, y, n_classes=2
    ).converged


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["right side", "wrong side", "code that tells the class"])
def test_each_member_of_a_bagging_reaches_its_own_optimum(kind):
    X, y = table(kind, 1e10, 2)
    model = je.fit(je.bagging(LEARNER, 6), KEY, X, y)
    for t, counts in enumerate(np.asarray(je.inbag_counts(model))):
        assert_optimal(je.member(model, t), X[counts > 0], y[counts > 0], counts[counts > 0])


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{}, {"WIDEST_BLOCK": 0}], ids=["blocks", "diagonal"])
def test_coarser_estimates_of_the_hessian(limits, monkeypatch):
    for name, value in (limits | {"LARGEST_HESSIAN": 0}).items():
        monkeypatch.setattr(curvature, name, value)
    for kind in ("right side", "wrong side", "whole row", "code that tells the class"):
        X, y = table(kind, 1e10, 3)
        X = np.pad(X, [(0, 0), (0, 1 + len(limits))])  # A shape of its own compiles anew.
        assert_optimal(je.fit(je.softmax(), KEY, X, y), X, y)


@pytest.mark.slow
@pytest.mark.parametrize("far", [999_999, 1e10, 1e30])
def test_far_rows_that_two_of_four_classes_compete_for(far):
    for seed in range(4):
        X, y = table("none", far, 4, seed)
        X[:2, 0], y[:2] = far, (seed % 3, 3)
        model = jax.jit(je.fit, static_argnames="n_classes")(LEARNER, KEY, X, y, n_classes=4)
        assert not model.converged or excess(model, X, y, ONES, 1.0) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wrong side", "several", "whole rows"])
def test_float64_comes_closer(kind):
    X, y = table(kind, 1e10, 4)
    with jax.enable_x64():
        model = je.fit(je.softmax(), KEY, X.astype(float), y)
    assert model.converged
    assert excess(model, X, y, ONES, 1.0) < 2e-6
